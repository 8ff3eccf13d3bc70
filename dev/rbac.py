"""The roles of a kubeadm cluster, and the least that the approver needs."""

from collections.abc import Iterable
from contextlib import suppress

from dev.api import RBAC, Api, RefusedError
from dev.objects import BOOTSTRAP_GROUP, CLIENT_SIGNER, SERVING_SIGNER, Json
from dev.processes import wait_for

CERTIFICATES = "certificates.k8s.io"
_BUILT_IN = "system:certificates.k8s.io:certificatesigningrequests"


def rule(group: str, resource: str, *verbs: str, names: Iterable[str] = ()) -> Json:
    return {"apiGroups": [group], "resources": [resource], "verbs": list(verbs), "resourceNames": list(names)}


APPROVER_RULES = {
    "csrs": rule(CERTIFICATES, "certificatesigningrequests", "get", "list", "watch"),
    "approval": rule(CERTIFICATES, "certificatesigningrequests/approval", "patch"),
    "signers": rule(CERTIFICATES, "signers", "approve", names=(CLIENT_SIGNER, SERVING_SIGNER)),
    "reviews": rule("authorization.k8s.io", "subjectaccessreviews", "create"),
    "nodes": rule("", "nodes", "get", "list", "watch"),
    "services": rule("", "services", "list"),
    "servicecidrs": rule("networking.k8s.io", "servicecidrs", "list"),
    "endpointslices": rule("discovery.k8s.io", "endpointslices", "get", names=["kubernetes"]),
    "service-endpoints": rule("discovery.k8s.io", "endpointslices", "list"),
    "cluster-info": rule("", "configmaps", "get", names=["cluster-info"]),
    "events": rule("", "events", "create"),
    "leases": rule("coordination.k8s.io", "leases", "get", "create", "update"),
}


def bind(api: Api, name: str, role: str, subject: str, kind: str = "Group") -> None:
    body = {
        "metadata": {"name": name},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": subject}],
    }
    api.call("PUT", f"{RBAC}/clusterrolebindings/{name}", body)


def unbind(api: Api, name: str) -> None:
    with suppress(RefusedError):
        api.call("DELETE", f"{RBAC}/clusterrolebindings/{name}")


def grant(api: Api, name: str, rules: Iterable[Json], subject: str, kind: str = "Group") -> None:
    api.call("PUT", f"{RBAC}/clusterroles/{name}", {"metadata": {"name": name}, "rules": list(rules)})
    bind(api, name, name, subject, kind)


def grant_review(api: Api, subresource: str, group: str) -> None:
    """The role and its binding are named review-SUBRESOURCE."""
    resource = f"certificatesigningrequests/{subresource}"
    grant(api, f"review-{subresource}", [rule(CERTIFICATES, resource, "create")], group)
    await_review(api, subresource, group, allowed=True)


def revoke_review(api: Api, subresource: str, group: str) -> None:
    unbind(api, f"review-{subresource}")
    await_review(api, subresource, group, allowed=False)


def await_review(api: Api, subresource: str, group: str, allowed: bool) -> None:
    what = {"verb": "create", "resource": "certificatesigningrequests", "subresource": subresource}
    await_access(api, {"user": "anyone", "groups": [group]}, what, allowed)


def await_access(api: Api, who: Json, what: Json, allowed: bool) -> None:
    """The authorizer learns of a change a moment after it is stored."""
    review = {"spec": who | {"resourceAttributes": {"group": CERTIFICATES} | what}}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    wait_for(lambda: api.call("POST", path, review)["status"]["allowed"] is allowed, f"the review of {what}")


def bind_as_kubeadm(api: Api) -> None:
    bind(api, "kubeadm:kubelet-bootstrap", "system:node-bootstrapper", BOOTSTRAP_GROUP)
    bind(api, "kubeadm:node-autoapprove-bootstrap", f"{_BUILT_IN}:nodeclient", BOOTSTRAP_GROUP)
    bind(api, "kubeadm:node-autoapprove-certificate-rotation", f"{_BUILT_IN}:selfnodeclient", "system:nodes")
    await_review(api, "nodeclient", BOOTSTRAP_GROUP, allowed=True)
    await_review(api, "selfnodeclient", "system:nodes", allowed=True)


def token_of(api: Api, account: str, namespace: str = "kube-system") -> str:
    path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
    return api.call("POST", path, {"spec": {"expirationSeconds": 86400}})["status"]["token"]


def service_account(api: Api, name: str, rules: Iterable[Json]) -> str:
    """Returns its token. The role and its binding have its name too."""
    with suppress(RefusedError):  # It may exist already.
        api.call("POST", "/api/v1/namespaces/kube-system/serviceaccounts", {"metadata": {"name": name}})
    grant(api, name, rules, f"system:serviceaccount:kube-system:{name}", "User")
    return token_of(api, name)
