"""A real Helm release of the chart, on a test's control plane."""

from contextlib import suppress
from itertools import count
from uuid import uuid4

from dev import rbac
from tests.support.helm import CHART, HelmError, as_pod, helm


class Release:
    """In a namespace of its own name. As a context manager, it leaves nothing behind."""

    def __init__(self, plane, folder, launch):
        self.name = f"csr-approver-{uuid4().hex[:6]}"
        self.plane, self._folder, self._launch, self._numbers = plane, folder, launch, count()

    def __enter__(self):
        self.plane.api.call("POST", "/api/v1/namespaces", {"metadata": {"name": self.name}})
        return self

    def __exit__(self, *_):
        with suppress(HelmError):  # The test may have done it.
            self.helm("uninstall")
        # No namespace controller runs here.
        api, path = self.plane.api, f"/api/v1/namespaces/{self.name}"
        api.call("DELETE", f"{path}/secrets")
        api.call("DELETE", f"{path}/configmaps")
        api.call("DELETE", f"/apis/coordination.k8s.io/v1/namespaces/{self.name}/leases")
        api.call("DELETE", path)
        api.call("PUT", f"{path}/finalize", {"metadata": {"name": self.name}, "spec": {"finalizers": []}})

    def helm(self, command, *arguments, values=None):
        kubeconfig = self.plane.admin_kubeconfig
        return helm(command, self.name, *arguments, f"--namespace={self.name}", values=values, kubeconfig=kubeconfig)

    def install(self, values=None, *arguments):
        return self.helm("install", CHART, *arguments, values=values)

    @property
    def deployment(self):
        return self.plane.api.call("GET", f"/apis/apps/v1/namespaces/{self.name}/deployments/{self.name}")

    def launch(self, deployment=None):
        folder = self._folder / f"pod-{next(self._numbers)}"
        arguments, options = as_pod(self.plane, deployment or self.deployment, folder)
        return self._launch(*arguments, **options)

    def start(self, deployment=None):
        return self.launch(deployment).ready()

    def await_right(self, verb, resource, allowed=True, **attributes):
        who = {"user": f"system:serviceaccount:{self.name}:{self.name}"}
        rbac.await_access(self.plane.api, who, {"verb": verb, "resource": resource, **attributes}, allowed)

    def remains(self):
        kinds = "deploy,svc,cm,sa,pdb,netpol,role,rolebinding,clusterrole,clusterrolebinding"
        kinds += ",validatingadmissionpolicy,validatingadmissionpolicybinding"
        names = self.plane.kubectl("get", kinds, "-A", f"-lapp.kubernetes.io/instance={self.name}", "-oname").split()
        return [name for name in names if not name.endswith("/<unknown>")]  # 1.30 prints some empty lists so.
