"""An operator who applies what csr-approver prints."""

import re
from contextlib import suppress

from csr_approver.commands.advice import advise
from csr_approver.core.facts import Unknown
from csr_approver.core.policy import Policy
from csr_approver.core.reasons import Reason
from csr_approver.errors import ConfigError
from tests.support.advice import merged
from tests.threat_model.cluster import token
from tests.threat_model.kubelet import SHARED_TOKEN

_NODE_TOKEN_GROUP = re.compile(r"kubeadm token create .*system:bootstrappers:node:([a-z0-9:-]+)")
# A machine that lacks its node token may need one.
_NEEDS_NODE_TOKEN = {
    Reason.NODE_NAME_NOT_ALLOWED,
    Reason.WRONG_NODE_TOKEN,
    Reason.NODE_EXISTS,
    Reason.NODE_IS_CONTROL_PLANE,
}
_OUTSIDE_THE_POLICY = {Reason.DNS_NAME_NOT_ALLOWED, Reason.IP_NOT_ALLOWED, Reason.NOT_IN_INVENTORY}


def owes_help(world, kubelet):
    """Whether it rightly waits for a person. Any other honest kubelet must get in by itself."""
    reason = world.approver.evaluate(kubelet.csr.request).decision.reason
    if reason is Reason.SERVICE_ADDRESS:
        return any(service.has_name(name) for service in world.cluster.services.values() for name in kubelet.addresses)
    return reason in _OUTSIDE_THE_POLICY or (reason in _NEEDS_NODE_TOKEN and kubelet.token == SHARED_TOKEN)


def add_to_policy(world, lines):
    world.approver.policy = Policy.model_validate(merged(world.approver.policy.to_json(), lines))


def apply_suggestion(world):
    with suppress(ConfigError):  # It suggests nothing if liars have contested every Node's IP.
        world.approver.policy = Policy.model_validate(world.approver.suggest_policy(world.outage))
        nodes = world.cluster.nodes.values()
        world.suggestion_saw_control_plane = not world.cluster.is_k0s and any(node.has_role_label for node in nodes)


def help_kubelet(world, kubelet):
    """Takes the first way out that the advice gives for an honest kubelet's request."""
    for fix in advise(world.approver.evaluate(kubelet.csr.request, world.outage)).fixes:
        commands = "\n".join(fix.commands)
        if fix.policy:
            add_to_policy(world, fix.policy)
            return
        if group := _NODE_TOKEN_GROUP.search(commands):
            kubelet.token = token(f"for-{kubelet.host.name}", group[1].replace(":", "."))
            kubelet.restart()
            return
        if "csr-approver approve" in commands:
            world.write(kubelet.csr, "Approved")
            return


def policy_lines_for(world, csr):
    """Those of each way out that has some."""
    return [fix.policy for fix in advise(world.approver.evaluate(csr.request, world.outage)).fixes if fix.policy]


def believe(world, csr, lines):
    """Takes a forged request for an honest one, and adds the lines that the advice gave for it.

    That excuses what follows, unless the advice lacked a fact or the address is the API server's.
    """
    answers = world.approver.evaluate(csr.request, world.outage).facts.values()
    was_informed = not any(isinstance(answer, Unknown) for answer in answers)
    (address,) = csr.request.addresses
    world.believed = {address: was_informed and address not in world.cluster.certificate} | world.believed
    add_to_policy(world, lines)
