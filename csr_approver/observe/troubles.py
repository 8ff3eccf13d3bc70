"""Says what is wrong with the API server or our permissions: once, however many requests fail."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from csr_approver.kube.client import ApiError, Call
from csr_approver.kube.resources import APPROVAL, SIGNERS, Resource
from csr_approver.observe.log import Log

REPEAT_AFTER = 300  # while it lasts
RETURN_AFTER = 30  # if it came back, so that flapping cannot fill the log

RBAC_CURE = "Add it to our role; docs/installation.md lists the rules, and the chart grants them"


@dataclass
class _Trouble:
    told: float
    recovery: str  # empty once that has been said


class Troubles:
    def __init__(self, log: Log, server: str, clock: Callable[[], float] = time.monotonic) -> None:
        self.last = ""  # what the latest request met, if it failed, for --once to give up with
        self._log, self._server, self._clock = log, server, clock
        self._known: dict[object, _Trouble] = {}

    def report(self, key: object, message: str, recovery: str) -> None:
        known = self._known.get(key)
        if known is None or self._clock() - known.told >= (REPEAT_AFTER if known.recovery else RETURN_AFTER):
            self.already_told(key, recovery)
            self._log.warning(message)

    def already_told(self, key: object, recovery: str) -> None:
        self._known[key] = _Trouble(self._clock(), recovery)

    def clear(self, key: object) -> None:
        if (known := self._known.get(key)) and known.recovery:
            self._log.info(known.recovery)
            known.recovery = ""

    def crashed(self, error: Exception) -> None:
        known = self._known.get(type(error))
        if known is None or self._clock() - known.told >= REPEAT_AFTER:
            self.already_told(type(error), "")
            self._log.error("a fault in csr-approver left a request pending; please report it", error)

    def told_forbidden(self, verb: str, resource: Resource) -> None:
        key = ("patch", APPROVAL) if resource == SIGNERS else (verb, resource)
        self.already_told(key, _permitted(*key))

    def observe(self, call: Call) -> None:
        # Whoever asked deals with an object that is missing or has changed, but not with a missing place for them.
        missing_object = call.status == 404 and call.verb in ("get", "update", "patch")
        if call.error is None or call.status in (409, 410) or missing_object:
            self.last = ""
            if self._known:
                self.clear("server")
                self.clear((call.verb, call.resource))
        else:
            self.failed(call.verb, call.resource, call.error)

    def failed(self, verb: str, resource: Resource, error: ApiError) -> None:
        self.last = describe(self._server, verb, resource, error)
        if error.status in (0, 401, 429) or error.status >= 500:
            self.report("server", f"{self.last}; retrying with backoff", "the API server answers again")
        else:
            self.report((verb, resource), f"{self.last}; retrying with backoff", _permitted(verb, resource))


def describe(server: str, verb: str, resource: Resource, error: ApiError) -> str:
    if error.status == 401:
        return f"the API server at {server} refuses our credentials (401); renew them"
    if error.status == 403:
        missing = "approve signers" if "not permitted to approve" in str(error) else f"{verb} {resource}"
        return f"missing permission: {missing} ({error}). {RBAC_CURE}"
    return f"cannot {verb} {resource} on the API server at {server}: {error}"


def _permitted(verb: str, resource: Resource) -> str:
    return f"we can {verb} {resource} again"
