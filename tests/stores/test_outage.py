"""A restart while a store is away, how often a store is asked, and downloads that stall."""

import json
import signal
import threading
import time

import pytest
from stores import mocks
from stores.samples import FLAGS, QUICK, SUM_OF_PARTS, with_external_data

from harness import run, wait_until
from harness.configs import TENSORS, ensemble
from harness.graphs import add_constant
from harness.traffic import amount, ready, rows, wait_for_amount, wait_for_state

PORTS = ("--http-port=0", "--grpc-port=0", "--metrics-port=0")
SAYS_SO = "serving from the cache until the store answers"


def fail(store, status=503):
    store.meddle = lambda kind, key: status


@pytest.mark.parametrize("cloud", ["s3", "gs", "azure"])
def test_a_restart_serves_what_is_cached_and_catches_up(start, env, cloud):
    graph, data = with_external_data(7, "w.bin")
    with mocks.CLOUDS[cloud]() as store:
        store.put({"r/a/1/model.onnx": add_constant(1), "r/b/1/model.onnx": add_constant(10)})
        store.put({"r/both/config.pbtxt": ensemble("a", "b"), "r/both/1/": ""})
        store.put({"lone/net.onnx": graph, "lone/w.bin": data})
        words = ("serve", f"{store.url}/r", f"{store.url}/lone/net.onnx", *QUICK)
        start(*words, env=env(store.variables)).close()

        store.stop()
        server = start(*words, env=env(store.variables))
        assert [amount(server, name) for name in ("a", "both", "net")] == [1, 11, 7]
        assert SAYS_SO in server.log and "ERROR" not in server.log
        assert "\ninfermux_store_fallbacks 2\n" in server.get("/metrics").text

        store.put({"r/a/2/model.onnx": add_constant(2), "r/c/1/model.onnx": add_constant(3)})
        store.resume()
        wait_for_amount(server, "both", 12)
        wait_until(lambda: "c" in ready(server) and server.log.count("the store answers again") == 2)
        assert "\ninfermux_store_fallbacks 0\n" in server.get("/metrics").text
        # What has not changed is not loaded again.
        assert server.log.count("loaded model=b ") == server.log.count("loaded model=net ") == 1


def test_a_silent_store_and_its_settings_hold_up_the_start_once(start, env, google):
    google.put({f"r/m/{version}/model.onnx": add_constant(version) for version in (1, 2)})
    google.put({"settings.toml": "[models.m]\nversions.specific = [1]"})
    words = ("serve", f"{google.url}/r", f"--config={google.url}/settings.toml", "--model-control-mode=none")
    start(*words, *FLAGS, env=env(google.variables)).close()

    back = threading.Event()
    google.meddle = lambda kind, key: None if back.wait(120) else 503
    server = start(*words, *FLAGS, env=env(google.variables))
    assert amount(server, "m") == 1 and "the store does not answer" in server.log
    google.put({"settings.toml": "[models.m]\nversions.specific = [2]"})
    back.set()
    wait_for_amount(server, "m", 2)


def test_tritonserver_catches_up_once_without_polling(start, env, google):
    google.put({"a/1/model.onnx": add_constant(1), "gone/1/model.onnx": add_constant(1)})
    words = ("tritonserver", f"--model-repository={google.url}", *FLAGS)
    start(*words, env=env(google.variables)).close()
    fail(google)
    server = start(*words, env=env(google.variables))
    assert ready(server) == {"a", "gone"}
    google.objects = {}
    google.put({"a/2/model.onnx": add_constant(2), "new/1/model.onnx": add_constant(3)})
    fail(google, None)
    wait_until(lambda: ready(server) == {"a", "new"})
    wait_for_amount(server, "a", 2)


