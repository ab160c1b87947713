"""Health, metadata, statistics, model control, trace, logging and restricted APIs."""

import json

import numpy as np
import pytest

from harness import graphs, wait_until
from harness.inference import infer, refused

ROW = np.array([[1, 2, 3, 4]], np.float32)


def test_health(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("add") and client.is_model_ready("add", "1")
    assert not client.is_model_ready("add", "3") and not client.is_model_ready("nothing")


def test_metadata_and_configuration(client, as_json):
    server = client.get_server_metadata(**as_json)
    assert server["name"] == "triton" and {"statistics", "binary_tensor_data"} <= set(server["extensions"])
    model = client.get_model_metadata("add", **as_json)
    assert (model["name"], model["versions"], model["platform"]) == ("add", ["1", "2"], "onnxruntime_onnx")
    (tensor,) = model["inputs"]
    assert (tensor["name"], tensor["datatype"], [int(n) for n in tensor["shape"]]) == ("x", "FP32", [-1, 4])
    assert client.get_model_metadata("add", "1", **as_json)["versions"] == ["1"]
    config = client.get_model_config("scores", **as_json)
    assert config.get("config", config)["max_batch_size"] == 8


def test_statistics_count_rows_and_requests(server, client, as_json):
    def counts():
        (model,) = client.get_inference_statistics("add", "1", **as_json)["model_stats"]
        return int(model.get("inference_count", 0)), int(model["inference_stats"]["success"].get("count", 0))

    rows, requests = counts()
    infer(client, "add", {"x": np.repeat(ROW, 3, 0)}, model_version="1")
    assert counts() == (rows + 3, requests + 1)
    everything = server.get("/v2/models/stats").json()["model_stats"]
    assert [model["version"] for model in everything if model["name"] == "add"] == ["1", "2"]
    assert everything[0]["inference_stats"]["cache_hit"] == {"count": 0, "ns": 0}
    with refused("", "is not available"):
        client.get_inference_statistics("nothing")


def test_load_unload_and_index(start, kserve_models, connect, as_json):
    client = connect(start("tritonserver", f"--model-store={kserve_models}", "--model-control-mode=explicit"))

    def index(name):
        rows = client.get_model_repository_index(**as_json)
        return [row for row in (rows["models"] if as_json else rows) if row["name"] == name]

    assert index("add") == [{"name": "add"}]
    client.load_model("add")
    assert index("add") == [{"name": "add", "version": version, "state": "READY"} for version in "12"]

    files = {"file:7/model.onnx": graphs.add_constant(7).SerializeToString()}
    client.load_model("uploaded", config='{"backend": "onnxruntime"}', files=files)
    assert infer(client, "uploaded", {"x": ROW})["y"][0, 0] == 8
    with refused("400" if not as_json else "INVALID_ARGUMENT", ".."):
        client.load_model("uploaded", config="{}", files={"file:../model.onnx": b"x"})

    client.unload_model("add", unload_dependents=True)
    assert not client.is_model_ready("add")
    wait_until(lambda: [row.get("reason") for row in index("add")] == ["unloaded"] * 2)


def test_traces_are_sampled_counted_and_written(start, kserve_models, connect, as_json, tmp_path):
    path = tmp_path / "trace.json"
    server = start("tritonserver", f"--model-store={kserve_models}", f"--trace-config=triton,file={path}")
    client = connect(server)
    changes = {"trace_level": ["TIMESTAMPS", "TENSORS"], "trace_rate": "2", "trace_count": "2"}
    client.update_trace_settings("add", changes)
    for number in range(7):
        infer(client, "add", {"x": ROW}, request_id=str(number))
        infer(client, "add_sub", {"a": ROW, "b": ROW})
    settings = server.get("/v2/models/add/trace/setting").json()
    assert settings == {
        **changes,
        "trace_count": "0",
        "log_frequency": "0",
        "trace_file": "trace.json",
        "trace_mode": "triton",
    }
    client.update_trace_settings("add", {"trace_rate": None})
    assert server.get("/v2/models/add/trace/setting").json()["trace_rate"] == "1000"
    with refused("", "can not be updated"):
        client.update_trace_settings(settings={"trace_file": str(tmp_path / "other")})
    assert server.stop() == 0

    items = json.loads(path.read_text())
    assert [(item["model_name"], item["request_id"]) for item in items if "model_name" in item] == [
        ("add", "1"),
        ("add", "3"),
    ]
    first = [item for item in items if item["id"] == 1]
    times = {moment["name"]: moment["ns"] for item in first for moment in item.get("timestamps", [])}
    order = ["REQUEST_START", "QUEUE_START", "COMPUTE_START", "COMPUTE_END", "REQUEST_END"]
    order.append("GRPC_SEND_END" if as_json else "HTTP_SEND_END")
    assert sorted(times[name] for name in order) == [times[name] for name in order]
    assert [item["tensor"]["data"] for item in first if "tensor" in item] == [
        "1.0,2.0,3.0,4.0",
        "3.0,4.0,5.0,6.0",
    ]


def test_a_log_frequency_starts_a_new_file_that_often(start, kserve_models, tmp_path):
    settings = [f"triton,file={tmp_path}/trace", "triton,log-frequency=2", "rate=1", "level=TIMESTAMPS"]
    server = start("serve", kserve_models, *(f"--trace-config={setting}" for setting in settings))
    for _ in range(3):
        infer(server.http_client(), "add", {"x": ROW})
    assert server.stop() == 0
    ids = {path.name: {item["id"] for item in json.loads(path.read_text())} for path in tmp_path.iterdir()}
    assert ids == {"trace.0": {1, 2}, "trace.1": {3}}


def test_tracing_needs_a_file(client):
    with refused("", "--trace-config"):
        client.update_trace_settings(settings={"trace_level": ["TIMESTAMPS"]})


def test_log_settings_take_effect(start, kserve_models, connect):
    server = start("tritonserver", f"--model-store={kserve_models}", "--model-control-mode=explicit")
    client = connect(server)
    client.update_log_settings({"log_info": False})
    assert server.get("/v2/logging").json()["log_info"] is False
    quiet = server.log
    client.load_model("add")
    assert server.log == quiet
    client.update_log_settings({"log_info": True})
    client.load_model("add_sub")
    wait_until(lambda: "add_sub" in server.log.removeprefix(quiet))
    for change, fragment in [({"log_file": "x"}, "can not be updated"), ({"log_format": "x"}, "ISO8601")]:
        with refused("", fragment):
            client.update_log_settings(change)


@pytest.fixture(scope="module")
def restricted(module_start, kserve_models):
    flags = [
        f"--{flag}=inference,statistics:key=secret"
        for flag in ("http-restricted-api", "grpc-restricted-protocol")
    ]
    compression = "--grpc-infer-response-compression-level=low"
    return module_start("tritonserver", f"--model-store={kserve_models}", compression, *flags)


def test_a_restricted_group_demands_its_header(restricted, connect, as_json):
    client = connect(restricted)
    header, status = ("triton-grpc-protocol-key", "UNAVAILABLE") if as_json else ("key", 403)
    assert client.is_model_ready("add")
    for headers in ({}, {header: "secrex"}):
        with refused(status, "is restricted"):
            infer(client, "add", {"x": ROW}, headers=headers)
        with refused(status, "is restricted"):
            client.get_inference_statistics(headers=headers)
    assert infer(client, "add", {"x": ROW}, headers={header: "secret"})["y"][0, 0] == 3


def test_no_other_route_to_a_model_escapes_the_restriction(restricted):
    for path in ("/v2/models/add/generate", "/v2/models/add/generate_stream", "/v1/models/add:predict"):
        assert restricted.post(path, json={}).status_code == 403
