{{- /* What requesters need, to pass the reviews. */ -}}

{{- define "csr-approver.reviewRules" -}}
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests/{{ . }}]
  verbs: [create]
{{- end -}}

{{- if include "csr-approver.grants" . -}}
{{- $reviews := include "csr-approver.recognizers" . | fromYaml -}}
{{- range $recognizer, $subresource := $reviews -}}
{{- $subjects := list -}}
{{- range index ($.Values.rbac.reviewGroups | default dict) $recognizer -}}
{{- $subjects = append $subjects (dict "kind" "Group" "name" .) -}}
{{- end -}}
{{- /* Whoever filed a CSR may create the resource itself. The built-in approver acts on the other two. */ -}}
{{- if and $subjects (not (has $subresource (list "" "nodeclient" "selfnodeclient"))) -}}
{{- if and (ne $recognizer "node-client") (eq $subresource (get $reviews "node-client")) -}}
{{- fail (printf "policy.reviews: %s and node-client both ask about %s, so granting it would let a node get another node's client certificate; give each its own subresource" $recognizer $subresource) -}}
{{- end -}}
{{- $rules := include "csr-approver.reviewRules" $subresource -}}
{{- include "csr-approver.grant" (dict "root" $ "suffix" (print ":review-" $recognizer) "rules" $rules "subjects" $subjects) -}}
{{- end -}}
{{- end -}}
{{- end }}
