"""What the verdicts rely on and the controller cannot see to. Both `status` and `preflight` check it."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing

from csr_approver.commands.checking import Check
from csr_approver.commands.problem import Problem
from csr_approver.commands.snapshot import Snapshot
from csr_approver.core.api_server import is_role_label, workers_choose_roles
from csr_approver.core.policy import Policy
from csr_approver.core.request import CLIENT_SIGNER, NODE_PREFIX, NODES_GROUP
from csr_approver.facts import permissions
from csr_approver.facts.version import server_version
from csr_approver.kube.auth.credentials import Credentials
from csr_approver.kube.auth.kubeconfig import Overrides
from csr_approver.kube.client import ApiError, Client, Json, well_formed
from csr_approver.kube.resources import NODES, Permission, Resource
from csr_approver.policy.bindings import ADMISSION_POLICIES, BINDINGS, BLOCKED_NODES, GATE, LIMITS, OURS, Binding
from csr_approver.policy.release import Release
from csr_approver.text import listed, shown

_WHO_AM_I = Resource("authentication.k8s.io", "selfsubjectreviews")
_PROBE = "csr-approver-dry-run"  # a Node that is never stored
_RESTRICTED_LABEL = "node-restriction.kubernetes.io/control-plane"  # No kubelet may set a label with this prefix.
_ACT_AS_THE_PROBE = [
    Permission("impersonate", Resource("", "users"), NODE_PREFIX + _PROBE),
    Permission("impersonate", Resource("", "groups"), NODES_GROUP),
]
# By the chart's value builtInApprover.
_LEFT_TO_US = {"renewals": {"node-client"}, "none": {"node-client", "self-renewal"}}


async def bindings(snapshot: Snapshot) -> Sequence[Binding]:
    """Raises ApiError."""
    return await snapshot.list(BINDINGS, Binding.from_json, {"labelSelector": OURS})


async def _admission_policies(snapshot: Snapshot) -> AsyncIterator[Problem]:
    target = snapshot.target
    if not (target and target.release and target.has_valid_policy):
        return
    release = target.release
    if not (expected := _expected_admission_policies(release, snapshot.policy)):
        return
    own = [binding for binding in await bindings(snapshot) if binding.instance == release.instance]
    policies = await snapshot.list(ADMISSION_POLICIES, lambda item: item["metadata"]["name"], {"labelSelector": OURS})
    for component, consequence in expected.items():
        binding = next((binding for binding in own if binding.component == component), None)
        if binding is None:
            fault = f"there is no ValidatingAdmissionPolicyBinding {release.name}-{component}"
        elif not binding.denies:
            fault = f"the ValidatingAdmissionPolicyBinding {binding.name} lacks Deny in its validationActions"
        elif binding.policy_name not in policies:
            fault = f"there is no ValidatingAdmissionPolicy {shown(binding.policy_name)}"
        else:
            continue
        way_out = "Upgrade the release with the same values, which brings it back"
        yield Problem("AdmissionPolicyMissing", f"{fault}, so {consequence}. {way_out}")


def _expected_admission_policies(release: Release, policy: Policy) -> dict[str, str]:
    """Those that the chart installs with these values, each with what happens without it."""
    expected: dict[str, str] = {}
    if release.dry_run or release.is_fleet:
        return expected
    if _LEFT_TO_US.get(release.built_in_approver, set()).intersection(policy.recognizers):
        expected[GATE] = "the built-in approver grants client certificates, whatever the policy says"
    if policy.blocked_nodes:
        expected[BLOCKED_NODES] = "the nodes in blockedNodes can still write to the API server"
    has_limits = policy.blocked_nodes or CLIENT_SIGNER in policy.signers
    if has_limits and release.version != "0.3.0":
        expected[LIMITS] = "the built-in approver ignores blockedNodes and maxExpirationSeconds"
    return expected


async def _node_restriction(snapshot: Snapshot) -> AsyncIterator[Problem]:
    if snapshot.client and await _may_a_node_choose_its_labels(snapshot.client):
        yield Problem(
            "NoNodeRestriction",
            "the admission plugin NodeRestriction is off, so a node can change other Nodes, or label itself as a "
            "control-plane Node and get a certificate for the API server's name. Add NodeRestriction to "
            "--enable-admission-plugins on every API server",
        )


async def _may_a_node_choose_its_labels(client: Client) -> bool:
    """Registers a Node as its kubelet would, in a dry run, with a label that NodeRestriction refuses.

    Raises ApiError, with 403 if we may not act as a node, or something else refuses first.
    """
    if await permissions.missing(client, _ACT_AS_THE_PROBE):
        raise ApiError(403, "you may not impersonate a node")
    config = client.credentials.config
    as_a_node = Overrides(NODE_PREFIX + _PROBE, (NODES_GROUP,), config.request_timeout).apply(config)
    node = {"metadata": {"name": _PROBE, "labels": {_RESTRICTED_LABEL: ""}}}
    async with aclosing(Client(Credentials(as_a_node))) as node_client:
        try:
            await node_client.request("create", NODES, body=node, query={"dryRun": "All"})
        except ApiError as error:
            if error.status == 403 and _RESTRICTED_LABEL in str(error):
                return False
            raise ApiError(error.status, f"a dry run as a node failed: {error}") from None
        answer = await node_client.request("create", _WHO_AM_I, body={})
    with well_formed(_WHO_AM_I):
        if answer["status"]["userInfo"]["username"] != NODE_PREFIX + _PROBE:
            raise ApiError(403, "a proxy in front of the API server does not pass impersonation on")
    return True


async def _blocked_nodes(snapshot: Snapshot) -> AsyncIterator[Problem]:
    if not (blocked := snapshot.policy.blocked_nodes):
        return
    nodes = await snapshot.nodes()
    running = [node.name for node in nodes if node.live and node.name not in blocked]
    for entry in blocked:
        meant = [name for name in running if name.startswith(f"{entry}.")]
        if meant and not nodes.get(entry):
            yield Problem(
                "BlockedNodeMisnamed",
                f"blockedNodes has {shown(entry)}, which is no Node's name, so it does not block {listed(meant, 3)}. "
                "Write the whole name, as `kubectl get nodes` shows it",
            )


async def forgeable_label(snapshot: Snapshot, places_the_pods: bool) -> AsyncIterator[Problem]:
    """On k0s. `places_the_pods` is true with controlPlaneOnly."""
    label = snapshot.policy.control_plane_label
    if places_the_pods:
        label = label or Policy().control_plane_label
    if not (is_role_label(label) and workers_choose_roles(await _version(snapshot))):
        return
    labelled = [node.name for node in await snapshot.nodes() if node.has_label(label)]
    if not (labelled or places_the_pods):
        return
    lines = [
        f"on k0s any worker can give itself the label {label}, so no Node counts as a control-plane Node, and none "
        f"gets a certificate for the API server's addresses. Nodes with that label: {listed(labelled, 4)}."
    ]
    if places_the_pods:
        lines.append(
            "The pods and the gate still go by that label. So a worker can be given a pod, whose token approves any "
            "certificate, and can keep the gate closed."
        )
    lines.append(
        f"Run `kubectl label node NAME {_RESTRICTED_LABEL}=` for each Node that really runs an API server, and set "
        "the policy's controlPlaneLabel to that label, which no kubelet can set. If there is no such Node, set "
        "controlPlaneOnly: false in the chart's values, and choose the pods' Nodes with nodeSelector."
    )
    yield Problem("ForgeableControlPlaneLabel", "\n".join(lines))


async def _version(snapshot: Snapshot) -> str:
    """Files have only the kubelets' versions."""
    if snapshot.client:
        return await server_version(snapshot.client)
    return " ".join(await snapshot.list(NODES, _kubelet_version))


def _kubelet_version(node: Json) -> str:
    return str(((node.get("status") or {}).get("nodeInfo") or {}).get("kubeletVersion"))


# For `run_checks`.
ASSUMPTIONS: dict[Check, str] = {
    _admission_policies: "the admission policies are bound",
    _node_restriction: "NodeRestriction is on",
    _blocked_nodes: "blockedNodes has whole names",
}
