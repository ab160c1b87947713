"""Which version answers by default, labels in every API, and settings that have no effect."""

import json

import numpy as np
import pytest
import tritonclient.grpc
from tritonclient.utils import InferenceServerException

from harness import run, wait_until
from harness.graphs import add_constant
from harness.inference import infer
from harness.traffic import BODY, QUICK, amount, replace, rows, steady_load, wait_for_amount

BOTH = "labels = { stable = 7, canary = 8 }"
ENSEMBLE = """
platform: "ensemble"
input { name: "x" data_type: TYPE_FP32 dims: [-1, 4] }
output { name: "y" data_type: TYPE_FP32 dims: [-1, 4] }
ensemble_scheduling { step {
  model_name: "m" model_version: -1 input_map { key: "x" value: "x" } output_map { key: "y" value: "y" }
} }
response_cache { enable: true }
"""


@pytest.fixture
def settings(repository, tmp_path):
    """The settings file of model `m`, whose versions 6, 7 and 8 add their own numbers."""
    for version in (6, 7, 8):
        repository.add("m", add_constant(version), version=version)
    path = tmp_path / "settings.toml"
    path.write_text("[models]")
    return path


def edit(settings, text):
    replace(settings, f"[models.m]\n{text}\n")


def test_requests_that_name_no_version_follow_the_settings(start, repository, settings):
    repository.add("pipeline", None, ENSEMBLE)
    edit(settings, BOTH)
    server = start("serve", repository, "--config", settings, "--cache-size=1MiB", *QUICK)
    predicted = server.post("/v1/models/m:predict", json={"instances": [[0] * 4]}).json()
    assert (amount(server, "m"), amount(server, "pipeline"), predicted["predictions"][0][0]) == (7, 7, 7)
    assert {number: row["default"] for number, row in rows(server, "m").items()} == {7: True, 8: False}

    with steady_load(server, "/v2/models/m/infer", "/v2/models/pipeline/infer") as answers:
        for text, expected in [
            (f"{BOTH}\nversions.specific = [6]", 6),
            ("labels.canary = 8", 7),
            ("labels = { canary = 8, other = 7 }", 6),
            (f"{BOTH}\nversions = 'all'", 7),
        ]:
            edit(settings, text)
            wait_for_amount(server, "m", expected)
            wait_for_amount(server, "pipeline", expected)
    assert {answer["outputs"][0]["data"][0] for answer in answers} <= {6, 7}
    edit(settings, "labels = { a = 6, b = 7, c = 8 }")
    wait_for_amount(server, "m", 8)
    wait_for_amount(server, "pipeline", 8)


def test_a_canary_does_not_answer_for_a_broken_stable_version(start, repository, settings):
    repository.add("m", b"no graph", version=7)
    edit(settings, BOTH)
    server = start("serve", repository, "--config", settings, *QUICK, wait="live")
    wait_until(lambda: amount(server, "m", "canary") == 8 and rows(server, "m")[7]["state"] == "failed")
    refusal = server.post("/v2/models/m/infer", json=BODY)
    assert refusal.status_code == 404 and "failed to load" in refusal.text
    assert server.get("/v2/health/ready").status_code != 200
    repository.add("m", add_constant(7), version=7)
    wait_for_amount(server, "m", 7)
    server.wait_for("/v2/health/ready")


def test_a_model_loaded_on_demand_answers_from_its_stable_version(start, repository, settings):
    edit(settings, BOTH)
    server = start("serve", repository, "--config", settings, "--memory-budget=1GiB", *QUICK)
    assert (amount(server, "m"), amount(server, "m", "canary")) == (7, 8)


def test_tensorflow_model_server_answers_from_the_highest_version(start, repository, settings, tmp_path):
    (tmp_path / "models.config").write_text(f"""model_config_list {{ config {{
        name: "m" base_path: "{repository / "m"}" model_platform: "tensorflow"
        model_version_policy {{ specific {{ versions: 7 versions: 8 }} }}
        version_labels {{ key: "stable" value: 7 }} version_labels {{ key: "canary" value: 8 }} }} }}""")
    server = start("tensorflow_model_server", f"--model_config_file={tmp_path / 'models.config'}")
    assert (amount(server, "m"), amount(server, "m", "stable")) == (8, 7)


