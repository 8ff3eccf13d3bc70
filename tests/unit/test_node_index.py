from hypothesis import given
from hypothesis import strategies as st

from csr_approver.core.node import Node, NodeIndex
from csr_approver.policy.file import validate_policy
from dev.objects import node

POLICY = validate_policy({"controlPlaneLabel": "cp"}, "")
NAMES, IPS = ["a", "b", "c"], ["10.0.0.1", "10.0.0.2"]
READY = st.sampled_from(["True", "False", "Unknown"])
STATES = st.none() | st.tuples(st.sets(st.sampled_from(NAMES + IPS)), READY, st.sampled_from([{}, {"cp": ""}]))


def held_by(name, addresses, ready, labels):
    return {name, *(address for address in addresses if ready != "Unknown" or labels)}


@given(st.lists(st.tuples(st.sampled_from(NAMES), STATES)))
def test_the_index_agrees_with_a_scan_and_names_what_changed(changes):
    index, states = NodeIndex(), {}

    def scan():
        held = {name: held_by(name, *state) for name, state in states.items() if state}
        return {address: sorted(name for name in held if address in held[name]) for address in NAMES + IPS}

    for name, state in changes:
        before, old, states[name] = scan(), states.get(name), state
        moved = index.put(name, state and Node.from_json(node(name, *state[0], ready=state[1], labels=state[2])))
        assert {address: sorted(index.holders(address, POLICY, 0, 9).names) for address in NAMES + IPS} == scan()
        changed = {address for address, holders in scan().items() if holders != before[address]}
        assert changed <= moved <= changed | {address for one in (old, state) if one for address in one[0]}
