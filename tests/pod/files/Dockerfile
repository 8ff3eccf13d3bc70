# Stand-ins for Kubernetes' own images, made from the real programs, since there is no registry to pull from.
ARG BASE

FROM ${BASE} AS pause
ENTRYPOINT ["sleep", "infinity"]

FROM ${BASE} AS control-plane
COPY kube-apiserver kube-controller-manager kube-scheduler /usr/local/bin/
