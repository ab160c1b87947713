"""What people expect of any command line: variables, completions, colour, progress and a true reference."""

import re
import socket
import subprocess

import pytest

from harness import ROOT, free_ports, run, wait_until
from harness.graphs import identity
from harness.terminal import on_terminal

SLOW = """
import os, time

class TritonPythonModel:
    def initialize(self, args):
        while not os.path.exists("go"):
            time.sleep(0.01)

    def execute(self, requests):
        return []
"""


def test_the_reference_is_current():
    printed = run("reference", env={"INFERMUX_PORT": "1"}).stdout
    assert "`INFERMUX_HTTP_PORT`" in printed
    assert (ROOT / "docs/reference/cli.md").read_text() == printed, (
        "run: infermux reference > docs/reference/cli.md"
    )


def test_variables_set_flags_but_those_of_kubernetes_do_not(repository, start):
    for name in "abc":
        repository.add(name, identity())
    variables = {
        "INFERMUX_MODEL_CONTROL_MODE": "explicit",
        "INFERMUX_LOAD_MODEL": "a\nb",
        "INFERMUX_NO_AUTO_BATCHING": "1",
        "INFERMUX_NO_HTTP": "false",
        "INFERMUX_CACHE_SIZE": "",
        "INFERMUX_HTTP_PORT": "1",
    }
    server = start("serve", repository, env=variables)
    assert [server.get(f"/v2/models/{name}/ready").ok for name in "abc"] == [True, True, False]
    assert server.get("/v2/models/a/config").json()["max_batch_size"] == 0

    injected = {f"INFERMUX_{name}PORT": "tcp://127.0.0.1:8000" for name in ("", "GRPC_")}
    injected |= {"INFERMUX_SERVICE_HOST": "127.0.0.1", "INFERMUX_SERVICE_PORT": "8000"}
    for command in (["serve", repository], ["tensorflow_model_server", f"--model_base_path={repository}/a"]):
        done = run("check", "--", *command, env=injected)
        assert done.returncode == 0, done


def test_a_wrong_variable_is_named():
    done = run("serve", "models", env={"INFERMUX_HTTP_PORT": "eighty"})
    assert done.returncode == 2
    assert "INFERMUX_HTTP_PORT" in done.stderr


@pytest.mark.parametrize("command", ["serve", "tritonserver", "infer", "bench"])
def test_help_has_examples_and_variables_but_no_secret(command):
    names = re.findall(r"\[env:\s+(\w+)", run(command, "--help").stdout)
    assert len(names) > 10
    text = run(command, "--help", env=dict.fromkeys(names, "hunter2")).stdout
    assert f"Examples:\n  infermux {command} " in text
    assert "hunter2" not in text


def test_bash_completes_commands_and_flags():
    script = run("completions", "bash").stdout

    def complete(*words):
        line = f"COMP_WORDS=({' '.join(words)}); COMP_CWORD={len(words) - 1}"
        call = f"_infermux infermux {words[-1]} {words[-2]}; echo ${{COMPREPLY[*]}}"
        return subprocess.check_output(["bash"], input=f"{script}\n{line}; {call}", text=True).split()

    assert complete("infermux", "tri") == ["tritonserver"]
    assert complete("infermux", "serve", "--http-p") == ["--http-port"]
    assert complete("infermux", "tensorflow_model_server", "--model_b") == ["--model_base_path"]
    assert all("latency-target" in run("completions", shell).stdout for shell in ("zsh", "fish"))


@pytest.mark.parametrize("words", [["--no-such-flag"], ["check", "absent"]])
def test_a_terminal_gets_colour_unless_it_is_refused(words):
    def shown(**variables):
        return on_terminal(*words, env={"TERM": "xterm", **variables})[1]

    assert "\x1b[" in shown()
    assert "error: " in shown(NO_COLOR="1") and "\x1b" not in shown(NO_COLOR="1")
    assert "\x1b" not in run(*words).stdout


def test_a_long_load_shows_progress(repository, start, tmp_path):
    tensors = "input {name: 'x' data_type: TYPE_FP32 dims: 1} output {name: 'y' data_type: TYPE_FP32 dims: 1}"
    repository.add("slow", SLOW, tensors)
    server = start("serve", repository, cwd=tmp_path, wait=None)
    wait_until(lambda: re.search(r"still loading slow after \d+ s; 0 of 1 done", server.log))
    (tmp_path / "go").touch()
    server.wait_for("/v2/health/ready")


SERVERS = {
    "serve .": "--http-port --grpc-port --metrics-port",
    "tritonserver --model-repository=. --http-address=127.0.0.1 --grpc-address=127.0.0.1": (
        "--http-port --grpc-port --metrics-port"
    ),
    "tensorflow_model_server --host=127.0.0.1 --model_base_path=/absent": "--port --rest_api_port",
    "bentoml serve service:S --host=127.0.0.1": "--port",
}


@pytest.mark.parametrize(
    ("command", "flag"), [(key, flag) for key in SERVERS for flag in SERVERS[key].split()]
)
def test_a_port_in_use_is_named_with_its_flag(tmp_path, command, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        others = SERVERS[command].split()
        ports = [f"{other}={free}" for other, free in zip(others, free_ports(len(others)), strict=True)]
        ended = run(*command.split(), *ports, f"{flag}={port}", cwd=tmp_path, timeout=20)
    assert ended.returncode == 1
    assert f"cannot listen on 127.0.0.1:{port}" in ended.stderr
    assert ended.stderr.endswith(f"choose another with {flag}\n")
