"""The merge of lists and the watch, against a model: a server that remembers what it held at every version."""

from random import Random

import pytest

from csr_approver.kube.merge import Merge

KEYS = "abcd"
PARTS = ("ab", "cd")


class World:
    """An object is just the version of its last change. Each method is one step, and does nothing if it cannot."""

    def __init__(self, random):
        self.random, self.merge = random, Merge()
        self.states = [{}, {}]  # by version
        self.changed = [None, None]  # by version: the key
        self.index = {}
        self.watch_at = None  # the last version that the watch has sent; None before the first watch
        self.list_version = None  # of the last list that got one
        self.list_began = None  # the server's version then; None while no list runs
        self.unstarted = []  # the parts that the running list has yet to ask for
        self.reading = []  # for each part that it has asked for: its version, and the objects that are still to come

    @property
    def version(self):
        return len(self.states) - 1

    def change(self):
        key, state = self.random.choice(KEYS), dict(self.states[-1])
        if key in state and self.random.random() < 0.4:
            del state[key]
        else:
            state[key] = self.version + 1
        self.states.append(state)
        self.changed.append(key)

    def put(self, key, version):
        assert version >= self.index.get(key, 0), "an object went back to an older version"
        self.index[key] = version

    def begin_list(self):
        if self.list_began is None:
            self.merge.begin_list(set(self.index))
            self.list_began, self.has_version = self.version, False
            self.unstarted = list(self.random.choice([PARTS, [KEYS]]))
            self.is_split = len(self.unstarted) > 1

    def ask(self):
        if not self.unstarted:
            return
        if self.is_split and not self.has_version:
            self.end_page(self.version)
        else:
            part = self.unstarted.pop()
            self.reading.append((self.version, [pair for pair in self.states[-1].items() if pair[0] in part]))

    def read(self):
        if not self.reading:
            return
        version, objects = part = self.random.choice(self.reading)
        if objects:
            key, changed = objects.pop()
            if self.merge.accepts_listed(key, changed):
                self.put(key, changed)
        if not objects or self.random.random() < 0.5:
            self.end_page(version)
        if not objects:
            self.reading.remove(part)

    def end_page(self, version):
        assert not self.merge.end_page(version), "nothing was restored"
        if not self.has_version:
            self.has_version, self.list_version = True, version

    def end_list(self):
        if self.list_began is None or self.unstarted or self.reading:
            return
        for key in self.merge.end_list():
            self.index.pop(key, None)
        for key in KEYS:
            since_it_began = [state.get(key) for state in self.states[self.list_began :]]
            assert self.index.get(key) in since_it_began, "the index is older than the list"
        self.list_began = None

    def fail_list(self):
        """Another follows, as in the informer."""
        if self.list_began is not None and self.random.random() < 0.3:
            self.merge.abandon_list()
            self.list_began, self.unstarted, self.reading = None, [], []
            self.begin_list()

    def watch_anew(self):
        if self.list_version is not None:
            self.watch_at = self.merge.begin_watch()

    def deliver(self):
        if self.watch_at is None or self.watch_at == self.version:
            return
        self.watch_at += 1
        key = self.changed[self.watch_at]
        if self.merge.accepts_watched(key, self.watch_at):
            self.put(key, self.watch_at)
            if key not in self.states[self.watch_at]:
                del self.index[key]

    def settle(self):
        while self.list_began is not None or self.watch_at != self.version:
            self.random.choice([self.ask, self.read, self.end_list, self.watch_anew, self.deliver])()


def play(seed):
    world = World(random := Random(seed))
    steps = [world.change, world.begin_list, world.ask, world.read, world.end_list, world.fail_list]
    steps += [world.watch_anew, world.deliver]
    weights = [random.uniform(0.1, 1) for _ in steps]  # So that in some runs the watch lags, and in others the list.
    world.begin_list()
    for step in random.choices(steps, weights, k=120):
        step()
    world.settle()
    assert world.index == world.states[-1], "the index did not end as the server is"


@pytest.mark.parametrize("seeds", [range(start, start + 1000) for start in (0, 1000, 2000)], ids=str)
def test_nothing_goes_back_a_list_is_evidence_and_the_index_ends_as_the_server_is(seeds):
    for seed in seeds:
        try:
            play(seed)
        except AssertionError as error:
            error.add_note(f"with seed {seed}")
            raise


def after_a_list(version):
    merge = Merge()
    merge.begin_list(set())
    merge.end_page(version)
    merge.end_list()
    return merge


def test_after_a_restore_the_watch_starts_again_from_the_older_version():
    merge = after_a_list(10)
    assert merge.accepts_watched("a", 50)
    merge.begin_list({"a"})
    assert (merge.end_page(20), merge.end_list(), merge.begin_watch()) == (True, {"a"}, 20)
    assert merge.accepts_watched("a", 21)


@pytest.mark.parametrize(("bookmark", "is_behind"), [(14, True), (15, False)])
def test_the_watch_is_behind_if_a_list_has_a_change_that_it_has_not_passed(bookmark, is_behind):
    merge = after_a_list(10)
    merge.bookmark(bookmark)
    merge.begin_list(set())
    merge.accepts_listed("a", 15)
    merge.end_page(99)
    merge.end_list()
    assert merge.is_watch_behind is is_behind
