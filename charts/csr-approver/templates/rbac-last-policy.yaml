{{- /*
On the host's network, a rollout stops the old pod first. If the new pod's policy is invalid, it reads the last valid one from
an earlier ReplicaSet, or from the ConfigMap which that one mounts.
*/ -}}

{{- define "csr-approver.lastPolicyRules" -}}
- apiGroups: [apps]
  resources: [replicasets]
  verbs: [list]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get]
{{- end -}}

{{- if and .Values.hostNetwork .Values.rbac.create (not .Values.rbac.only) -}}
{{- $account := dict "kind" "ServiceAccount" "name" (include "csr-approver.serviceAccountName" .) -}}
{{- $rules := include "csr-approver.lastPolicyRules" . -}}
{{- include "csr-approver.grant" (dict "root" . "suffix" ":last-policy" "namespace" .Release.Namespace "rules" $rules "subjects" (list $account)) -}}
{{- end }}
