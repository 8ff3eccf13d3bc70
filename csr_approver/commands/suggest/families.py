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
_INSTANCE_LABEL = re.compile(r"\\\.i-\[")  # in a pattern: a label that starts with i- and goes on with an ID
_RANDOM_PART = re.compile(r"\[0-9a-f\]|(?<!0)\[a-z0-9\]")  # in a pattern. A scale set's counter starts with 0.
_NO_VOWEL = re.compile(r"[^aeiou]*[b-df-hj-np-tv-z][^aeiou]*")  # as the suffixes that Kubernetes generates


def families(names: Iterable[str]) -> dict[str, str]:
    """The pattern of each well-formed name. After its first label, only whole numbers and generated IDs may vary."""
    alike: dict[tuple[int, str], dict[str, list[str]]] = defaultdict(dict)
    uuids = {}
    for name, domain in _domains(list(names)).items():
        host = name.partition(".")[0]
        if _UUID.fullmatch(host):
            uuids[name] = _UUID.pattern + domain
        else:
            alike[host.count("-"), domain][name] = host.split("-")
    return uuids | {
        name: "-".join(parts) + domain for (_, domain), hosts in alike.items() for name, parts in _patterns(hosts, 0)
    }


def is_random(pattern: str) -> bool:
    """Whether a family's names have a generated part, so that the next one cannot be guessed."""
    return _RANDOM_PART.search(pattern) is not None


def _domains(names: list[str]) -> dict[str, str]:
    """For each name, the pattern of what follows its first label.

    An ID there may be the machine's, as in REGION.i-ID, or one that all machines share, such as their network's. So
    it varies only if it is known as a machine's, or if each of several Nodes has its own.
    """
    by_mask: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        labels = ["[0-9]+" if label.isdigit() else label for label in name.split(".")[1:]]
        mask = "".join(r"\." + _masked(label) for label in labels)
        by_mask[mask][name] = "".join(r"\." + label for label in labels)
    found: dict[str, str] = {}
    for mask, domains in by_mask.items():
        is_each_ones_own = len(set(domains.values())) == len(domains) >= 3
        found |= dict.fromkeys(domains, mask) if is_each_ones_own or _INSTANCE_LABEL.search(mask) else domains
    return {name: found[name] for name in names}


def _masked(label: str) -> str:
    """With a pattern in place of each part that may have been generated."""
    if _UUID.fullmatch(label):
        return _UUID.pattern
    parts = label.split("-") if re.fullmatch("[a-z0-9-]+", label) else [label]
    return "-".join(_any_of_length(part) if _may_be_generated(part) else part for part in parts)


def _may_be_generated(part: str) -> bool:
    if not part.isalnum() or len(part) < 5:
        return False
    return bool(
        _LETTER_AFTER_DIGIT.search(part) or _NO_VOWEL.fullmatch(part) or _HEX_ID.fullmatch(part) or _is_long_id(part)
    )


def _is_long_id(part: str) -> bool:
    """Such as izbp1a2kq0x3m9d2c7b5zez, which no person chose."""
    return part.isalnum() and len(part) >= 16 and len(_NUMBER.findall(part)) >= 3


def _any_of_length(part: str) -> str:
    return f"[a-z0-9]{{{len(part)}}}"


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
        elif len(part) in random_lengths or _is_long_id(part):
            branches[_any_of_length(part)][name] = parts
        else:
            branches[shape(part)][name] = parts
    for pattern, branch in branches.items():
        if is_last:
            yield from ((name, [pattern]) for name in branch)
            continue
        first, *others = {parts[position] for parts in branch.values()}
        # The digit in k8s-1 or ec2-1-2-3-4 counts nothing.
        is_word = not others and not first.isdigit() and pattern == shape(first)
        for name, rest in _patterns(branch, position + 1):
            yield name, [first if is_word else pattern, *rest]


def shape(part: str) -> str:
    """With a pattern in place of each number."""
    return _NUMBER.sub("[0-9]+", part)


def _random_lengths(parts: set[str]) -> set[int]:
    by_length: dict[int, list[str]] = defaultdict(list)
    for part in parts:
        if part.isalnum():
            by_length[len(part)].append(part)
    return {length for length, same in by_length.items() if length >= 3 and _look_random(same)}


def _look_random(parts: list[str]) -> bool:
    """Whether different parts of one length were generated, like x7k2p, and not chosen, like worker or rack1."""
    shapes = set(map(shape, parts))
    if len(shapes) >= 3:
        return True
    if len(shapes) == 1 and (len(parts) > 1 or len(parts[0]) < 4):
        return False
    return any(_LETTER_AFTER_DIGIT.search(part) or (len(part) >= 5 and _NO_VOWEL.fullmatch(part)) for part in parts)
