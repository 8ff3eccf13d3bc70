{{- /* Kubernetes cannot revoke a certificate, so this refuses every write that is made with a blocked node's. */ -}}

{{- define "csr-approver.blockedNodesSpec" -}}
{{ include "csr-approver.matchConstraints" (dict "apiGroups" (list "*") "resources" (list "*/*") "operations" (list "*")) }}
matchConditions:
  - name: blocked-node
    expression: {{ print "request.userInfo.username in " (include "csr-approver.blockedUsers" .) | toJson }}
validations:
  - expression: "false"
    message: this node is in csr-approver's blockedNodes
    reason: Forbidden
{{- end -}}

{{- if and (include "csr-approver.approvesHere" .) (.Values.policy | default dict).blockedNodes -}}
{{- $policy := dict "root" . "component" "blocked-nodes" "spec" (include "csr-approver.blockedNodesSpec" .) -}}
{{- include "csr-approver.admissionPolicy" $policy -}}
{{- end }}
