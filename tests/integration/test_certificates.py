"""`certificates` on many Nodes, and on kubelets that misbehave. tests/kubelet has it on a real kubelet.

The Nodes have no addresses, so the API server connects to nothing. The proxy answers for them, with texts that were
seen from a real kubelet and API server.
"""

import asyncio
import json

import pytest
from aiohttp import web

from dev import approver, rbac
from dev.api import in_parallel
from dev.objects import bootstrap, node, renewal, serving
from dev.processes import wait_for
from tests.support import proxy as faults
from tests.support.terminal import on_a_terminal

EVERYTHING = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}
SELF_SIGNED = (
    "tls: failed to verify certificate: x509: cannot validate certificate for 192.0.2.10 because it doesn't contain "
    "any IP SANs"
)


def kubelet(client="3.1535695e+07", server="8640000", headers=None, **config):
    async def act(exchange):
        if exchange.request.path.endswith("/configz"):
            settings = {"serverTLSBootstrap": True, "rotateCertificates": True} | config
            return web.json_response({"kubeletconfig": {k: v for k, v in settings.items() if v}}, headers=headers)
        ttls = {"client": client, "server": server}
        lines = (f"kubelet_certificate_manager_{kind}_ttl_seconds {ttl}\n" for kind, ttl in ttls.items())
        return web.Response(text="".join(lines), headers=headers)

    return act


def failing(text):
    async def act(_):
        status = {"kind": "Status", "message": f"error trying to reach service: {text}", "code": 503}
        return web.json_response(status, status=503)

    return act


def answering(text, status=200):
    async def act(_):
        return web.Response(text=text, status=status)

    return act


async def silent(_):
    await asyncio.Event().wait()


@pytest.fixture
def person(plane, proxy, tmp_path):
    token = rbac.service_account(plane.api, "person", [EVERYTHING])
    return plane.kubeconfig(tmp_path / "person.kubeconfig", {"token": token}, server=proxy.url)


def add_nodes(api, proxy, kubelets):
    in_parallel(api.put_node, map(node, kubelets))
    proxy.inject(lambda exchange: kubelets[exchange.request.path.split("/")[4]](exchange), "get", "nodes/proxy")


def rows(*arguments):
    result = approver.run("certificates", "-o", "json", *arguments)
    (cluster,) = json.loads(result.stdout)["clusters"]
    return result.returncode, {row["name"]: row for row in cluster["nodes"]}, cluster["problems"]


def test_each_kind_of_answer_has_its_state_and_none_harms_the_others(api, proxy, person):
    expected = {
        "expired": (kubelet(client="-5"), "Expired"),
        "self-signed": (failing(SELF_SIGNED), "UntrustedCertificate"),
        "escapes": (failing("\x1b[2J\r\nforged" + "x" * 10_000), "Unreachable"),
        "no-address": (faults.Exchange.forward, "Unreachable"),
        "silent": (silent, "Unreachable"),
        "refusing": (answering("Unauthorized", 401), "KubeletRefuses"),
        "refusing-at-length": (answering("x" * 20_000_000, 403), "KubeletRefuses"),
        "huge": (answering("x" * 3_000_000), "OddAnswer"),
        "nested": (answering("[" * 100_000), "OddAnswer"),
        "words": (kubelet(server="soon"), "OddAnswer"),
        "expiring": (kubelet(server="600"), "Expiring"),
        "not-renewing": (kubelet(client="+Inf", rotateCertificates=False), "NotRenewing"),
        "soonest": (kubelet(server="1300000"), "Well"),
        "from-the-future": (kubelet(headers={"Date": "Fri, 01 Jan 2100 00:00:00 GMT"}), "Well"),
        "out-of-range": (kubelet(client="1e300", server="+Inf"), "Well"),
    }
    add_nodes(api, proxy, {name: act for name, (act, _) in expected.items()})

    code, found, problems = rows("--kubeconfig", person)

    assert (code, problems) == (1, [])
    assert [(name, row["state"]) for name, row in found.items()] == [(name, s) for name, (_, s) in expected.items()]
    assert all(row["message"].isprintable() and len(row["message"]) <= 500 for row in found.values())
    assert found["from-the-future"]["servingExpires"] < "2100"
    assert found["out-of-range"]["clientExpires"] is None


def test_an_expired_or_stopped_kubelet_gets_kubeadms_recipe(api, proxy, person):
    add_nodes(api, proxy, {"expired": kubelet(client="-60"), "stopped": failing("connection refused")})
    text = approver.run("certificates", "--kubeconfig", person).stdout
    for name in ("expired", "stopped"):
        assert f"`kubeadm kubeconfig user --org system:nodes --client-name system:node:{name}`" in text
    assert ("Do not reset a control-plane node" in text, "join again" in text) == (True, False)


