{{/*
Parts of the Deployment. `helm upgrade --reuse-values` leaves out every value that the installed chart did not have, so an
absent value must mean its default here too.
*/}}

{{/*
The label that the pods' Nodes must have; empty if any Node will do. A fleet's policy is about the clusters that it serves,
not the one that runs the pods. A policy whose label is "" names no Node, and the pods must still run somewhere.
*/}}
{{- define "csr-approver.controlPlaneLabel" -}}
{{- if ne (toString .Values.controlPlaneOnly) "false" -}}
{{- $ofPolicy := ternary "" (.Values.policy | default dict).controlPlaneLabel .Values.fleet.enabled -}}
{{- $ofPolicy | default "node-role.kubernetes.io/control-plane" -}}
{{- end -}}
{{- end -}}

{{/* `csr-approver status` reads the label from here. */}}
{{- define "csr-approver.deploymentAnnotations" -}}
{{- $annotations := deepCopy (.Values.deploymentAnnotations | default dict) -}}
{{- set $annotations "csr-approver/control-plane-label" (include "csr-approver.controlPlaneLabel" .) | toYaml -}}
{{- end -}}

{{- define "csr-approver.revisionHistoryLimit" -}}
{{- ternary 10 (int .Values.revisionHistoryLimit) (kindIs "invalid" .Values.revisionHistoryLimit) -}}
{{- end -}}

{{/*
What the chart requires of the pods' Nodes, as a nodeSelectorTerm. A nodeSelector would not do, because the label's value is
"" with kubeadm, and "true" with k3s and RKE2. Blocking a node rolls the pods, and must not hand that node a new token.
*/}}
{{- define "csr-approver.nodeRequirements" -}}
{{- with include "csr-approver.controlPlaneLabel" . }}
matchExpressions:
  - {key: {{ quote . }}, operator: Exists}
{{- end }}
{{- with and (not .Values.fleet.enabled) (.Values.policy | default dict).blockedNodes }}
matchFields:
  {{- range . }}
  - {key: metadata.name, operator: NotIn, values: [{{ trim . | quote }}]}
  {{- end }}
{{- end }}
{{- end -}}

