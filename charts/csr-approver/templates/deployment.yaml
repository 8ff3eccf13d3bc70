{{- if not .Values.rbac.only -}}
{{- $fleet := .Values.fleet -}}
{{- $discovers := include "csr-approver.discovers" . -}}
{{- $hasFolder := and $fleet.enabled (not $discovers) -}}
{{- $policyVolumes := include "csr-approver.policyVolumes" . | fromJson -}}
{{- $management := .Values.management | default dict -}}
{{- $managementSecret := include "csr-approver.managementSecret" . -}}
{{- $policiesFit := include "csr-approver.policiesFitInPod" . -}}
{{- $selector := dict "matchLabels" (include "csr-approver.selectorLabels" . | fromYaml) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "csr-approver.metadata" (list .) | nindent 2 }}
  annotations:
    {{- include "csr-approver.deploymentAnnotations" . | nindent 4 }}
spec:
  replicas: {{ int .Values.replicaCount }}
  revisionHistoryLimit: {{ include "csr-approver.revisionHistoryLimit" . }}
  selector:
    {{- toYaml $selector | nindent 4 }}
  strategy:
    type: RollingUpdate
    {{- if .Values.hostNetwork }}
    # A new pod cannot have the node's port until the old one is gone.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  template:
    metadata:
      labels:
        {{- include "csr-approver.labels" (list . .Values.podLabels) | nindent 8 }}
      {{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
      {{- if $policiesFit }}
      {{- range $volume, $files := $policyVolumes }}
      {{- range $file, $text := $files }}
      {{- $_ := set $annotations (include "csr-approver.policyAnnotation" (list $volume $file)) $text }}
      {{- end }}
      {{- end }}
      {{- end }}
      annotations:
        {{- toYaml $annotations | nindent 8 }}
    spec:
      serviceAccountName: {{ include "csr-approver.serviceAccountName" . | quote }}
      automountServiceAccountToken: {{ or (not $fleet.enabled) .Values.hostNetwork (not (empty $management.machineNamespaces)) (and (not (empty $discovers)) (empty $managementSecret)) }}
      # A Service's variables would start with CSR_APPROVER_, as our flags do.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 20
      hostNetwork: {{ .Values.hostNetwork }}
      dnsPolicy: {{ .Values.dnsPolicy | default (ternary "ClusterFirstWithHostNet" "ClusterFirst" .Values.hostNetwork) }}
      {{- include "csr-approver.podFields" . | trim | nindent 6 }}
      {{- with .Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: csr-approver
          image: {{ include "csr-approver.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --policy=/etc/csr-approver/policy/policy.yaml
            - --metrics-bind-address=:{{ int .Values.metrics.port }}
            {{- if .Values.dryRun }}
            - --dry-run
            {{- end }}
            {{- if include "csr-approver.elects" . }}
            - --leader-elect
            {{- if not $fleet.enabled }}
            - --leader-elect-namespace={{ .Release.Namespace }}
            {{- end }}
            {{- end }}
            {{- if $discovers }}
            {{- include "csr-approver.discoverArgs" . | nindent 12 }}
            {{- end }}
            {{- if $hasFolder }}
            - --kubeconfig-dir=/etc/csr-approver/clusters
            {{- if $fleet.trustKubeconfigs }}
            - --trust-kubeconfigs
            {{- end }}
            {{- end }}
            {{- if $managementSecret }}
            - --management-kubeconfig=/etc/csr-approver/management/kubeconfig
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            # For `kubectl exec`: the account may not look for the release, so the defaults would apply.
            - {name: CSR_APPROVER_POLICY, value: /etc/csr-approver/policy/policy.yaml}
            # With an invalid policy, stay up and unready, so that the rollout stalls and the alert fires.
            - {name: CSR_APPROVER_CHART_POD, value: "true"}
            # Client keys pass through a temporary file. Every pod has this folder, in memory, and unlike an emptyDir
            # it does not stop `kubectl drain`.
            - {name: TMPDIR, value: /dev/shm}
            {{- if .Values.hostNetwork }}
            # The old pod is then gone already, so take the last valid policy from this Deployment's ReplicaSets.
            - name: CSR_APPROVER_DEPLOYMENT
              value: {{ print .Release.Namespace "/" (include "csr-approver.fullname" .) | quote }}
            {{- end }}
            {{- with .Values.apiServer.host }}
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
            - name: KUBERNETES_SERVICE_HOST
              value: {{ quote . }}
            - name: KUBERNETES_SERVICE_PORT
              value: {{ int $.Values.apiServer.port | quote }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ int .Values.metrics.port }}
              protocol: TCP
          {{- include "csr-approver.probes" . | nindent 10 }}
          # `kubectl logs` fails until the node has a serving certificate; `kubectl describe pod` shows this.
          terminationMessagePolicy: FallbackToLogsOnError
          {{- range $key := list "resources" "securityContext" }}
          {{- with get $.Values $key }}
          {{- dict $key . | toYaml | nindent 10 }}
          {{- end }}
          {{- end }}
          volumeMounts:
            - {name: policy, mountPath: /etc/csr-approver/policy, readOnly: true}
            {{- if $discovers }}
            - {name: policies, mountPath: /etc/csr-approver/policies, readOnly: true}
            {{- end }}
            {{- if $hasFolder }}
            - {name: clusters, mountPath: /etc/csr-approver/clusters, readOnly: true}
            {{- end }}
            {{- if $managementSecret }}
            - {name: management, mountPath: /etc/csr-approver/management, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- range $volume := keys $policyVolumes | sortAlpha | reverse }}
        {{- $files := get $policyVolumes $volume }}
        - name: {{ $volume }}
          {{- if $policiesFit }}
          downwardAPI:
            items:
              {{- range $file, $_ := $files }}
              - path: {{ quote $file }}
                fieldRef:
                  apiVersion: v1
                  fieldPath: metadata.annotations['{{ include "csr-approver.policyAnnotation" (list $volume $file) }}']
              {{- else }} []
              {{- end }}
          {{- else }}
          configMap:
            name: {{ include "csr-approver.policyVersionName" (list $ $files) | quote }}
          {{- end }}
        {{- end }}
        {{- if $hasFolder }}
        - name: clusters
          projected:
            sources:
              {{- include "csr-approver.fleetSources" . | nindent 14 }}
        {{- end }}
        {{- if $managementSecret }}
        - name: management
          projected:
            sources:
              - secret:
                  name: {{ quote $managementSecret }}
                  items:
                    - {key: {{ $management.kubeconfigSecret.key | default "kubeconfig" | quote }}, path: kubeconfig}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
