apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: /etc/kube-proxy.conf}
mode: nftables
# So that a machine needs no route to another's pods.
nftables: {masqueradeAll: true}
# The zeros keep it from tuning the kernel.
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
oomScoreAdj: 0
