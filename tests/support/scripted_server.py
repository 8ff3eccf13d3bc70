"""Stands in for the client in tests on a driven clock. tests/integration shows that a real server answers like this."""

import asyncio
import json
import time
from collections import Counter
from contextlib import asynccontextmanager
from itertools import count
from types import SimpleNamespace

from csr_approver.kube.answers import NoAnswerError
from tests.support.virtual_time import now


def _is_selected(item, selector):
    """By a field selector of one term, or none."""
    if not selector:
        return True
    path, _, wanted = selector.partition("=")
    section, field = path.split(".")
    return item[section][field] == wanted


class ScriptedServer:
    """One resource. Its lists have one object a page, from a snapshot, and its watches replay its history."""

    def __init__(self, *items):
        self.objects, self.history, self.version = {}, [], 1
        self.page_takes, self.errors = 0, {"list": None, "watch": None, "get": None}
        self.lagging, self.items_first = False, False  # The latter is how custom resources are listed.
        self.calls, self.reconnects, self.smaller_pages = [], 0, {}
        self.delays, self._tokens = {}, count()  # Delays are by field selector, which `errors` also takes as a key.
        self.listed_bytes = Counter()
        self.clock = SimpleNamespace(now=time.time)
        self._changed, self._cut, self._snapshots = asyncio.Event(), None, {}
        for item in items:
            self.put(item)

    def put(self, item, kind="MODIFIED"):
        self.version += 1
        item = item | {"metadata": item["metadata"] | {"resourceVersion": str(self.version)}}
        self.objects[item["metadata"]["name"]] = item
        self.history.append((self.version, {"type": kind, "object": item}))
        self._changed.set()

    def delete(self, name):
        self.put(self.objects[name], "DELETED")
        del self.objects[name]

    def catch_up(self):
        self.lagging = False
        self._changed.set()

    def cut_watch(self, error):
        self._cut = error
        self._changed.set()

    def times(self, verb):
        return [when for when, kind, query in self.calls if kind == verb and "continue" not in query]

    def reconnect(self):
        self.reconnects += 1

    def throttled_for(self, resource, verb="get"):
        return 0

    async def get(self, resource, name):
        self._call("get", {})
        return self.objects.get(name)

    @asynccontextmanager
    async def stream(self, verb, resource, query, timeout, max_silence=None):
        await asyncio.sleep(0)
        self._call(verb, query)
        try:
            async with asyncio.timeout(timeout):
                yield self._page(query) if verb == "list" else self._events(query)
        except TimeoutError:
            raise NoAnswerError(0, "no answer") from None

    def _call(self, verb, query):
        self.calls.append((now(), verb, query))
        if self.errors[verb]:
            raise self.errors[verb]

    async def _page(self, query):
        selector = query.get("fieldSelector", "")
        selected = [pair for pair in sorted(self.objects.items()) if _is_selected(pair[1], selector)]
        version, left = self._snapshots.pop(query.get("continue"), (self.version, selected))
        await asyncio.sleep(self.page_takes + self.delays.get(selector, 0))
        if error := self.errors.get(selector):
            raise error
        token = str(next(self._tokens)) if left[1:] else ""
        self._snapshots[token] = version, left[1:]
        page = {"metadata": {"resourceVersion": str(version), "continue": token}, "items": [i for _, i in left[:1]]}
        yield json.dumps(page, sort_keys=self.items_first).encode()

    async def _events(self, query):
        sent, ends, self._cut = int(query["resourceVersion"]), now() + query["timeoutSeconds"], None
        while not self._cut:
            self._changed.clear()
            for version, event in list(self.history):
                if version > sent and not self.lagging:
                    sent = version
                    yield json.dumps(event).encode() + b"\n"
            try:
                async with asyncio.timeout_at(ends):
                    await self._changed.wait()
            except TimeoutError:
                return
        raise self._cut
