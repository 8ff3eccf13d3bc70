"""When the gate is closed, with the real API server. The tests write what kubelets and the node controller would."""

from datetime import UTC, datetime, timedelta

import pytest

from dev import objects
from dev.api import NODES, RefusedError
from dev.processes import wait_for
from tests.support.admission import (
    approval_refusal,
    await_issued,
    await_joins_refused,
    await_refusal,
    await_refused,
    built_in_approver,
)
from tests.support.helm import CHART
from tests.support.release import Release

ANYWHERE = {"controlPlaneOnly": False}


@pytest.fixture
def release(plane, tmp_path, launch):
    with Release(plane, tmp_path, launch) as release:
        yield release
        plane.api.call("DELETE", f"{pods_of(release)}?gracePeriodSeconds=0")


def control_plane_node(name="cp-1", ready="True", labels=objects.CONTROL_PLANE):
    return objects.node(name, ready=ready, labels=labels)


def pods_of(release):
    return f"/api/v1/namespaces/{release.name}/pods"


def add_pod(release, name, node="worker-1", **labels):
    """As the Deployment would make it."""
    template = release.deployment["spec"]["template"]
    metadata = template["metadata"] | {"name": name, "labels": template["metadata"]["labels"] | labels}
    release.plane.api.call(
        "POST", pods_of(release), {"metadata": metadata, "spec": template["spec"] | {"nodeName": node}}
    )


def set_ready(release, name, status, seconds_ago):
    since = (datetime.now(UTC) - timedelta(seconds=seconds_ago)).strftime("%Y-%m-%dT%H:%M:%SZ")
    conditions = [{"type": "Ready", "status": status, "lastTransitionTime": since}]
    release.plane.api.call("PATCH", f"{pods_of(release)}/{name}/status", {"status": {"conditions": conditions}})


def test_it_is_closed_while_any_control_plane_node_is_live(release, api):
    release.install()
    api.put_node(objects.node("worker-1"))
    api.put_node(control_plane_node("cp-2", ready="Unknown"))
    # A Node with no pod network yet is not ready, but its kubelet reports.
    for ready, is_closed in (("True", True), ("Unknown", False), ("False", True), (None, False), ("True", True)):
        api.put_node(control_plane_node(ready=ready))
        await_joins_refused(api, is_closed)
    api.call("DELETE", f"{NODES}/cp-1")
    await_joins_refused(api, refused=False)


def test_after_a_blackout_the_control_plane_kubelet_gets_in_once_its_node_is_unknown(release, plane, api, tmp_path):
    api.put_node(control_plane_node())  # It still looks ready, as it was when the power went.
    release.install()
    await_joins_refused(api)
    with built_in_approver(plane, tmp_path) as manager:
        await_refused(manager, api, join := api.file(objects.bootstrap("cp-1")))
        api.put_node(control_plane_node(ready="Unknown"))
        await_issued(manager, api, join)

        api.put_node(control_plane_node())
        await_joins_refused(api)
        await_refused(manager, api, api.file(objects.bootstrap("worker-1")))


def test_neither_a_token_nor_a_worker_can_open_it(release, api):
    api.put_node(control_plane_node())
    api.put_node(objects.node("worker-1"))
    release.install()
    await_joins_refused(api)
    for requester in (objects.bootstrap("worker-1")["spec"], objects.renewal("worker-1")["spec"]):
        for method, path, body in (
            ("PATCH", "cp-1/status", control_plane_node(ready="Unknown")),
            ("PATCH", "cp-1", {"metadata": {"labels": None}}),
            ("DELETE", "cp-1", None),
        ):
            with pytest.raises(RefusedError, match="403"):
                api.call(method, f"{NODES}/{path}", body, acting_as=requester)
    # Where a worker can give itself the label, it adds a parameter, and takes none away.
    api.put_node(control_plane_node("worker-1", ready="Unknown"))
    await_joins_refused(api)


