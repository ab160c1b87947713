"""How engines are found, started, replaced, swapped and stopped."""

import contextlib
import json
import os
import signal
import stat
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import psutil
import pytest
from stores import mocks

from harness import run, wait_until
from harness.stores import isolated
from llm.engines import CONFIG, QUICK, STAND_IN, add_folder, add_gguf, chat, say, text_of
from observing.samples import total


def has_gone(started):
    """Whether an engine and its child have both ended."""

    def is_running(pid):
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE

    return not (is_running(started["pid"]) or is_running(started["child"]))


def answers(server, model="m"):
    with contextlib.suppress(openai.APIStatusError):
        return say(server, model)


def errors(server):
    rows = server.post("/v2/repository/index").json()
    return {row["name"]: row["reason"] for row in rows if row.get("reason")}


def test_an_engine_gets_a_private_socket_and_leaves_nothing_behind(serve, repository, engine):
    add_gguf(repository, "m", "one")
    server = serve(settings="models.m.engine = { args = ['-c', '512'], env = { EXTRA = '{name}' } }")
    started = engine.wait_for("start")
    socket = Path(started["arguments"][5])
    model = str(repository / "m/1/q4.gguf")
    assert started["arguments"] == ["--model", model, "--alias", "m", "--host", str(socket), "-c", "512"]
    assert socket.suffix == ".sock" and stat.S_IMODE(socket.parent.stat().st_mode) == 0o700
    assert started["env"]["EXTRA"] == "m"
    assert engine.last_request()["max_tokens"] == 1
    server.wait_for_log("the stand-in is listening")
    assert server.stop() == 0
    wait_until(lambda: has_gone(started))
    assert not socket.parent.exists()


def test_without_a_socket_it_gets_loopback_and_a_key_and_dies_with_the_server(
    serve, repository, engine, tmp_path
):
    add_gguf(repository, "m", "one")
    add_folder(repository, "folder", "one")
    server = serve(env={"TMPDIR": tmp_path / "absent"})
    # On a port, vLLM would generate for anyone.
    server.wait_for_log("the engine `vllm` could not be given an address")
    (started,) = engine.events("start")
    assert started["arguments"][4:7] == ["--host", "127.0.0.1", "--port"]
    key = started["env"]["LLAMA_API_KEY"]
    assert started["env"]["VLLM_API_KEY"] == key
    assert len(key) == 32 and key not in " ".join(started["arguments"]) + server.log
    assert say(server, "m") == " one"
    server.stop(signal.SIGKILL)
    wait_until(lambda: has_gone(started))


def test_the_next_server_removes_the_socket_of_one_that_was_killed(serve, repository, engine):
    add_gguf(repository, "m", "one")
    # The test's own folder is too long for a socket's path.
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as servers:
        Path(folder, "infermux-other").mkdir()
        living, killed = (servers.enter_context(serve(env={"TMPDIR": folder})) for _ in range(2))
        killed.stop(signal.SIGKILL)
        servers.enter_context(serve(env={"TMPDIR": folder}))
        sockets = [Path(started["arguments"][5]) for started in engine.events("start")]
        assert [socket.parent.exists() for socket in sockets] == [True, False, True]
        assert say(living, "m") == " one" and Path(folder, "infermux-other").exists()


def test_each_model_that_cannot_start_fails_alone_and_says_why(serve, repository, engine):
    for name in ("good", "broken", "mute", "unaddressed", "absent", "slow"):
        add_gguf(repository, name, name)
    add_folder(repository, "folder", "one")
    for name in ("llama-server", "vllm"):
        (engine.folder / name).unlink()
    own = [*STAND_IN, "--model", "{model}", "--port", "{port}"]
    commands = dict.fromkeys(("good", "broken", "mute"), own)
    commands |= {"unaddressed": ["sh"], "slow": ["sh", "-c", "sleep 60", "{port}"]}
    settings = [f"models.{name}.engine.command = {json.dumps(words)}" for name, words in commands.items()]
    server = serve(settings="\n".join([*settings, "models.slow.engine.timeout_secs = 1"]))

    assert say(server, "good") == " good"
    found = {row["name"]: json.dumps(row) for row in server.get("/_infermux/models").json()}
    for name, words in {
        "absent": "conda install -c conda-forge llama.cpp",
        "folder": "pip install vllm",
        "broken": "exited with status 1: the weights are not valid",
        "mute": "failed to generate a trial token",
        "unaddressed": "{port} or {socket}",
        "slow": "was not ready within 1s",
    }.items():
        assert words in found[name]


