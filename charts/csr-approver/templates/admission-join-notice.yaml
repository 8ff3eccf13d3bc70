{{- /* A kubelet logs the API server's warnings. So whoever wonders why a join hangs finds this in the kubelet's own log. */ -}}

{{- define "csr-approver.joinNoticeSpec" -}}
{{- $rule := dict "apiGroups" (list "certificates.k8s.io") "resources" (list "certificatesigningrequests") "operations" (list "CREATE") -}}
{{ include "csr-approver.matchConstraints" $rule }}
matchConditions:
  - name: join
    expression: >-
      object.spec.signerName == 'kubernetes.io/kube-apiserver-client-kubelet' &&
      !request.userInfo.username.startsWith('system:node:')
validations:
  - expression: "false"
    message: >-
      this is a notice, not an error. Joins to this cluster are approved by csr-approver.
      If this node keeps waiting, look at the Events in `kubectl describe csr`.
      {{- if .Values.rbac.only }}
      If there are none, csr-approver may be down. It runs outside this cluster.
      `csr-approver status` names the cause.
      {{- else }}
      If there are none, check its pods with `kubectl -n {{ .Release.Namespace }} get pods -l app.kubernetes.io/name=csr-approver`.
      `csr-approver status -n {{ .Release.Namespace }}` names the cause.
      {{- end }}
{{- end -}}

{{- if has "node-client" (include "csr-approver.leftToUs" . | fromJsonArray) -}}
{{- $policy := dict "root" . "component" "join-notice" "onlyWarns" true "spec" (include "csr-approver.joinNoticeSpec" .) -}}
{{- include "csr-approver.admissionPolicy" $policy -}}
{{- end }}
