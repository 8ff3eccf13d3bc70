"""What a person should know before approving or denying a CSR, and what they may not decide here."""

from dataclasses import replace
from typing import NamedTuple

from csr_approver.commands.cluster import evaluate_all, get_request, live_sources
from csr_approver.commands.deployment import Deployment
from csr_approver.commands.files import REVIEWS_ALLOWED
from csr_approver.core.decision import Evaluation, Finding, Outcome, Verdict
from csr_approver.core.pkcs10 import Unreadable
from csr_approver.core.recognizers import loosest_recognizer
from csr_approver.core.request import CLIENT_SIGNER, NODE_PREFIX, NODES_GROUP, SERVING_SIGNER, Request, Requester
from csr_approver.errors import ConfigError
from csr_approver.kube.client import ApiError, Client, well_formed
from csr_approver.kube.resources import Resource
from csr_approver.text import shown

_WHO_AM_I = Resource("authentication.k8s.io", "selfsubjectreviews")


class Preview(NamedTuple):
    evaluation: Evaluation
    # The policy stops at a requester that may not ask. An approval by hand overrides the checks after that too.
    other_objections: list[Finding]


async def authenticated_user(client: Client) -> str:
    """Who the API server takes us for."""
    try:
        answer = await client.request("create", _WHO_AM_I, body={})
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        raise ConfigError(
            f"the API server does not say who you are ({error}), so the decision cannot name you. That needs "
            "Kubernetes 1.28 or later, and the right to create selfsubjectreviews"
        ) from None
    with well_formed(_WHO_AM_I):
        return shown(answer["status"]["userInfo"]["username"])


async def preview(client: Client, names: list[str], verdict: Verdict, deployment: Deployment) -> list[Preview]:
    """Raises ConfigError unless every one of the CSRs can be given this verdict."""
    requests = [await get_request(client, name) for name in names]
    if refusals := [f"cannot {verdict} {shown(r.name)}: {why}" for r in requests if (why := _refusal(r, verdict))]:
        raise ConfigError("\n".join(refusals))
    policy, sources = deployment.policy, await live_sources(client, deployment)
    actual = await evaluate_all(requests, policy, sources)
    supposed = await evaluate_all(map(_as_if_from_its_node, requests), policy, sources.replacing(REVIEWS_ALLOWED))
    return list(map(_preview, actual, supposed))


def _preview(actual: Evaluation, supposed: Evaluation) -> Preview:
    objections = (finding for finding in supposed.decision.findings if finding.outcome is not Outcome.PASS)
    return Preview(actual, [finding for finding in objections if finding.message != actual.decision.message])


def _refusal(request: Request, verdict: Verdict) -> str:
    if request.signer not in (CLIENT_SIGNER, SERVING_SIGNER):
        return f"its signer is {shown(request.signer)}, not one of the two for kubelets; use `kubectl certificate`"
    if request.states:
        return f"it is already {' and '.join(request.states)}, and that cannot be changed"
    if verdict is Verdict.DENY:
        return ""
    way_out = "No kubelet writes such a request; deny it, and find out what filed it"
    if isinstance(request.x509, Unreadable):
        return f"we cannot tell what would be signed, because {request.x509.why}. {way_out}"
    recognizer = loosest_recognizer(request.signer)
    if mismatch := recognizer.mismatch(_as_if_from_its_node(request), request.x509):
        return f"it is not a {recognizer.name} request: {mismatch}. {way_out}"
    return ""


def _as_if_from_its_node(request: Request) -> Request:
    """An administrator or a provisioning tool may file a serving request on a node's behalf."""
    if request.signer != SERVING_SIGNER or request.requester.is_node:
        return request
    return replace(request, requester=Requester(NODE_PREFIX + request.node_name, (NODES_GROUP,)))