def test_explicit_control_catches_up_with_what_no_client_has_touched(start, env, google):
    google.put({f"{name}/1/model.onnx": add_constant(1) for name in ("a", "b", "c", "idle")})
    google.put({"both/config.pbtxt": ensemble("a", "a"), "both/1/": ""})
    words = ("tritonserver", f"--model-repository={google.url}", "--model-control-mode=explicit", *FLAGS)
    words += ("--load-model=both", "--load-model=b")
    start(*words, env=env(google.variables)).close()
    fail(google)
    server = start(*words, env=env(google.variables))
    server.http_client().unload_model("b")
    google.put({"b/2/model.onnx": add_constant(2), "both/config.pbtxt": ensemble("a", "c")})
    google.put({"c/2/model.onnx": add_constant(20)})
    fail(google, None)
    wait_for_amount(server, "both", 21)
    assert ready(server) == {"a", "c", "both"}


def test_tensorflow_model_server_catches_up_with_its_model_list(start, env, google):
    def listed(*names):
        entry = "config {{ name: '{0}' base_path: '{1}/{0}' model_platform: 'tensorflow' }}"
        return "model_config_list {" + "".join(entry.format(name, google.url) for name in names) + "}"

    google.put({"a/1/model.onnx": add_constant(1), "b/1/model.onnx": add_constant(5), "list": listed("a")})
    words = ("tensorflow_model_server", f"--model_config_file={google.url}/list", *FLAGS)
    start(*words, env=env(google.variables)).close()
    fail(google)
    server = start(*words, env=env(google.variables))
    assert amount(server, "a") == 1
    google.put({"a/2/model.onnx": add_constant(2), "list": listed("a", "b")})
    fail(google, None)
    wait_for_amount(server, "a", 2)
    wait_until(lambda: ready(server) == {"a", "b"})


def test_only_whole_versions_that_still_exist_come_from_the_cache(start, env, google):
    google.put({"m/config.pbtxt": TENSORS, "m/1/model.py": SUM_OF_PARTS, "m/1/a.part": "1"})
    google.put({"n/1/model.onnx": add_constant(1), "gone/1/model.onnx": add_constant(1)})
    first = start("serve", google.url, *QUICK, env=env(google.variables))
    google.put({"n/2/model.onnx": add_constant(2)})
    wait_for_amount(first, "n", 2)
    google.objects = {key: body for key, body in google.objects.items() if key[:3] not in ("n/2", "gon")}
    wait_for_amount(first, "n", 1)
    google.meddle = lambda kind, key: 503 if key == "m/2/b.part" else None
    google.put({"m/2/model.py": SUM_OF_PARTS, "m/2/a.part": "2", "m/2/b.part": "3"})
    wait_for_state(first, "m", 2, "failed")
    first.stop(signal.SIGKILL)

    google.stop()
    server = start("serve", google.url, *QUICK, env=env(google.variables))
    assert (ready(server), amount(server, "m"), amount(server, "n")) == ({"m", "n"}, 1, 1)
    assert set(rows(server, "m")) == {1}


def test_the_cache_stands_in_for_nothing_but_an_outage(env, google, cache):
    def refusal(command="serve", **changes):
        ended = run(
            command, google.url, *FLAGS, *PORTS * (command == "serve"), env=env(google.variables, **changes)
        )
        assert ended.returncode == 1
        return ended.stdout + ended.stderr

    def fill():
        fail(google, None)
        google.put({"m/1/model.onnx": add_constant(1)})
        assert run("check", google.url, *FLAGS, env=env(google.variables)).returncode == 0

    fill()
    assert "403 Forbidden" in refusal(GOOGLE_BEARER_TOKEN="revoked")
    with mocks.Google() as other:
        fail(other)
        assert "503 Service Unavailable" in refusal(**other.variables)
    fail(google)
    assert "503 Service Unavailable" in refusal("check")

    (record,) = cache.glob("records/*/model-*.json")
    kept = json.loads(record.read_text())
    assert kept["format"] == 1
    for text in (json.dumps({**kept, "format": 2}), "{"):
        record.write_text(text)
        assert "no model is in the cache" in refusal()

    fill()
    next((cache / "objects").iterdir()).unlink()
    fail(google)
    assert "no longer in the cache" in refusal()

    fill()
    fail(google, 404)
    assert "404 Not Found" in refusal()
    fail(google)
    assert "503 Service Unavailable" in refusal()


