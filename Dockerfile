# A glibc image with Python 3.11 to 3.14. The CEL library has no wheels for musl, and none for Python 3.15.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY requirements.lock ./
RUN python3 -m venv /opt/csr-approver \
 && /opt/csr-approver/bin/pip install --require-hashes --only-binary :all: -r requirements.lock
COPY setup.cfg pyproject.toml README.md LICENSE ./
COPY csr_approver csr_approver
# With no index, this fails if the lock does not satisfy setup.cfg.
RUN /opt/csr-approver/bin/pip install --no-index --no-build-isolation '.[cel]' \
 && /opt/csr-approver/bin/pip uninstall --yes setuptools pip

FROM ${BASE}
LABEL org.opencontainers.image.title="csr-approver" \
      org.opencontainers.image.description="Approves kubelets' CertificateSigningRequests" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /opt/csr-approver /opt/csr-approver
ENV PATH=/opt/csr-approver/bin:/usr/local/bin:/usr/bin:/bin
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["csr-approver"]
