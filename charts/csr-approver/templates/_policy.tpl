{{- define "csr-approver.policyFile" -}}
{{- .Values.policy | default dict | toYaml -}}
{{- end -}}

{{- define "csr-approver.defaultPolicyFiles" -}}
{{- dict "policy.yaml" (print (include "csr-approver.policyFile" .) "\n") | toYaml -}}
{{- end -}}

{{/* Takes the root, and the files by their names. csr_approver/kube/release.py computes the same hash. */}}
{{- define "csr-approver.copyName" -}}
{{- $text := "" -}}
{{- range $file, $content := last . }}{{ $text = print $text $file (trim $content) }}{{ end -}}
{{ include "csr-approver.fullname" (first .) }}-copy-{{ sha256sum $text | trunc 16 }}
{{- end -}}

{{/*
Not empty if the pod template carries the policies. A pod then keeps the policy that it was made with, and an invalid one
stalls the rollout while the old pods run on. There are two exceptions:
- An object's annotations may have 256 KiB in all, and `kubectl apply` copies the whole Deployment into one, as JSON.
  So larger policies are in policy-copies.yaml, to the same effect.
- On the host's network, a rollout stops the old pod first, so a new policy must not start a rollout. There the pods
  mount the release's ConfigMap, and ignore an invalid change to it.
*/}}
{{- define "csr-approver.podsCarryPolicy" -}}
{{- $named := include "csr-approver.namedPolicyFiles" . | fromYaml | toJson -}}
{{- $fits := le (add (include "csr-approver.policyFile" . | toJson | len) (len $named)) (mul 200 1024) -}}
{{- if and $fits (not .Values.hostNetwork) }}true{{ end -}}
{{- end -}}

{{/* Not empty if there is an election. */}}
{{- define "csr-approver.elects" -}}
{{- if and .Values.leaderElection.enabled (not .Values.dryRun) }}true{{ end -}}
{{- end -}}