def test_the_hub_is_resolved_when_it_returns_and_never_asked_offline(start, env, hub):
    branch, pinned = "hf://owner/net", f"hf://owner/net@{hub.commit}"
    ended = run("serve", branch, *PORTS, env=env(hub.variables, HF_HUB_OFFLINE="1"))
    assert ended.returncode == 1 and "HF_HUB_OFFLINE is set" in ended.stderr and not hub.requests
    for url in (branch, pinned):
        assert run("check", url, *FLAGS, env=env(hub.variables)).returncode == 0

    hub.requests.clear()
    offline = start("serve", branch, *QUICK, env=env(hub.variables, HF_HUB_OFFLINE="yes"))
    assert amount(offline, "net") == 1 and SAYS_SO not in offline.log
    assert "401" in run("serve", pinned, *PORTS, env=env(hub.variables, HF_TOKEN=None)).stderr
    assert not hub.requests

    fail(hub)
    servers = [start("serve", url, *QUICK, env=env(hub.variables)) for url in (branch, pinned)]
    assert all(amount(server, "net") == 1 and SAYS_SO in server.log for server in servers)
    servers[1].close()
    hub.commit = "beef" * 10
    hub.put({"onnx/model.onnx": add_constant(4)})
    fail(hub, None)
    wait_for_amount(servers[0], "net", 4)


@pytest.mark.parametrize("command", ["serve", "tensorflow_model_server"])
def test_a_store_is_not_listed_as_often_as_a_folder(start, env, google, tmp_path, command):
    def add_local(version):
        (folder := tmp_path / "local" / str(version)).mkdir(parents=True)
        (folder / "model.onnx").write_bytes(add_constant(version).SerializeToString())

    add_local(1)
    google.put({"m/1/model.onnx": add_constant(1), "settings.toml": ""})
    paths = {"m": f"{google.url}/m", "local": tmp_path / "local"}
    entries = [
        f"config {{ name: '{n}' base_path: '{p}' model_platform: 'tensorflow' }}" for n, p in paths.items()
    ]
    (tmp_path / "list").write_text("model_config_list {" + "".join(entries) + "}")
    targets = [*paths.values(), f"--config={google.url}/settings.toml"]
    words = targets if command == "serve" else [f"--model_config_file={tmp_path}/list"]
    server = start(command, *words, *FLAGS, env=env(google.variables))
    began, before = time.monotonic(), len(google.requests)
    for version in (2, 3, 4):
        add_local(version)
        wait_for_amount(server, "local", version)
    # Each 15 s has a listing and a read of the settings. The start may still have one request to make.
    assert len(google.requests) - before <= 1 + 2 * ((time.monotonic() - began + 5) // 15)


def test_stalled_downloads_end_in_a_retry(start, env, google, hub):
    """One waits on a frozen server's draft and one gets a byte at a time. They overlap, to save time."""
    frozen_at, done = threading.Event(), threading.Event()

    def hold_the_first(kind, key):
        if kind == "GET" and not frozen_at.is_set():
            frozen_at.set()
            done.wait(120)

    google.put({"m/1/model.onnx": add_constant(1)})
    google.meddle = hold_the_first
    frozen = start("serve", google.url, *QUICK, env=env(google.variables), wait=None)
    assert frozen_at.wait(60)
    frozen.process.send_signal(signal.SIGSTOP)
    try:
        waiting = start("serve", google.url, *QUICK, env=env(google.variables), wait=None)
        hub.trickles = {"onnx/small.onnx"}
        variables = env(hub.variables, HF_HUB_DOWNLOAD_TIMEOUT=1)
        assert amount(start("serve", "hf://owner/net/onnx/small.onnx", *QUICK, env=variables), "net") == 2
        assert len(hub.downloads()) > 1
        waiting.wait_for("/v2/health/ready", 60)
        assert amount(waiting, "m") == 1
    finally:
        frozen.process.send_signal(signal.SIGCONT)
        done.set()
    frozen.wait_for("/v2/health/ready", 60)
    assert amount(frozen, "m") == 1
