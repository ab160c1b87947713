"""What is fetched and when, and what a faulty store or disk costs. The store is a mock of Google's."""

import signal
import threading
import time

from stores.samples import FLAGS, QUICK, SUM_OF_PARTS, padded

from harness import run, wait_until
from harness.configs import TENSORS
from harness.graphs import add_constant
from harness.terminal import on_terminal
from harness.traffic import amount, rows, steady_load, wait_for_amount, wait_for_state


def wait_for_polls(google, count):
    seen = len(google.requests)
    wait_until(lambda: len(google.requests) >= seen + count)
    return google.requests[seen:]


def test_only_what_is_to_be_loaded_is_fetched_and_a_poll_is_one_listing(start, env, google):
    google.put({f"r/{name}/{v}/model.onnx": add_constant(v) for name in "ab" for v in (1, 2, 10)})
    google.put({"r/a/checkpoints/big": "x", "r/b/config.pbtxt": ""})
    server = start("serve", f"{google.url}/r", "--memory-budget=1GB", *QUICK, env=env(google.variables))
    assert google.downloads() == ["r/b/config.pbtxt"]
    assert amount(server, "a") == 10
    assert google.downloads()[1:] == ["r/a/10/model.onnx"]
    assert set(wait_for_polls(google, 5)) == {("LIST", "r/")}


def test_servers_share_a_cache_which_outlives_them(start, env, google, cache):
    google.put({"m/1/model.onnx": add_constant(1), **{f"m/1/notes/{n}": str(n) for n in range(60)}})
    google.meddle = lambda kind, key: time.sleep(0.5 * key.endswith(".onnx"))
    servers = [start("serve", google.url, *QUICK, env=env(google.variables), wait=None) for _ in range(2)]
    for server in servers:
        server.wait_for("/v2/health/ready")
        server.stop(signal.SIGKILL)
    assert len(google.downloads()) == 61

    damaged = max((cache / "objects").iterdir(), key=lambda path: path.stat().st_size)
    damaged.chmod(0o600)
    damaged.write_bytes(bytes(damaged.stat().st_size))
    # What is about to be loaded is kept, even past the limit.
    assert (
        amount(start("serve", google.url, "--store-cache-size=1", *QUICK, env=env(google.variables)), "m")
        == 1
    )
    assert google.downloads()[61:] == ["m/1/model.onnx"]
    assert len(list((cache / "views").iterdir())) == 1


def test_files_and_the_parts_of_a_large_one_come_at_once(env, google):
    google.put({"m/1/model.onnx": add_constant(1), "m/1/large": bytes(17 << 20)})
    together = threading.Barrier(3, timeout=8)
    google.meddle = lambda kind, key: None if kind != "GET" or together.wait() < 3 else 500
    assert run("check", google.url, *FLAGS, env=env(google.variables)).returncode == 0
    assert sorted(google.downloads()) == ["m/1/large", "m/1/large", "m/1/model.onnx"]


def test_old_versions_are_evicted(start, env, google, cache):
    google.put({"m/1/model.onnx": padded(1, 100_000)})
    server = start("serve", google.url, "--store-cache-size=350kB", *QUICK, env=env(google.variables))
    for version in range(2, 7):
        google.put({f"m/{version}/model.onnx": padded(version, 100_000)})
        wait_for_state(server, "m", version - 1, "unloaded")
    assert len(list((cache / "objects").iterdir())) == 3
    assert len(list(cache.glob("views/*/view-*"))) == 1


def test_a_half_uploaded_version_is_not_served(start, env, google):
    google.put({"m/config.pbtxt": TENSORS, "m/1/model.py": SUM_OF_PARTS})
    flags = ["--poll-secs=0.05", "--store-settle-secs=1"]
    server = start("serve", google.url, *flags, env=env(google.variables))
    parts = [f"m/2/{number}.part" for number in range(8)]

    def upload_slowly(kind, key):
        if parts and kind == "LIST":
            google.put({"m/2/model.py": SUM_OF_PARTS, parts.pop(): "1"})

    with steady_load(server, "/v2/models/m/infer") as answers:
        google.meddle = upload_slowly
        wait_for_amount(server, "m", 8, 60)
    assert {answer["outputs"][0]["data"][0] for answer in answers} <= {0, 8}
    assert google.downloads().count("m/2/model.py") == 1


