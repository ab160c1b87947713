"""The response cache, the rate limiter and warm-up."""

import json

import numpy as np
import pytest

from harness import graphs, run
from harness.configs import ensemble
from harness.graphs import model, node, value
from harness.inference import infer, refused
from scheduling.spy import add_spy, report

CACHED = "response_cache { enable: true }"
CACHE_BYTES = 1_000_000
RECORDER = """
import json
from pathlib import Path

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        self.instance = args["model_instance_name"]
        self.file = Path(json.loads(args["model_config"])["parameters"]["record"]["string_value"])

    def execute(self, requests):
        batch = [pb_utils.get_input_tensor_by_name(each, "x").as_numpy() for each in requests]
        with self.file.open("a") as file:
            file.write(json.dumps([self.instance, [x.tolist() for x in batch]]) + "\\n")
        return [pb_utils.InferenceResponse([pb_utils.Tensor("y", x)]) for x in batch]
"""


def needing(count):
    return f'instance_group {{ count: 1 rate_limiter {{ resources {{ name: "memory" count: {count} }} }} }}\n'


def warmup(name, data, settings="batch_size: 1", datatype="TYPE_INT64"):
    inputs = f'inputs {{ key: "x" value {{ data_type: {datatype} dims: [2] {data} }} }}'
    return f'model_warmup {{ name: "{name}" {settings} {inputs} }}\n'


@pytest.fixture(scope="module")
def server(module_repository, module_start):
    models = module_repository
    models.add("add_sub", graphs.add_sub(shape=["n", "m"]), CACHED)
    models.add("large", graphs.identity(shape=["n", "m"]), CACHED)
    models.add("reloaded", graphs.add_constant(1), CACHED)
    models.add("uncached", graphs.identity())
    models.add("level_0", graphs.add_constant(1))
    for level in range(1, 21):
        models.add(f"level_{level}", config=ensemble(f"level_{level - 1}"))
    add_spy(models, "spy", CACHED)
    for name, count in {"small_a": 2, "small_b": 2, "big": 4}.items():
        add_spy(models, name, needing(count))
    return module_start(
        "tritonserver",
        f"--model-repository={models}",
        "--model-control-mode=explicit",
        "--load-model=*",
        f"--cache-config=local,size={CACHE_BYTES}",
        "--rate-limit=execution_count",
    )


def hits(server, name):
    return server.statistics(name)["inference_stats"]["cache_hit"]["count"]


def test_a_members_load_returns_once_its_ensembles_have_been_replaced(server, client):
    infer(client, "level_20", {"x": np.zeros((1, 4), "f4")})
    assert server.statistics("level_20")["inference_count"] == 1
    client.load_model("level_0")
    assert server.statistics("level_20")["inference_count"] == 0


def test_a_hit_skips_the_queue_and_keeps_its_own_id(server, spy):
    model = spy("spy")
    first = report(model.send(1))
    with model.held():
        assert report(model.send(1)) == first
        request = {"id": "mine", "inputs": [{"name": "x", "datatype": "INT32", "shape": [1, 1], "data": [1]}]}
        assert server.post("/v2/models/spy/infer", json=request).json()["id"] == "mine"
    statistics = server.statistics("spy")
    counts = {name: each["count"] for name, each in statistics["inference_stats"].items()}
    assert (counts["cache_hit"], counts["cache_miss"], counts["success"]) == (2, 2, 4)
    assert statistics["inference_count"] == 2


def test_parameters_are_part_of_the_key_and_errors_are_not_kept(server, spy):
    model, before = spy("spy"), hits(server, "spy")
    assert report(model.send(7, parameters={"n": 1})) != report(model.send(7, parameters={"n": 2}))
    for _ in range(2):
        with refused("INTERNAL", "x is negative"):
            model.send(-1).result(10)
    assert hits(server, "spy") == before


def test_the_key_holds_outputs_shapes_and_names_but_not_their_order(server, client):
    a, b = np.float32([[1, 2]]), np.float32([[10, 20]])
    assert list(infer(client, "add_sub", {"a": a, "b": b}, ["sum"])) == ["sum"]
    assert sorted(infer(client, "add_sub", {"a": a, "b": b})) == ["difference", "sum"]
    assert infer(client, "add_sub", {"a": a.T, "b": b.T})["sum"].shape == (2, 1)
    assert infer(client, "add_sub", {"b": a, "a": b})["difference"].tolist() == [[9, 18]]
    assert hits(server, "add_sub") == 0
    assert infer(client, "add_sub", {"b": b, "a": a})["difference"].tolist() == [[-9, -18]]
    assert hits(server, "add_sub") == 1


