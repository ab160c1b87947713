"""A run stops when its callers have gone or at its time limit, and liveness stays well."""

import numpy as np
import pytest
from runs.sized_models import ENDLESS, onnx_loop

from harness import Repository, Server, graphs, wait_until
from harness.inference import infer, refused, send

ALONE = "max_batch_size: 1 instance_group { count: 1 }"
IN_PAIRS = "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 30000000 }"
ENSEMBLE = """
platform: "ensemble"
max_batch_size: 1
input { name: "n" data_type: TYPE_INT64 dims: 1 }
output { name: "y" data_type: TYPE_INT64 dims: 1 }
ensemble_scheduling {
  step {
    model_name: "%s" model_version: -1
    input_map { key: "n" value: "n" } output_map { key: "y" value: "y" }
  }
}
"""
ENGINES = ["onnx", "tensorflow"]
AT_THE_LIMIT = "stopped at its limit of 300ms"


def turns(count):
    return {"n": np.int64([[count]])}


@pytest.fixture(scope="module")
def server(tmp_path_factory, saved_models):
    """Only the models that are called `hasty` have a limit that a test could reach."""
    models, settings = Repository(tmp_path_factory.mktemp("models")), []
    for engine, model, file in [
        ("onnx", onnx_loop(), None),
        ("tensorflow", saved_models / "loop" / "1", "model.savedmodel"),
    ]:
        for name, config in [("alone", ALONE), ("pairs", IN_PAIRS), ("hasty_pairs", IN_PAIRS)]:
            models.add(f"{engine}_{name}", model, config, filename=file)
        models.add(f"{engine}_ensemble", config=ENSEMBLE % f"{engine}_alone")
        settings.append(f"models.{engine}_hasty_pairs.stuck_run_secs = 0.3")
    path = tmp_path_factory.mktemp("settings") / "settings.toml"
    path.write_text("\n".join(settings))
    with Server("serve", models, "--config", path, "--onnx-engine=onnxruntime") as running:
        yield running
        assert "is stuck" not in running.log


@pytest.mark.parametrize("name", ["alone", "ensemble"])
@pytest.mark.parametrize("engine", ENGINES)
def test_a_run_whose_caller_has_left_frees_its_instance(server, engine, name):
    client, model = server.grpc_client(), f"{engine}_{name}"
    endless, behind = send(client, model, turns(ENDLESS)), []

    def is_blocked():
        behind.append(send(client, model, turns(3)))
        return sum(not it.done() for it in behind) > 10

    wait_until(is_blocked)
    endless.call.cancel()
    assert [it.result(30)["y"] for it in behind] == [3] * len(behind)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_batch_mate_of_an_endless_request_is_answered_once_its_caller_has_left(server, engine):
    client, model = server.grpc_client(), f"{engine}_pairs"
    mate = send(client, model, turns(3))
    with refused("DEADLINE_EXCEEDED", ""):
        infer(client, model, turns(ENDLESS), client_timeout=1)
    assert mate.result(20)["y"] == 3


@pytest.mark.parametrize("engine", ENGINES)
def test_only_the_endless_request_of_a_batch_fails_at_the_limit(server, engine):
    client = server.grpc_client()
    endless, mate = (send(client, f"{engine}_hasty_pairs", turns(count)) for count in (ENDLESS, 3))
    assert mate.result(30)["y"] == 3
    with refused("DEADLINE_EXCEEDED", AT_THE_LIMIT):
        endless.result(30)
    assert client.is_server_live()


def test_the_embedded_engine_stops_between_nodes(start, repository):
    layers = 2000
    nodes = [graphs.node("MatMul", [f"x{layer}", "x0"], [f"x{layer + 1}"]) for layer in range(layers)]
    ends = [[graphs.value(name, shape=["n", "n"])] for name in ("x0", f"x{layers}")]
    repository.add("deep", graphs.model(nodes, *ends))
    server = start("serve", repository, "--onnx-engine=embedded", "--stuck-run-secs=0.3")
    with refused("DEADLINE_EXCEEDED", AT_THE_LIMIT):
        infer(server.grpc_client(), "deep", {"x0": np.zeros((1024, 1024), np.float32)})


def test_an_endless_warm_up_fails_its_load(repository):
    sample = 'inputs { key: "n" value { data_type: TYPE_INT64 dims: 1 input_data_file: "n" } }'
    config = f'{ALONE} model_warmup {{ name: "endless" batch_size: 1 {sample} }}'
    repository.add("loop", onnx_loop(), config, files={"warmup/n": np.int64(ENDLESS).tobytes()})
    with Server("serve", repository, "--stuck-run-secs=0.3", wait=None) as server:
        wait_until(lambda: AT_THE_LIMIT in server.log and "warm-up sample 'endless' failed" in server.log)
