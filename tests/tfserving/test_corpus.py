"""TensorFlow Serving's own test models, and the answers that follow from its source."""

import json
import subprocess

import pytest
from tfserving.client import Client, RegressionRequest, tensor

from harness import corpus


@pytest.fixture(scope="module")
def upstream(module_start, tmp_path_factory):
    folders = [folder.resolve() for folder in corpus("savedmodels").iterdir() if folder.is_dir()]
    entries = [
        f'config {{ name: "{f.name}" base_path: "{f}" model_platform: "tensorflow" }}' for f in folders
    ]
    config = tmp_path_factory.mktemp("corpus") / "models.config"
    config.write_text(f"model_config_list {{ {' '.join(entries)} }}")
    return module_start("tensorflow_model_server", f"--model_config_file={config}")


def curl(url, method, body):
    command = ["curl", "-s", "--noproxy", "*", "-X", method, "-w", "\n%{http_code}", url]
    done = subprocess.run(
        [*command, *(["-d", body] if body else [])], capture_output=True, text=True, check=True
    )
    answer, _, status = done.stdout.rpartition("\n")
    return int(status), json.loads(answer)


def test_every_case_holds_through_curl(upstream):
    cases = [json.loads(line) for line in corpus("tf-serving-cases.jsonl").read_text().splitlines()]
    assert cases
    for case in cases:
        status, answer = curl(upstream.url + case["path"], case["method"], case["body"])
        assert status == case["status"], (case["name"], answer)
        if case["expect"] is None:
            assert list(answer) == ["error"], case["name"]
        else:
            assert answer == case["expect"], case["name"]


@pytest.mark.parametrize("name", ["half_plus_two_cpu", "half_plus_two_tf2_cpu", "half_plus_two_2_versions"])
def test_each_model_answers_the_official_client(upstream, name):
    client = Client(upstream.grpc_address)
    assert client.predict(name, {"x": tensor("FLOAT", [1], float_val=[6])}).outputs["y"].float_val == [5]
    request = RegressionRequest(model_spec={"name": name, "signature_name": "regress_x_to_y"})
    request.input.example_list.examples.add().features.feature["x"].float_list.value.append(8)
    assert [row.value for row in client.prediction.Regress(request, 30).result.regressions] == [6]
