{{- define "csr-approver.fullname" -}}
{{- $name := .Values.nameOverride | default "csr-approver" -}}
{{- $usual := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) -}}
{{- .Values.fullnameOverride | default $usual | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "csr-approver.serviceAccountName" -}}
{{- .Values.serviceAccount.name | default (include "csr-approver.fullname" .) -}}
{{- end -}}

{{/* `make publish` records its image in Chart.yaml, as REPOSITORY@DIGEST. That digest is right for no other image. */}}
{{- define "csr-approver.image" -}}
{{- $image := .Values.image -}}
{{- $published := index .Chart.Annotations "csr-approver/image" -}}
{{- if $image.digest -}}
{{ $image.repository }}@{{ $image.digest }}
{{- else if and (empty $image.tag) (hasPrefix (print $image.repository "@") $published) -}}
{{ $published }}
{{- else -}}
{{ $image.repository }}:{{ $image.tag | default .Chart.AppVersion }}
{{- end -}}
{{- end -}}

{{/* The name ignores nameOverride, because the commands find a release by it. */}}
{{- define "csr-approver.selectorLabels" -}}
app.kubernetes.io/name: csr-approver
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Takes the root, and then any maps of further labels. The chart's own labels win. */}}
{{- define "csr-approver.labels" -}}
{{- $root := first . -}}
{{- $labels := include "csr-approver.selectorLabels" $root | fromYaml -}}
{{- $_ := set $labels "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- $_ := set $labels "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- $_ := set $labels "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" | trunc 63) -}}
{{- range append (rest .) $root.Values.commonLabels -}}
{{- $labels = merge $labels (. | default dict) -}}
{{- end -}}
{{- toYaml $labels -}}
{{- end -}}

{{/* For an object with the release's name, in its namespace. Takes what csr-approver.labels takes. */}}
{{- define "csr-approver.metadata" -}}
name: {{ include "csr-approver.fullname" (first .) | quote }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "csr-approver.labels" . | nindent 2 }}
{{- end -}}
