"""Says what is wrong with the API server or our permissions: once, however many requests fail."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from csr_approver.kube.client import ApiError, Call
from csr_approver.kube.informer import Informer
from csr_approver.kube.resources import APPROVAL, SIGNERS, Permission, Resource
from csr_approver.observe.log import Log

REPEAT_AFTER = 300  # while it lasts
RETURN_AFTER = 30  # if it came back, so that flapping cannot fill the log

_READS = ("list", "watch")
_SERVER = "server"  # the key of the one warning for an outage


@dataclass
class _Warning:
    last_reported: float
    recovery: str  # empty once that has been said


class RateLimitedWarnings:
    def __init__(self, log: Log, server: str, clock: Callable[[], float] = time.monotonic) -> None:
        self.last_failure = ""  # of a list or a watch, until all are synced; for --once to give up with
        self._log, self._server, self._clock = log, server, clock
        self._known: dict[object, _Warning] = {}

    @property
    def is_failing(self) -> bool:
        """Whether the API server was last said to be down, or to refuse us something."""
        outage = self._known.get(_SERVER)
        return bool((outage and outage.recovery) or self._failing_requests())

    def set(self, key: object, message: str, recovery: str = "") -> None:
        """An empty `message` says that the problem is over. `recovery` is logged then."""
        known = self._known.get(key)
        if not message:
            if known and known.recovery:
                self._log.info(known.recovery)
                known.recovery = ""
        elif known is None or self._clock() - known.last_reported >= (REPEAT_AFTER if known.recovery else RETURN_AFTER):
            self._known[key] = _Warning(self._clock(), recovery)
            self._log.warning(message)

    def already_reported(self, missing: Permission) -> None:
        key = Permission("patch", APPROVAL) if missing.resource == SIGNERS else missing._replace(name="")
        self._known[key] = _Warning(self._clock(), f"we can {key} again")

    def crashed(self, error: Exception) -> None:
        known = self._known.get(type(error))
        if known is None or self._clock() - known.last_reported >= REPEAT_AFTER:
            self._known[type(error)] = _Warning(self._clock(), "")
            self._log.error("a fault in csr-approver left a request pending; please report it", exc_info=error)

    def observe(self, call: Call) -> None:
        """One good page does not show that a list works, nor an accepted watch that it delivers: `worked` does."""
        # Whoever asked deals with an object or an API that is missing, but not with a missing place to create one in.
        is_missing = call.status == 404 and call.verb != "create"
        if call.error and call.status not in (409, 410) and not is_missing:
            if call.verb != "watch":  # A watch that is cut is often routine, so it reports its own failures.
                self.failed(call.verb, call.resource, call.error)
        elif self._known and call.verb not in _READS:
            self.set(Permission(call.verb, call.resource), "")
            self._server_works()

    def failed(self, verb: str, resource: Resource, error: ApiError) -> None:
        failure, call = error.describe(self._server, verb, resource), Permission(verb, resource)
        if verb in _READS:
            self.last_failure = failure
        if _is_outage(verb, error):
            self.set(_SERVER, f"{failure}; retrying with backoff", "the API server answers again")
        else:
            self.set(call, f"{failure}; retrying with backoff", f"we can {call} again")

    def worked(self, informer: Informer[Any]) -> None:
        """After a whole list, or when a watch works again. It says nothing of any other resource."""
        if informer.error is None:
            self.set(Permission("list", informer.resource), "")
        if informer.synced:
            self.set(Permission("watch", informer.resource), "")

    def synced(self) -> None:
        """Every informer has listed, and its watch works."""
        self.last_failure = ""
        self._server_works()

    def _server_works(self) -> None:
        outage = self._known.get(_SERVER)
        if outage is None or not outage.recovery:
            return
        if failing := [str(key) for key in self._failing_requests() if key.verb in _READS]:
            outage.recovery = f"some requests to the API server work again, but we still cannot {' or '.join(failing)}"
        self.set(_SERVER, "")

    def _failing_requests(self) -> list[Permission]:
        return [key for key, known in self._known.items() if isinstance(key, Permission) and known.recovery]


def _is_outage(verb: str, error: ApiError) -> bool:
    """Whether every other request probably fails too. A 429 does not show that, since limits differ by resource."""
    if error.status == 401 or error.is_unreachable:
        return True
    # Other requests may work while a watch, or the later pages of a list, do not.
    return verb not in _READS and (error.status == 0 or error.status >= 500)
