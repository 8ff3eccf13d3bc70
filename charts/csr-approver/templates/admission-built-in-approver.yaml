{{- /* A CSR needs only one approval, so the policy counts for nothing where the built-in approver may give it. */ -}}

{{- define "csr-approver.builtInApproverSpec" -}}
matchConstraints:
  resourceRules:
    - apiGroups: [certificates.k8s.io]
      apiVersions: ["*"]
      resources: [certificatesigningrequests/approval]
      operations: [UPDATE]
matchConditions:
  # With --use-service-account-credentials, and without.
  - name: kube-controller-manager
    expression: >-
      request.userInfo.username in
      ['system:serviceaccount:kube-system:certificate-controller', 'system:kube-controller-manager']
  - name: kubelet-client
    expression: object.spec.signerName == 'kubernetes.io/kube-apiserver-client-kubelet'
variables:
  # CEL cannot read the name that a CSR asks for. When a node asks for another's, the approver's message shows it.
  - name: isRenewal
    expression: >-
      object.spec.username.startsWith('system:node:') &&
      !object.status.?conditions.orValue([]).exists(c,
      c.?message.orValue('').startsWith('Auto approving kubelet client certificate'))
validations:
  {{- if has "node-client" . }}
  - expression: variables.isRenewal
    message: joins are left to csr-approver; see builtInApprover in its chart
    reason: Forbidden
  {{- end }}
  {{- if has "self-renewal" . }}
  - expression: "!variables.isRenewal"
    message: renewals are left to csr-approver; see builtInApprover in its chart
    reason: Forbidden
  {{- end }}
{{- end -}}

{{- with include "csr-approver.leftToUs" . | fromJsonArray -}}
{{- /* `csr-approver status` reads the annotation. */ -}}
{{- $policy := dict "root" $ "component" "built-in-approver" "annotations" (dict "csr-approver/refuses" (join "," .)) -}}
{{- include "csr-approver.admissionPolicy" (set $policy "spec" (include "csr-approver.builtInApproverSpec" .)) -}}
{{- end }}
