"""Triton's model control, through its official client."""

import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from harness import Repository, run, wait_until
from harness.configs import ensemble
from harness.graphs import add_constant
from harness.inference import refused
from harness.scripts import CONFIG, adds_one
from harness.traffic import amount, ready, steady_load, wait_for_amount, wait_for_state

ENGINE = "--onnx-engine=embedded"
ONNX = json.dumps({"backend": "onnxruntime"})
ANY_PORTS = (
    "--http-address=127.0.0.1",
    "--grpc-address=127.0.0.1",
    "--http-port=0",
    "--grpc-port=0",
    "--metrics-port=0",
)


@pytest.fixture(scope="module")
def uploads(tmp_path_factory):
    return tmp_path_factory.mktemp("uploads")


@pytest.fixture(scope="module")
def server(module_start, module_repository, tmp_path_factory, uploads):
    other = Repository(tmp_path_factory.mktemp("other"))
    other.add("elsewhere", add_constant(7))
    module_repository.add("first", add_constant(1))
    repositories = ("--model-repository", module_repository, "--model-store", other)
    control = ("--model-control-mode=explicit", "--load-model=first")
    return module_start("tritonserver", *repositories, *control, ENGINE, env={"TMPDIR": uploads})


@pytest.fixture(params=["http", "grpc"])
def client(server, request):
    with getattr(server, f"{request.param}_client")() as client:
        yield client


def index(server, name):
    return [row for row in server.post("/v2/repository/index").json() if row["name"] == name]


def test_only_named_models_load_at_start_and_the_index_lists_the_rest(server, module_repository):
    module_repository.add("later", add_constant(1))
    assert "first" in ready(server)
    assert index(server, "later") == [{"name": "later"}]


def test_load_and_unload(server, client):
    client.load_model("elsewhere")
    assert amount(server, "elsewhere") == 7
    client.unload_model("elsewhere")
    assert not client.is_model_ready("elsewhere")
    wait_until(lambda: index(server, "elsewhere")[0].get("reason") == "unloaded")
    client.unload_model("never-heard-of")
    assert client.is_server_ready()


def test_a_failed_reload_leaves_the_old_version_serving(server, module_repository):
    client = server.http_client()
    module_repository.add("reloaded", add_constant(1))
    client.load_model("reloaded")
    with steady_load(server, "/v2/models/reloaded/infer", "/v2/models/first/infer"):
        module_repository.add("reloaded", b"junk")
        with refused(400, "load failed for model 'reloaded'"):
            client.load_model("reloaded")
        with refused(400, "max_batch_size"):
            client.load_model("reloaded", config='{"max_batch_sise": 1}')
        assert amount(server, "reloaded") == 1
        assert client.is_server_ready()
        module_repository.add("reloaded", add_constant(2))
        client.load_model("reloaded")
        assert amount(server, "reloaded") == 2


@pytest.mark.parametrize("end", ["configuration", "version", "unload"])
def test_a_config_override_outlasts_plain_loads_until_the_files_change(server, module_repository, end):
    name, client = f"pinned_until_{end}", server.grpc_client()
    for version in (1, 2):
        folder = module_repository.add(name, add_constant(version), version=version)
    client.load_model(name, config='{"version_policy": {"specific": {"versions": [1]}}}')
    with refused("INVALID_ARGUMENT", "load failed"):
        client.load_model(name, config='{"default_model_filename": "absent.onnx"}')
    client.load_model(name)
    assert amount(server, name) == 1
    if end == "configuration":
        (folder / "config.pbtxt").touch()
    elif end == "version":
        module_repository.add(name, add_constant(3), version=3)
    else:
        client.unload_model(name)
    client.load_model(name)
    assert amount(server, name) == (3 if end == "version" else 2)


def test_a_plain_load_replaces_uploaded_files(server, client):
    client.load_model("first", config=ONNX, files={"file:/1/model.onnx": add_constant(9).SerializeToString()})
    assert amount(server, "first") == 9
    client.load_model("first")
    assert amount(server, "first") == 1


