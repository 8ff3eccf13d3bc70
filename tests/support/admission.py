"""Shows what the chart's admission policies let the built-in approver do."""

from dev import objects, rbac
from dev.api import CSRS, RefusedError
from dev.processes import wait_for

OWN_ACCOUNT = "system:serviceaccount:kube-system:certificate-controller"
SHARED_USER = "system:kube-controller-manager"
ISSUED = "Approved,Issued"


def built_in_approver(plane, folder, identity=OWN_ACCOUNT):
    """With the signer. Its flags and its certificate are kubeadm's."""
    kubeconfig = plane.kubeconfig(folder / "controller-manager.kubeconfig", plane.certificate_user(SHARED_USER))
    if identity == SHARED_USER:
        rbac.bind(plane.api, "controller-manager", "system:controller:certificate-controller", SHARED_USER, "User")
    flags = (f"--kubeconfig={kubeconfig}", f"--use-service-account-credentials={identity == OWN_ACCOUNT}")
    return plane.controller_manager("csrapproving,csrsigning", *flags)


def refusal(api, method, path, body, user):
    """Of a dry run; empty if there is none. The user has every right, so only admission can refuse it."""
    try:
        api.raw(method, f"{path}?dryRun=All", body, {"username": user, "groups": ["system:masters"]})
    except RefusedError as error:
        return str(error)
    return ""


def approval_refusal(api, name, user=OWN_ACCOUNT, **fields):
    """Why the built-in approver may not approve that CSR; empty if it may."""
    approval = {"status": {"conditions": [{"type": "Approved", "status": "True", **fields}]}}
    return refusal(api, "PATCH", f"{CSRS}/{name}/approval", approval, user)


def await_refusal(api, csr, refused, words="left to csr-approver"):
    """The API server applies an admission policy, and sees its parameters, a moment after they are stored."""
    name = api.file(csr)

    def is_as_expected():
        said = approval_refusal(api, name)
        return words in said if refused else said == ""

    wait_for(is_as_expected, f"the approval to be {'refused' if refused else 'allowed'}")
    api.call("DELETE", f"{CSRS}/{name}")


def await_joins_refused(api, refused=True):
    await_refusal(api, objects.bootstrap("probe"), refused)


def await_issued(manager, api, name):
    manager.wait_for(lambda: api.state(name) == ISSUED, f"a certificate for {name}", timeout=90)


def await_refused(manager, api, name):
    def tried():
        return any(name in line and "left to csr-approver" in line for line in manager.output.splitlines())

    manager.wait_for(tried, f"the built-in approver to be refused {name}", timeout=90)
    assert api.state(name) == "Pending"
