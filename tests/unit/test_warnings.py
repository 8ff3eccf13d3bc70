from types import SimpleNamespace

import pytest

from csr_approver.kube.client import ApiError, Call
from csr_approver.kube.resources import NODES, REVIEWS, Resource
from csr_approver.observe.warnings import RateLimitedWarnings

SERVICES = Resource("", "services")


def logging_to(lines, clock=lambda: 0):
    return RateLimitedWarnings(SimpleNamespace(info=lines.append, warning=lines.append), "https://api.invalid", clock)


def call(verb, resource, status):
    return Call(verb, resource, status, 0, None if status == 200 else ApiError(status, str(status)))


def listed(resource):
    return SimpleNamespace(resource=resource, error=None, synced=True)


def lines_for(statuses, verb="create"):
    """One request a second, with these answers."""
    lines, clock = [], SimpleNamespace(now=0)
    warnings = logging_to(lines, lambda: clock.now)
    for clock.now, status in enumerate(statuses):
        warnings.observe(call(verb, NODES, status))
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


@pytest.mark.parametrize("status", [429, 403, 500])
def test_only_its_own_list_ends_the_warning_about_a_resource(status):
    warnings = logging_to(lines := [])
    warnings.observe(call("list", SERVICES, status))
    warnings.observe(call("create", REVIEWS, 200))
    warnings.worked(listed(NODES))
    warnings.synced()
    assert (len(lines), warnings.is_failing) == (1, True)
    warnings.worked(listed(SERVICES))
    assert (lines[1:], warnings.is_failing) == (["we can list services again"], False)


def test_the_end_of_an_outage_names_a_list_that_still_fails():
    warnings = logging_to(lines := [])
    for one in (call("list", SERVICES, 500), call("create", REVIEWS, 503), call("create", REVIEWS, 200)):
        warnings.observe(one)
    assert lines[2:] == ["some requests to the API server work again, but we still cannot list services"]