def test_an_upload_that_goes_on_during_the_download_is_waited_for(start, env, google):
    google.put({"m/config.pbtxt": TENSORS, "m/1/model.py": SUM_OF_PARTS, "m/1/a.part": "1"})
    google.meddle = lambda kind, key: google.put({"m/1/b.part": "2"}) if key == "m/1/a.part" else None
    server = start("serve", google.url, "--model-control-mode=none", *FLAGS, env=env(google.variables))
    assert amount(server, "m") == 3


def test_an_outage_leaves_models_serving_and_mends_itself(start, env, google):
    google.put({"m/1/model.onnx": add_constant(1)})
    server = start("serve", google.url, *QUICK, env=env(google.variables))
    with steady_load(server, "/v2/models/m/infer"):
        for fault, cause in [(503, "503 Service Unavailable"), (b"<html>Sign in</html>", "not a listing")]:
            google.meddle = lambda kind, key, fault=fault: fault
            server.wait_for_log(cause)
        assert server.get("/v2/health/ready").ok
        google.meddle = lambda kind, key: 403 if kind == "GET" else None
        google.put({"m/2/model.onnx": add_constant(2)})
        error = wait_for_state(server, "m", 2, "failed")["error"]
        assert "403 Forbidden" in error and google.url not in error
        google.meddle = lambda kind, key: None
        wait_for_amount(server, "m", 2)


def test_a_version_too_large_for_the_disk_is_refused_unread(start, env, google, cache):
    google.put({"m/1/model.onnx": add_constant(1)})
    server = start("serve", google.url, *QUICK, env=env(google.variables))
    google.sizes["m/2/model.onnx"] = 1 << 60
    google.put({"m/2/model.onnx": add_constant(2)})
    server.wait_for_log(f"the disk of the cache {cache} has no room")
    assert (amount(server, "m"), google.downloads()) == (1, ["m/1/model.onnx"])
    assert str(cache) not in str(rows(server, "m"))


def test_a_cut_download_resumes_and_a_damaged_one_is_refused(env, google, cache):
    def check(first_answer, *flags):
        answers = [first_answer]
        google.meddle = lambda kind, key: answers.pop() if kind == "GET" and answers else None
        ended = run("check", google.url, *FLAGS, *flags, env=env(google.variables))
        return ended.returncode, ended.stdout + ended.stderr

    google.put({"m/1/model.onnx": add_constant(1)})
    status, report = check(add_constant(2).SerializeToString())
    assert status == 1 and "model.onnx: it does not match the store's checksum" in report
    assert not list((cache / "objects").iterdir())
    assert check(google.objects["m/1/model.onnx"][:20])[0] == 0
    google.put({"m/1/model.onnx": add_constant(3)})
    assert check(add_constant(2).SerializeToString(), "--no-store-checksums")[0] == 0


def test_hostile_keys_stay_out_of_the_disk_and_spoil_nothing(start, env, google, tmp_path):
    keys = ["../" * depth + "escaped" for depth in range(1, 9)]
    keys += [f"{tmp_path}/escaped", "./escaped", "a\tb/escaped", "x" * 300 + "/escaped"]
    google.put({f"m/1/{key}": "x" for key in keys} | {f"{tmp_path}/escaped": "x"})
    google.put({"m/1/model.onnx": add_constant(1), "m/1/both": "file", "m/1/both/inner": "x"})
    server = start("serve", google.url, *QUICK, env=env(google.variables))
    assert amount(server, "m") == 1
    assert sorted(google.downloads()) == ["m/1/both/inner", "m/1/model.onnx"]
    assert not list(tmp_path.rglob("escaped"))
    wait_for_polls(google, 3)
    assert server.log.count("cannot be a file's name") == len(keys) + 1


def test_progress_is_shown_on_a_terminal_only(env, google):
    google.put({"m/1/model.onnx": padded(1, 100_000)})
    google.meddle = lambda kind, key: time.sleep(0.1)
    variables = {name: str(value) for name, value in env(google.variables, TERM="xterm").items() if value}
    status, shown = on_terminal("check", google.url, *FLAGS, env=variables, with_stdout=False)
    assert status == 0 and "gs://models/m" in shown and "KiB" in shown

    google.put({"m/1/model.onnx": padded(2, 100_000)})
    assert "KiB" not in run("check", google.url, *FLAGS, env=variables).stderr
