"""No order of steps breaks a promise of docs/threat-model.md. steps.py has the steps."""

from csr_approver.core.facts import QUESTIONS
from tests.threat_model.approver import OUTAGES
from tests.threat_model.search import search


def test_every_promise_holds():
    search(runs=108, seed=1)


def test_each_fact_can_be_unknown():
    """So that a new question is not forgotten here."""
    not_modelled = {"machines", "lastListedMachines", "dns"}
    assert {question.kind for question in QUESTIONS} - not_modelled == set().union(*OUTAGES.values())
