"""The names under which a node may join: a pattern for each pool, unless it would let a token take a valuable name."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from csr_approver.commands.suggest.draft import Entry, entry_for
from csr_approver.commands.suggest.families import by_family, families, is_random, shape
from csr_approver.core.patterns import literal, matches_any

ADD_THE_NEXT = (
    "Add the next one with a node token, which needs no entry here: `kubeadm token create --groups "
    "system:bootstrappers:kubeadm:default-node-token,system:bootstrappers:node:NAME`, "
    "with a colon for each dot in NAME."
)

_NUMBERED_ROLE = re.compile(r"(cp|control|plane|ctl|ctrl|master|server)-?[0-9]+(\.|$)")
_LAST_NUMBER = re.compile(r"[0-9]+(?=[a-z-]*(\.|$))")  # of a label
_MOST_LINES = 20  # for one pool. Each line is a pattern that every join is matched against.
_NAMES_IN_A_LINE = 100


def guessable(control_plane: Collection[str], names: Iterable[str]) -> set[str]:
    """The control-plane names that show how the next one will be named. `names` are those of all Nodes."""
    patterns = families({*names, *control_plane})
    shapes = Counter(map(shape, control_plane))
    return {
        name
        for name in control_plane
        # Among workers with random names, k8s-cp1 looks random too.
        if not is_random(patterns[name]) or shapes[shape(name)] > 1 or _NUMBERED_ROLE.search(name)
    }


def entries(names: Collection[str], control_plane: set[str], of_services: Collection[str]) -> Iterator[Entry]:
    """`control_plane` has the guessable names.

    Whoever joins under the next of those gets the API server's addresses once the real machine is labelled. And a
    pattern in bootstrap.nodeNames lets a node have its own name even if a Service has it.
    """
    yield from (Entry(literal(name), "control plane") for name in sorted(control_plane.intersection(names)))
    others = sorted(set(of_services) - set(names))
    for pattern, members in by_family(sorted(set(names) - control_plane)).items():
        if "[" not in pattern:  # It is just one name.
            yield entry_for(pattern, members, len(names))
        elif covers_the_next(pattern, control_plane):
            yield from _one_by_one(members, "a pattern would fit the next control-plane node too")
        elif service := next((one for one in others if _fits(pattern, one)), ""):
            yield from _one_by_one(members, f"a pattern would fit the name of Service {service} too")
        else:
            yield entry_for(pattern, members, len(names))


def covers_the_next(pattern: str, control_plane: Iterable[str]) -> bool:
    """A pattern that varies a number allows any there, so a present name also stands for the next ones."""
    return any(_fits(pattern, name) or _fits(pattern, _counted_up(name)) for name in control_plane)


def _counted_up(name: str) -> str:
    return _LAST_NUMBER.sub(lambda number: str(int(number[0]) + 1).zfill(len(number[0])), name, count=1)


def _fits(pattern: str, name: str) -> bool:
    return matches_any([pattern], name, name)


def _one_by_one(names: Collection[str], why: str) -> Iterator[Entry]:
    patterns = [literal(name) for name in sorted(names)]
    step = 1 if len(patterns) <= _MOST_LINES else _NAMES_IN_A_LINE
    first, *others = ("|".join(patterns[start : start + step]) for start in range(0, len(patterns), step))
    yield Entry(first, f"this pool is listed by name, so its next node is held: {why}", review=True)
    yield from (Entry(line, "the same pool") for line in others)
