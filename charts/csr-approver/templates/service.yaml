{{- if not .Values.rbac.only -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "csr-approver.metadata" (list .) | nindent 2 }}
  {{- with (.Values.service | default dict).annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    {{- include "csr-approver.selectorLabels" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ int .Values.metrics.port }}
      targetPort: metrics
      protocol: TCP
{{- end }}
