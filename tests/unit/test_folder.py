"""Which policy a cluster of a fleet's folder gets."""

import pytest

from csr_approver.documents import Document
from csr_approver.fleet.folder import clusters_in

DEFAULT = Document("default", b"")


def policy_of(cluster, *files):
    found = clusters_in(
        "fleet", [f"{cluster}.kubeconfig", *files], lambda name: Document(name, b"{}"), DEFAULT, None, ""
    )
    return found.configs[cluster].policy


@pytest.mark.parametrize(
    "name",
    [
        "Blue.policy.yaml",
        "blue-policy.yaml",
        "blue_policy.yml",
        "blue.Policy.YAML",
        "blue.policy",
        "blue.policy.json",
        "blue.policy.yaml.txt",
        "blue.policy.yaml ",
        "blue.policies.yaml",
        "blue.kubeconfig.policy.yaml",
        "policy-blue.yaml",
        "policy.blue.yaml",
    ],
)
def test_a_near_miss_never_leaves_a_cluster_on_the_default(name):
    assert policy_of("blue", name).content == f"rename {name} to blue.policy.yaml"
    assert policy_of("blue", name, "blue.policy.yaml").source == "blue.policy.yaml"


@pytest.mark.parametrize(
    "files",
    [["blue-2.policy.yaml"], ["policy.yaml"], ["blue.policy.yaml.bak"], ["Blue.kubeconfig", "Blue.policy.yaml"]],
)
def test_another_clusters_policy_and_other_files_are_no_near_miss(files):
    assert policy_of("blue", *files) == DEFAULT
