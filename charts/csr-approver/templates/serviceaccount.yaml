{{- if and .Values.serviceAccount.create (not .Values.rbac.subjects) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "csr-approver.serviceAccountName" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "csr-approver.labels" (list .) | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
# The pods ask for the token themselves, where they need it.
automountServiceAccountToken: false
{{- end }}
