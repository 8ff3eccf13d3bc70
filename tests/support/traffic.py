"""CSRs that keep arriving during a fault, and the account of them afterwards."""

import threading
from collections import Counter
from contextlib import suppress
from itertools import count

from urllib3.exceptions import HTTPError

from dev.api import CSRS, RefusedError, state
from dev.objects import bootstrap, node, renewal, serving
from dev.processes import wait_for


class Traffic:
    """Three honest requests and two forged ones, over and over. Their names say which."""

    def __init__(self, api, every=0.15):
        self._api, self._every, self._stopped, self.filed = api, every, threading.Event(), 0
        self._thread = threading.Thread(target=self._run)
        api.put_node(node("n1", "n1", "192.0.2.8"))
        api.put_node(node("n2", "192.0.2.8"))

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()

    def more(self, number=10):
        goal = self.filed + number
        wait_for(lambda: self.filed >= goal, "more requests", timeout=90)

    def _run(self):
        for number in count():
            csr = [
                bootstrap(f"new-{number}", f"valid-{number}"),
                serving("n1", "192.0.2.8", name=f"forged-{number}"),
                renewal("n1", f"valid-{number}"),
                bootstrap("n1", f"forged-{number}"),
                serving("n1", "n1", name=f"valid-{number}"),
            ][number % 5]
            with suppress(HTTPError, RefusedError):  # The API server may be down.
                self._api.file(csr)
                self.filed += 1
            if self._stopped.wait(self._every):
                return


def assert_settled(api, approver, timeout=120, most_lines=14):
    """Every valid CSR is approved, once and by one line; no other is; and the log is not full of the fault."""
    valid = {name for name in api.states() if name.startswith("valid")}

    def approvals():
        return Counter(line["request"]["name"] for line in approver.decisions() if line["verdict"] == "approve")

    approver.wait_for(lambda: approvals().keys() >= valid and approver.metric("synced"), "every approval", timeout)
    assert approvals() == Counter(valid)
    for csr in api.items(CSRS):
        assert state(csr) == ("Approved" if csr["metadata"]["name"] in valid else "Pending")
    assert len(valid) >= 5
    assert len(approver.messages()) <= most_lines, approver.messages()
    assert max(Counter(line["request"]["name"] for line in approver.decisions()).values()) <= 4
