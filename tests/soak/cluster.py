"""The control plane, two replicas, the traffic and the oracle, together."""

import time
from random import Random

from tests.soak.oracle import Oracle, stored_csrs
from tests.soak.replica import Replica
from tests.soak.traffic import Traffic
from tests.support.etcd_relay import RelayedPlane

RECOVERY = 120  # seconds: enough to take over a Lease, and for the longest backoff


class BrokenPromiseError(Exception):
    def __init__(self, problems):
        super().__init__("\n".join([f"{len(problems)} broken promises:", *problems[:20]]))


class Cluster:
    def __init__(self, folder, seed, cleanup):
        # As JSON, the oracle can read CSRs in etcd.
        self.plane = cleanup.enter_context(RelayedPlane(folder, "--storage-media-type=application/json"))
        token = self.plane.approver_token()
        self.replicas = [Replica(name, self.plane, token, cleanup) for name in ("replica-a", "replica-b")]
        self.traffic, self.oracle = Traffic(self.plane.api, Random(f"traffic {seed}")), Oracle()
        self._began = time.monotonic()

    @property
    def elapsed(self):
        return time.monotonic() - self._began

    def say(self, text):
        print(f"{time.strftime('%H:%M:%S', time.gmtime())} {self.elapsed:4.0f} s  {text}", flush=True)

    def leader(self):
        """Either replica, while neither leads."""
        return max(self.replicas, key=lambda replica: replica.process.metric("leader"))

    def check(self):
        processes = [process for replica in self.replicas for process in replica.processes]
        if crashes := [f"{process.log.name} has a traceback" for process in processes if "Traceback" in process.output]:
            raise BrokenPromiseError(crashes)
        decisions = [line for process in processes for line in process.decisions()]
        self.oracle.observe(decisions, stored_csrs(self.plane))
        exits = [f"{replica.name} has exited" for replica in self.replicas if replica.process.popen.poll() is not None]
        if problems := self.oracle.broken() + exits:
            raise BrokenPromiseError(problems)

    def await_approval(self, names, within=RECOVERY):
        """While a fault lasts that must not stop honest requests."""
        deadline = time.monotonic() + within
        while pending := [name for name in names if self.plane.api.state(name) != "Approved"]:
            if time.monotonic() > deadline:
                raise BrokenPromiseError([f"{name} is pending after {within} s" for name in pending])
            self.traffic.run(1)

    def settle(self):
        """With no new traffic to wake them, the replicas must catch up, and say so."""
        deadline = time.monotonic() + RECOVERY
        while True:
            self.check()
            behind = [
                f"{replica.name} is not synced" for replica in self.replicas if not replica.process.metric("synced")
            ]
            if not (problems := self.oracle.outstanding() + behind):
                return
            if time.monotonic() > deadline:
                raise BrokenPromiseError([f"{problem} after {RECOVERY} s with no fault" for problem in problems])
            time.sleep(1)
