{{- define "csr-approver.policyFile" -}}
{{- .Values.policy | default dict | toYaml -}}
{{- end -}}

{{/* The files of each volume with policies, as JSON. */}}
{{- define "csr-approver.policyVolumes" -}}
{{- $volumes := dict "policy" (dict "policy.yaml" (print (include "csr-approver.policyFile" .) "\n")) -}}
{{- if include "csr-approver.discovers" . -}}
{{- $_ := set $volumes "policies" (include "csr-approver.namedPolicyFiles" . | fromYaml) -}}
{{- end -}}
{{- toJson $volumes -}}
{{- end -}}

{{/*
A pod keeps the policies that it was made with, so a new policy is a rollout, and an invalid one stalls it. They are in the
pod's annotations if this is not empty, and else in policy-versions.yaml: an object's annotations may have 256 KiB in all,
and `kubectl apply` copies the whole Deployment into one, as JSON.
*/}}
{{- define "csr-approver.policiesFitInPod" -}}
{{- if le (include "csr-approver.policyVolumes" . | len) (mul 200 1024) }}true{{ end -}}
{{- end -}}

{{/* Takes the root, and a volume's files. */}}
{{- define "csr-approver.policyVersionName" -}}
{{ include "csr-approver.fullname" (first .) }}-policy-{{ last . | toJson | sha256sum | trunc 16 }}
{{- end -}}

{{/* Takes a volume's name, and a file's. */}}
{{- define "csr-approver.policyAnnotation" -}}
csr-approver/{{ ternary "named." "" (eq (first .) "policies") }}{{ last . }}
{{- end -}}

{{/* Not empty if there is an election. */}}
{{- define "csr-approver.elects" -}}
{{- if and .Values.leaderElection.enabled (not .Values.dryRun) }}true{{ end -}}
{{- end -}}
