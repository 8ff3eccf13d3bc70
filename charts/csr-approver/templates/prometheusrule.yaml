{{- if and .Values.metrics.prometheusRule.enabled (not .Values.rbac.only) -}}
{{- /* A ServiceMonitor's job has the name of the Service. */ -}}
{{- $ours := printf "job=%q, namespace=%q" (include "csr-approver.fullname" .) .Release.Namespace -}}
{{- $given := .Values.metrics.prometheusRule -}}
{{- $rules := .Files.Get "files/alerts.yaml" | replace "job=\"csr-approver\"" $ours -}}
{{- with $given.runbookUrl }}{{ $rules = replace "docs/alerts.md#" (print . "#") $rules }}{{ end -}}
{{- with $given.expiringWithinSeconds }}{{ $rules = replace "< 1209600" (print "< " (int .)) $rules }}{{ end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "csr-approver.metadata" (list . $given.labels) | nindent 2 }}
spec:
  {{- fromYaml $rules | toYaml | nindent 2 }}
{{- end }}
