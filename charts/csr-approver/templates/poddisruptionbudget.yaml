{{- if and .Values.podDisruptionBudget.enabled (gt (int .Values.replicaCount) 1) (not .Values.rbac.only) -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "csr-approver.metadata" (list .) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "csr-approver.selectorLabels" . | nindent 6 }}
{{- end }}
