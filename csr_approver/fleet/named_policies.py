"""The former names of what is in policy/store.py."""

from csr_approver.policy.store import ANNOTATION
from csr_approver.policy.store import Policies as FollowedPolicies

__all__ = ["ANNOTATION", "FollowedPolicies"]
