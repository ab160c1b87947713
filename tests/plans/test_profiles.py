"""The choice of an optimisation profile, which needs neither a GPU nor TensorRT."""

import random

import pytest

from infermux._tensorrt.profiles import Bounds, Misfit, Profile, choose, named
from infermux._worker import LoadError

SMALL = Profile(0, {"x": Bounds((1, 8), (1, 8), (4, 64))})
LARGE = Profile(1, {"x": Bounds((1, 8), (16, 32), (32, 64))})


def test_the_profile_tuned_for_the_nearest_shape_is_chosen():
    assert choose([SMALL, LARGE], {"x": (2, 8)}) is SMALL
    assert choose([SMALL, LARGE], {"x": (4, 60)}) is LARGE
    assert choose([SMALL, LARGE], {"x": (5, 8)}) is LARGE


def test_a_misfit_names_the_input_and_each_profiles_bounds():
    with pytest.raises(Misfit, match=r"profile 1 takes 'x' from \[1, 8\] to \[32, 64\], not \[1, 65\]"):
        choose([SMALL, LARGE], {"x": (1, 65)})


def test_a_profile_is_found_exactly_when_one_holds_the_shape():
    draw = random.Random(0).randint
    for _ in range(2000):
        ranges = [[sorted(draw(0, 6) for _ in range(3)) for _ in range(2)] for _ in range(3)]
        profiles = [
            Profile(index, {"x": Bounds(*zip(*each, strict=False))}) for index, each in enumerate(ranges)
        ]
        shape = draw(0, 6), draw(0, 6)
        holding = [
            all(low <= n <= high for n, (low, _, high) in zip(shape, each, strict=False)) for each in ranges
        ]
        try:
            assert holding[choose(profiles, {"x": shape}).index]
        except Misfit:
            assert not any(holding)


def test_a_group_names_profiles_by_number_and_defaults_to_the_first():
    assert named([], [SMALL, LARGE]) == [SMALL]
    assert named(["1", "0", "1"], [SMALL, LARGE]) == [SMALL, LARGE]
    for name in "2", "-1", "large":
        with pytest.raises(LoadError, match="numbered from 0 to 1"):
            named([name], [SMALL, LARGE])
