"""A suggested policy gives a node no name that the default refuses it, except those that the node already had."""

import json
from collections import Counter
from random import Random

import pytest
import yaml
from click.testing import CliRunner

from csr_approver.cli.main import main
from csr_approver.commands.kubelet import Kubelet
from csr_approver.commands.suggest.learn import suggest
from csr_approver.commands.suggest.ownership import Taken
from csr_approver.policy.file import validate_policy
from dev.controlplane import API_IP, API_NAME
from dev.objects import CONTROL_PLANE, node, serving
from tests.support.judging import FAILING, outcome

API = (API_NAME, API_IP, "kubernetes.default.svc", "api1.corp.example", "api2.corp.example")
NODE_NAMES = ["web-{n}", "web-{n}.corp.example", "ip-10-0-0-{n}.ec2.internal"]
TIED = ["{node}", "{short}", "{short}.lab.example", "ip-10-0-0-{n}.ec2.internal"]
UNTIED = ["{short}-mgmt", "bmc-{short}.lan", "host{n}.corp.example", "ubuntu"]
LIES = ["api{n}.corp.example", "web-9{n}", "vault.corp.example", "{short}-1", API_NAME]
EARLIER = [{}, {"serving": {"dnsNames": ["web-[0-9]+"]}}]


def filled(form, number, name):
    return form.format(n=number, node=name, short=name.partition(".")[0])


def cluster(random):
    """Each Node's number and DNS names, by its name."""
    naming, forms = random.choice(NODE_NAMES), random.sample(TIED, 2) + random.sample(UNTIED, random.choice([0, 1, 1]))
    found = {}
    for number in range(1, random.randint(2, 5)):
        name = naming.format(n=number)
        own = [form for form in forms if random.random() < 0.9] + random.sample(LIES, random.choice([0, 0, 0, 1]))
        found[name] = number, sorted({filled(form, number, name) for form in own})
    return found


def made(name, number, dns_names, **more):
    return node(name, *dns_names, f"10.0.0.{number}", labels=CONTROL_PLANE if number == 1 else None, **more)


def live(nodes, base, _):
    return suggest([Kubelet.from_json(one) for one in nodes], validate_policy(base, ""), Taken(API), FAILING).to_json()


def from_a_file(nodes, base, folder):
    (folder / "base.json").write_text(json.dumps(base))
    arguments = ["suggest-policy", "-f", "-", "--policy", str(folder / "base.json")]
    result = CliRunner().invoke(main, arguments, input=json.dumps({"kind": "List", "items": nodes}))
    assert result.exit_code == 0, result.output
    return yaml.safe_load(result.stdout)


@pytest.mark.parametrize("suggestion", [live, from_a_file])
def test_a_node_gets_no_name_beyond_the_defaults_and_its_own(suggestion, tmp_path):
    random, seen = Random(1), Counter()
    for _ in range(40):
        found = cluster(random)
        policy = suggestion([made(name, *rest) for name, rest in found.items()], random.choice(EARLIER), tmp_path)
        seen.update(policy["serving"].keys())
        for name, (number, observed) in found.items():
            wanted = {filled(form, n, other) for form in TIED + UNTIED + LIES for other, (n, _) in found.items()}
            wanted |= {filled(form, 99, "web-99") for form in TIED + UNTIED}
            for dns_name in [*observed, *random.sample(sorted(wanted), 8)]:
                # The other Nodes are gone, so only the policy protects their names.
                request = serving(name, dns_name, f"10.0.0.{number}"), made(name, number, [dns_name])
                if outcome(*request, policy=policy, api=API) == "approve":
                    by_default = outcome(*request, api=API)
                    is_its_own = dns_name in observed and by_default == "hold ForeignName"
                    assert by_default == "approve" or is_its_own, (name, dns_name, by_default, policy)
                    seen["beyond the default" if is_its_own else "as by default"] += 1
    assert all(seen[kind] for kind in ("dnsNames", "beyond the default", "as by default")), seen
    assert bool(seen["inventory"]) == (suggestion is live)