def test_a_refused_load_begins_with_the_words_that_clients_match(server):
    client = server.grpc_client()
    for name, status, overrides in [
        ("absent", "INVALID_ARGUMENT", {}),
        ("first", "INVALID_ARGUMENT", {"config": "{{"}),
        ("first", "INVALID_ARGUMENT", {"files": {"file:1/model.onnx": b"x"}}),
        ("first", "INTERNAL", {"config": "{}", "files": {"file:" + "a" * 256: b"x"}}),
    ]:
        with refused(status, f"failed to load '{name}', failed to poll from model repository: "):
            client.load_model(name, **overrides)


@pytest.mark.parametrize("loaded", ["member", "ensemble"])
def test_an_unload_waits_for_the_load_under_way(server, module_repository, tmp_path, loaded):
    names = {"member": f"slow_{loaded}", "ensemble": f"around_{loaded}"}
    os.mkfifo(gate := tmp_path / "gate")
    module_repository.add(names["member"], adds_one(f"open({str(gate)!r}).read()"), CONFIG)
    module_repository.add(names["ensemble"], config=ensemble(names["member"]))
    with ThreadPoolExecutor() as pool:
        load = pool.submit(server.post, f"/v2/repository/models/{names[loaded]}/load")
        with gate.open("w"):
            unload = pool.submit(lambda: server.grpc_client().unload_model(names["member"]))
            assert not wait([unload], timeout=0.5).done
        assert load.result().ok, load.result().text
        unload.result()
    assert not ready(server) & set(names.values())


def test_uploaded_files_serve_and_are_removed_at_unload(server, client, module_repository, uploads):
    client.load_model("sent", config=ONNX, files={"file:3/model.onnx": add_constant(9).SerializeToString()})
    assert amount(server, "sent", version=3) == 9
    assert not (module_repository / "sent").exists()
    assert len(list(uploads.glob("*/sent/3/model.onnx"))) == 1
    client.unload_model("sent")
    wait_until(lambda: not list(uploads.glob("*/sent")))


def test_names_and_paths_must_stay_inside_the_model(server, uploads):
    client = server.grpc_client()
    for path in ("../stray", "1/../../stray", "/../stray"):
        with refused("INVALID_ARGUMENT", "leaves the model's folder"):
            client.load_model("sent", config=ONNX, files={f"file:{path}": b"x"})
    with refused("INVALID_ARGUMENT", "leaves the model's folder"):
        client.load_model("first", config='{"default_model_filename": "../../later/1/model.onnx"}')
    with refused("INVALID_ARGUMENT", "`config`"):
        client.load_model("sent", files={"file:1/model.onnx": b"x"})
    for name in ("..", "../first", "a/b"):
        with refused("INVALID_ARGUMENT", "model name"):
            client.load_model(name)
    with refused("INVALID_ARGUMENT", "failed to poll from model repository"):
        client.load_model("absent")
    assert not list(uploads.rglob("stray"))


def test_dependents_leave_only_if_nothing_else_needs_them(server, module_repository):
    for name in ("own", "shared", "asked"):
        module_repository.add(name, add_constant(1))
    module_repository.add("inner", config=ensemble("own"))
    module_repository.add("outer", config=ensemble("inner", "shared", "asked"))
    module_repository.add("sibling", config=ensemble("shared"))
    client = server.http_client()
    for name in ("asked", "outer", "sibling"):
        client.load_model(name)
    assert amount(server, "outer") == 3
    client.unload_model("outer", unload_dependents=True)
    assert ready(server) & {"own", "shared", "asked", "inner", "outer", "sibling"} == {
        "shared",
        "asked",
        "sibling",
    }


def test_polling_follows_the_files_and_refuses_the_api(start, repository):
    repository.add("m", add_constant(1), "", files={"configs/wide.pbtxt": "max_batch_size: 32"})
    repository.add("m", add_constant(9), version="09")
    flags = ("--model-control-mode=poll", "--repository-poll-secs=0.05", "--model-config-name=wide")
    server = start("tritonserver", "--model-repository", repository, *flags, ENGINE)
    assert server.get("/v2/models/m/config").json()["max_batch_size"] == 32
    repository.add("m", add_constant(2), version=2)
    wait_for_amount(server, "m", 2)
    with refused(503, "explicit model load / unload is not allowed"):
        server.http_client().load_model("m")


