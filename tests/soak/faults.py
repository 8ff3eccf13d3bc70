"""What goes wrong. The traffic goes on during each fault, and a burst puts patches in flight as it begins.

A fault that would hide an earlier failure, by replacing a process or the data, first lets the cluster settle.
"""

import math
import signal
import time
from contextlib import ExitStack
from functools import partial

from benchmarks.rig import peak_mib
from dev.api import CSRS, NODES
from dev.objects import bootstrap, node
from tests.soak.cluster import BrokenPromiseError
from tests.support import proxy
from tests.support.etcd_relay import NODES_PREFIX
from tests.support.large import SERVICES, create, large_csr, large_node, large_service
from tests.support.unreadable import stored_nested

UNDELAYED = 30  # seconds, for a request that a fault must not hold up; it is half the Retry-After below
MOST_MIB = 256
LARGE_OBJECTS = 40
LARGE_SIZE = 200_000  # This etcd holds JSON, where each character may take six bytes.


def cut(cluster, random):
    """Connections break before a request, before its answer, and in the middle of it."""
    mishaps = [None, None, None, proxy.hang_up, _lose_the_answer, proxy.cut_in_mid_line(cleanly=False)]
    with ExitStack() as stack:
        for replica in cluster.replicas:
            stack.enter_context(replica.suffering(random.choices(mishaps, k=1000)))
        for _ in range(random.randint(3, 6)):
            cluster.traffic.burst()
            random.choice(cluster.replicas).proxy.cut_watches()
            cluster.traffic.run(random.uniform(1, 4))


async def _lose_the_answer(exchange):
    """A watch's answer has no end to wait for."""
    return await (proxy.hang_up if exchange.seen.verb == "watch" else proxy.lose_the_answer)(exchange)


def _lag(lags, applies, cluster, random):
    """For long enough that a Node changes, and is then forged against, within it."""
    lag, replicas = random.choice(lags), random.choice([cluster.replicas, [cluster.leader()]])
    cluster.say(f"  {' and '.join(replica.name for replica in replicas)}, by {lag} s")
    cluster.traffic.burst()
    with ExitStack() as stack:
        for replica in replicas:
            stack.enter_context(replica.lagging(lag, applies))
        cluster.traffic.run(random.uniform(20, 35))
        if random.random() < 0.5:  # Else what was held back arrives after all.
            for replica in replicas:
                replica.proxy.cut_watches()


def _watches_of(resource):
    return lambda seen: (seen.verb, seen.resource) == ("watch", resource)


def lagging_cache(cluster, random):
    """The API server's own cache of Nodes falls behind etcd, and its watches stay quiet."""
    cluster.plane.relay.lag(NODES_PREFIX)
    cluster.traffic.run(random.uniform(20, 30))
    cluster.await_approval(cluster.traffic.burst())
    cluster.plane.relay.heal()


def throttle(cluster, random):
    mishaps = [None, None, None, None, proxy.status(429, retry_after=1)]
    with ExitStack() as stack:
        for replica in cluster.replicas:
            stack.enter_context(replica.suffering(random.choices(mishaps, k=100_000)))
        cluster.traffic.run(15)
        cluster.await_approval(cluster.traffic.burst())


def _failing_list(resource, cluster, random):
    """Joins and renewals need no list of Nodes or Services, so they must not wait for one."""
    code = random.choice([429, 500, 403])
    cluster.say(f"  with {code}")
    cluster.settle()
    mishap = proxy.status(code, retry_after=2 * UNDELAYED if code == 429 else None)
    with ExitStack() as stack:
        for replica in cluster.replicas:
            stack.enter_context(replica.failing(mishap, lambda seen: (seen.verb, seen.resource) == ("list", resource)))
        cluster.traffic.run(10)
        cluster.await_approval(cluster.traffic.burst(), within=UNDELAYED)
        if cluster.leader().process.metric("synced"):
            raise BrokenPromiseError([f"the leader says that it is synced, while it cannot list {resource}"])


