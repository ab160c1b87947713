"""Sends photos, and compares pixels."""

import numpy as np

from bench.photos import opened, original
from harness.inference import infer

CHINA, FLOWER = original("china"), original("flower")
#: Small, and of odd sides, which no JPEG block divides.
SMALL = opened(CHINA).crop((150, 100, 251, 175))


def strings(*files):
    array = np.empty(len(files), object)
    array[:] = files
    return array


def answer(server, model, *files):
    """The model's only output."""
    (output,) = infer(server.grpc_client(), model, {"image": strings(*files)}).values()
    return output


def post(server, model, file, content_type="image/jpeg", query=""):
    return server.post(f"/v2/models/{model}/infer{query}", data=file, headers={"Content-Type": content_type})


def output(response):
    assert response.status_code == 200, response.text
    (tensor,) = response.json()["outputs"]
    return np.reshape(tensor["data"], tensor["shape"])


def refusal(response):
    assert response.status_code == 400, response.text[:500]
    return response.json()["error"]


def assert_same_pixels(actual, expected, level=1):
    """To within rounding, where `level` is the step between two of the 256. A shift of one pixel fails."""
    assert actual.shape == np.shape(expected)
    errors = np.abs(np.float32(actual) - np.float32(expected)) / level
    assert errors.mean() < 0.5 and np.quantile(errors, 0.99) < 3.5, (errors.mean(), errors.max())
