{{- /* Values that are each valid, and together would not do what they seem to. This renders nothing. */ -}}

{{- if and .Values.rbac.subjects (not .Values.rbac.only) -}}
{{- fail "rbac.subjects goes with rbac.only=true; the pods run as serviceAccount.name" -}}
{{- end -}}
{{- if and .Values.rbac.only (not .Values.rbac.create) -}}
{{- fail "rbac.only=true cannot go with rbac.create=false" -}}
{{- end -}}
{{- if not .Values.rbac.only -}}
{{- if and .Values.fleet.secrets (not .Values.fleet.enabled) -}}
{{- fail "fleet.secrets goes with fleet.enabled=true; without it, the pods would serve the cluster that they run in" -}}
{{- end -}}
{{- $mode := include "csr-approver.discovers" . -}}
{{- $discover := .Values.fleet.discover | default dict -}}
{{- if and $mode (not .Values.fleet.enabled) -}}
{{- fail "fleet.discover.mode goes with fleet.enabled=true; without it, the pods would serve the cluster that they run in" -}}
{{- end -}}
{{- if and (not $mode) (or $discover.namespaces $discover.selector $discover.key .Values.fleet.policies) -}}
{{- fail "fleet.discover and fleet.policies need fleet.discover.mode: cluster-api or secrets" -}}
{{- end -}}
{{- if and $mode (or .Values.fleet.secrets .Values.fleet.trustKubeconfigs) -}}
{{- fail "fleet.discover.mode cannot go with fleet.secrets or fleet.trustKubeconfigs; install a release for each" -}}
{{- end -}}
{{- if and (eq $mode "secrets") (not (trim ($discover.selector | default ""))) -}}
{{- fail "fleet.discover.mode=secrets needs fleet.discover.selector, to say which Secrets hold kubeconfigs" -}}
{{- end -}}
{{- $machines := (.Values.policy | default dict).machines | default dict -}}
{{- $namespaces := (.Values.management | default dict).machineNamespaces -}}
{{- $isElsewhere := include "csr-approver.managementSecret" . -}}
{{- if and $namespaces $isElsewhere -}}
{{- fail "management.machineNamespaces grants rights in this cluster, so it cannot go with management.kubeconfigSecret" -}}
{{- end -}}
{{- if and $machines.enabled (not .Values.fleet.enabled) (not (and $machines.namespace $machines.clusterName)) -}}
{{- fail "policy.machines.enabled needs policy.machines.namespace and policy.machines.clusterName" -}}
{{- end -}}
{{- end -}}

{{- /* The RBAC rules, the probes and the commands follow the values, and cannot see a flag. */ -}}
{{- $values := dict "--policy" "policy" "--dry-run" "dryRun" "--leader-elect" "leaderElection.enabled" "--metrics-bind-address" "metrics.port" "--kubeconfig-dir" "fleet.secrets" "--management-kubeconfig" "management.kubeconfigSecret" -}}
{{- $_ := merge $values (dict "--discover" "fleet.discover.mode" "--discover-namespace" "fleet.discover.namespaces" "--discover-selector" "fleet.discover.selector" "--discover-key" "fleet.discover.key" "--policy-dir" "fleet.policies") -}}
{{- if not .Values.fleet.enabled -}}
{{- $_ := set $values "--leader-elect-namespace" "the release's namespace" -}}
{{- end -}}
{{- $given := dict -}}
{{- range .Values.extraArgs -}}
{{- $_ := set $given (splitList "=" . | first) "extraArgs" -}}
{{- end -}}
{{- range .Values.extraEnv -}}
{{- if regexMatch "^(CSR_APPROVER_|KUBECONFIG$)" (toString .name) -}}
{{- $_ := set $given (trimPrefix "CSR_APPROVER_" .name | lower | replace "_" "-" | print "--") "extraEnv" -}}
{{- end -}}
{{- end -}}
{{- range $flag, $place := $given -}}
{{- with get $values $flag -}}
{{- fail (printf "%s: the chart sets %s itself, from %s" $place $flag .) -}}
{{- end -}}
{{- end -}}
{{- if and (hasKey $given "--kubeconfig") (include "csr-approver.leftToUs" . | fromJsonArray) -}}
{{- fail (printf "%s: with a kubeconfig, the pods may serve another cluster, and then no node could join this one; set builtInApprover=all" (get $given "--kubeconfig")) -}}
{{- end -}}
