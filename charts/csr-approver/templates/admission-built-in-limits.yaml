{{- /*
What the built-in approver may never grant, whatever builtInApprover says. This is a policy of its own, because the gate
is not evaluated at all while it has no parameter.
*/ -}}

{{- define "csr-approver.builtInLimits" -}}
{{- $policy := .Values.policy | default dict -}}
{{- if $policy.blockedNodes }}
# The node can file no more CSRs, but it may have filed one before it was blocked.
- expression: {{ printf "!(object.spec.username in %s)" (include "csr-approver.blockedUsers" .) | toJson }}
  message: the requester is in csr-approver's blockedNodes
  reason: Forbidden
{{- end }}
{{- if omit (include "csr-approver.recognizers" . | fromYaml) "node-serving" }}
{{- /* The default is that of csr_approver/core/policy.py. */}}
{{- $most := ternary (mul 367 24 3600) (int64 $policy.maxExpirationSeconds) (kindIs "invalid" $policy.maxExpirationSeconds) }}
- expression: object.spec.?expirationSeconds.orValue(0) <= {{ $most }}
  message: it asks for more than csr-approver's maxExpirationSeconds, which is {{ $most }}
  reason: Forbidden
{{- end }}
{{- end -}}

{{- with and (include "csr-approver.approvesHere" .) (include "csr-approver.builtInLimits" .) -}}
{{- $spec := print (include "csr-approver.matchBuiltInApprover" $) "\nvalidations:" (trim . | nindent 2) -}}
{{- include "csr-approver.admissionPolicy" (dict "root" $ "component" "built-in-limits" "spec" $spec) -}}
{{- end }}
