PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CONTROL_PLANE := etcd kube-apiserver kube-controller-manager kubectl
UPGRADE_FROM ?= 1.33.4
PLATFORMS ?= linux/amd64,linux/arm64

.PHONY: demo demo-discovery test test-kubelet test-image test-pod test-kubeadm-upgrade soak mutants lint bench dist publish clean

# KEEP=1 keeps the cluster up, and prints its kubeconfig.
demo: $(VENV)/.installed
	@$(BIN)/python -m dev.demo $(if $(KEEP),--keep)

demo-discovery: $(VENV)/.installed
	@$(BIN)/python -m dev.demo_discovery

# Many tests wait on Leases and backoff, so more workers than cores still pay. The files go in order, with the short ones
# last. Go's settings save the API servers, etcd and Helm about a quarter of their CPU time.
test: $(VENV)/.installed
	@$(BIN)/python -m dev.programs $(CONTROL_PLANE) kube-scheduler kubeadm etcdctl helm jq prometheus promtool actionlint
	GOGC=400 GOMAXPROCS=1 $(BIN)/pytest -n 6 --dist loadfile --no-loadscope-reorder $(ARGS)

test-kubelet: $(VENV)/.installed
	@$(BIN)/python -m dev.programs $(CONTROL_PLANE) helm kubelet containerd
	$(BIN)/pytest tests/kubelet $(ARGS)

test-image: $(VENV)/.installed
	$(BIN)/pytest tests/image $(ARGS)

# After test-image, this finds the image's layers in .tools/, and does not build them again.
test-pod: $(VENV)/.installed
	$(BIN)/pytest -n 3 --dist loadfile tests/pod $(ARGS)

# A real `kubeadm upgrade`, from the minor version before K8S_VERSION. It is not part of CI.
test-kubeadm-upgrade: $(VENV)/.installed
	K8S_UPGRADE_FROM=$(UPGRADE_FROM) $(BIN)/pytest tests/pod/test_kubeadm_upgrade.py $(ARGS)

soak: $(VENV)/.installed
	@$(BIN)/python -m dev.programs $(CONTROL_PLANE) etcdctl
	$(BIN)/python -m tests.threat_model.search
	$(BIN)/python -m tests.soak $(ARGS)

# Prints each small change to core/ that no unit test notices. ARGS may name files.
mutants: $(VENV)/.installed
	$(BIN)/python -m dev.mutate $(ARGS)

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict csr_approver
	$(BIN)/lint-imports

bench: $(VENV)/.installed
	$(BIN)/python -m benchmarks $(ARGS)

dist: $(VENV)/.installed
	$(BIN)/python -m dev.release dist --registry='$(REGISTRY)'

# REGISTRY=HOST/PATH is required. BASE names another base image.
publish: $(VENV)/.installed
	$(BIN)/python -m dev.release publish --registry='$(REGISTRY)' --platforms='$(PLATFORMS)' --base='$(BASE)'

clean:
	rm -rf $(VENV) .tools

$(VENV)/.installed: setup.cfg
	@$(PYTHON) -c 'import sys; sys.exit("error: Python 3.11 or later is needed; name one with PYTHON=" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[cel,dev]'
	@touch $@