def test_a_label_works_wherever_a_number_does(start, repository, settings):
    edit(settings, "labels = { stable = 7, canary = 8, 'très sûr' = 6 }")
    server = start("serve", repository, "--config", settings, *QUICK)
    zeros = {"x": np.zeros((1, 4), np.float32)}
    assert amount(server, "m", "très sûr") == 6
    for client in (server.http_client(), server.grpc_client()):
        assert infer(client, "m", zeros, model_version="canary")["y"][0, 0] == 8
        assert client.is_model_ready("m", "canary") and not client.is_model_ready("m", "kanary")
        options = {"as_json": True} if isinstance(client, tritonclient.grpc.InferenceServerClient) else {}
        assert client.get_model_metadata("m", "canary", **options)["versions"] == ["8"]
        assert client.get_model_config("m", "canary")
        (statistics,) = client.get_inference_statistics("m", "canary", **options)["model_stats"]
        assert statistics["version"] == "8"
        with pytest.raises(
            InferenceServerException, match=r"'kanary': it is not a version number.*canary, stable"
        ):
            infer(client, "m", zeros, model_version="kanary")

    for protocol in ("json", "grpc"):
        target = ["m", "--url", server.address, "--protocol", protocol, "--model-version", "canary"]
        assert "8.0" in run("infer", *target, "[0, 0, 0, 0]", "--json").stdout
        before = server.get("/v2/models/m/versions/8/stats").json()["model_stats"][0]["inference_count"]
        assert run("bench", *target, "--requests=5", "--warm-up=0").returncode == 0
        assert (
            server.get("/v2/models/m/versions/8/stats").json()["model_stats"][0]["inference_count"] > before
        )


@pytest.mark.parametrize(
    ("text", "name", "words"),
    [
        ("[models.fruad]\nversions.specific = [1]", "fruad", "did you mean 'fraud'?"),
        ("[models.fraud]\nversions.specific = [7]", "fraud", "has no version 7; hint: the nearest is 2"),
        ("[models.fraud]\nlabels.canary = 3", "fraud", "the label 'canary' has no effect"),
        ("[models.fraud]\nlabels.stabel = 1", "fraud", "did you mean 'stable'?"),
        ("[models.fraud]\nbatching = 'off'", "fraud", "`batching` has no effect"),
    ],
)
def test_a_setting_that_has_no_effect_says_so(start, repository, tmp_path, text, name, words):
    for version in (1, 2):
        repository.add(
            "fraud", add_constant(version), "max_batch_size: 4 dynamic_batching {}", version=version
        )
    repository.add("other", add_constant(0))
    settings = tmp_path / "settings.toml"
    settings.write_text("[models]")
    server = start("serve", repository, "--config", settings, *QUICK)

    def warnings():
        return [text for row in rows(server, name).values() for text in row["warnings"]]

    replace(settings, text)
    server.wait_for_log("but some have no effect")
    (line,) = [line for line in server.log.splitlines() if words in line]
    assert "WARN" in line and words in warnings()[0]
    assert amount(server, "fraud") == 2

    report = json.loads(run("check", repository, "--config", settings, "--json").stdout)
    assert any(words in f"{it['message']}; hint: {it['fix']}" for it in report["problems"]), report[
        "problems"
    ]

    replace(settings, "[models]")
    wait_until(lambda: not warnings())


def test_settings_apply_only_once_their_writer_has_closed_them(start, repository, settings, tmp_path):
    edit(settings, BOTH)
    server = start("serve", repository, "--config", settings, *QUICK)
    # A second server is told the same by a rename, and so shows when the first has had time to look.
    twin_settings = tmp_path / "twin.toml"
    edit(twin_settings, BOTH)
    twin = start("serve", repository, "--config", twin_settings, *QUICK)
    with settings.open("w") as file:
        print("[models.m]\ninstances = 1", file=file, flush=True)
        for version in (6, 8):
            edit(twin_settings, f"labels.stable = {version}")
            wait_for_amount(twin, "m", version)
        assert amount(server, "m") == 7
        print("labels = { stable = 6, canary = 8 }", file=file)
    wait_for_amount(server, "m", 6)


@pytest.mark.parametrize(
    ("content", "expected"),
    [("tea\rcafé\r".encode(), "café"), ("tea\r\ncafé".encode("utf-16"), "café"), (b"tea\ncaf\xe9\n", None)],
)
def test_a_label_file_is_read_rightly_or_refused(start, repository, content, expected):
    config = (
        'max_batch_size: 4 output { name: "y" dims: [4] data_type: TYPE_FP32 label_filename: "names.txt" }'
    )
    repository.add("m", add_constant(0), config, files={"names.txt": content})
    repository.add("other", add_constant(0))
    server = start("serve", repository, *QUICK)
    if expected is None:
        assert "names.txt is not UTF-8, at line 2" in rows(server, "m")[1]["error"]
        return
    inputs = [{**BODY["inputs"][0], "data": [0, 1, 0, 0]}]
    outputs = [{"name": "y", "parameters": {"classification": 1}}]
    answer = server.post("/v2/models/m/infer", json={"inputs": inputs, "outputs": outputs}).json()
    assert answer["outputs"][0]["data"] == [f"1.000000:1:{expected}"]
