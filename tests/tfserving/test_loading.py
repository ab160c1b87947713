"""How SavedModels and frozen graphs load under `serve`, and why they fail to."""

import shutil

import numpy as np
import pytest
from tfserving import client
from tfserving.exports import PETS, ROWS

from harness import descriptors, graphs, run, wait_until

FROZEN = """
platform: "tensorflow_graphdef" max_batch_size: 4
input { name: "x" data_type: TYPE_FP32 dims: 2 } output { name: "y" data_type: TYPE_FP32 dims: 2 }
"""
SIZES = (
    'platform: "tensorflow_savedmodel" parameters { key: "TF_SIGNATURE_DEF" value { string_value: "total" } }'
)
WARMUP = "1/assets.extra/tf_serving_warmup_requests"


@pytest.fixture(scope="module")
def serve(exports, module_repository, module_start):
    models = module_repository
    models.add(
        "triton", exports / "keras/1", 'platform: "tensorflow_savedmodel"', filename="model.savedmodel"
    )
    models.add("total", exports / "shapes/1", SIZES, filename="model.savedmodel")
    models.add("frozen", exports / "model.graphdef", FROZEN, filename="model.graphdef")
    models.add("bare_frozen", exports / "model.graphdef", filename="model.graphdef")
    models.add("unexported", exports / "model.keras", filename="model.keras")
    models.add("corrupt", b"\xff" * 100, filename="saved_model.pb")
    for name, file, content in [
        ("empty_graph", "saved_model.pb", b""),
        ("cut_graph", "saved_model.pb", b"garbage"),
        ("cut_variables", "variables/variables.data-00000-of-00001", b""),
    ]:
        (shutil.copytree(exports / "keras", models / name) / "1" / file).write_bytes(content)
    shutil.copytree(exports / "pets", models / "no_assets", ignore=shutil.ignore_patterns("assets"))
    for name in ("custom", "lost_variables", "tagged"):
        shutil.copytree(exports / name, models / name)
    for name, source, records in [
        ("warm", "counter", "counter.warmup"),
        ("pets", "pets", "pets.warmup"),
        ("too_warm", "counter", "too_many.warmup"),
        ("wrongly_warm", "keras", "counter.warmup"),
        ("garbled_warm", "keras", "words.txt"),
    ]:
        shutil.copytree(exports / source, models / name)
        models.add(name, files={WARMUP: exports / records})
    return module_start("serve", models, "--poll-secs=0.1")


def predict(server, path, **body):
    return server.post(f"/v1/models/{path}:predict", json=body).json()


def infer(server, model, **tensor):
    answer = server.post(f"/v2/models/{model}/infer", json={"inputs": [{"datatype": "FP32", **tensor}]})
    assert answer.ok, answer.text
    return answer.json()["outputs"][0]["data"]


def status(server, path):
    answer = server.get(f"/v1/models/{path}")
    return answer.json()["model_version_status"][0] if answer.ok else {"state": None}


def test_a_triton_repository_holds_saved_models(serve, expected):
    scores = infer(serve, "triton", name="features", shape=[2, 4], data=ROWS)
    np.testing.assert_array_equal(np.float32(scores), np.float32(expected["keras"]).ravel())
    assert "dynamic_batching" in serve.get("/v2/models/triton/config").json()
    assert infer(serve, "total", name="x", shape=[2], data=[1, 2]) == [3]


@pytest.mark.parametrize("name", ["frozen", "bare_frozen"])
def test_a_frozen_graph_answers_both_apis(serve, name):
    assert infer(serve, name, name="x", shape=[1, 2], data=[1, 2]) == [4, 7]
    assert predict(serve, name, instances=[[1, 2]]) == {"predictions": [[4, 7]]}
    assert serve.get(f"/v2/models/{name}").json()["platform"] == "tensorflow_graphdef"


def test_warm_up_records_run_once_and_nothing_else_touches_a_stateful_graph(serve):
    assert [predict(serve, "warm", inputs=1) for _ in range(2)] == [{"outputs": 11}, {"outputs": 12}]


def test_serve_answers_under_the_real_and_the_described_key(serve):
    answer = serve.post("/v1/models/pets:classify", json={"examples": PETS}).json()
    assert answer["result"] == answer["results"] != []


