"""Two replicas under random traffic and faults. Exits 1 unless every honest request is approved, no forged one is, and
each approval has one audit line. A seed repeats the faults and the stories, but not their timing."""

import argparse
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from random import Random, randrange

from dev.programs import MissingProgramError
from tests.soak.cluster import BrokenPromiseError, Cluster
from tests.soak.faults import FAULTS


def shuffled_for_ever(names, random):
    """Each comes once before any comes again."""
    while True:
        yield from random.sample(names, len(names))


def soak(cluster, names, seconds, random):
    cluster.settle()
    cluster.traffic.run(5)
    for name in shuffled_for_ever(names, random):
        cluster.say(name)
        FAULTS[name](cluster, random)
        cluster.traffic.run(random.uniform(0, 5))
        cluster.check()
        if cluster.elapsed > seconds:
            break
    cluster.say("no more faults")
    cluster.traffic.run(10)
    cluster.settle()
    for kind, number in sorted(cluster.traffic.filed.items()):
        print(f"{number:6} {kind}")
    approvals = cluster.oracle.approvals
    cluster.say(f"passed: {approvals.total()} approvals, {approvals.total() - len(approvals)} of them made again")


def main():
    parser = argparse.ArgumentParser(prog="make soak ARGS=", description=__doc__)
    parser.add_argument("--seed", type=int, default=randrange(10**6), help="random by default")
    parser.add_argument("--seconds", type=int, default=600, help="no fault begins after this (default: 600)")
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=list(FAULTS), metavar="|".join(FAULTS))
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="csr-approver-soak-"))
    print(f"seed {arguments.seed}; the logs are in {folder}, and are kept unless it passes", flush=True)
    try:
        with ExitStack() as cleanup:
            soak(Cluster(folder, arguments.seed, cleanup), arguments.faults, arguments.seconds, Random(arguments.seed))
    except (BrokenPromiseError, MissingProgramError) as error:
        sys.exit(f"failed with seed {arguments.seed}: {error}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
