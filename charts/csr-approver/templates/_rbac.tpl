{{/* Not empty if this rendering grants anything. A fleet needs no rights in the cluster that hosts it. */}}
{{- define "csr-approver.grants" -}}
{{- if or .Values.rbac.only (and .Values.rbac.create (not .Values.fleet.enabled)) }}true{{ end -}}
{{- end -}}

{{/* A role and its binding. Takes root, suffix, rules, subjects and, for a Role, namespace. */}}
{{- define "csr-approver.grant" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) -}}
{{- $name := print (include "csr-approver.fullname" .root) .suffix -}}
{{- $metadata := dict "name" $name "labels" (include "csr-approver.labels" (list .root) | fromYaml) -}}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name | quote }}
subjects:
  {{- range .subjects }}
  - kind: {{ .kind }}
    name: {{ .name | quote }}
    {{- if eq .kind "ServiceAccount" }}
    namespace: {{ .namespace | default $.root.Release.Namespace | quote }}
    {{- else }}
    apiGroup: rbac.authorization.k8s.io
    {{- end }}
  {{- end }}
{{- end -}}
