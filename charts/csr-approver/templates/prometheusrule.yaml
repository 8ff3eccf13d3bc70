{{- if and .Values.metrics.prometheusRule.enabled (not .Values.rbac.only) -}}
{{- /* A ServiceMonitor's job has the name of the Service. */ -}}
{{- $ours := printf "job=%q, namespace=%q" (include "csr-approver.fullname" .) .Release.Namespace -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "csr-approver.metadata" (list . .Values.metrics.prometheusRule.labels) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "job=\"csr-approver\"" $ours | fromYaml | toYaml | nindent 2 }}
{{- end }}