@pytest.mark.parametrize(
    ("name", "cause", "remedy"),
    [
        ("lost_variables", "Could not find variable", "model.export"),
        ("unexported", "model.keras", "model.export"),
        ("custom", "PlusOne", "--tensorflow-op-library"),
        ("tagged", "tags", "--saved_model_tags"),
        ("corrupt", "saved_model.pb", ""),
        ("empty_graph", "saved_model.pb is empty", "copy the whole"),
        ("cut_graph", "saved_model.pb is cut short", "copy the whole"),
        ("cut_variables", "variables/ is cut short", "copy the whole"),
        ("no_assets", "assets/words.txt", "copy the whole"),
        ("too_warm", "exceeds the maximum (1000)", ""),
        ("wrongly_warm", "record 0: tensor alias not found", ""),
        ("garbled_warm", "corrupted", "TFRecordWriter"),
    ],
)
def test_a_model_that_cannot_run_fails_at_load(serve, module_repository, name, cause, remedy):
    version = status(serve, name)
    message, _, hint = version["status"]["error_message"].partition("; hint: ")
    assert (version["state"], cause in message, remedy in hint) == ("END", True, True), version
    assert str(module_repository) not in message
    assert predict(serve, name, instances=[1])["error"].startswith("Servable not found")


def test_a_version_is_not_served_until_its_variables_have_come(serve, exports, module_repository):
    source, target = exports / "counter/1", module_repository / "late/2"
    shutil.copytree(source, module_repository / "late/1")
    wait_until(lambda: status(serve, "late")["state"] == "AVAILABLE")
    assert predict(serve, "late", inputs=7) == {"outputs": 7}

    def fails_with(words):
        wait_until(
            lambda: words in status(serve, "late/versions/2").get("status", {}).get("error_message", "")
        )
        assert predict(serve, "late", inputs=0) == {"outputs": 7}

    shutil.copytree(source, target, ignore=shutil.ignore_patterns("variables"))
    fails_with("variables.index is missing")
    shutil.copytree(source / "variables", target / "variables", ignore=shutil.ignore_patterns("*.data-*"))
    fails_with("variables.data-00000")
    shutil.copytree(source / "variables", target / "variables", dirs_exist_ok=True)
    wait_until(lambda: predict(serve, "late", inputs=0) == {"outputs": 0})


def test_a_base_path_a_lone_saved_model_a_custom_op_and_labels(start, exports, tmp_path):
    shutil.copytree(exports / "keras/1", tmp_path / "lone")
    (tmp_path / "settings.toml").write_text("[models.custom]\nlabels = { stable = 1 }")
    flags = [f"--tensorflow-op-library={exports}/plus_one.so", f"--config={tmp_path}/settings.toml"]
    server = start("serve", exports / "custom", tmp_path / "lone", *flags)
    assert predict(server, "custom/labels/stable", instances=[1, 2]) == {"predictions": [2, 3]}
    assert len(predict(server, "lone", instances=ROWS)["predictions"]) == 2


def test_without_tensorflow_that_model_alone_fails(start, exports, repository):
    repository.add("onnx", graphs.add_constant(1))
    server = start(
        "serve", repository, exports / "keras", env={"VIRTUAL_ENV": None, "CONDA_PREFIX": None, "PATH": ""}
    )
    assert predict(server, "onnx", instances=[[0] * 4]) == {"predictions": [[1] * 4]}
    assert "pip install tensorflow" in status(server, "keras")["status"]["error_message"]


def test_check_explains_a_keras_file(exports):
    done = run("check", exports / "model.keras")
    assert done.returncode == 1
    assert "model.export" in done.stdout + done.stderr


def test_our_protos_agree_with_the_official_packages(serve):
    services = ["tensorflow.serving.PredictionService", "tensorflow.serving.ModelService"]
    ours = descriptors.facts(descriptors.reflect(serve, *services, "tensorflow.MetaGraphDef"))
    theirs = descriptors.facts(descriptors.official(*client.PROTOS))
    # The package leaves out the messages that only the server's own files use.
    files_only = (
        "BatchingParameters",
        "MonitoringConfig",
        "PrometheusConfig",
        "SSLConfig",
        "SessionBundle",
        "SavedModelBundle",
    )
    on_the_wire = {name: fact for name, fact in ours.items() if not any(part in name for part in files_only)}
    assert {name: theirs.get(name) for name in on_the_wire} == on_the_wire
    assert {name for name in theirs if name.startswith(tuple(services))} <= ours.keys()
