"""No test may pass or fail by the port that it draws."""

import pytest

from dev import processes
from dev.approver import Approver


def test_a_port_is_drawn_once_even_if_nothing_listens_on_it(monkeypatch):
    monkeypatch.setattr(processes, "PORTS", processes.PORTS[:200])
    assert len({processes.free_port() for _ in range(80)}) == 80


def test_a_log_is_not_searched_for_a_bare_number(tmp_path):
    with Approver(tmp_path / "log", "--help") as approver, pytest.raises(ValueError, match="random port"):
        approver.messages("401")
