"""Metrics, gRPC health and reflection, and the log."""

import json
import signal

import grpc
import numpy as np
import pytest
import requests
from google.protobuf import descriptor_pb2, empty_pb2, unknown_fields
from prometheus_client.parser import text_string_to_metric_families

from harness.graphs import add_constant
from harness.inference import infer

ENGINE = "--onnx-engine=embedded"
SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"
CONFIG = r"""
    max_batch_size: 8
    response_cache { enable: true }
    metric_tags { key: "team-name" value: "a \"b\"\n\\" }
"""


@pytest.fixture(scope="module")
def server(module_start, module_repository):
    module_repository.add("m", add_constant(1), CONFIG)
    module_repository.add("broken", b"junk")
    return module_start("serve", module_repository, "--cache-size=1MB", ENGINE)


def text_field(number, text):
    return bytes([number << 3 | 2, len(text)]) + text.encode()


def fields(message, number):
    found = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [field.data for field in found if field.field_number == number]


def test_prometheus_reads_tritons_metrics_and_ours(server):
    client = server.http_client()
    for rows in (1, 3, 3):
        infer(client, "m", {"x": np.zeros((rows, 4), np.float32)})
    text = requests.get(server.metrics_url, timeout=10).text
    families = list(text_string_to_metric_families(text))
    assert len({family.name for family in families}) == len(families)
    samples = [sample for family in families for sample in family.samples]

    def value(name, **labels):
        # The parser gives every counter the suffix that Triton's lack.
        named = (sample for sample in samples if sample.name in (name, f"{name}_total"))
        (sample,) = (sample for sample in named if labels.items() <= sample.labels.items())
        return sample.value

    assert value("nv_inference_request_success", model="m", version="1", _team_name='a "b"\n\\') == 3
    assert (value("nv_inference_count"), value("nv_inference_exec_count")) == (4, 2)
    assert (value("nv_cache_num_hits_per_model"), value("nv_cache_num_misses_per_model")) == (1, 2)
    assert value("nv_inference_request_failure", reason="BACKEND") == 0
    assert value("nv_inference_request_duration_us") >= value("nv_inference_compute_infer_duration_us") > 0
    assert value("infermux_request_duration_seconds_bucket", le="+Inf") == 3
    assert [value("infermux_batch_size_bucket", le=bound) for bound in ("1", "2", "4")] == [1, 1, 2]
    assert value("infermux_model_info", engine="embedded") == 1
    assert value("infermux_model_load_failed", model="broken") == 1
    assert value("nv_cpu_memory_total_bytes") > value("process_resident_memory_bytes") > 0


def test_grpc_health_answers_for_the_server_and_for_each_model(server):
    with grpc.insecure_channel(server.grpc_address) as channel:
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        for name in ("", "inference.GRPCInferenceService", "m"):
            assert check(text_field(1, name)) == SERVING
        assert check(text_field(1, "broken")) == NOT_SERVING
        with pytest.raises(grpc.RpcError, check=lambda error: error.code() == grpc.StatusCode.NOT_FOUND):
            check(text_field(1, "absent"))


def test_a_health_watch_hears_of_a_stop_and_does_not_delay_it(start, repository):
    repository.add("m", add_constant(1))
    server = start("serve", repository, "--drain-delay-secs=0", ENGINE)
    with grpc.insecure_channel(server.grpc_address) as channel:
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", timeout=20)
        assert next(watch) == SERVING
        assert server.stop(signal.SIGTERM, timeout=10) == 0
        assert list(watch) == [NOT_SERVING]


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_lists_and_describes_the_services(server, version):
    with grpc.insecure_channel(server.grpc_address) as channel:
        reflect = channel.stream_stream(f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo")
        listing, file = reflect(iter([text_field(7, "*"), text_field(4, "inference.GRPCInferenceService")]))
    names = {fields(service, 1)[0].decode() for service in fields(fields(listing, 6)[0], 1)}
    assert {
        "inference.GRPCInferenceService",
        "tensorflow.serving.PredictionService",
        "grpc.health.v1.Health",
    } <= names
    descriptor = descriptor_pb2.FileDescriptorProto.FromString(fields(fields(file, 4)[0], 1)[0])
    assert "ModelInfer" in [method.name for method in descriptor.service[0].method]


def test_a_json_log_has_one_object_to_a_line(start, repository):
    repository.add("two\nlines", add_constant(1))
    server = start("serve", repository, "--log-format=json", ENGINE)
    server.stop()
    events = [json.loads(line) for line in server.log.splitlines()]
    assert {"level": "INFO", "model": "two\nlines", "version": 1}.items() <= next(
        event for event in events if event["message"] == "loaded"
    ).items()


def test_text_is_escaped_and_levels_change_at_run_time(start, repository, tmp_path):
    for name in ("odd\x1b[2J\nforged", "quiet", "verbose"):
        repository.add(name, add_constant(1))
    log = tmp_path / "log"
    server = start("serve", repository, "--model-control-mode=explicit", "--log-file", log, ENGINE)
    client = server.grpc_client()
    client.load_model("odd\x1b[2J\nforged")
    client.update_log_settings({"log_info": False})
    client.load_model("quiet")
    client.update_log_settings({"log_verbose_level": 1})
    client.load_model("verbose")
    text = log.read_text()
    assert "loaded model=odd\\u{1b}[2J\n    | forged" in text
    assert "model=quiet" not in text
    assert "DEBUG loading model=verbose" in text
