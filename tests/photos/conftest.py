import json

import numpy as np
import pytest

from harness import Repository, Server, graphs

SETTINGS = """
[models]
raw.image = {}
small.image = {}
grey.image = { scale = [-1, 1] }
boxed.image = { fit = "letterbox", scale = [0, 1] }
single.image = { scale = [0, 1] }
boxes.image = { scale = [0, 1] }
means.image = { scale = [0, 255], labels = ["red", "green", "blue"] }
decode.image = { scale = [0, 255] }

[models.caffe.image]
resize = 40
filter = "bicubic"
scale = [0, 255]
mean = [104, 117, 123]
channel_order = "bgr"
"""
SAGEMAKER = "--allow-sagemaker", "--default-model=means"
STEP = """platform: "image" max_batch_size: 8
input { name: "file" data_type: %s } output { name: "pixels" data_type: TYPE_FP32 dims: [3, 32, 32] }"""
ENSEMBLE = """platform: "ensemble" max_batch_size: 4
input { name: "photo" data_type: TYPE_STRING dims: 1 } output { name: "answer" data_type: TYPE_FP32 dims: 3 }
ensemble_scheduling { %s }"""


def step(model, given, made):
    pair = '{{ key: "{}" value: "{}" }}'.format
    maps = f"input_map {pair(*given)} output_map {pair(*made)}"
    return f'step {{ model_name: "{model}" model_version: -1 {maps} }}'


def means(rows):
    """Its own input is called `image` too, as many are."""
    nodes = [graphs.node("ReduceMean", ["image"], ["y"], axes=[2, 3], keepdims=0)]
    return graphs.model(
        nodes, [graphs.value("image", shape=(rows, 3, 32, 32))], [graphs.value("y", shape=(rows, 3))]
    )


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    models = Repository(folder / "models")
    models.add("raw", graphs.identity(np.uint8, ("n", "height", "width", 3)))
    models.add("small", graphs.identity(np.uint8, ("n", 16, 24, 3)))
    models.add("grey", graphs.identity(np.float16, ("n", 1, 28, 28)))
    models.add("boxed", graphs.identity(shape=("n", 3, 64, 96)))
    models.add("caffe", graphs.identity(shape=("n", 32, 32, 3)))
    models.add("plain", means("n"))
    models.add("means", means("n"), "max_batch_size: 4")
    models.add("single", means(1))
    found = [graphs.node("Reshape", ["x", "to"], ["y"])]
    tensors = [graphs.value("x", shape=(1, 3, 8, 8))], [graphs.value("y", shape=("boxes", 4))]
    models.add("boxes", graphs.model(found, *tensors, {"to": np.int64([-1, 4])}))
    unknown = json.dumps({"image_processor_type": "DonutImageProcessor"})
    models.add("donut", means("n"), files={"1/preprocessor_config.json": unknown})

    models.add("decode", config=STEP % "TYPE_STRING dims: 1")
    vit = json.dumps({"image_processor_type": "ViTImageProcessor", "size": 32})
    beside = {"preprocessor_config.json": vit.encode("utf-8-sig")}
    models.add("dali", config=STEP % "TYPE_UINT8 dims: -1", files=beside)
    models.add("first", config=ENSEMBLE % step("means", ("image", "photo"), ("y", "answer")))
    steps = (
        step("decode", ("file", "photo"), ("pixels", "pixels")),
        step("plain", ("image", "pixels"), ("y", "answer")),
    )
    models.add("two", config=ENSEMBLE % " ".join(steps))

    (folder / "settings.toml").write_text(SETTINGS)
    with Server("serve", models, "--config", folder / "settings.toml", *SAGEMAKER) as running:
        yield running
