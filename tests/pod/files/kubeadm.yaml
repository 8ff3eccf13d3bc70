apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration:
  imagePullPolicy: Never
  ignorePreflightErrors: [all]
skipPhases: [addon/coredns, addon/kube-proxy]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$version
controlPlaneEndpoint: $address:6443
imageRepository: localhost/k8s
etcd:
  external: {endpoints: ["$etcd"]}
# Without this, a restart waits 30 s for the open watches.
apiServer:
  extraArgs: [{name: shutdown-watch-termination-grace-period, value: 1s}]
# With an election, these two would exit when the API server restarts, and then wait for their own Leases.
controllerManager:
  extraArgs: [{name: leader-elect, value: "false"}]
scheduler:
  extraArgs: [{name: leader-elect, value: "false"}]
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# So that a changed ConfigMap reaches a pod in seconds, not in a minute.
syncFrequency: 3s
# The rest lets it run with no rights on the host.
featureGates: {KubeletInUserNamespace: true}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: [none]
failSwapOn: false
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
