"""Finds the families among host names: a pattern for each, which also fits the next name that its maker will choose."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

_NUMBER = re.compile(r"[0-9]+")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_HEX_ID = re.compile(r"[0-9a-f]{8,}")
# Azure ends the names in a scale set with six digits in base 36, so vmss000009 is followed by vmss00000a.
_SCALE_SET = re.compile(r"(.*[a-z]|0?)00[a-z0-9]{4}")
_LETTER_AFTER_DIGIT = re.compile(r"[0-9][a-z]")
_NO_VOWEL = re.compile(r"[^aeiou]*[b-df-hj-np-tv-z][^aeiou]*")  # as the suffixes that Kubernetes generates


def families(names: Iterable[str]) -> dict[str, str]:
    """The pattern of each well-formed name. Only its host part may vary, and numbers that are a whole label."""
    alike: dict[tuple[int, str], dict[str, list[str]]] = defaultdict(dict)
    uuids = {}
    for name in names:
        host, *labels = name.split(".")
        domain = "".join(r"\." + ("[0-9]+" if label.isdigit() else label) for label in labels)
        if _UUID.fullmatch(host):
            uuids[name] = _UUID.pattern + domain
        else:
            alike[host.count("-"), domain][name] = host.split("-")
    return uuids | {
        name: "-".join(parts) + domain for (_, domain), hosts in alike.items() for name, parts in _patterns(hosts, 0)
    }


def by_family(names: Iterable[str]) -> dict[str, set[str]]:
    members = defaultdict(set)
    for name, pattern in families(names).items():
        members[pattern].add(name)
    return members


def _patterns(hosts: dict[str, list[str]], position: int) -> Iterator[tuple[str, list[str]]]:
    """Each name with a pattern for each of its parts from `position` on. The parts before it are alike."""
    is_last = position == len(next(iter(hosts.values()))) - 1
    random_lengths = _random_lengths({parts[position] for parts in hosts.values()}) if position else set()
    branches: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for name, parts in hosts.items():
        part = parts[position]
        if _HEX_ID.fullmatch(part):
            branches[_HEX_ID.pattern][name] = parts
        elif is_last and (scale_set := _SCALE_SET.fullmatch(part)):
            branches[f"{scale_set[1]}0[a-z0-9]{{5}}"][name] = parts
        elif len(part) in random_lengths:
            branches[f"[a-z0-9]{{{len(part)}}}"][name] = parts
        else:
            branches[_shape(part)][name] = parts
    for pattern, branch in branches.items():
        if is_last:
            yield from ((name, [pattern]) for name in branch)
            continue
        first, *others = {parts[position] for parts in branch.values()}
        # The digit in k8s-1 or ec2-1-2-3-4 counts nothing.
        is_word = not others and not first.isdigit() and pattern == _shape(first)
        for name, rest in _patterns(branch, position + 1):
            yield name, [first if is_word else pattern, *rest]


def _shape(part: str) -> str:
    return _NUMBER.sub("[0-9]+", part)


def _random_lengths(parts: set[str]) -> set[int]:
    by_length: dict[int, list[str]] = defaultdict(list)
    for part in parts:
        if part.isalnum():
            by_length[len(part)].append(part)
    return {length for length, same in by_length.items() if length >= 3 and _look_random(same)}


def _look_random(parts: list[str]) -> bool:
    """Whether different parts of one length were generated, like x7k2p, and not chosen, like worker or rack1."""
    shapes = set(map(_shape, parts))
    if len(shapes) >= 3:
        return True
    if len(shapes) == 1 and (len(parts) > 1 or len(parts[0]) < 4):
        return False
    return any(_LETTER_AFTER_DIGIT.search(part) or (len(part) >= 5 and _NO_VOWEL.fullmatch(part)) for part in parts)
