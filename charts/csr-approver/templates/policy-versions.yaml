{{- /* Policies that are too large for the pod's annotations. Each version has a ConfigMap of its own. */ -}}

{{- if not .Values.rbac.only -}}
{{- $versions := dict -}}
{{- if not (include "csr-approver.policiesFitInPod" .) -}}
{{- range include "csr-approver.policyVolumes" . | fromJson -}}
{{- $_ := set $versions (include "csr-approver.policyVersionName" (list $ .)) . -}}
{{- end -}}
{{- end -}}

{{- /*
An old pod must be able to restart until the rollout is over, so the versions that it may need stay in the release: those
that the Deployment mounts now, and all of them if its last rollout stalled. Argo CD looks nothing up, but with PruneLast
it waits for the rollout itself.
*/ -}}
{{- with lookup "apps/v1" "Deployment" .Release.Namespace (include "csr-approver.fullname" .) -}}
{{- $pods := list (dig "status" "replicas" 0 .) (dig "status" "updatedReplicas" 0 .) (dig "status" "readyReplicas" 0 .) -}}
{{- $isRolledOut := eq (append $pods .spec.replicas | toStrings | uniq | len) 1 -}}
{{- $mounted := list -}}
{{- range .spec.template.spec.volumes }}{{ $mounted = append $mounted (dig "configMap" "name" "" .) }}{{ end -}}
{{- range (lookup "v1" "ConfigMap" $.Release.Namespace "").items -}}
{{- $labels := .metadata.labels | default dict -}}
{{- $isOurs := and (eq (get $labels "app.kubernetes.io/component") "policy-version") (eq (get $labels "app.kubernetes.io/instance") $.Release.Name) -}}
{{- if and $isOurs (or (not $isRolledOut) (has .metadata.name $mounted)) -}}
{{- $_ := set $versions .metadata.name (.data | default dict) -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- range $name, $files := $versions }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ quote $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "csr-approver.labels" (list $ (dict "app.kubernetes.io/component" "policy-version")) | nindent 4 }}
  annotations:
    argocd.argoproj.io/sync-options: PruneLast=true
immutable: true
data:
  {{- toYaml $files | nindent 2 }}
{{- end }}
{{- end }}
