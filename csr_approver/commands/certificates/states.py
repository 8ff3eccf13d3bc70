"""The state of one Node's certificates, from what its kubelet says and from its latest CSRs."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from csr_approver.commands.certificates.node_proxy import Contact, KubeletAnswer
from csr_approver.commands.snapshot import OVERDUE_SECONDS
from csr_approver.core.certificate import Certificate
from csr_approver.core.decision import Decision, Verdict
from csr_approver.core.node import Node
from csr_approver.core.policy import Policy
from csr_approver.core.request import CLIENT_SIGNER, SERVING_SIGNER, Request
from csr_approver.text import shown, timestamp

WELL, UNKNOWN = "Well", "Unknown"

# A kubelet whose client certificate has expired stops, or refuses the API server, so it seldom tells us the date.
_NEW_CLIENT_CERTIFICATE = (
    "If the kubelet's client certificate has expired, replace it. With kubeadm, run "
    "`kubeadm kubeconfig user --org system:nodes --client-name system:node:{node}` on a control-plane node, and "
    "install the result as the node's /etc/kubernetes/kubelet.conf, as docs/guides/recovery.md shows. Do not reset a "
    "control-plane node for this: that erases its etcd member, which may be the only one."
)

# Each state of a Node, the worst first, and what to do about it. {node} stands for its name.
ADVICE = {
    "Expired": (
        "Its renewal failed, or it was down. A kubelet asks for a new serving certificate by itself, and "
        f"`csr-approver status` shows whether that request is held.\n{_NEW_CLIENT_CERTIFICATE}"
    ),
    Contact.NO_CERTIFICATE: "`kubectl logs` and `exec` fail there until its CSR is issued. Run `csr-approver status`.",
    Contact.UNTRUSTED: "Set serverTLSBootstrap: true in the kubelet's configuration. If it is set, look at its CSR.",
    Contact.UNREACHABLE: (
        "Check that the kubelet runs, and that the API server can reach its address and port.\n"
        + _NEW_CLIENT_CERTIFICATE
    ),
    Contact.REFUSED: f"Check the API server's --kubelet-client-certificate.\n{_NEW_CLIENT_CERTIFICATE}",
    Contact.ODD_ANSWER: "Check what listens on the kubelet's port, and that enableDebuggingHandlers is on.",
    "RequestStuck": "It gets no new certificate until this is fixed. Run `csr-approver explain` on the CSR.",
    "NotReporting": (
        f"Read the kubelet's log. A kubelet that is down cannot renew its certificates.\n{_NEW_CLIENT_CERTIFICATE}"
    ),
    "Expiring": (
        "Read the kubelet's log, and check that it can write to its --cert-dir. If your signer issues certificates "
        "for less than 140 days, pass a tenth of that time as --expiring-within."
    ),
    "NotRenewing": (
        "Set rotateCertificates: true in the kubelet's configuration, and restart it. If its certificate is renewed "
        "in another way, as on k3s, or it has none, as on EKS, set `recognizers: [node-serving]` in the policy."
    ),
    "NotAsking": "Run `csr-approver preflight`, then set serverTLSBootstrap: true in the kubelet's configuration.",
    UNKNOWN: "",
    WELL: "",
}

# A kubelet that waits files a new CSR every 15 minutes. An older one may have been overtaken by one that was issued,
# because those are deleted after an hour, and pending ones only after a day.
_ABANDONED_SECONDS = 3600
_LAST_PART = 0.1  # of a lifetime. A kubelet renews after 70 to 90% of it.
_KINDS = {CLIENT_SIGNER: "client", SERVING_SIGNER: "serving"}


class Csr(NamedTuple):
    request: Request
    certificate: Certificate | None
    decision: Decision | None = None  # the policy's, while it is pending

    @property
    def state(self) -> str:
        return "Issued" if self.request.issued else (self.request.states or ["Pending"])[-1]

    @property
    def outcome(self) -> str:
        if self.decision and self.decision.verdict is not Verdict.APPROVE:
            return f"{self.state} ({self.decision.reason})"
        return self.state

    def is_stuck(self, now: float) -> bool:
        request = self.request
        if request.issued or now - request.created > _ABANDONED_SECONDS:
            return False
        verdict = self.decision.verdict if self.decision else None
        is_on_its_way = request.awaits_signer or verdict in (Verdict.APPROVE, Verdict.IGNORE)
        return not is_on_its_way or now - request.decided_at > OVERDUE_SECONDS

    @property
    def why_not_issued(self) -> str:
        if self.decision is None:
            return ", but no signer has issued it" if self.request.awaits_signer else ""
        if self.decision.verdict is Verdict.APPROVE:
            return ", although this policy approves it"
        return f": {self.decision.message}"


class NodeCertificates(NamedTuple):
    name: str
    state: str  # a key of ADVICE
    message: str
    asks_for_serving: bool | None  # None for unknown, here and below
    is_reachable: bool | None
    client_expires: float | None
    serving_expires: float | None
    csr: Csr | None  # one that is stuck, else the latest

    @property
    def urgency(self) -> tuple[int, float, str]:
        first_expiry = min(self.client_expires or math.inf, self.serving_expires or math.inf)
        return list(ADVICE).index(self.state), first_expiry, self.name


def assess(
    node: Node, answer: KubeletAnswer | None, csrs: list[Csr], policy: Policy, now: float, expiring_within: float
) -> NodeCertificates:
    """`csrs` has the oldest first. `answer` is None if the kubelet was not asked."""
    # While a kubelet reports, a request that someone else filed for its name is not what it waits for.
    own = [csr for csr in csrs if csr.request.requester.is_node or csr.request.issued or not node.live]
    latest = {csr.request.signer: csr for csr in own}
    stuck = next((csr for csr in latest.values() if csr.is_stuck(now)), None)
    issued = {csr.request.signer: csr.certificate for csr in own if csr.certificate}
    asks = True if SERVING_SIGNER in latest else None
    if answer and answer.asks_for_serving is not None:
        asks = answer.asks_for_serving
    if answer and (answer.contact is Contact.NO_CERTIFICATE or asks is False):
        issued.pop(SERVING_SIGNER, None)  # The kubelet does not use it.
    expiry = {signer: certificate.not_after for signer, certificate in issued.items()}
    expiry.update(answer.expiry if answer else {})

    troubles = list(_expiry_troubles(expiry, issued, now, expiring_within))
    if answer and answer.contact is not Contact.ANSWERED:
        troubles.append((answer.contact, answer.error))
    if stuck:
        troubles.append(
            ("RequestStuck", f"its CSR {shown(stuck.request.name)} is {stuck.outcome}{stuck.why_not_issued}")
        )
    if not node.live:
        troubles.append(("NotReporting", "its kubelet does not report to the API server"))
    if answer and answer.renews_client is False and CLIENT_SIGNER in policy.signers:
        troubles.append(
            ("NotRenewing", "rotateCertificates is off, so its kubelet never renews its client certificate")
        )
    if asks is False and SERVING_SIGNER in policy.signers:
        troubles.append(("NotAsking", "serverTLSBootstrap is off, so its kubelet asks for no serving certificate"))
    troubles.sort(key=lambda trouble: list(ADVICE).index(trouble[0]))
    return NodeCertificates(
        name=node.name,
        state=troubles[0][0] if troubles else WELL if answer else UNKNOWN,
        message="; ".join(message for _, message in troubles),
        asks_for_serving=asks,
        is_reachable=answer.contact in (Contact.ANSWERED, Contact.REFUSED, Contact.ODD_ANSWER) if answer else None,
        client_expires=expiry.get(CLIENT_SIGNER),
        serving_expires=expiry.get(SERVING_SIGNER),
        csr=stuck or (own[-1] if own else None),
    )


def _expiry_troubles(
    expiry: dict[str, float], issued: dict[str, Certificate], now: float, expiring_within: float
) -> Iterator[tuple[str, str]]:
    """A kubelet tells only when a certificate ends. Its lifetime is that of the latest one issued, if we see that."""
    for signer, end in expiry.items():
        newest = issued.get(signer)
        notice = (newest.not_after - newest.not_before) * _LAST_PART if newest else expiring_within
        if end <= now:
            yield "Expired", f"its {_KINDS[signer]} certificate expired at {timestamp(end)}"
        elif end - now < notice:
            unused = (
                ", and it does not use the newer one that was issued"
                if newest and newest.not_after - now > notice
                else ""
            )
            yield "Expiring", f"its {_KINDS[signer]} certificate expires at {timestamp(end)}{unused}"