@pytest.mark.parametrize(
    ("label", "counts", "does_not_count"),
    [("example.test/control", {"example.test/control": "a"}, objects.CONTROL_PLANE), ("", objects.CONTROL_PLANE, {})],
)
def test_it_looks_at_the_nodes_that_the_pods_require(release, api, label, counts, does_not_count):
    api.put_node(objects.node("other", labels=does_not_count))
    api.put_node(control_plane_node(labels=counts))
    release.install({"policy": {"controlPlaneLabel": label}})
    await_joins_refused(api)
    api.call("DELETE", f"{NODES}/cp-1")
    await_joins_refused(api, refused=False)


def test_it_yields_renewals_too_and_still_blocks_nodes(release, api):
    api.put_node(control_plane_node())
    release.install({"builtInApprover": "none", "policy": {"blockedNodes": ["blocked"]}})
    await_refusal(api, objects.renewal("worker-1"), refused=True)
    api.put_node(control_plane_node(ready="Unknown"))
    await_refusal(api, objects.renewal("worker-1"), refused=False)
    with pytest.raises(RefusedError, match="blockedNodes"):
        api.file(objects.renewal("blocked"))


def test_off_the_control_plane_it_is_closed_while_a_pod_runs_or_soon_will(release, api):
    release.install(ANYWHERE)
    api.put_node(control_plane_node())
    add_pod(release, "not-scheduled", node="")
    add_pod(release, "of-another-release", **{"app.kubernetes.io/instance": "other"})
    add_pod(release, "ours")
    await_joins_refused(api)
    for status, seconds_ago, is_closed in (
        ("False", 125, False),
        ("False", 90, True),
        ("False", 9999, False),
        ("True", 9999, True),
    ):
        set_ready(release, "ours", status, seconds_ago)
        await_joins_refused(api, is_closed)
    api.call("DELETE", f"{pods_of(release)}/ours?gracePeriodSeconds=0")
    await_joins_refused(api, refused=False)


def test_a_pod_that_only_looks_ready_or_that_never_started_does_not_keep_it_closed(release, api):
    """Neither of a pod's own times can be set, so this stamps the approval with a later one."""

    def refusal_in(seconds):
        then = (datetime.now(UTC) + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")
        return approval_refusal(api, join, lastUpdateTime=then)

    join = api.file(objects.bootstrap("worker-2"))
    release.install(ANYWHERE)
    add_pod(release, "ours")
    await_joins_refused(api)
    wait_for(lambda: refusal_in(125) == "", "the pod that never started to stop counting")

    set_ready(release, "ours", "True", 0)
    wait_for(lambda: "left to csr-approver" in refusal_in(125), "the ready pod to count")
    api.call("DELETE", f"{pods_of(release)}/ours?gracePeriodSeconds=1")
    wait_for(lambda: refusal_in(125) == "", "the deleted pod to stop counting")
    assert "left to csr-approver" in refusal_in(0)


@pytest.mark.parametrize("server_side", ["true", "false"])
def test_an_upgrade_can_change_its_kind(release, api, server_side):
    def upgrade(values):
        release.helm("upgrade", CHART, "--reset-values", values=values)

    api.put_node(control_plane_node())
    release.install({}, f"--server-side={server_side}")
    await_joins_refused(api)
    upgrade(ANYWHERE)
    await_joins_refused(api, refused=False)
    api.call("DELETE", NODES)
    upgrade({"rbac": {"only": True}})  # We run elsewhere, so it is always closed.
    await_joins_refused(api)
    upgrade({})
    await_joins_refused(api, refused=False)


@pytest.mark.parametrize("values", [{}, ANYWHERE], ids=str)
def test_it_is_closed_halfway_through_an_upgrade_from_a_binding_without_a_parameter(release, plane, api, values):
    release.install(values)
    binding = ("validatingadmissionpolicybinding", f"{release.name}-built-in-approver")
    plane.kubectl("patch", *binding, "--type=merge", '--patch={"spec": {"paramRef": null}}')
    await_joins_refused(api)
    await_refusal(api, objects.renewal("worker-1"), refused=False)
