"""The chart grants what the program needs, and nothing more."""

from itertools import combinations, product

import pytest

from csr_approver.facts.permissions import required
from csr_approver.policy.file import parse_policy
from dev.objects import BOOTSTRAP_GROUP
from tests.support.helm import HelmError, render

RECOGNIZERS = ("self-renewal", "node-client", "node-serving")
RBAC_KINDS = {"ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"}
ADMISSION_KINDS = {"ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"}
ACCOUNT = ("ServiceAccount", "csr-approver", "approvers")
RULE = {"name": "any", "expression": "true"}


def grants(manifest):
    """For each subject, each (verb, group, resource, namespace, name) that it gets."""
    roles = {(role["kind"], *_place(role)): role for role in manifest.all("ClusterRole", "Role")}
    granted = {}
    for binding in manifest.all("ClusterRoleBinding", "RoleBinding"):
        namespace, _ = _place(binding)
        role = roles.pop((binding["roleRef"]["kind"], namespace, binding["roleRef"]["name"]))
        for subject, rule in product(binding["subjects"], role["rules"]):
            each = product(
                rule["verbs"], rule["apiGroups"], rule["resources"], [namespace], rule.get("resourceNames", [""])
            )
            granted.setdefault((subject["kind"], subject["name"], subject.get("namespace")), set()).update(each)
    assert not roles, "a role that nothing binds"
    return granted


def _place(item):
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


def needs(policy, dry_run=False, lease_namespace="approvers"):
    wanted = required(parse_policy(policy.encode(), "policy"), dry_run, lease_namespace)
    return {(verb, r.group, f"{r.plural}/{r.subresource}".rstrip("/"), r.namespace, name) for verb, r, name in wanted}


def reviews(values):
    """Which group may create which resource."""
    granted = grants(render(values, namespace="approvers"))
    del granted[ACCOUNT]
    assert all(kind == "Group" and need[0] == "create" for (kind, *_), needs in granted.items() for need in needs)
    return {(group, need[2]) for (_, group, _), needs in granted.items() for need in needs}


@pytest.mark.parametrize(
    "recognizers", [None, *(list(c) for n in (1, 2, 3) for c in combinations(RECOGNIZERS, n))], ids=str
)
def test_the_account_gets_exactly_what_each_policy_needs(recognizers):
    for protect, rules in product((None, "none"), (None, [RULE])):
        policy = {"recognizers": recognizers, "bootstrap": {"protectNodes": protect}, "rules": rules}
        manifest = render({"policy": policy}, namespace="approvers")
        assert grants(manifest)[ACCOUNT] == needs(manifest.policy), policy


@pytest.mark.parametrize(
    "policy",
    [
        None,
        {"bootstrap": None, "serving": None, "reviews": None},
        {"recognizers": ["node-client"], "bootstrap": {"protectNodes": "all"}},
        {"recognizers": ["self-renewal", "self-renewal"], "rules": []},
        {"deny": "rejected", "serving": {"matchNodeAddresses": True}},
        {"deny": "never", "serving": {"matchNodeAddresses": False, "apiServerAddresses": ["192.0.2.1"]}},
    ],
    ids=str,
)
def test_empty_keys_and_spelt_out_defaults_mean_what_they_mean_to_the_program(policy):
    manifest = render({"policy": policy}, namespace="approvers")
    assert grants(manifest)[ACCOUNT] == needs(manifest.policy)


@pytest.mark.parametrize(("dry_run", "elect"), list(product((False, True), repeat=2)))
def test_rights_flags_and_annotations_agree_on_dry_run_and_election(dry_run, elect):
    manifest = render({"dryRun": dry_run, "leaderElection": {"enabled": elect}}, namespace="approvers")
    lease = "approvers" if elect and not dry_run else ""
    assert grants(manifest)[ACCOUNT] == needs(manifest.policy, dry_run, lease)
    assert ("--dry-run" in manifest.container["args"]) == dry_run
    assert ("--leader-elect" in manifest.container["args"]) == bool(lease)
    assert manifest.policy_map["metadata"]["annotations"] == {
        "csr-approver/built-in-approver": "renewals",
        "csr-approver/service-account": "csr-approver",
        "csr-approver/dry-run": str(dry_run).lower(),
        "csr-approver/lease-namespace": lease,
    }


