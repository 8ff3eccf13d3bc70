{{/* Empty unless the pods discover their clusters. */}}
{{- define "csr-approver.discovers" -}}
{{- (.Values.fleet.discover | default dict).mode | default "" -}}
{{- end -}}

{{/* The files of --policy-dir by their names, as YAML. */}}
{{- define "csr-approver.namedPolicyFiles" -}}
{{- $files := dict -}}
{{- range $name, $policy := .Values.fleet.policies -}}
{{- $_ := set $files (print $name ".yaml") (print ($policy | default dict | toYaml) "\n") -}}
{{- end -}}
{{- toYaml $files -}}
{{- end -}}

{{/* Not empty if this rendering grants what discovery needs. */}}
{{- define "csr-approver.discoversHere" -}}
{{- $isElsewhere := or .Values.rbac.only (include "csr-approver.managementSecret" .) -}}
{{- if and (include "csr-approver.discovers" .) .Values.rbac.create (not $isElsewhere) }}true{{ end -}}
{{- end -}}

{{/* As a JSON list, with "" for all. Machines are beside their Cluster; for a Secret, they are where its policy says. */}}
{{- define "csr-approver.discoveredMachineNamespaces" -}}
{{- $namespaces := list -}}
{{- range append (values (.Values.fleet.policies | default dict)) .Values.policy -}}
{{- $machines := (. | default dict).machines | default dict -}}
{{- if and $machines.enabled (eq $.Values.fleet.discover.mode "cluster-api") -}}
{{- $namespaces = $.Values.fleet.discover.namespaces | default (list "") -}}
{{- else if and $machines.enabled $machines.namespace -}}
{{- $namespaces = append $namespaces $machines.namespace -}}
{{- end -}}
{{- end -}}
{{- sortAlpha $namespaces | toJson -}}
{{- end -}}

{{- define "csr-approver.discoverArgs" -}}
- --discover={{ .Values.fleet.discover.mode }}
{{- range .Values.fleet.discover.namespaces }}
- {{ print "--discover-namespace=" . | quote }}
{{- end }}
{{- with .Values.fleet.discover.selector }}
- {{ print "--discover-selector=" . | quote }}
{{- end }}
{{- with .Values.fleet.discover.key }}
- {{ print "--discover-key=" . | quote }}
{{- end }}
- --policy-dir=/etc/csr-approver/policies
{{- end -}}