def test_a_slip_in_the_settings_is_named(repository, tmp_path):
    settings = tmp_path / "settings.toml"
    settings.write_text("models.m.engine.arg = []")
    assert "unknown field `arg`" in run("serve", repository, "--config", settings).stderr


def test_an_engine_that_dies_sickens_or_hangs_is_replaced(serve, repository, engine):
    add_gguf(repository, "m", "one two")
    server = serve(settings="models.m.engine.timeout_secs = 3")
    with pytest.raises(openai.APIError, match="broke off"):
        list(chat(server, "m", "die", stream=True))
    wait_until(lambda: answers(server))
    with pytest.raises(openai.InternalServerError, match="its core has died"):
        say(server, "m", "sicken")
    wait_until(lambda: answers(server))
    os.kill(engine.events("start")[-1]["pid"], signal.SIGSTOP)
    server.wait_for_log("answered nothing for 3s")
    wait_until(lambda: answers(server))
    assert all(map(has_gone, engine.events("start")[:-1]))
    assert "exited with status 3" in server.log and "keeps failing its health check" in server.log


def test_an_engine_that_stops_generating_is_replaced_and_a_busy_one_is_not(serve, repository, engine):
    names = ["deadlocked", "spinning", "busy"]
    for name in names:
        add_gguf(repository, name, "one")
    table = "engine = { args = ['--one-slot'], timeout_secs = 5 }"
    server = serve(settings="".join(f"models.{name}.{table}\n" for name in names))
    started = {each["arguments"][3]: each for each in engine.events("start")}
    with ThreadPoolExecutor() as pool:
        try:
            long_prompt = pool.submit(say, server, "busy", "compute")
            engine.wait_for("request", 4)
            queued = pool.submit(say, server, "busy")
            stuck = pool.submit(say, server, "deadlocked", "deadlock", timeout=60)
            # It goes on computing, though its client has left.
            with pytest.raises(openai.APITimeoutError):
                say(server, "spinning", "compute", timeout=1)
            with pytest.raises(openai.InternalServerError, match="the engine did not answer"):
                stuck.result()
            wait_until(lambda: has_gone(started["spinning"]))
        finally:
            engine.release()
        assert [long_prompt.result(), queued.result()] == [" one"] * 2
    wait_until(lambda: has_gone(started["deadlocked"]))
    assert not has_gone(started["busy"])
    server.wait_for_log("generated nothing for 5s")
    assert wait_until(lambda: answers(server, "deadlocked")) == " one"


def test_a_swap_lets_streams_finish_and_loses_no_count(serve, repository, engine):
    add_gguf(repository, "m", "old words")
    server = serve(QUICK)
    stream = chat(server, "m", "wait", stream=True)
    first = next(stream)
    add_gguf(repository, "m", "new", version=2)
    seen = []
    wait_until(lambda: seen.append(say(server, "m")) or seen[-1] == " new")
    old = engine.events("start")[0]
    assert not has_gone(old)
    engine.release()
    assert text_of([first, *stream]) == " old words"
    wait_until(lambda: has_gone(old))
    assert total(server, "infermux_tokens_total", direction="output") == len("".join(seen).split()) + 2


