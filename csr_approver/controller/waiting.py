"""Which held CSR waits for which fact, so that a change wakes just those."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

F = TypeVar("F", bound=Hashable)
W = TypeVar("W", bound=Hashable)


class Waiting(Generic[F, W]):
    def __init__(self, on_deserted: Callable[[F], None] = lambda _: None) -> None:
        self._waiters: dict[F, set[W]] = {}  # No set is empty.
        self._facts: dict[W, tuple[F, ...]] = {}
        self._on_deserted = on_deserted

    def on(self, fact: F) -> list[W]:
        return list(self._waiters.get(fact, ()))

    def register(self, waiter: W, facts: set[F]) -> None:
        """Replace what `waiter` waits for."""
        for fact in self._facts.pop(waiter, ()):
            if fact not in facts:
                self._waiters[fact].remove(waiter)
                if not self._waiters[fact]:
                    del self._waiters[fact]
                    self._on_deserted(fact)
        for fact in facts:
            self._waiters.setdefault(fact, set()).add(waiter)
        if facts:
            self._facts[waiter] = tuple(facts)
