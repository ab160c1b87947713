"""Keeps the table of configuration fields in docs/reference/compatibility.md true and whole."""

import re

import pytest
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from harness import ROOT, run

PAGE = (ROOT / "docs/reference/compatibility.md").read_text()
SECTION = PAGE.split("## Triton: configuration fields")[1].split("\n## ")[0]
ROWS = re.findall(r"^\| ([^|]+) \| (works|warns|refused) \|", SECTION, re.MULTILINE)
STATES = {field: state for fields, state in ROWS for field in re.findall(r"`([\w.]+)`", fields)}

# What to write after a row's last name, and what else the blocks around it need.
VALUES = {
    "name": "'m'",
    "backend": "'python'",
    "platform": "'onnxruntime_onnx'",
    "runtime": "'model.py'",
    "default_model_filename": "'other.onnx'",
    "cc_model_filenames": "{ key: '7.5' value: 'turing.plan' }",
    "version_policy": "{ all {} }",
    "max_batch_size": "8",
    "input": "{ name: 'x' dims: [3, 2, 2] format: FORMAT_NCHW reshape { shape: 12 } optional: true }",
    "output": "{ name: 'y' data_type: TYPE_INT32 dims: 2 label_filename: 'l' is_shape_tensor: true }",
    "batch_input": "{ target_name: 'n' data_type: TYPE_INT32 source_input: 'x' }",
    "batch_output": "{ target_name: 'y' source_input: 'x' }",
    "dynamic_batching": "{ preserve_ordering: true }",
    "sequence_batching": "{ iterative_sequence: true }",
    "ensemble_scheduling": "{ step { model_name: 'm' } }",
    "max_inflight_requests": "2",
    "model_namespace": "'other'",
    "instance_group": "{ count: 2 kind: KIND_CPU rate_limiter { priority: 2 } }",
    "gpus": "0",
    "secondary_devices": "{}",
    "profile": "'0'",
    "host_policy": "'cpu'",
    "graph": "{ level: 1 }",
    "cpu_execution_accelerator": "{ name: 'openvino' }",
    "gpu_execution_accelerator": "{ name: 'tensorrt' }",
    "cuda": "{ graphs: true }",
    "priority": "PRIORITY_MAX",
    "input_pinned_memory": "{ enable: true }",
    "output_pinned_memory": "{ enable: true }",
    "gather_kernel_buffer_threshold": "2",
    "parameters": "{ key: 'k' value { string_value: 'v' } }",
    "model_warmup": "{ batch_size: 1 }",
    "model_transaction_policy": "{ decoupled: true }",
    "response_cache": "{ enable: true }",
    "metric_tags": "{ key: 'team' value: 'search' }",
    "model_metrics": "{metric_control {metric_identifier {family: 'f'} histogram_options {buckets: 1}}}",
    "model_operations": "{ op_library_filename: 'ops.so' }",
    "model_repository_agents": "{ agents { name: 'checksum' } }",
}
SIBLINGS = {
    "input": "name: 'x'",
    "output": "name: 'y'",
    "state": "input_name: 'i' output_name: 'o' data_type: TYPE_FP32 dims: 1",
    "ensemble_scheduling": "step { model_name: 'm' }",
    "step": "model_name: 'n'",
}


def setting(field):
    *blocks, last = field.split(".")
    text = f"{last}: {VALUES.get(last, 'true')}"
    for block in reversed(blocks):
        text = f"{block} {{ {SIBLINGS.get(block, '')} {text} }}"
    return str(text_format.Parse(text, ModelConfig()))


def paths(message, prefix=""):
    """The path of every field in the official schema, and whether it has no fields of its own."""
    for field in message.fields:
        inner = list(paths(field.message_type, f"{prefix}{field.name}.")) if field.message_type else []
        yield prefix + field.name, not inner
        yield from inner


def test_the_table_covers_the_schema_and_nothing_else():
    schema = dict(paths(ModelConfig.DESCRIPTOR))
    leaves = [path for path, is_leaf in schema.items() if is_leaf]
    assert [leaf for leaf in leaves if not any(f"{leaf}.".startswith(f"{row}.") for row in STATES)] == []
    assert STATES.keys() - schema.keys() == set()


@pytest.mark.parametrize("field", STATES)
def test_a_field_has_the_state_that_the_table_gives(tmp_path, field):
    (tmp_path / "config.pbtxt").write_text(setting(field))
    done = run("check", tmp_path / "config.pbtxt")
    said = done.stdout + done.stderr
    assert done.returncode == 0, said
    patterns = {"warns": r"`([\w.]+)` is ignored", "refused": r"will not load: `([\w.]+)`"}
    for state, pattern in patterns.items():
        assert re.findall(pattern, said) == ([field] if state == STATES[field] else [])
