"""Triton's rules for which tensor of a configuration is which argument or result of `forward`."""

from __future__ import annotations

import re
from collections.abc import Sequence

from infermux._worker import LoadError


def positions(names: Sequence[str], own_names: Sequence[str] = ()) -> dict[str, int]:
    """By the model's own names if all match, else by a `__INDEX` on every name, else in order."""
    if all(name in own_names for name in names):
        return {name: own_names.index(name) for name in names}
    indexes = {name: int(match[1]) for name in names if (match := re.fullmatch(r".*__([0-9]+)", name))}
    return indexes if len(indexes) == len(names) else {name: index for index, name in enumerate(names)}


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
