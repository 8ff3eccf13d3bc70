"""Merges two sources of news about the same objects: a list, and the watch that runs beside it.

Either can be behind the other. A list shows the objects as they were when it began, and may take minutes. A watch
shows each change, but may lag. Resource versions say which is newer, and an object must never go back to an older one.
"""

from dataclasses import dataclass, field


@dataclass
class _RunningList:
    unseen: set[str]  # keys that the index holds, and the list has not brought
    watched_before: int  # the watch's version when the list began
    has_version: bool = False
    # By key, the version that the index has. Once the list's own version is known, only newer ones need be kept.
    versions: dict[str, int] = field(default_factory=dict)
    newest: int = 0  # among the list's objects


class Merge:
    """It holds no objects and does no I/O. The informer tells it what has arrived, and it says what to apply."""

    def __init__(self) -> None:
        self.watched_version = 0  # of the last event or bookmark, or where the watch began
        self.is_watch_behind = False  # whether the last whole list had an object that the watch had not brought
        self._listed_version = 0  # The last list has, or will bring, each change up to this.
        self._list: _RunningList | None = None
        # By key. A part of a list is read after the list got its version, so it can have newer objects.
        self._newer_than_list: dict[str, int] = {}

    def begin_list(self, held: set[str]) -> None:
        """`held` has the keys in the index. Each is taken out of that very set when the list brings it."""
        self._list = _RunningList(held, self.watched_version)

    def accepts_listed(self, key: str, version: int) -> bool:
        """Whether the index should take this object of the list."""
        running = self._running
        running.unseen.discard(key)
        running.newest = max(running.newest, version)
        if version < running.versions.get(key, 0):
            return False  # The watch has brought a later change.
        running.versions[key] = version
        return True

    def end_page(self, version: int) -> bool:
        """The first page gives the list its version. Returns True if the watch must start again from there.

        That happens when etcd was restored from a backup. Versions then go back, and a watch from the future is silent.
        """
        running = self._running
        has_gone_back = False
        if not running.has_version:
            running.has_version = True
            self._listed_version = version
            self._newer_than_list = {}
            has_gone_back = version < running.watched_before
        if has_gone_back:
            self.watched_version = 0
        running.versions = {key: newer for key, newer in running.versions.items() if newer > self._listed_version}
        return has_gone_back

    def end_list(self) -> set[str]:
        """Returns the keys to remove from the index: the list lacks them, and the watch has not brought them since."""
        running = self._running
        self.abandon_list()
        self.is_watch_behind = running.newest > self.watched_version
        gone = running.unseen.difference(running.versions)
        running.unseen.clear()
        return gone

    def abandon_list(self) -> None:
        """A list that did not end shows nothing to be gone."""
        if self._list:
            self._newer_than_list |= self._list.versions
        self._list = None

    def begin_watch(self) -> int:
        """Returns the version to watch from."""
        self.watched_version = max(self.watched_version, self._listed_version)
        return self.watched_version

    def bookmark(self, version: int) -> None:
        self.watched_version = version

    def accepts_watched(self, key: str, version: int) -> bool:
        """Whether the index should take this event, which may be a deletion."""
        self.watched_version = version
        if version <= max(self._listed_version, self._newer_than_list.get(key, 0)):
            return False
        if running := self._list:
            if version <= running.versions.get(key, 0):
                return False  # The list has brought this change already, or a later one.
            running.versions[key] = version
            # If the list's version is not known yet, it may turn out to be newer. Then the list has the last word.
            running.unseen.add(key)
        return True

    @property
    def _running(self) -> _RunningList:
        if self._list is None:
            raise RuntimeError("no list is running")
        return self._list