def test_a_large_cluster_fits_a_terminal_and_a_pipe_gets_every_row(api, proxy, person):
    add_nodes(
        api, proxy, {f"n{n}": kubelet() for n in range(120)} | {"z": failing("remote error: tls: internal error")}
    )

    lines = approver.run("certificates", "--kubeconfig", person).stdout.splitlines()
    assert lines[1].split() == ["z", "NoServingCertificate", "yes", "no", "-", "-", "-"]
    assert sum(" Well " in line for line in lines) == 120
    assert lines[-2] == "121 Nodes: 1 NoServingCertificate, 120 Well"

    screen = on_a_terminal("certificates", "--kubeconfig", person)
    assert ("Asking kubelets" in screen, screen.count(" Well "), "and 110 more" in screen) == (True, 10, True)

    assert approver.run("certificates", "n1", "node/n2", "--kubeconfig", person).returncode == 0
    result = approver.run("certificates", "n1", "absent", "--kubeconfig", person)
    assert (result.returncode, "there is no Node named absent" in result.stderr) == (2, True)


def test_a_selector_leaves_a_dead_node_out_and_a_short_lifetime_can_be_allowed_for(api, proxy, person):
    add_nodes(api, proxy, {"n1": kubelet(server="43200"), "dead": failing("connection refused")})
    api.put_node(node("dead", labels={"retired": ""}, ready="Unknown"))
    code, found, _ = rows("--kubeconfig", person, "-l", "!retired", "--expiring-within", "2h")
    assert (code, list(found)) == (0, ["n1"])
    assert len(proxy.requests(resource="nodes/proxy")) == 2  # its /configz and its /metrics
    result = approver.run("certificates", "-l", "retried", "--kubeconfig", person)
    assert (result.returncode, "no Node matches -l retried" in result.stderr) == (2, True)


def test_an_api_server_that_goes_away_is_not_blamed_on_the_kubelets(api, proxy, person):
    async def go_away(exchange):
        proxy.inject(faults.hang_up)
        return exchange.hang_up()

    add_nodes(api, proxy, {"n1": go_away})
    result = approver.run("certificates", "--kubeconfig", person)
    assert (result.returncode, result.stdout, "on the API server at" in result.stderr) == (2, "", True)


@pytest.mark.usefixtures("signer")
def test_without_the_right_to_ask_kubelets_it_shows_what_the_csrs_tell(api, proxy):
    for name in ("issued", "held", "denied", "impersonated", "quiet"):
        api.put_node(node(name))
    api.put_node(node("down", ready="Unknown"))
    api.add_condition(api.file(renewal("issued", "csr-issued", expirationSeconds=3600)), "Approved")
    api.file(serving("held", "someone-else", name="csr-held"))
    api.file(serving("held", "held", username="alice", groups=["system:masters"]))
    api.add_condition(api.file(renewal("denied")), "Denied")
    api.file(bootstrap("impersonated"))
    wait_for(lambda: api.state("csr-issued") == "Approved,Issued", "the certificate")

    code, found, problems = rows("--kubeconfig", proxy.kubeconfig)

    assert (code, [problem["kind"] for problem in problems]) == (1, ["KubeletsNotAsked"])
    assert not proxy.requests(resource="nodes/proxy")
    assert {name: row["state"] for name, row in found.items()} == {
        "held": "RequestStuck",
        "denied": "RequestStuck",
        "down": "NotReporting",
        "issued": "Unknown",
        "impersonated": "Unknown",
        "quiet": "Unknown",
    }
    held = found["held"]
    assert (held["asksForServing"], held["reachable"], held["latestCSR"]["name"]) == (True, None, "csr-held")
    assert held["latestCSR"]["reason"] == "AddressNotOnNode"
    assert found["issued"]["clientExpires"] > api.csr("csr-issued")["metadata"]["creationTimestamp"]


def test_in_a_fleet_one_cluster_that_is_down_hides_no_other(plane, api, proxy, person, tmp_path):
    add_nodes(api, proxy, {"n1": kubelet()})
    folder = tmp_path / "fleet"
    folder.mkdir()
    person.rename(folder / "up.kubeconfig")
    (folder / "broken.kubeconfig").write_text("[")
    result = approver.run("certificates", "n1", "--kubeconfig-dir", folder)
    assert result.returncode == 1
    assert "Cluster broken\nProblem: " in result.stdout
    assert "1 Node: 1 Well" in result.stdout
