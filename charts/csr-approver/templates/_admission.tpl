{{/* Not empty if an approver writes to this cluster: the pods, or with rbac.only one that runs elsewhere. */}}
{{- define "csr-approver.approvesHere" -}}
{{- if and (not .Values.dryRun) (or .Values.rbac.only (not .Values.fleet.enabled)) }}true{{ end -}}
{{- end -}}

{{/* The enabled recognizers whose requests the built-in approver may not approve, as a JSON list. */}}
{{- define "csr-approver.leftToUs" -}}
{{- $byValue := dict "all" list "renewals" (list "node-client") "none" (list "node-client" "self-renewal") -}}
{{- $enabled := include "csr-approver.recognizers" . | fromYaml -}}
{{- $left := list -}}
{{- range get $byValue (.Values.builtInApprover | default "renewals") -}}
{{- if and (hasKey $enabled .) (include "csr-approver.approvesHere" $) }}{{ $left = append $left . }}{{ end -}}
{{- end -}}
{{- toJson $left -}}
{{- end -}}

{{/*
A ValidatingAdmissionPolicy and its binding. Takes root, component, spec and any annotations.
It has no paramKind: a policy with one can stop applying once it has been deleted and created again.
*/}}
{{- define "csr-approver.admissionPolicy" -}}
{{- $name := printf "%s-%s" (include "csr-approver.fullname" .root) .component -}}
{{- $labels := include "csr-approver.labels" (list .root (dict "app.kubernetes.io/component" .component)) | fromYaml -}}
{{- $metadata := dict "name" $name "labels" $labels -}}
{{- with .annotations }}{{ $_ := set $metadata "annotations" . }}{{ end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  failurePolicy: Fail
  {{- .spec | trim | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  policyName: {{ $name | quote }}
  validationActions: [Deny]
{{- end -}}
