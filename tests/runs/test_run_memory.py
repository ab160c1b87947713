"""Runs and their answers take only the room that is left under the memory limit, on every engine."""

import io
import re
import resource
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from runs.sized_models import (
    ENDLESS,
    TENSORFLOW_ORDINARY,
    TENSORFLOW_WORKING,
    onnx_counting,
    onnx_in_steps,
    onnx_loop,
    onnx_of_fixed_cost,
    onnx_sized,
    onnx_working,
)

from harness import Repository, Server, graphs, wait_until
from harness.calls import Load
from harness.inference import infer, refused, send

LIMIT = 600
NAMES_THE_LIMIT = f"of the {LIMIT} MiB that --memory-limit allows"
# Twice the limit in floats: what the system would grant, so that only the server can refuse it.
TOO_MANY = LIMIT << 19
ENGINES = ["onnxruntime", "embedded", "tensorflow"]
# The embedded engine refuses these at load, since a request's values choose their shapes.
NOT_EMBEDDED = {"constant", "tile", "ones", "text"}
IN_PAIRS = "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 30000000 }"
ENSEMBLE = """
platform: "ensemble"
input { name: "n" data_type: TYPE_INT64 dims: 1 }
output { name: "y" data_type: TYPE_INT64 dims: 1 }
ensemble_scheduling {
  step {
    model_name: "range" model_version: -1
    input_map { key: "n" value: "n" } output_map { key: "y" value: "y" }
  }
}
"""


def mebibytes(server, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]) >> 10


def limited(command, *args, **options):
    server = Server(command, *args, f"--memory-limit={LIMIT}MiB", **options)
    # Should the limit not hold, the server fails and the machine does not.
    cap = (mebibytes(server, "VmData") + 6144) << 20
    resource.prlimit(server.pid, resource.RLIMIT_DATA, (cap, cap))
    return server


def assert_kept_to_the_limit(server):
    """Mapped code is no part of it."""
    assert mebibytes(server, "VmHWM") - mebibytes(server, "RssFile") <= LIMIT


@pytest.fixture(scope="module")
def servers(tmp_path_factory, saved_models):
    started = {}

    def get(engine):
        if engine in started:
            return started[engine]
        models = Repository(tmp_path_factory.mktemp(engine))
        if engine == "tensorflow":
            for name in {*onnx_sized(), "hollow", "hoard", "lowered", "working", "in_steps"} - {
                "top",
                "sorted",
                "products",
            }:
                models.add(name, saved_models / name / "1", filename="model.savedmodel")
        else:
            for name, graph in onnx_sized().items():
                if engine != "embedded" or name not in NOT_EMBEDDED:
                    models.add(name, graph)
            models.add("counting", onnx_counting(), IN_PAIRS)
            models.add("in_steps", onnx_in_steps())
        if engine == "onnxruntime":
            models.add("hoard", onnx_loop(keeps_turns=True))
            models.add("stretch", onnx_of_fixed_cost())
            for name, (graph, _) in onnx_working().items():
                models.add(name, graph)
        models.add("ensemble", config=ENSEMBLE)
        flags = [] if engine == "tensorflow" else [f"--onnx-engine={engine}"]
        started[engine] = limited("serve", models, *flags)
        return started[engine]

    yield get
    for server in started.values():
        server.close()


@pytest.fixture
def server(servers, engine):
    yield servers(engine)
    assert_kept_to_the_limit(servers(engine))


def on_each_engine(*names):
    cases = [(engine, name) for engine in ENGINES for name in names]
    return pytest.mark.parametrize(
        ("engine", "name"), [it for it in cases if it[0] != "embedded" or it[1] not in NOT_EMBEDDED]
    )


def sized(name, size):
    return {"ids": np.ones(size, np.int64)} if name == "attention" else {"n": np.int64([size])}


def as_json(size):
    return {"inputs": [{"name": "n", "datatype": "INT64", "shape": [1], "data": [size]}]}


def ask_for_most(server):
    return server.post("/v2/models/tile/infer", json=as_json(90 << 20))