def test_the_least_recently_used_answer_leaves_a_full_cache(server, client):
    def ask(n, size=CACHE_BYTES // 40):
        before = hits(server, "large")
        assert (infer(client, "large", {"x": np.full((1, size // 4), n, np.float32)})["y"] == n).all()
        return hits(server, "large") > before

    assert [ask(0), ask(0), ask(1)] == [False, True, False]
    for n in range(2, 50):
        assert [ask(n), ask(0)] == [False, True]
    assert not ask(1)
    assert [ask(0, 2 * CACHE_BYTES), ask(0, 2 * CACHE_BYTES)] == [False, False]


def test_a_reloaded_model_does_not_answer_from_the_old_ones_entries(client, module_repository):
    x = {"x": np.zeros((1, 4), np.float32)}
    assert infer(client, "reloaded", x)["y"][0, 0] == 1
    module_repository.add("reloaded", graphs.add_constant(2))
    client.load_model("reloaded")
    assert infer(client, "reloaded", x)["y"][0, 0] == 2


def test_only_models_that_ask_are_cached(server, client):
    for _ in range(2):
        infer(client, "uncached", {"x": np.zeros((1, 4), np.float32)})
    assert server.statistics("uncached")["execution_count"] == 2


def test_models_share_a_resource_as_large_as_the_largest_need(client, spy):
    with spy("small_a").held(), spy("small_b").held():
        big = spy("big").send(1)
        with pytest.raises(TimeoutError):
            big.result(0.3)
        assert infer(client, "uncached", {"x": np.ones((1, 4), np.float32)})["y"].all()
    big.result(10)
    with spy("big").held():
        small = spy("small_a").send(1)
        with pytest.raises(TimeoutError):
            small.result(0.3)
    small.result(10)


def test_a_need_above_a_fixed_resource_fails_the_load(start, repository):
    repository.add("fits", graphs.identity(), needing(3))
    repository.add("greedy", graphs.identity(), needing(4))
    flags = ["--rate-limit=execution_count", "--rate-limit-resource=memory:3", "--exit-on-error=false"]
    client = start("tritonserver", "--model-repository", repository, *flags, wait="live").http_client()
    fits, greedy = client.get_model_repository_index()
    assert fits["state"] == "READY"
    assert "'memory'" in greedy["reason"]


def test_every_instance_is_warmed_before_the_model_is_ready(start, repository, tmp_path):
    record = tmp_path / "record"
    config = f"""
        backend: "python"
        max_batch_size: 4
        input {{ name: "x" data_type: TYPE_INT64 dims: [2] }}
        output {{ name: "y" data_type: TYPE_INT64 dims: [2] }}
        instance_group {{ count: 2 }}
        parameters {{ key: "record" value {{ string_value: "{record}" }} }}
        {warmup("zeros", "zero_data: true", "batch_size: 3 count: 2")}
        {warmup("file", 'input_data_file: "pair"')}
        {warmup("random", "random_data: true", "batch_size: 4")}
        {warmup("more", "random_data: true", "batch_size: 4")}
        {warmup("still_more", "random_data: true", "batch_size: 4")}"""
    repository.add("m", RECORDER, config, files={"warmup/pair": np.int64([7, 8]).tobytes()})
    start("serve", repository)
    runs = [json.loads(line) for line in record.read_text().splitlines()]
    instances = {instance for instance, _ in runs}
    assert len(instances) == 2
    for each in instances:
        own = [batch for instance, batch in runs if instance == each]
        assert own[:3] == [[[[0, 0]]] * 3, [[[0, 0]]] * 3, [[[7, 8]]]]
        # Random integers are 0 or 1, so it takes many to be sure of a 1.
        assert np.size(own[3:]) == 24 and np.any(own[3:])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ('input_data_file: "out_of_range"', "could not run"),
        ('input_data_file: "short"', "takes 16 bytes, but 1 came"),
        ('input_data_file: "absent"', "absent"),
        ('input_data_file: "../config.pbtxt"', "../config.pbtxt"),
    ],
)
def test_a_warm_up_that_fails_fails_the_load(repository, data, cause):
    inputs, outputs = [value("x", np.int64, ["n", 2])], [value("y", shape=["n", 2])]
    graph = model(
        [node("Gather", ["table", "x"], ["y"])], inputs, outputs, {"table": np.zeros(5, np.float32)}
    )
    files = {"warmup/out_of_range": np.int64([0, 99]).tobytes(), "warmup/short": b"\0"}
    repository.add("m", graph, "max_batch_size: 4\n" + warmup("sample", data), files=files)
    done = run("check", repository)
    assert done.returncode == 1
    assert cause in done.stdout + done.stderr