NODES_SERVE = ("system:nodes", "certificatesigningrequests/selfnodeserver")
REVIEWS = {
    "by default, nodes pass the serving review": ({}, {NODES_SERVE}),
    "a null name is the default": ({"reviews": {"node-serving": None}}, {NODES_SERVE}),
    "a disabled recognizer gets none": ({"recognizers": ["self-renewal"], "reviews": {"node-client": "x"}}, set()),
    "the resource itself is never granted": ({"reviews": dict.fromkeys(RECOGNIZERS, "")}, set()),
    "what the built-in approver acts on is never granted": (
        {"reviews": {"node-serving": "nodeclient", "node-client": "selfnodeclient"}},
        set(),
    ),
    "each renamed one goes to its own group": (
        {"reviews": {"self-renewal": "renew", "node-client": "join", "node-serving": "serve"}},
        {
            ("system:nodes", "certificatesigningrequests/renew"),
            (BOOTSTRAP_GROUP, "certificatesigningrequests/join"),
            ("system:nodes", "certificatesigningrequests/serve"),
        },
    ),
}


@pytest.mark.parametrize(("policy", "expected"), REVIEWS.values(), ids=REVIEWS)
def test_who_passes_the_reviews(policy, expected):
    assert reviews({"policy": policy}) == expected


def test_the_groups_are_values_and_an_empty_list_grants_nothing():
    groups = {"node-client": ["a", "b"], "node-serving": []}
    values = {"policy": {"reviews": {"node-client": "join"}}, "rbac": {"reviewGroups": groups}}
    assert reviews(values) == {(group, "certificatesigningrequests/join") for group in "ab"}


@pytest.mark.parametrize(
    "names", [{"node-client": "selfnodeserver"}, {"node-client": "x", "self-renewal": "x"}], ids=str
)
def test_a_grant_that_would_let_nodes_pass_the_bootstrap_review_is_refused(names):
    with pytest.raises(HelmError, match="give each its own subresource"):
        render({"policy": {"reviews": names}})


def test_another_account_can_be_bound_or_rbac_left_to_the_operator():
    manifest = render({"serviceAccount": {"create": False, "name": "mine"}})
    assert "ServiceAccount" not in manifest.kinds
    assert manifest.pod["serviceAccountName"] == "mine"
    assert manifest.policy_map["metadata"]["annotations"]["csr-approver/service-account"] == "mine"
    assert ("ServiceAccount", "mine", "kube-system") in grants(manifest)
    assert not render({"rbac": {"create": False}}).kinds & RBAC_KINDS


def test_only_on_the_hosts_network_may_the_pods_read_their_earlier_policies():
    usual, on_host = (grants(render({"hostNetwork": on}, namespace="approvers"))[ACCOUNT] for on in (False, True))
    assert on_host - usual == {
        ("list", "apps", "replicasets", "approvers", ""),
        ("get", "", "configmaps", "approvers", ""),
    }


def test_rbac_only_renders_the_same_rights_and_no_workload_whatever_else_is_on():
    on = {"enabled": True}
    values = {
        "rbac": {"only": True},
        "fleet": on | {"secrets": [{"name": "a"}]},
        "networkPolicy": on,
        "metrics": {"serviceMonitor": on, "prometheusRule": on, "dashboard": on},
    }
    assert render(values).kinds == RBAC_KINDS | ADMISSION_KINDS | {"ServiceAccount"}
    assert grants(render(values)) == grants(render())


def test_rbac_only_binds_users_and_groups_in_place_of_the_account():
    subjects = [{"kind": "User", "name": "approver"}, {"kind": "Group", "name": "approvers"}]
    manifest = render({"rbac": {"only": True, "subjects": subjects}}, namespace="approvers")
    granted = grants(manifest)
    assert manifest.kinds == RBAC_KINDS | ADMISSION_KINDS
    assert granted["User", "approver", None] == granted["Group", "approvers", None] == needs("{}")
    assert ACCOUNT not in granted
