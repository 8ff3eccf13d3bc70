"""Caches with a limit, for whatever a requester can make large or numerous."""

from collections import OrderedDict
from functools import lru_cache
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


@lru_cache(maxsize=4096)
def deduplicated(text: str) -> str:
    """One copy of a short text that many objects repeat. `sys.intern` would do, but on Python 3.12 it never frees."""
    return text


class BoundedCache(Generic[K, V]):
    """When it is full, what was put in longest ago is dropped."""

    def __init__(self, max_bytes: int) -> None:
        self._room = max_bytes
        self._items: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def __contains__(self, key: K) -> bool:
        return key in self._items

    def __len__(self) -> int:
        return len(self._items)

    def values(self) -> list[V]:
        return [value for value, _ in self._items.values()]

    def get(self, key: K) -> V | None:
        item = self._items.get(key)
        return item[0] if item else None

    def put(self, key: K, value: V, size: int) -> None:
        self.pop(key)
        self._items[key] = value, size
        self._room -= size
        while self._room < 0:
            self.pop(next(iter(self._items)))

    def pop(self, key: K) -> V | None:
        if (item := self._items.pop(key, None)) is None:
            return None
        self._room += item[1]
        return item[0]
