from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from csr_approver.workqueue import WorkQueue


def drain(queue):
    return [queue.take() for _ in range(len(queue))]


def test_a_waiting_key_is_held_once():
    queue = WorkQueue()
    for key in "abab":
        queue.add(key, "")
    assert drain(queue) == ["a", "b"]


def test_a_key_added_while_it_is_worked_on_waits_and_runs_once_more():
    queue = WorkQueue()
    queue.add("a", "")
    queue.take()
    queue.add("a", "")
    queue.add("a", "")
    assert drain(queue) == []
    queue.done("a")
    assert drain(queue) == ["a"]
    queue.done("a")
    assert drain(queue) == []


def test_a_flood_delays_another_requester_by_two_turns_and_the_newest_goes_first():
    queue = WorkQueue()
    for number in range(5000):
        queue.add(number, "flooder", rank=number)
    queue.add("honest", "other")
    assert drain(queue)[:4] == [4999, 4998, "honest", 4997]


def test_a_new_requester_does_not_wait_for_a_thousand_that_flood():
    queue = WorkQueue()
    for number in range(3000):
        queue.add(number, str(number % 1000))
    while len(queue) > 1001:
        queue.take()
    queue.add("honest", "other")
    assert "honest" in drain(queue)[:2]


class Queue(RuleBasedStateMachine):
    """A key's group is its last digit modulo 3, and its rank is itself."""

    def __init__(self):
        super().__init__()
        self.queue, self.owed, self.active, self.passed_over = WorkQueue(), set(), set(), [0, 0, 0]

    @rule(key=st.integers(0, 9))
    def add(self, key):
        self.queue.add(key, str(key % 3), rank=key)
        self.owed.add(key)

    @precondition(lambda self: self.owed - self.active)
    @rule()
    def take(self):
        ready, key = self.owed - self.active, self.queue.take()
        assert key == max(other for other in ready if other % 3 == key % 3)
        waiting = {other % 3 for other in ready} - {key % 3}
        self.passed_over = [turns + 1 if group in waiting else 0 for group, turns in enumerate(self.passed_over)]
        assert max(self.passed_over) <= 4
        self.owed.remove(key)
        self.active.add(key)

    @rule(key=st.integers(0, 9))
    def discard(self, key):
        self.queue.discard(key)
        self.owed.discard(key)
        if not any(other % 3 == key % 3 for other in self.owed - self.active):
            self.passed_over[key % 3] = 0

    @precondition(lambda self: self.active)
    @rule(data=st.data())
    def done(self, data):
        key = data.draw(st.sampled_from(sorted(self.active)))
        self.active.remove(key)
        self.queue.done(key)

    @invariant()
    def nothing_is_lost_or_held_twice(self):
        assert len(self.queue) == len(self.owed - self.active)


TestNoKeyIsLostSharedOrStarved = Queue.TestCase