each_shortage = pytest.mark.parametrize(
    ("flags", "shortage", "words"),
    [
        (["--memory-limit=1GiB"], "memory = '1023MiB'", "needs about 1023 MiB"),
        ([], "engine.args = ['--exclusive']", "CUDA error: out of memory"),
    ],
    ids=["host", "gpu"],
)


@each_shortage
def test_a_candidate_that_does_not_fit_is_offered_no_pause(
    serve, repository, tmp_path, flags, shortage, words
):
    add_gguf(repository, "m", "old")
    settings = f"[models.m]\n{shortage}\nrollout.stages = ['50%']"
    server = serve(QUICK, *flags, "--state", tmp_path / "state", settings=settings)
    add_gguf(repository, "m", "new", version=2)
    reason = wait_until(lambda: errors(server))["m"]
    assert words in reason and "both must fit" in reason and "allow_swap_pause" not in reason


@each_shortage
def test_a_swap_that_does_not_fit_is_refused_or_pauses(
    serve, repository, engine, tmp_path, flags, shortage, words
):
    add_gguf(repository, "m", "old words")
    server = serve(QUICK, *flags, settings=f"[models.m]\n{shortage}\n")
    add_gguf(repository, "m", "new", version=2)
    reason = wait_until(lambda: errors(server))["m"]
    assert words in reason and "set `allow_swap_pause`" in reason
    stream = chat(server, "m", "wait", stream=True)

    with (tmp_path / "settings.toml").open("a") as settings:
        settings.write("allow_swap_pause = true")
    wait_until(lambda: not server.get("/v2/models/m/ready").ok)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(say, server, "m")
        engine.release()
        assert text_of(stream) == " old words"
        assert waiting.result() == " new"
    assert has_gone(engine.events("start")[0])


def test_the_old_version_returns_if_the_new_one_fails_in_a_pause(serve, repository):
    add_gguf(repository, "m", "old")
    server = serve(
        QUICK, "--memory-limit=1GiB", settings="models.m = { memory = '1023MiB', allow_swap_pause = true }"
    )
    add_gguf(repository, "m", "broken", version=2)
    wait_until(lambda: say(server, "m") == " old" and "not valid" in server.log)
    assert say(server, "m") == " old" and server.log.count("pausing") == 1


def test_an_engine_starts_on_demand_and_stops_when_evicted(serve, repository, engine):
    for name in "ab":
        add_gguf(repository, name, name)
    settings = "models.a.memory = '200MiB'\nmodels.b.memory = '200MiB'"
    server = serve("--memory-budget=300MiB", settings=settings)
    assert not engine.events("start")
    assert [say(server, name) for name in "ab"] == [" a", " b"]
    assert has_gone(engine.events("start")[0])


def test_the_hub_gives_only_the_files_that_an_engine_needs(start, engine, tmp_path):
    with mocks.Hub() as hub:
        env = isolated(tmp_path, **hub.variables, INFERMUX_STORE_SETTLE_SECS=0) | engine.env
        parts = ["Q8/n-00001-of-00002.gguf", "Q8/n-00002-of-00002.gguf"]
        hub.put({"n-Q4.gguf": "small", "mmproj-n.gguf": "", **dict.fromkeys(parts, "large")})
        unsure = run("check", "hf://owner/net", env=env)
        assert f"{parts[0]}, n-Q4.gguf" in unsure.stdout + unsure.stderr
        assert say(start("serve", "hf://owner/net/n-Q4.gguf", env=env), "owner/net") == " small"
        assert say(start("serve", "hf://owner/net/Q8", env=env), "net") == " large"
        assert sorted(hub.downloads()) == [*parts, "n-Q4.gguf"]

        needed = {"config.json": CONFIG, "model.safetensors": "whole", "tokenizer.json": "{}"}
        hub.put(
            {**needed, "onnx/model.onnx": "x", "pytorch_model.bin": "x", "model.json": '{"model": "a/b"}'}
        )
        assert say(start("serve", "hf://owner/net", env=env), "net") == " whole"
        assert set(hub.downloads()[3:]) == set(needed)
