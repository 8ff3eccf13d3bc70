"""Reads advice as an operator does: from the printed text."""

import re
import shlex
from textwrap import dedent
from typing import NamedTuple

import yaml


class Step(NamedTuple):
    text: str
    policy: dict
    commands: list


def steps_in(advice):
    """Each way out is a line of text, with its commands or policy lines indented under it."""
    steps = []
    for text, block in re.findall(r"^(\S.*)((?:\n .*)*)", advice, re.MULTILINE):
        lines = dedent(block).strip().splitlines()
        commands = [line for line in lines if line.startswith(("kubectl ", "kubeadm ", "csr-approver "))]
        policy = yaml.safe_load("\n".join(line for line in lines if line not in commands))
        steps.append(Step(text, policy or {}, [shlex.split(command) for command in commands]))
    return steps


def step_about(advice, words):
    found = [step for step in steps_in(advice) if words in step.text]
    assert len(found) == 1, f"not exactly one way out says {words!r}:\n{advice}"
    return found[0]


def merged(policy, lines):
    """As Helm merges values."""
    return policy | {
        key: merged(policy.get(key, {}), value) if isinstance(value, dict) else value for key, value in lines.items()
    }