{{- define "csr-approver.affinity" -}}
{{- $affinity := deepCopy (.Values.affinity | default dict) -}}
{{- with $ours := include "csr-approver.nodeRequirements" . | fromYaml -}}
{{- $nodeAffinity := $affinity.nodeAffinity | default dict -}}
{{- $terms := ($nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution | default dict).nodeSelectorTerms | default (list dict) -}}
{{- /* A Node needs to match only one term, so ours go into each. */ -}}
{{- range $term := $terms -}}
{{- range $key, $requirements := $ours -}}
{{- $_ := set $term $key (concat (get $term $key | default list) $requirements | uniq) -}}
{{- end -}}
{{- end -}}
{{- $_ := set $nodeAffinity "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) -}}
{{- $_ := set $affinity "nodeAffinity" $nodeAffinity -}}
{{- end -}}
{{- toYaml $affinity -}}
{{- end -}}

{{/* The taints of control-plane Nodes: kubeadm's, its older one, RKE2's for etcd, and the one that k3s and RKE2 advise. */}}
{{- define "csr-approver.controlPlaneTolerations" -}}
- {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
- {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
- {key: node-role.kubernetes.io/etcd, operator: Exists, effect: NoExecute}
- {key: CriticalAddonsOnly, operator: Exists}
{{- end -}}

{{/*
Kubernetes leaves a pod on a lost Node for 300 seconds, and `kubeadm join` gives up after just as long. So we ask for less,
unless one of the user's tolerations already covers that taint.
*/}}
{{- define "csr-approver.lostNodeTolerations" -}}
{{- range $taint := list "node.kubernetes.io/not-ready" "node.kubernetes.io/unreachable" -}}
{{- $isCovered := false -}}
{{- range $.Values.tolerations -}}
{{- if and (eq (.key | default $taint) $taint) (eq (.effect | default "NoExecute") "NoExecute") }}{{ $isCovered = true }}{{ end -}}
{{- end -}}
{{- if not $isCovered }}
- {key: {{ $taint }}, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
{{- end -}}
{{- end -}}
{{- end -}}

{{- define "csr-approver.tolerations" -}}
{{- $tolerations := .Values.tolerations | default list -}}
{{- if include "csr-approver.controlPlaneLabel" . -}}
{{- $tolerations = concat $tolerations (include "csr-approver.controlPlaneTolerations" . | fromYamlArray) -}}
{{- end -}}
{{- concat $tolerations (include "csr-approver.lostNodeTolerations" . | fromYamlArray) | uniq | toYaml -}}
{{- end -}}

{{/*
A constraint with no labelSelector counts the pods of one rollout. If it also counted the old pods, which are about to go,
the new ones could all end up on one Node.
*/}}
{{- define "csr-approver.topologySpreadConstraints" -}}
{{- $constraints := deepCopy (.Values.topologySpreadConstraints | default list) -}}
{{- range $constraint := $constraints -}}
{{- if not .labelSelector -}}
{{- $_ := set $constraint "labelSelector" (dict "matchLabels" (include "csr-approver.selectorLabels" $ | fromYaml)) -}}
{{- $_ := set $constraint "matchLabelKeys" (.matchLabelKeys | default (list "pod-template-hash")) -}}
{{- end -}}
{{- end -}}
{{- toYaml $constraints -}}
{{- end -}}

{{/* The fields of the pod's spec that come from values of the same name. */}}
{{- define "csr-approver.podFields" -}}
{{- $fields := pick .Values "priorityClassName" "imagePullSecrets" "nodeSelector" "dnsConfig" -}}
{{- $_ := set $fields "affinity" (include "csr-approver.affinity" . | fromYaml) -}}
{{- $_ := set $fields "tolerations" (include "csr-approver.tolerations" . | fromYamlArray) -}}
{{- $_ := set $fields "topologySpreadConstraints" (include "csr-approver.topologySpreadConstraints" . | fromYamlArray) -}}
{{- range $key, $value := $fields -}}
{{- with $value }}
{{ dict $key . | toYaml }}
{{- end -}}
{{- end -}}
{{- end -}}

{{- define "csr-approver.defaultProbes" -}}
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  # Python needs a moment to start, and a probe that comes too early leaves a warning Event.
  initialDelaySeconds: 5
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 60
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end -}}

{{- define "csr-approver.probes" -}}
{{- $probes := include "csr-approver.defaultProbes" . | fromYaml -}}
{{- range $name, $probe := $probes -}}
{{- range $key, $value := index $.Values $name -}}
{{- if not (kindIs "invalid" $value) }}{{ $_ := set $probe $key (int $value) }}{{ end -}}
{{- end -}}
{{- end -}}
{{- toYaml $probes -}}
{{- end -}}

{{/*
The sources of a fleet's folder. A deleted cluster must not keep the pods from starting, so a Secret is optional. But not if
it may hold a policy without its kubeconfig: while it was missing, that cluster would be served by the default policy.
*/}}
{{- define "csr-approver.fleetSources" -}}
{{- $sources := list -}}
{{- range $secret := .Values.fleet.secrets -}}
{{- $paths := list -}}
{{- range .items }}{{ $paths = append $paths .path }}{{ end -}}
{{- $optional := or (not (empty $paths)) (eq (len $.Values.fleet.secrets) 1) -}}
{{- range $paths -}}
{{- if not (has (regexReplaceAll `\.policy\.yaml$` . ".kubeconfig") $paths) }}{{ $optional = false }}{{ end -}}
{{- end -}}
{{- if kindIs "bool" .optional }}{{ $optional = .optional }}{{ end -}}
{{- $sources = append $sources (dict "secret" (set (deepCopy $secret) "optional" $optional)) -}}
{{- end -}}
{{- toYaml $sources -}}
{{- end -}}