def unread_answer(server):
    """It stays in memory until it is closed."""
    binary = {**as_json(50 << 20), "parameters": {"binary_data_output": True}}
    unread = server.post("/v2/models/ones/infer", json=binary, headers={"Accept-Encoding": None}, stream=True)
    assert unread.ok
    return unread


@on_each_engine("constant", "tile", "resize", "range", "attention", "ensemble")
def test_a_request_that_could_never_fit_is_refused_by_the_limits_name(server, name):
    client = server.grpc_client()
    for size in [20_000, 1_000_000] if name == "attention" else [TOO_MANY, 2**30 - 1]:
        with refused("INVALID_ARGUMENT", NAMES_THE_LIMIT):
            infer(client, name, sized(name, size))
    answers = {"range": 3, "ensemble": 3, "attention": 16}
    assert infer(client, name, sized(name, 4))["y"].item() == answers.get(name, 4)


@pytest.mark.parametrize("name", onnx_working())
@pytest.mark.parametrize("engine", ["onnxruntime"])
def test_a_nodes_working_memory_counts(server, name):
    client, (_, size) = server.grpc_client(), onnx_working()[name]
    with refused("INVALID_ARGUMENT", NAMES_THE_LIMIT):
        infer(client, name, sized(name, size))
    assert infer(client, name, sized(name, 4))["y"] == (1 if name == "doubled_text" else 4)


@pytest.mark.parametrize("engine", ["onnxruntime"])
def test_working_memory_counts_where_shapes_alone_decide_the_cost(server):
    client = server.grpc_client()
    with refused("INVALID_ARGUMENT", NAMES_THE_LIMIT):
        infer(client, "stretch", {"x": np.ones(8000, np.float32)})
    assert infer(client, "stretch", {"x": np.float32([1, 2])})["y"] == 2


def work(client, signature, inputs):
    return infer(client, "working", inputs, parameters={"signature_name": signature})["y"]


@pytest.mark.parametrize("name", TENSORFLOW_WORKING)
@pytest.mark.parametrize("engine", ["tensorflow"])
def test_an_ops_working_memory_counts(server, name):
    client = server.grpc_client()
    with refused("INVALID_ARGUMENT", NAMES_THE_LIMIT):
        work(client, name, sized(name, TENSORFLOW_WORKING[name]))
    assert work(client, name, sized(name, 4)) >= 0


def test_an_op_that_cannot_be_refused_its_tensor_fails_and_the_server_lives(repository, saved_models):
    repository.add("working", saved_models / "working/1", filename="model.savedmodel")
    with limited("serve", repository) as server, server.grpc_client() as client:
        with refused("INVALID_ARGUMENT", NAMES_THE_LIMIT):
            work(client, "unbatched", sized("unbatched", 14_000_000))
        assert work(client, "unbatched", sized("unbatched", 4)) == 0


@pytest.mark.parametrize("name", TENSORFLOW_ORDINARY)
@pytest.mark.parametrize("engine", ["tensorflow"])
def test_an_op_is_not_refused_for_what_other_values_would_take(server, name):
    size, answer = TENSORFLOW_ORDINARY[name]
    assert work(server.grpc_client(), name, sized(name, size)) == answer


