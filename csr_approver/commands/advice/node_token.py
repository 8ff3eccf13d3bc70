"""The command that makes a node token."""

from csr_approver.commands.advice.fix import Fix, by_hand
from csr_approver.core.checks.case import Case
from csr_approver.core.node_token import group_for

# It has the right to join. `--groups` replaces it, so the command names it again.
_KUBEADM_GROUP = "system:bootstrappers:kubeadm:default-node-token"
_LONGEST_GROUP = len("system:bootstrappers:") + 256  # The API server refuses a token that has a longer one.


def with_node_token(case: Case, when_and_why: str) -> Fix:
    group = group_for(case.node_name)
    if len(group) > _LONGEST_GROUP:
        text = "This name is too long for a node token. If you know who filed the request, approve it by hand:"
        return by_hand("approve", case.request, text)
    return Fix(
        f"{when_and_why}. Run this on a control-plane node, and join with the token that it prints:",
        commands=(f"kubeadm token create --ttl 15m --print-join-command --groups {_KUBEADM_GROUP},{group}",),
    )
