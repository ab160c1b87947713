"""Chooses the optimisation profile for a batch. Nothing here touches TensorRT."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from infermux._worker import LoadError


class Misfit(Exception):
    """Inputs that the engine cannot take."""


class Bounds(NamedTuple):
    """Of an input's shape, or of a shape tensor's values."""

    least: Sequence[int]
    best: Sequence[int]
    most: Sequence[int]

    def hold(self, given: Sequence[int]) -> bool:
        limits = zip(self.least, given, self.most)
        return len(given) == len(self.most) and all(least <= each <= most for least, each, most in limits)


@dataclass
class Profile:
    index: int
    bounds: Mapping[str, Bounds]

    @property
    def most_rows(self) -> int:
        return min((each.most[0] if each.most else 0 for each in self.bounds.values()), default=0)


def named(names: Sequence[str], profiles: Sequence[Profile]) -> list[Profile]:
    """The profiles that an instance group's `profile` names. As in Triton, none means the first."""
    for name in names:
        if not (name.isdecimal() and int(name) < len(profiles)):
            raise LoadError(
                f"`instance_group.profile` has '{name}', which is not in the engine; "
                f"hint: its profiles are numbered from 0 to {len(profiles) - 1}"
            )
    return [profiles[index] for index in sorted({int(name) for name in names} or {0})]


def choose(profiles: Sequence[Profile], given: Mapping[str, Sequence[int]]) -> Profile:
    """Of those that hold the inputs, the one that was tuned for the nearest shapes."""

    def outside(profile: Profile) -> list[str]:
        return [name for name, bounds in profile.bounds.items() if not bounds.hold(given[name])]

    def distance(profile: Profile) -> int:
        return sum(
            abs(a - b) for name, each in profile.bounds.items() for a, b in zip(each.best, given[name])
        )

    if fitting := [profile for profile in profiles if not outside(profile)]:
        return min(fitting, key=distance)
    reasons = []
    for profile in profiles:
        name = outside(profile)[0]
        least, _, most = map(list, profile.bounds[name])
        reasons.append(
            f"profile {profile.index} takes '{name}' from {least} to {most}, not {list(given[name])}"
        )
    raise Misfit(
        f"no optimisation profile holds these inputs: {'; '.join(reasons)}; "
        "hint: name another in `instance_group.profile`, or build the engine with wider ones"
    )
