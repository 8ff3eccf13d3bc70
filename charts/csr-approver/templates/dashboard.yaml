{{- if and .Values.metrics.dashboard.enabled (not .Values.rbac.only) -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "csr-approver.fullname" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "csr-approver.labels" (list . .Values.metrics.dashboard.labels) | nindent 4 }}
data:
  csr-approver.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
