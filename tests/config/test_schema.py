"""Our definitions and our parser, against the official client's."""

import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2, service_pb2

from harness import corpus, descriptors, graphs, run

TRICKY = r"""
backend: "onnxruntime";  # a comment with "quotes" and { braces
max_batch_size: 0x8,
input: < name: 'x' data_type: 11 dims: 04 >
parameters [{ key: "caf\303\251" value: { string_value: "a#b\t\"c\" " 'd\'\u00e9' } }, { key: "empty" }]
metric_tags { key: "k" value: "first" } metric_tags { value: "last" key: "k" }
dynamic_batching {
  preferred_batch_size: [2, 4] preferred_batch_size: 8 preserve_ordering: False
  priority_levels: 18446744073709551615 default_priority_level: 1
  priority_queue_policy { key: 2 value { timeout_action: DELAY allow_timeout_override: t } }
}
"""
SAVED_AS = {
    "clean": TRICKY.encode(),
    "windows": TRICKY.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": TRICKY.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.fixture(scope="module")
def server(module_repository, module_start):
    for name, content in SAVED_AS.items():
        module_repository.add(name, graphs.identity(), content)
    return module_start("serve", module_repository)


def test_our_protos_match_the_official_clients_field_by_field(server):
    ours = descriptors.facts(descriptors.reflect(server, "inference.GRPCInferenceService"))
    assert ours.pop("inference.ModelMetadataResponse.schema")
    assert ours.pop("inference.ModelMetadataResponse.image_input")
    assert ours == descriptors.facts(descriptors.official(service_pb2))
    assert {"inference.ModelConfig.max_batch_size", "inference.GRPCInferenceService.ModelInfer"} < ours.keys()


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_means_what_it_means_to_protobuf_however_it_was_saved(server, name):
    expected = text_format.Parse(TRICKY, model_config_pb2.ModelConfig())
    served = server.grpc_client().get_model_config(name).config
    for field, value in expected.ListFields():
        assert getattr(served, field.name) == value


def test_check_accepts_every_real_configuration():
    files = sorted(corpus("config-pbtxt").glob("*.pbtxt"))
    assert len(files) > 50
    results = {file.name: run("check", file) for file in files}
    assert {name: done.stdout + done.stderr for name, done in results.items() if done.returncode} == {}