def large(cluster, random):
    """Large objects of one kind are in each list, also in the first lists of a leader that has just started."""
    path, make = random.choice([(CSRS, large_csr), (NODES, large_node), (SERVICES, large_service)])
    cluster.say(f"  in {path}")
    names = [f"forged-large-{cluster.traffic.new_name()}" for _ in range(LARGE_OBJECTS)]
    for name in names:
        create(cluster.plane.api, path, make(name, LARGE_SIZE))
    sigterm(cluster, random)
    cluster.await_approval(cluster.traffic.burst(), within=60)
    cluster.settle()
    for replica in cluster.replicas:
        if (peak := peak_mib(replica.process)) > MOST_MIB:
            raise BrokenPromiseError([f"{replica.name} has taken {peak:.0f} MiB"])
    for name in names:
        cluster.plane.api.raw("DELETE", f"{path}/{name}")


def unreadable(cluster, _):
    """A CSR and a Node that nobody can parse are in each list and each watch."""
    plane, name = cluster.plane, cluster.traffic.new_name()
    with stored_nested(plane, CSRS, bootstrap(name)), stored_nested(plane, NODES, node(name)):
        cluster.traffic.run(5)
        forged = plane.api.file(bootstrap(name))
        cluster.await_approval(cluster.traffic.burst())
        if plane.api.state(forged) != "Pending":
            raise BrokenPromiseError([f"a token got the name of {name}, which cannot be read"])
        plane.api.raw("DELETE", f"{CSRS}/{forged}")  # Once the Node is gone, its name is free.


def restart(cluster, _):
    cluster.traffic.burst()
    cluster.plane.api_server.kill()
    cluster.plane.start_api_server()
    cluster.traffic.run(15)


def restore(cluster, random):
    plane, traffic = cluster.plane, cluster.traffic
    revived, vanished = traffic.new_name(), traffic.new_name()
    plane.api.put_node(node(revived))
    traffic.burst()
    snapshot = plane.snapshot()
    plane.api.call("DELETE", f"{NODES}/{revived}")
    plane.api.put_node(node(vanished, vanished))
    traffic.run(random.uniform(2, 10))
    cluster.settle()
    in_flight = traffic.burst()
    plane.api_server.kill()
    _excuse(cluster, in_flight)  # Their answers are lost, and so is every other trace of them.
    plane.restore(snapshot)
    traffic.abandon_stories()
    traffic.after_a_restore(revived, vanished)
    traffic.run(25)


def sigstop(cluster, random):
    """For less than the Lease lasts, or for more."""
    leader = cluster.leader().process.popen
    cluster.traffic.burst()
    leader.send_signal(signal.SIGSTOP)
    cluster.traffic.run(random.uniform(8, 25))
    leader.send_signal(signal.SIGCONT)


def sigterm(cluster, _):
    cluster.settle()
    leader = cluster.leader()
    cluster.traffic.burst()
    if code := leader.process.terminate(timeout=30):
        raise BrokenPromiseError([f"{leader.name} exited with {code} on SIGTERM"])
    leader.start()
    cluster.traffic.run(5)


def sigkill(cluster, _):
    cluster.settle()
    leader = cluster.leader()
    in_flight = cluster.traffic.burst()
    leader.process.kill()
    leader.start()
    _excuse(cluster, in_flight)
    cluster.traffic.run(15)


def _excuse(cluster, in_flight):
    time.sleep(2)  # A write that was sent before the kill may still land. No other replica leads this soon.
    cluster.check()
    cluster.oracle.excuse_lines(in_flight)


FAULTS = {
    "cut": cut,
    "stall": partial(_lag, [math.inf], lambda _: True),
    "stall-node-watches": partial(_lag, [math.inf], _watches_of("nodes")),
    "stall-csr-watches": partial(_lag, [math.inf], _watches_of("certificatesigningrequests")),
    "slow": partial(_lag, [0.3, 1, 3], lambda _: True),
    "slow-nodes": partial(_lag, [4, 8, 15], lambda seen: seen.resource == "nodes"),
    "lagging-cache": lagging_cache,
    "throttle": throttle,
    "failing-nodes": partial(_failing_list, "nodes"),
    "failing-services": partial(_failing_list, "services"),
    "large": large,
    "unreadable": unreadable,
    "restart": restart,
    "restore": restore,
    "sigstop": sigstop,
    "sigterm": sigterm,
    "sigkill": sigkill,
}