@pytest.mark.parametrize("engine", ["tensorflow"])
def test_what_a_small_file_unpacks_to_counts(server):
    Image.new("L", (16, 16), 7).save(file := io.BytesIO(), "JPEG", progressive=True)
    start, rest = file.getvalue().split(b"\xff\xc2")
    enlarged = start + b"\xff\xc2" + rest[:3] + 2 * (20_000).to_bytes(2, "big") + rest[7:]
    packer = zlib.compressobj(1)
    zeros = b"".join(packer.compress(bytes(1 << 20)) for _ in range(LIMIT // 2)) + packer.flush()
    client = server.grpc_client()
    for name, large, small in [
        ("jpeg", enlarged, file.getvalue()),
        ("inflate", zeros, zlib.compress(bytes(7))),
    ]:
        with refused("INVALID_ARGUMENT", NAMES_THE_LIMIT):
            work(client, name, {"text": np.array([large], object)})
        assert work(client, name, {"text": np.array([small], object)}) == 7


@pytest.mark.parametrize("engine", ENGINES)
def test_requests_that_could_never_fit_are_told_so_whatever_else_is_running(server):
    client = server.grpc_client()
    with Load({"small": lambda: infer(client, "range", sized("range", 100_000))}, 0) as others:
        for request in [send(client, "in_steps", sized("in_steps", 9_000_000)) for _ in range(2)]:
            with refused("INVALID_ARGUMENT", NAMES_THE_LIMIT):
                request.result()
    assert not others.failures


@pytest.mark.parametrize(("name", "size", "answer"), [("sorted", 40_000_000, 3), ("products", 2_000_000, 14)])
@pytest.mark.parametrize("engine", ["embedded"])
def test_the_room_to_sort_or_pack_in_counts(server, name, size, answer):
    client = server.grpc_client()
    with refused("INVALID_ARGUMENT", NAMES_THE_LIMIT):
        infer(client, name, sized(name, size))
    assert infer(client, name, sized(name, 4))["y"] == answer


@pytest.mark.parametrize("engine", ["onnxruntime", "embedded"])
def test_the_top_of_more_than_there_are_is_refused(server):
    client = server.grpc_client()
    with refused("INVALID_ARGUMENT", ""):
        infer(client, "top", sized("top", TOO_MANY))
    assert infer(client, "top", sized("top", 4))["y"].item() == 4


@pytest.mark.parametrize("engine", ENGINES)
def test_most_of_the_room_can_be_used_again_and_again_by_different_models(server):
    client, count, tokens = server.grpc_client(), 2**25, 4096
    for _ in range(2):
        assert infer(client, "range", sized("range", count))["y"] == count - 1
        assert infer(client, "attention", sized("attention", tokens))["y"] == pytest.approx(4 * tokens)


@pytest.mark.parametrize("engine", ["onnxruntime", "tensorflow"])
def test_a_large_tensor_reuses_the_memory_of_the_last_run(server):
    def page_faults_of_a_run():
        def count():
            return int(Path(f"/proc/{server.pid}/stat").read_text().rsplit(")")[1].split()[7])

        before = count()
        infer(client, "tile", sized("tile", 9 << 20))
        return count() - before

    client = server.grpc_client()
    # The room that was last measured is then small.
    with unread_answer(server):
        assert ask_for_most(server).status_code == 503
    assert min(page_faults_of_a_run() for _ in range(4)) < 18


@on_each_engine("text", "picked_text")
def test_the_text_of_repeated_strings_counts(server, name):
    client, text = server.grpc_client(), np.array([b"a" * 1000], object)
    with refused("INVALID_ARGUMENT", NAMES_THE_LIMIT):
        infer(client, name, {"text": text, "n": np.int64([2_000_000])})
    assert list(infer(client, name, {"text": text, "n": np.int64([3])})["y"]) == 3 * list(text)


@pytest.mark.parametrize("engine", ["tensorflow"])
def test_an_op_that_reads_up_to_a_zero_byte_stays_within_its_string(server):
    texts = [b"ABC", b"X" * 65, b"", b"Last"]
    answer = infer(server.grpc_client(), "lowered", {"text": np.array(texts, object)})
    assert list(answer["y"]) == [text.lower() for text in texts]


@pytest.mark.parametrize("engine", ["onnxruntime", "tensorflow"])
def test_a_loop_that_keeps_small_values_is_stopped(server, engine):
    n = np.int64([[ENDLESS]] if engine == "onnxruntime" else [ENDLESS])
    with refused("INVALID_ARGUMENT", NAMES_THE_LIMIT):
        infer(server.grpc_client(), "hoard", {"n": n})


@pytest.mark.parametrize("engine", ["onnxruntime", "embedded"])
def test_the_batch_mate_of_a_refused_request_is_answered(server):
    client = server.grpc_client()
    huge, modest = (send(client, "counting", {"n": np.int64([[size]])}) for size in (TOO_MANY, 5))
    assert modest.result()["y"] == 5
    with refused("INVALID_ARGUMENT", NAMES_THE_LIMIT):
        huge.result()


@pytest.mark.parametrize("engine", ["onnxruntime"])
def test_an_answer_that_fits_only_as_binary_is_refused_in_each_larger_form(server):
    size = 40_000_000
    classes = {**as_json(size), "outputs": [{"name": "y", "parameters": {"classification": size}}]}
    for path, body in [
        ("/v2/models/ones/infer", as_json(size)),
        ("/v2/models/ones/infer", classes),
        ("/v2/models/ones/generate", {"n": size}),
        ("/v1/models/ones:predict", {"inputs": [size]}),
    ]:
        response = server.post(path, json=body)
        assert response.status_code == 400 and NAMES_THE_LIMIT in response.text
    assert infer(server.grpc_client(), "ones", sized("ones", size))["y"].shape == (size,)


@pytest.mark.parametrize("engine", ["tensorflow"])
def test_an_empty_tensor_of_countless_lists_is_not_written(server):
    response = server.post("/v1/models/hollow:predict", json={"inputs": [2**31 - 1]})
    assert response.status_code == 400 and NAMES_THE_LIMIT in response.text


@pytest.mark.parametrize("engine", ["onnxruntime", "tensorflow"])
def test_a_request_that_only_lacks_room_now_is_told_to_come_back(server):
    assert ask_for_most(server).ok
    with unread_answer(server):
        response = ask_for_most(server)
        assert response.status_code == 503 and response.headers["Retry-After"]
    wait_until(lambda: ask_for_most(server).ok)


def test_tensorflow_servings_command_keeps_to_the_limit_with_onednn(saved_models):
    flags = ["--model_name=tile", f"--model_base_path={saved_models / 'tile'}"]
    with limited("tensorflow_model_server", *flags, env={"TF_ENABLE_ONEDNN_OPTS": 1}) as server:
        response = server.post("/v1/models/tile:predict", json={"inputs": [TOO_MANY]})
        assert response.status_code == 400 and NAMES_THE_LIMIT in response.text
        assert server.post("/v1/models/tile:predict", json={"inputs": [2**26]}).ok
        # Its arena would keep all of that.
        assert mebibytes(server, "RssAnon") < 256
        assert_kept_to_the_limit(server)


@pytest.mark.parametrize("engine", ["onnxruntime", "embedded"])
def test_without_a_limit_the_machine_or_the_cgroup_is_one(start, repository, engine):
    repository.add("range", onnx_sized()["range"])
    server = start("tritonserver", "--model-repository", repository, f"--onnx-engine={engine}")
    response = server.post("/v2/models/range/infer", json=as_json(2**45))
    assert response.status_code == 400 and re.search("that the (machine|cgroup) allows", response.text)


def test_the_small_outputs_of_many_photos_are_counted_as_they_come(repository, tmp_path):
    # One photo at a time, each of which gives 0.9 MiB.
    tensors = [graphs.value("x", shape=(1, 3, 8, 8))], [graphs.value("y", shape=(1, 3, 8, 9600))]
    tile = [
        graphs.node("Concat", ["x"] * 40, ["wide"], axis=3),
        graphs.node("Concat", ["wide"] * 30, ["y"], axis=3),
    ]
    repository.add("pixels", graphs.model(tile, *tensors))
    (tmp_path / "settings.toml").write_text("models.pixels.image.scale = [0, 1]")
    Image.new("RGB", (8, 8), "red").save(file := io.BytesIO(), "PNG")
    with limited("serve", repository, "--config", tmp_path / "settings.toml") as server:
        client = server.grpc_client()
        with refused("INVALID_ARGUMENT", NAMES_THE_LIMIT):
            infer(client, "pixels", {"image": np.array([file.getvalue()] * 1024, object)})
        assert server.statistics("pixels")["execution_count"] < 200
        assert_kept_to_the_limit(server)
        assert infer(client, "pixels", {"image": np.array([file.getvalue()] * 9, object)})["y"].shape[0] == 9
