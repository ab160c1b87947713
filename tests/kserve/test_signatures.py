"""A model with several entry points, and tensors of unknown rank."""

import subprocess
import sys

import numpy as np
import pytest

from harness import cached
from harness.inference import infer, refused

EXPORT = """
import sys
import tensorflow as tf

double = tf.function(lambda x: {"y": 2 * x}, input_signature=[tf.TensorSpec([None], tf.float32, "x")])
rank = tf.function(lambda any: {"rank": tf.rank(any)}, input_signature=[tf.TensorSpec(None, tf.int64, "any")])
tf.saved_model.save(tf.Module(), sys.argv[1], {"a_rank": rank, "serving_default": double})
"""


def export(folder):
    subprocess.run([sys.executable, "-c", EXPORT, folder / "two" / "1"], check=True, capture_output=True)


@pytest.fixture(scope="module")
def server(module_start):
    return module_start("serve", cached("two-signatures", export) / "two")


def test_a_parameter_picks_the_signature(client):
    assert infer(client, "two", {"x": np.array([1, 2], np.float32)})["y"].tolist() == [2, 4]
    cube = {"any": np.zeros((1, 2, 3), np.int64)}
    assert infer(client, "two", cube, parameters={"signature_name": "a_rank"})["rank"].item() == 3
    with refused("", "has no signature 'other'"):
        infer(client, "two", cube, parameters={"signature_name": "other"})


def test_generate_and_metadata_take_a_signature_too(server):
    assert (
        server.post("/v2/models/two/generate", json={"any": [[1]], "signature_name": "a_rank"}).json()["rank"]
        == 2
    )
    assert server.get("/v2/models/two").json()["inputs"][0]["name"] == "x"
    inputs = server.get("/v2/models/two?signature_name=a_rank").json()["inputs"]
    assert inputs == [{"name": "any", "datatype": "INT64", "shape": [-1]}]
