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
What the gate looks at to tell whether we have somewhere to run: Node or Pod. Empty if we run elsewhere.
Kinds that the API server does not watch anyway, such as Lease, stop working once the policy is deleted and created again.
*/}}
{{- define "csr-approver.gateKind" -}}
{{- if .Values.rbac.only -}}
{{- else if include "csr-approver.controlPlaneLabel" . -}}
Node
{{- else -}}
Pod
{{- end -}}
{{- end -}}

{{/* Takes one resource rule. The rest is what the API server would add, and what GitOps tools would then show as drift. */}}
{{- define "csr-approver.matchConstraints" -}}
matchConstraints:
  matchPolicy: Equivalent
  namespaceSelector: {}
  objectSelector: {}
  resourceRules:
    {{- merge (dict "apiVersions" (list "*") "scope" "*") . | list | toYaml | nindent 4 }}
{{- end -}}

{{/* The start of a policy's spec that is about the built-in approver's approvals. */}}
{{- define "csr-approver.matchBuiltInApprover" -}}
{{- $rule := dict "apiGroups" (list "certificates.k8s.io") "resources" (list "certificatesigningrequests/approval") "operations" (list "UPDATE") -}}
{{ include "csr-approver.matchConstraints" $rule }}
matchConditions:
  # With --use-service-account-credentials, and without.
  - name: kube-controller-manager
    expression: >-
      request.userInfo.username in
      ['system:serviceaccount:kube-system:certificate-controller', 'system:kube-controller-manager']
  - name: kubelet-client
    expression: object.spec.signerName == 'kubernetes.io/kube-apiserver-client-kubelet'
{{- end -}}

{{/* The user names of the blocked nodes, as a JSON list, which is also a CEL list. */}}
{{- define "csr-approver.blockedUsers" -}}
{{- $users := list -}}
{{- range (.Values.policy | default dict).blockedNodes }}{{ $users = append $users (print "system:node:" (trim .)) }}{{ end -}}
{{- toJson $users -}}
{{- end -}}

{{/*
A ValidatingAdmissionPolicy and its binding. Takes root, component and spec, and optionally annotations, paramRef (as YAML)
and onlyWarns. The commands read the labels and the annotations.
*/}}
{{- define "csr-approver.admissionPolicy" -}}
{{- $name := printf "%s-%s" (include "csr-approver.fullname" .root) .component -}}
{{- $labels := include "csr-approver.labels" (list .root (dict "app.kubernetes.io/component" .component)) | fromYaml -}}
{{- $annotations := merge (dict "csr-approver/release-namespace" .root.Release.Namespace) (.annotations | default dict) -}}
{{- if .root.Values.rbac.only }}{{ $_ := set $annotations "csr-approver/runs-elsewhere" "true" }}{{ end -}}
{{- $metadata := dict "name" $name "labels" $labels "annotations" $annotations }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  failurePolicy: {{ if .onlyWarns }}Ignore{{ else }}Fail{{ end }}
  {{- .spec | trim | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  policyName: {{ $name | quote }}
  validationActions: [{{ if .onlyWarns }}Warn{{ else }}Deny{{ end }}]
  {{- with .paramRef }}
  paramRef:
    {{- trim . | nindent 4 }}
  {{- end }}
{{- end -}}
