import contextlib
import functools

import lightgbm
import numpy as np
import pytest
from platforms.image import start_image


@pytest.fixture
def image(tmp_path):
    with contextlib.ExitStack() as stack:
        yield functools.partial(start_image, stack, tmp_path)


@pytest.fixture(scope="package")
def booster():
    """A regressor of three columns."""
    rows = np.random.default_rng(0).integers(0, 10, (200, 3)).astype(float)
    settings = {"objective": "regression", "verbose": -1, "num_threads": 1}
    return lightgbm.train(settings, lightgbm.Dataset(rows, rows @ [1, 2, 3]), 10)
