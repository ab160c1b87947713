"""Finds the columns that a LightGBM model's pandas categories belong to.

The model stores the lists in the order of their columns, but without names. An unordered category is
marked as a categorical feature. An ordered one shows only as a feature whose range fits its codes.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from infermux._worker import LoadError

from .schema import has_text


class _Match(NamedTuple):
    """The best way to give places to the first few lists."""

    #: How many places are known categories, are marked as categorical, and span exactly their texts' codes.
    score: tuple[int, int, int]
    places: tuple[int, ...]
    is_tied: bool = False


def find_places(
    lists: Sequence[Sequence[Any]], ranges: Sequence[str], marked: Sequence[int], known: Mapping[int, bool]
) -> Sequence[int]:
    """`ranges` is the model's `feature_infos`. `known` says of some places whether they are categories."""
    best: list[_Match | None] = [_Match((0, 0, 0), ()), *[None] * len(lists)]
    for place, span in enumerate(ranges):
        for count in reversed(range(len(lists) if known.get(place, True) else 0)):
            before, categories = best[count], lists[count]
            if before is None or _least_categories(span) > len(categories):
                continue
            # A wrong choice for texts has every request refused; one for numbers would go unnoticed.
            is_exact = has_text(categories) and span == f"[0:{len(categories) - 1}]"
            a, b, c = before.score
            score = (a + (place in known), b + (place in marked), c + is_exact)
            rival = best[count + 1]
            if rival is None or score > rival.score:
                best[count + 1] = _Match(score, (*before.places, place), before.is_tied)
            elif score == rival.score:
                best[count + 1] = rival._replace(is_tied=True)
    found = best[-1]
    if found is None or found.is_tied or _has_rival(lists, found.places, ranges, known):
        raise LoadError(
            "the LightGBM model does not say which columns its pandas categories belong to; hint: name them "
            'in the settings file, as in `schema = [{ name = "COLUMN", type = "category" }]`'
        )
    return found.places


def _has_rival(
    lists: Sequence[Sequence[Any]], places: Sequence[int], ranges: Sequence[str], known: Mapping[int, bool]
) -> bool:
    """`categorical_feature` can mark a plain column of integers, and leave out the one that a list is for."""
    bounds = [-1, *places, len(ranges)]
    for categories, before, place, after in zip(lists, bounds, places, bounds[2:]):
        # If each category equals its code, the trees get the same numbers whichever column it is for.
        if has_text(categories) or place in known or list(categories) == list(range(len(categories))):
            continue
        for other in range(before + 1, after):
            is_open = other != place and known.get(other, True) and ranges[other].startswith("[0:")
            if is_open and _least_categories(ranges[place]) <= _least_categories(ranges[other]) <= len(
                categories
            ):
                return True
    return False


def _least_categories(span: str) -> float:
    """The fewest whose codes could give a feature's values, or infinity if those are no codes.

    `span` is `[least:greatest]`, a categorical feature's values, or `none` for a feature of no use.
    """
    if span == "none":
        return 0
    values = [float(value) for value in span.strip("[]").split(":")]
    least = 0 if span.startswith("[") else -1
    return max(values) + 1 if all(value.is_integer() and value >= least for value in values) else math.inf
