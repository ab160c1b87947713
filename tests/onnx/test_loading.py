"""Which engine a model gets, and what is said when it cannot load."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import psutil
import pytest

from harness import graphs, run
from harness.graphs import model, node, value
from harness.inference import infer

BARE = {"VIRTUAL_ENV": None, "CONDA_PREFIX": None, "PATH": "/nowhere", "LD_LIBRARY_PATH": None}
LIBRARY = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*"))
ONNX_RUNTIME = f"onnxruntime {onnxruntime.__version__}"
X = np.float32([[1, 2, 3, 4]])


def reverser():
    lengths = node("Constant", [], ["lengths"], value_ints=[4])
    reverse = node("ReverseSequence", ["x", "lengths"], ["y"], batch_axis=0, time_axis=1)
    return model([lengths, reverse], [value("x", shape=[1, 4])], [value("y", shape=[1, 4])])


def failure(*args, **options):
    done = run("check", *args, **options)
    assert done.returncode == 1, done
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    ("changes", "engine"),
    [
        ({}, "embedded"),
        ({"VIRTUAL_ENV": sys.prefix}, ONNX_RUNTIME),
        ({"CONDA_PREFIX": sys.prefix}, ONNX_RUNTIME),
        ({"PATH": Path(sys.executable).parent}, ONNX_RUNTIME),
        ({"INFERMUX_PYTHON": sys.executable}, ONNX_RUNTIME),
        ({"INFERMUX_ONNXRUNTIME_LIBRARY": LIBRARY}, ONNX_RUNTIME),
    ],
    ids=lambda each: "".join(each) or "nothing",
)
def test_onnx_runtime_is_preferred_wherever_it_is_found(start, repository, changes, engine):
    repository.add("m", graphs.add_constant(1))
    server = start("serve", repository, env=BARE | changes)
    server.wait_for_log(engine)
    assert engine in server.session.get(server.metrics_url).text
    assert infer(server.http_client(), "m", {"x": X})["y"].tolist() == (X + 1).tolist()


def test_an_interpreter_behind_a_script_is_asked(start, repository, tmp_path):
    shim = tmp_path / "python3"
    shim.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    shim.chmod(0o755)
    repository.add("m", graphs.identity())
    start("serve", repository, env=BARE | {"PATH": tmp_path}).wait_for_log(ONNX_RUNTIME)


def test_a_pinned_engine_or_library_has_no_fallback(repository):
    repository.add("m", graphs.identity())
    assert "pip install onnxruntime" in failure(repository, "--onnx-engine=onnxruntime", env=BARE)
    wrong = {"INFERMUX_ONNXRUNTIME_LIBRARY": repository / "m/1/model.onnx"}
    assert "ONNX Runtime cannot be used" in failure(repository, env=wrong)


def test_a_missing_operator_is_named_with_the_remedy(start, repository):
    repository.add("m", reverser())
    said = failure(repository, "--onnx-engine=embedded")
    assert "'ReverseSequence'" in said
    assert "pip install onnxruntime" in said
    assert infer(start("serve", repository).http_client(), "m", {"x": X})["y"].tolist() == [[4, 3, 2, 1]]


def test_forms_that_the_embedded_engine_would_get_wrong_are_refused(repository):
    nodes = [
        node("SpaceToDepth", ["x"], ["z"], blocksize=2, mode="CRD"),
        node("Relu", ["z"], ["relu"], unheard_of=1),
        node("RNN", ["relu", "w", "r"], ["y"], activations=["Softsign"]),
    ]
    repository.add("attributes", model(nodes, [value("x")], [value("y")]))
    repository.add("datatype", graphs.unary("Sigmoid", np.float64, shape=None))
    repository.add("later", model([node("Relu", ["x"], ["y"])], [value("x")], [value("y")], opset=99))
    said = " ".join(failure(repository, "--onnx-engine=embedded").split())
    assert "'RNN' with `activations`, 'Relu' with `unheard_of`, 'SpaceToDepth' with `mode`" in said
    assert "it does not take F64" in said
    assert "operator set 99" in said
    assert said.count("pip install onnxruntime") >= 3


@pytest.mark.parametrize("engine", ["embedded", "onnxruntime"])
def test_broken_files_fail_alone_and_show_no_path(start, repository, engine):
    whole = graphs.add_constant(1).SerializeToString()
    cuts = range(0, len(whole), 7)
    for cut in cuts:
        repository.add(f"cut_{cut}", whole[:cut])
    repository.add("pointer", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    repository.add("dangling", model([node("Add", ["x", "nowhere"], ["y"])], [value("x")], [value("y")]))
    file = repository.add("no_weights") / "1/model.onnx"
    graph = graphs.add_constant(np.ones(4))
    onnx.save(graph, file, save_as_external_data=True, location="weights.bin", size_threshold=0)
    file.with_name("weights.bin").unlink()
    repository.add("whole", whole)

    client = start("serve", repository, f"--onnx-engine={engine}").http_client()
    index = {row["name"]: row for row in client.get_model_repository_index()}
    assert [name for name, row in index.items() if row["state"] == "READY"] == ["whole"]
    assert "not a whole ONNX model" in index["pointer"]["reason"]
    assert "nowhere" in index["dangling"]["reason"]
    assert "weights.bin" in index["no_weights"]["reason"]
    assert str(repository) not in str(index)


def test_an_output_that_is_no_tensor_is_left_out_with_a_warning(start, repository):
    listed = onnx.helper.make_tensor_sequence_value_info("list", onnx.TensorProto.FLOAT, None)
    nodes = [node("Relu", ["x"], ["y"]), node("SequenceConstruct", ["y"], ["list"])]
    repository.add("m", model(nodes, [value("x")], [value("y"), listed]))
    server = start("serve", repository)
    assert list(infer(server.http_client(), "m", {"x": X})) == ["y"]
    assert "output 'list' is left out" in server.log


def parameters(**values):
    return "".join(
        f'parameters {{ key: "{k}" value {{ string_value: "{v}" }} }}\n' for k, v in values.items()
    )


def test_models_share_threads_unless_they_ask_for_their_own(start, repository):
    repository.add("first", graphs.identity())
    for n in range(10):
        repository.add(f"shared_{n}", graphs.identity())
    repository.add("own", graphs.identity(), parameters(intra_op_thread_count=33))
    flags = ["--model-repository", repository, "--model-control-mode=explicit", "--load-model=first"]
    server = start("tritonserver", *flags)
    client, threads = server.http_client(), psutil.Process(server.pid).num_threads
    at_first = threads()
    for n in range(10):
        client.load_model(f"shared_{n}")
    assert threads() < at_first + 8
    client.load_model("own")
    assert threads() > at_first + 24


def test_settings_work_or_are_named(start, repository):
    known = parameters(execution_mode=1, enable_mem_arena=0, enable_mem_pattern=0, inter_op_thread_count=2)
    accelerator = 'execution_accelerators { cpu_execution_accelerator { name: "openvino" } }'
    optimization = f"optimization {{ graph {{ level: -1 }} {accelerator} }}"
    repository.add("m", graphs.add_constant(1), known + parameters(colour="red") + optimization)
    repository.add(
        "shrinks", graphs.add_constant(1), parameters(**{"memory.enable_memory_arena_shrinkage": "cpu:0"})
    )
    server = start("serve", repository)
    for name in ("m", "shrinks"):
        assert infer(server.http_client(), name, {"x": X})["y"].tolist() == (X + 1).tolist()
    assert "parameter 'colour' is unknown" in server.log
    assert "`optimization.execution_accelerators.cpu_execution_accelerator` is ignored" in server.log
    assert "execution_mode" not in server.log

    embedded = start("serve", repository, "--onnx-engine=embedded")
    assert "parameter 'execution_mode' has no effect on the embedded engine" in embedded.log

    repository.add("m", config=parameters(intra_op_thread_count="many"))
    assert "parameter 'intra_op_thread_count' must be a number" in failure(repository)
