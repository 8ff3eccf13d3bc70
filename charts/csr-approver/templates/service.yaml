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
  # A pod whose policy is invalid is not ready, and must be scraped for its alert.
  publishNotReadyAddresses: true
  selector:
    {{- include "csr-approver.selectorLabels" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ int .Values.metrics.port }}
      targetPort: metrics
      protocol: TCP
{{- end }}
