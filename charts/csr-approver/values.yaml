# README.md is the reference.

# In the policy file's own format (docs/policy.md). The RBAC rules and the admission policies follow it. For example:
#   policy:
#     releaseAfterSeconds: 600   # how long a silent worker keeps its name and its addresses
#     bootstrap:
#       requireNodeToken: true   # only a token that was made for a node's name may join
policy: {}
# Decide and report, but write nothing. No right to write is granted.
dryRun: false
# The pods' token can approve any node's certificate, and whoever controls their Node can take it. So they run only on
# control-plane Nodes, on top of `affinity` and `nodeSelector`. Set false where there are none, as with a hosted control plane.
controlPlaneOnly: true
# What kube-controller-manager may still approve: renewals, none or all. It checks no policy, and gives a bootstrap token
# any node's identity. Unless this is `all`, joins wait while our pods are down and have somewhere to run
# (docs/installation.md, "The gate").
builtInApprover: renewals

image:
  # A chart from `make publish` names its own image. With the chart in a clone, build one and name it here.
  repository: localhost/csr-approver
  # Empty means the chart's appVersion, or the digest of a published chart's own image.
  tag: ""
  # sha256:..., which takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicaCount: 2
revisionHistoryLimit: 10
leaderElection:
  enabled: true
podDisruptionBudget:
  # It has effect above one replica. It blocks the drain of the only Node that can run the pods.
  enabled: false

serviceAccount:
  create: true
  # Empty means the release's full name.
  name: ""
  annotations: {}

rbac:
  create: true
  # Render RBAC and the admission policies but no workload, for a cluster whose approver runs elsewhere.
  only: false
  # With `only`: who the approver is in that cluster, such as {kind: User, name: csr-approver}.
  # Empty means the service account.
  subjects: []
  # Who passes each recognizer's review. Kubernetes' own subresources, nodeclient and selfnodeclient,
  # are never granted here, so the first two have effect only when policy.reviews renames them.
  reviewGroups:
    self-renewal: ["system:nodes"]
    node-client: ["system:bootstrappers:kubeadm:default-node-token"]
    node-serving: ["system:nodes"]

fleet:
  # Serve the clusters in `secrets`, or those that `discover` finds, and not the cluster that runs the pods.
  enabled: false
  # Each has a name. If its keys are not NAME.kubeconfig and NAME.policy.yaml, `items` renames them.
  secrets: []
  # Let those kubeconfigs run plugins and read files in the pod.
  trustKubeconfigs: false
  # The pods may then read every Secret in these namespaces; see docs/fleet.md.
  discover:
    # cluster-api or secrets. Empty means no discovery.
    mode: ""
    # Empty means all.
    namespaces: []
    # A label selector. The mode `secrets` needs one.
    selector: ""
    # The Secrets' key, if it is not the usual one.
    key: ""
  # By name: the policies that a discovered cluster can choose with the annotation csr-approver/policy.
  policies: {}

# Where Cluster API runs, for policy.machines (docs/cluster-api.md). By default, in the cluster that runs the pods.
management:
  # A Secret in the release's namespace, with a kubeconfig for another cluster.
  kubeconfigSecret:
    name: ""
    key: kubeconfig
  # Namespaces of this cluster whose Machines the approver may read, for a fleet or with rbac.only.
  machineNamespaces: []

metrics:
  # The probes use it too.
  port: 8080
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 30s
    relabelings: []
    metricRelabelings: []
  prometheusRule:
    enabled: false
    labels: {}
    # Where your team reads docs/alerts.md. Each alert's runbook_url is an anchor in it.
    runbookUrl: ""
    # 14 days. For kubelet certificates that last under 140 days, set less than a tenth of their lifetime.
    expiringWithinSeconds: 1209600
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

service:
  annotations: {}

networkPolicy:
  enabled: false
  # NetworkPolicy peers that may read the metrics. Empty means any.
  metricsFrom: []
  # The usual ports of an API server, and DNS.
  egress:
    - ports:
        - {port: 443, protocol: TCP}
        - {port: 6443, protocol: TCP}
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}

# For a cluster with no pod network yet; see values-bootstrap.yaml.
hostNetwork: false
# Empty means ClusterFirst, or ClusterFirstWithHostNet on the host's network.
dnsPolicy: ""
dnsConfig: {}
apiServer:
  # Empty means the `kubernetes` Service. $(NODE_IP) is the IP of the pod's node.
  host: ""
  port: 6443

# See docs/performance.md. There is no CPU limit, since a throttled leader can lose its Lease.
resources:
  requests:
    cpu: 20m
    memory: 128Mi
  limits:
    memory: 1Gi

# Timing and thresholds, such as {timeoutSeconds: 10}, in place of the chart's own.
startupProbe: {}
livenessProbe: {}
readinessProbe: {}

priorityClassName: system-cluster-critical
nodeSelector: {}
affinity: {}
# controlPlaneOnly adds what the control planes of kubeadm, k3s and RKE2 need. The pods leave a Node that is not ready or
# unreachable after 30 seconds, unless a toleration here covers that taint.
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
# A constraint with no labelSelector spreads the pods of each rollout.
topologySpreadConstraints:
  - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

nameOverride: ""
fullnameOverride: ""
commonLabels: {}
deploymentAnnotations: {}
podLabels: {}
podAnnotations: {}
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
