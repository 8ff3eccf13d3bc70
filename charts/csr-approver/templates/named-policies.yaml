{{- if and (include "csr-approver.discovers" .) (not .Values.rbac.only) -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- /* A command finds it by this name. */}}
  name: {{ print (include "csr-approver.fullname" .) "-policies" | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "csr-approver.labels" (list . (dict "app.kubernetes.io/component" "named-policies")) | nindent 4 }}
data:
  {{- include "csr-approver.namedPolicyFiles" . | nindent 2 }}
{{- end }}
