{{/* Not empty if this rendering grants anything. A fleet needs no rights in the cluster that hosts it. */}}
{{- define "csr-approver.grants" -}}
{{- if or .Values.rbac.only (and .Values.rbac.create (not .Values.fleet.enabled)) }}true{{ end -}}
{{- end -}}

{{/*
The enabled recognizers, each with the subresource of its review, as YAML. This and rbac.yaml mirror
csr_approver/core/policy.py, where a missing or null key has its default, while "" and false are values.
tests/chart/test_rbac.py holds them together.
*/}}
{{- define "csr-approver.recognizers" -}}
{{- $policy := .Values.policy | default dict -}}
{{- $defaults := dict "self-renewal" "selfnodeclient" "node-client" "nodeclient" "node-serving" "selfnodeserver" -}}
{{- $reviews := dict -}}
{{- range $policy.recognizers | default (keys $defaults) -}}
{{- $named := index ($policy.reviews | default dict) . -}}
{{- $_ := set $reviews . (ternary $named (get $defaults .) (kindIs "string" $named)) -}}
{{- end -}}
{{- toYaml $reviews -}}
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
