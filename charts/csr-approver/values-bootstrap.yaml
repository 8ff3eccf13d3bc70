# For a cluster that has no CNI, DNS or kube-proxy yet. Install it in kube-system, or in another
# namespace that admits hostNetwork.

hostNetwork: true
dnsPolicy: Default

# The API server on the pod's own control-plane node, whose certificate must name that IP, as kubeadm's does.
# Otherwise set host to the cluster's endpoint.
apiServer:
  host: $(NODE_IP)
  port: 6443

# A node has room for one pod, because of the port. Raise this once there are more control-plane nodes.
replicaCount: 1
metrics:
  # This is now a port of the node, where 8080 is often taken.
  port: 18080

tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
  - {key: node.kubernetes.io/not-ready, operator: Exists}
  - {key: node.kubernetes.io/network-unavailable, operator: Exists, effect: NoSchedule}
