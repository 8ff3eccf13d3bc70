{{- if not .Values.rbac.only -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- /* A command looks for component=policy. A fleet's policy does not govern the cluster that hosts it. */}}
  {{- /* It finds the Deployment by this name. */}}
  {{- $component := ternary "fleet-policy" "policy" .Values.fleet.enabled }}
  {{- include "csr-approver.metadata" (list . (dict "app.kubernetes.io/component" $component)) | nindent 2 }}
  annotations:
    csr-approver/built-in-approver: {{ .Values.builtInApprover | default "renewals" | quote }}
    csr-approver/dry-run: {{ .Values.dryRun | quote }}
  {{- if not .Values.fleet.enabled }}
    csr-approver/service-account: {{ include "csr-approver.serviceAccountName" . | quote }}
    csr-approver/lease-namespace: {{ ternary "" .Release.Namespace (empty (include "csr-approver.elects" .)) | quote }}
  {{- end }}
data:
  policy.yaml: |
    {{- include "csr-approver.policyFile" . | nindent 4 }}
{{- end }}
