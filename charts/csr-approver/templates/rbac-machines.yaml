{{- /* Reading Machines, where they are in this cluster. An approver that runs elsewhere may have them anywhere. */ -}}

{{- define "csr-approver.machineRules" -}}
- apiGroups: [cluster.x-k8s.io]
  resources: [machines]
  verbs: [list, watch]
{{- end -}}

{{- /* Empty unless the management cluster is another one. */ -}}
{{- define "csr-approver.managementSecret" -}}
{{- dig "kubeconfigSecret" "name" "" (.Values.management | default dict) | default "" -}}
{{- end -}}

{{- $namespaces := (.Values.management | default dict).machineNamespaces | default list -}}
{{- $machines := (.Values.policy | default dict).machines | default dict -}}
{{- if and $machines.enabled $machines.namespace (not (or .Values.rbac.only .Values.fleet.enabled (include "csr-approver.managementSecret" .))) -}}
{{- $namespaces = append $namespaces $machines.namespace -}}
{{- end -}}
{{- if include "csr-approver.discoversHere" . -}}
{{- $namespaces = concat $namespaces (include "csr-approver.discoveredMachineNamespaces" . | fromJsonArray) -}}
{{- end -}}
{{- if .Values.rbac.create -}}
{{- $account := dict "kind" "ServiceAccount" "name" (include "csr-approver.serviceAccountName" .) -}}
{{- $grant := dict "root" . "suffix" ":machines" "rules" (include "csr-approver.machineRules" .) "subjects" (.Values.rbac.subjects | default (list $account)) -}}
{{- range uniq $namespaces -}}
{{- include "csr-approver.grant" (merge (dict "namespace" .) $grant) -}}
{{- end -}}
{{- end }}
