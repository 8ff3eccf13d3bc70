"""The tests run on what clusters run, and none passes or fails by the port that it draws."""

import re

import pytest

from dev import processes
from dev.approver import Approver
from dev.programs import program


def test_a_port_is_drawn_once_even_if_nothing_listens_on_it(monkeypatch):
    monkeypatch.setattr(processes, "PORTS", processes.PORTS[:200])
    assert len({processes.free_port() for _ in range(80)}) == 80


def test_a_log_is_not_searched_for_a_bare_number(tmp_path):
    with Approver(tmp_path / "log", "--help") as approver, pytest.raises(ValueError, match="random port"):
        approver.messages("401")


def test_etcd_is_new_enough_for_consistent_lists_from_the_cache():
    version = re.search(r"(\d+)\.(\d+)\.(\d+)", processes.output_of(program("etcd"), "--version"))
    assert tuple(map(int, version.groups())) >= (3, 5, 13), "put a newer etcd on PATH"
