"""One watch, from its request to its end. The informer opens the next."""

import asyncio
import random
from collections.abc import Callable

from csr_approver.kube.answers import from_status
from csr_approver.kube.client import ApiError, Client, Json, well_formed
from csr_approver.kube.parsing import Outline
from csr_approver.kube.resources import Resource
from csr_approver.kube.streams import read_events

WATCH_SECONDS = (300, 600)  # as in client-go
STEADY_SECONDS = 2  # A watch that has run for this long works. If it is cut later, that is routine.
_GRACE_SECONDS = 5  # for the server to end the watch, before we give up on it


class Watch:
    def __init__(
        self,
        client: Client,
        resource: Resource,
        query: Json,
        on_event: Callable[[str, Json], None],
        on_steady: Callable[[], None],
    ) -> None:
        """It starts at once. `on_event` gets an event's type, and its object, which may be an Outline."""
        self.is_steady = False  # whether it has run for STEADY_SECONDS
        self._client, self._resource = client, resource
        self._on_event, self._on_steady = on_event, on_steady
        # Its result is the error that ended the watch, or None if the server ended it as agreed.
        self.task: asyncio.Task[ApiError | None] = asyncio.create_task(self._run(query))

    async def _run(self, query: Json) -> ApiError | None:
        seconds = random.randint(*WATCH_SECONDS)
        query = query | {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
        try:
            async with self._client.stream("watch", self._resource, query, seconds + _GRACE_SECONDS) as chunks:
                timer = asyncio.get_running_loop().call_later(STEADY_SECONDS, self._become_steady)
                try:
                    with well_formed(self._resource):
                        await read_events(chunks, self._deliver)
                finally:
                    timer.cancel()
        except ApiError as error:
            return error.without_traceback()
        return None if self.is_steady else ApiError(0, "the server ended the watch at once")

    def _become_steady(self) -> None:
        self.is_steady = True
        self._on_steady()

    def _deliver(self, event: Json) -> None:
        kind, item = event["type"], event["object"]
        if kind == "ERROR":
            raise from_status(item, 500, 0)
        if isinstance(event, Outline):
            item = Outline(item, event.why)
        self._on_event(kind, item)
