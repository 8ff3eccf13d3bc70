{{- /* What the controller may do: exactly csr_approver/facts/permissions.py. */ -}}

{{- define "csr-approver.clusterRules" -}}
{{- $policy := .Values.policy | default dict }}
{{- $recognizers := include "csr-approver.recognizers" . | fromYaml }}
{{- $serves := hasKey $recognizers "node-serving" }}
{{- $protects := and (hasKey $recognizers "node-client") (ne (toString ($policy.bootstrap | default dict).protectNodes) "none") }}
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests]
  verbs: [get, list, watch]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
{{- if or $serves $protects $policy.rules }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch]
{{- end }}
{{- if $serves }}
- apiGroups: [""]
  resources: [services]
  verbs: [list]
- apiGroups: [networking.k8s.io]
  resources: [servicecidrs]
  verbs: [list]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list]
{{- end }}
{{- if not .Values.dryRun }}
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests/approval]
  verbs: [patch]
- apiGroups: [certificates.k8s.io]
  resources: [signers]
  resourceNames:
    {{- if omit $recognizers "node-serving" }}
    - kubernetes.io/kube-apiserver-client-kubelet
    {{- end }}
    {{- if $serves }}
    - kubernetes.io/kubelet-serving
    {{- end }}
  verbs: [approve]
{{- end }}
{{- end -}}

{{- /* This and the next say where the API server is. */ -}}
{{- define "csr-approver.endpointRules" -}}
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  resourceNames: [kubernetes]
  verbs: [get]
{{- end -}}

{{- define "csr-approver.clusterInfoRules" -}}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [cluster-info]
  verbs: [get]
{{- end -}}

{{- define "csr-approver.eventRules" -}}
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end -}}

{{- /* RBAC cannot limit `create` by name. */ -}}
{{- define "csr-approver.leaseRules" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [csr-approver]
  verbs: [get, update]
{{- end -}}

{{- if include "csr-approver.grants" . -}}
{{- $account := dict "kind" "ServiceAccount" "name" (include "csr-approver.serviceAccountName" .) -}}
{{- $to := dict "root" . "subjects" (.Values.rbac.subjects | default (list $account)) -}}
{{- include "csr-approver.grant" (merge (dict "suffix" "" "rules" (include "csr-approver.clusterRules" .)) $to) -}}
{{- if hasKey (include "csr-approver.recognizers" . | fromYaml) "node-serving" -}}
{{- include "csr-approver.grant" (merge (dict "suffix" ":endpoints" "namespace" "default" "rules" (include "csr-approver.endpointRules" .)) $to) -}}
{{- include "csr-approver.grant" (merge (dict "suffix" ":cluster-info" "namespace" "kube-public" "rules" (include "csr-approver.clusterInfoRules" .)) $to) -}}
{{- end -}}
{{- if not .Values.dryRun -}}
{{- /* A CSR has no namespace, so its Events go to `default`. */ -}}
{{- include "csr-approver.grant" (merge (dict "suffix" ":events" "namespace" "default" "rules" (include "csr-approver.eventRules" .)) $to) -}}
{{- end -}}
{{- if include "csr-approver.elects" . -}}
{{- include "csr-approver.grant" (merge (dict "suffix" ":lease" "namespace" .Release.Namespace "rules" (include "csr-approver.leaseRules" .)) $to) -}}
{{- end -}}
{{- end }}
