"""Runs the steps in random orders. For a longer run than the test's: python -m tests.threat_model.search"""

import argparse
import random

import hypothesis
from hypothesis import HealthCheck, Phase
from hypothesis.stateful import run_state_machine_as_test

from tests.threat_model.steps import Steps

# After its first ten runs, Hypothesis mostly varies earlier ones. New runs find these faults several times sooner.
_BATCH = 9


def search(runs, seed, shrink=True):
    """Raises BrokenPromiseError, with the steps that lead to it in a note."""
    settings = hypothesis.settings(
        max_examples=_BATCH,
        stateful_step_count=30,
        phases=[Phase.generate, Phase.shrink] if shrink else [Phase.generate],
        database=None,
        deadline=None,
        derandomize=False,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    for batch in range(runs // _BATCH):
        run_state_machine_as_test(hypothesis.seed(f"{seed}/{batch}")(lambda: Steps()), settings=settings)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Search the model for a broken promise of docs/threat-model.md.")
    parser.add_argument("--runs", type=int, default=1500)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    options = parser.parse_args()
    print(f"Searching {options.runs} runs with --seed {options.seed}", flush=True)
    search(options.runs, options.seed)
    print("Every promise held.")
