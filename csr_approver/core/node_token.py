"""A node token is a bootstrap token that names its node in an extra group.

Whoever made it could write Secrets in kube-system, so it is the operator's word on who gets that name.
"""

from csr_approver.core.request import Requester

_TOKEN_USER_PREFIX = "system:bootstrap:"
_GROUP_PREFIX = "system:bootstrappers:node:"


def group_for(node_name: str) -> str:
    """A token's group may have no dot, and a node's name no colon."""
    return _GROUP_PREFIX + node_name.replace(".", ":")


def token_names(requester: Requester) -> list[str]:
    """The nodes that the requester is a node token for. Empty if it is any other token, or no token."""
    if not requester.username.startswith(_TOKEN_USER_PREFIX):
        return []
    groups = (group for group in requester.groups if group.startswith(_GROUP_PREFIX))
    return [group.removeprefix(_GROUP_PREFIX).replace(":", ".") for group in groups]
