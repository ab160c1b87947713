"""Triton's rules for which tensor of a configuration is which argument or result of `forward`."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from infermux._worker import LoadError


def _indexes(names: Sequence[str]) -> dict[str, int]:
    """The number in each name of the form `NAME__N`."""
    return {name: int(match[1]) for name in names if (match := re.fullmatch(r".*__([0-9]+)", name))}


def positions(names: Sequence[str], own_names: Sequence[str] = ()) -> dict[str, int]:
    """By the model's own names if all match, else by a `__INDEX` on every name, else in order."""
    if all(name in own_names for name in names):
        return {name: own_names.index(name) for name in names}
    indexes = _indexes(names)
    return indexes if len(indexes) == len(names) else {name: index for index, name in enumerate(names)}


def path_name(keys: Sequence[Any], prefixes: Sequence[str]) -> str:
    """As in `ARGS[2][key]`. If there are several prefixes, the first key chooses one."""
    words = [dataclasses.astuple(key)[0] for key in keys]
    prefix = prefixes[words.pop(0)] if len(prefixes) > 1 else prefixes[0]
    return prefix + "".join(f"[{word}]" for word in words)


def by_path(names: Sequence[str], paths: Sequence[str]) -> dict[str, int]:
    """For a compiled package, whose configuration may mix paths with numbered names."""
    numbered = _indexes(names)
    places = {name: paths.index(name) if name in paths else numbered.get(name, -1) for name in names}
    if unknown := [name for name, place in places.items() if not 0 <= place < len(paths)]:
        raise LoadError(
            f"the tensor '{unknown[0]}' is in the configuration but not in the model; "
            f"hint: name it one of {', '.join(paths)}, or number it as NAME__0"
        )
    return places


def arguments(names: Sequence[str], parameters: Sequence[str], required: int) -> dict[str, str]:
    """The parameter that each input is passed as. The first `required` have no default."""
    places = positions(names, parameters)
    taken = sorted(places.values())
    if (
        len(set(taken)) < len(taken)
        or taken[:required] != list(range(required))
        or any(place >= len(parameters) for place in taken)
    ):
        raise LoadError(
            f"the configuration's inputs ({', '.join(names)}) do not fit the model's "
            f"({', '.join(parameters)}); hint: use its names, or number them as NAME__0, NAME__1"
        )
    return {name: parameters[place] for name, place in places.items()}
