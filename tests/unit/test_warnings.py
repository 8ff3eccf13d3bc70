from types import SimpleNamespace

import pytest

from csr_approver.kube.client import ApiError, Call
from csr_approver.kube.resources import NODES
from csr_approver.observe.warnings import RateLimitedWarnings


def lines_for(statuses, verb="create"):
    """One request a second, with these answers."""
    lines, clock = [], SimpleNamespace(now=0)
    warnings = RateLimitedWarnings(
        SimpleNamespace(info=lines.append, warning=lines.append), "https://api.invalid", lambda: clock.now
    )
    for clock.now, status in enumerate(statuses):
        warnings.observe(Call(verb, NODES, status, 0, None if status == 200 else ApiError(status, str(status))))
    return lines


def test_an_outage_is_one_line_every_five_minutes_and_one_when_it_ends():
    *during, end = lines_for([0, 503] * 450 + [200] * 5)
    assert (len(during), end) == (3, "the API server answers again")


@pytest.mark.parametrize("status", [500, 403])
def test_flapping_cannot_fill_the_log(status):
    assert len(lines_for([status, 200] * 150)) == 2 * 300 // 30


def test_what_the_caller_expects_is_no_problem():
    assert lines_for([200, 409, 410]) == []


def test_a_list_that_is_not_found_is_left_to_whoever_asked():
    """An informer reports it. For ServiceCIDRs it only means an older server."""
    assert lines_for([404], "list") == []
    assert len(lines_for([404], "create")) == 1


def test_one_good_page_does_not_say_that_a_failing_list_works_again():
    assert len(lines_for([200, 431] * 100, "list")) == 1
