{{- /*
The gate. A CSR needs only one approval, so our policy counts for nothing where the built-in approver may give it.

The gate is closed only while we have somewhere to run, or a cluster could never get its first Node. The API server evaluates
the policy once for each object that paramRef selects. One refusal is enough, and with no object it refuses nothing.
*/ -}}

{{- define "csr-approver.gateParamRef" -}}
{{- $kind := include "csr-approver.gateKind" . -}}
{{- if eq $kind "Node" }}
parameterNotFoundAction: Allow
selector:
  matchExpressions:
    - {key: {{ include "csr-approver.controlPlaneLabel" . | quote }}, operator: Exists}
{{- else if eq $kind "Pod" }}
parameterNotFoundAction: Allow
namespace: {{ .Release.Namespace | quote }}
selector:
  matchLabels:
    {{- include "csr-approver.selectorLabels" . | nindent 4 }}
{{- end }}
{{- end -}}

{{- /* Defines isClosed. During an upgrade, params is null while the policy is new and its binding is still old. */ -}}
{{- define "csr-approver.gateVariables" -}}
{{- $kind := include "csr-approver.gateKind" . -}}
{{- if eq $kind "Node" }}
# The Node's kubelet still reports. The node controller sets Unknown about a minute after it stops.
- name: isClosed
  expression: >-
    params == null ||
    params.?status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status in ['True', 'False'])
{{- else if eq $kind "Pod" }}
# CEL has no clock here, but the API server has just stamped the approval.
- name: longAgo
  expression: >-
    timestamp(object.status.conditions.filter(c, c.type == 'Approved')[0].lastUpdateTime) - duration('2m')
- name: ready
  expression: params.?status.?conditions.orValue([]).filter(c, c.type == 'Ready')
- name: isReady
  expression: variables.ready.exists(c, c.status == 'True')
- name: unreadySince
  expression: >-
    timestamp(size(variables.ready) > 0 ? variables.ready[0].lastTransitionTime : params.metadata.creationTimestamp)
# A deleted pod stays until its kubelet confirms, and on a lost Node it can go on looking ready.
- name: isLeftOver
  expression: has(params.metadata.deletionTimestamp) && timestamp(params.metadata.deletionTimestamp) <= variables.longAgo
- name: isClosed
  expression: >-
    params == null ||
    (has(params.spec.nodeName) && !variables.isLeftOver && (variables.isReady || variables.unreadySince > variables.longAgo))
{{- else }}
- name: isClosed
  expression: "true"
{{- end }}
{{- end -}}

{{- define "csr-approver.gateSpec" -}}
{{- $leftToUs := include "csr-approver.leftToUs" . | fromJsonArray -}}
{{- with include "csr-approver.gateKind" . }}
paramKind: {apiVersion: v1, kind: {{ . }}}
{{- end }}
{{ include "csr-approver.matchBuiltInApprover" . }}
variables:
  # CEL cannot read the name that a CSR asks for. When a node asks for another's, the approver's message shows it.
  - name: isRenewal
    expression: >-
      object.spec.username.startsWith('system:node:') &&
      !object.status.?conditions.orValue([]).exists(c,
      c.?message.orValue('').startsWith('Auto approving kubelet client certificate'))
  {{- include "csr-approver.gateVariables" . | trim | nindent 2 }}
validations:
  {{- if has "node-client" $leftToUs }}
  - expression: variables.isRenewal || !variables.isClosed
    message: joins are left to csr-approver; see builtInApprover in its chart
    reason: Forbidden
  {{- end }}
  {{- if has "self-renewal" $leftToUs }}
  - expression: "!variables.isRenewal || !variables.isClosed"
    message: renewals are left to csr-approver; see builtInApprover in its chart
    reason: Forbidden
  {{- end }}
{{- end -}}

{{- with include "csr-approver.leftToUs" . | fromJsonArray -}}
{{- $policy := dict "root" $ "component" "built-in-approver" "annotations" (dict "csr-approver/refuses" (join "," .)) -}}
{{- $_ := set $policy "spec" (include "csr-approver.gateSpec" $) -}}
{{- $_ := set $policy "paramRef" (include "csr-approver.gateParamRef" $) -}}
{{- include "csr-approver.admissionPolicy" $policy -}}
{{- end }}