def test_one_failure_at_start_ends_the_process_unless_told_otherwise(start, repository):
    repository.add("good", add_constant(1))
    repository.add("bad", b"junk")
    flags = ("--model-repository", repository, ENGINE)
    ended = run("tritonserver", *flags, *ANY_PORTS, "--model-load-retry-count=2")
    assert ended.returncode == 1
    assert ended.stderr.count("failed to load model=bad") == 3
    assert "listening" not in ended.stderr

    strict = start("tritonserver", *flags, "--exit-on-error=false", wait="live")
    wait_for_state(strict, "bad", 1, "failed")
    assert (strict.get("/v2/health/ready").status_code, amount(strict, "good")) == (400, 1)
    start("tritonserver", *flags, "--exit-on-error=false", "--strict-readiness=false")


def test_folders_that_triton_passes_over_do_not_hold_back_readiness(start, repository):
    repository.add("good", add_constant(1))
    repository.add("garbled", add_constant(1), "no such field {")
    repository.add("misnamed", add_constant(1), 'name: "other"')
    repository.add("invalid", add_constant(1), "max_batch_size: -1")
    (repository / "notes").mkdir()
    server = start("tritonserver", "--model-repository", repository, "--exit-on-error=false", ENGINE)
    assert ready(server) == {"good"}
    for name in ("garbled", "misnamed", "invalid", "notes"):
        assert f"'{name}' is not found" in server.get(f"/v2/models/{name}").text
        assert index(server, name)[0]["reason"]


def test_what_is_missing_at_start_ends_the_process_unless_told_otherwise(start, repository):
    repository.add("good", add_constant(1))
    lacks_folder = ("--model-repository", repository / "absent", ENGINE)
    names = ("--model-control-mode=explicit", "--load-model=good", "--load-model=absent")
    lacks_model = ("--model-repository", repository, *names, ENGINE)
    assert [run("tritonserver", *flags, *ANY_PORTS).returncode for flags in (lacks_folder, lacks_model)] == [
        1,
        1,
    ]

    server = start("tritonserver", *lacks_model, "--exit-on-error=false")
    assert (amount(server, "good"), "failed to load 'absent'" in server.log) == (1, True)

    server = start(
        "tritonserver", *lacks_folder, "--exit-on-error=false", "--strict-readiness=false", wait=None
    )
    server.wait_for("/v2")
    assert [server.get(f"/v2/health/{check}").status_code for check in ("live", "ready")] == [400, 400]
    assert str(repository / "absent") in server.log
    assert server.stop() == 0


def test_polling_unloads_a_name_for_as_long_as_two_repositories_have_it(start, tmp_path):
    first, second = Repository(tmp_path / "first"), Repository(tmp_path / "second")
    first.add("m", add_constant(1))
    second.add(".m", add_constant(2))
    flags = ("--model-control-mode=poll", "--repository-poll-secs=0.05", ENGINE)
    server = start("tritonserver", "--model-repository", first, "--model-repository", second, *flags)
    (second / ".m").rename(second / "m")
    wait_for_amount(server, "m", None)
    wait_until(lambda: index(server, "m")[0].get("reason") == "model appears in two or more repositories")
    shutil.rmtree(first / "m")
    wait_for_amount(server, "m", 2)
    (second / "m").rename(second / ".m")
    wait_until(lambda: index(server, "m")[0].get("reason") == "unloaded")
    assert "'m' has no available versions" in server.get("/v2/models/m").text


def test_metrics_outlive_a_reload_but_not_an_unload_as_in_triton(server, module_repository):
    def counts_after(*actions):
        for action in actions:
            assert server.post(f"/v2/repository/models/counted/{action}").ok
        assert amount(server, "counted") == 1
        metric = re.search(
            r'nv_inference_count{model="counted",version="1"} (\d+)', server.get("/metrics").text
        )
        return int(metric[1]), server.get("/v2/models/counted/stats").json()["model_stats"][0][
            "inference_count"
        ]

    module_repository.add("counted", add_constant(1))
    assert [counts_after("load") for _ in range(3)] == [(1, 1), (2, 1), (3, 1)]
    assert counts_after("unload", "load") == (1, 1)
