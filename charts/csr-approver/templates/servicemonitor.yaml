{{- if and .Values.metrics.serviceMonitor.enabled (not .Values.rbac.only) -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "csr-approver.metadata" (list . .Values.metrics.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "csr-approver.selectorLabels" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.metrics.serviceMonitor.interval }}
      {{- if .Values.fleet.enabled }}
      # Else a target's own `cluster` label would merge the whole fleet into one.
      honorLabels: true
      {{- end }}
      {{- range $key := list "relabelings" "metricRelabelings" }}
      {{- with get $.Values.metrics.serviceMonitor $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
{{- end }}
