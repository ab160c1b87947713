"""Follows the README as a newcomer would: outside the checkout, with nothing but its own words.

A Python block is saved under the name in its first line. A comment after a command is a part of its output.
"""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest

from harness import CACHE, ROOT, binary, free_ports, wait_until

README = (ROOT / "README.md").read_text()
SECTIONS = {
    re.sub(r"\[(.*)\]\(.*\)", r"\1", title): text
    for title, text in re.findall(r"^### (.*)\n((?:(?!^##).*\n)*)", README, re.MULTILINE)
}
SERVERS = re.compile(r"infermux (serve|tritonserver|tensorflow_model_server|bentoml serve)")
CPU_BUILDS = {"xgboost": "xgboost-cpu"}
BENTO = """
import bentoml

@bentoml.service
class Shouter:
    @bentoml.api
    def shout(self, text: str) -> str:
        return text.upper()
"""


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


class Terminal:
    """Runs commands in `folder`, with free ports on the loopback address in place of the usual ones."""

    def __init__(self, folder, servers):
        self.folder, self.servers = folder, servers
        self.port, grpc, metrics = free_ports(3)
        hosts = dict.fromkeys(
            ("INFERMUX_HOST", "INFERMUX_HTTP_ADDRESS", "INFERMUX_GRPC_ADDRESS"), "127.0.0.1"
        )
        self.environment = {
            **os.environ,
            **hosts,
            "PATH": os.pathsep.join([str(binary().parent), str(Path(sys.executable).parent), os.defpath]),
            "VIRTUAL_ENV": sys.prefix,
            "NO_PROXY": "localhost",
            "INFERMUX_URL": f"127.0.0.1:{self.port}",
            "INFERMUX_HTTP_PORT": str(self.port),
            "BENTOML_PORT": str(self.port),
            "INFERMUX_GRPC_PORT": str(grpc),
            "INFERMUX_PORT": str(grpc),
            "INFERMUX_STORE_CACHE_DIR": str(CACHE / "hub"),
            "INFERMUX_METRICS_PORT": str(metrics),
        }

    def follow(self, text):
        for code in blocks(text, "python"):
            (self.folder / code.split()[1]).write_text(code)
        for line in "".join(blocks(text, "sh")).splitlines():
            command, _, expected = re.sub(r"\b(8000|8501|3000)\b", str(self.port), line).partition(" # ")
            if command.startswith("pip install"):
                assert all(metadata.version(CPU_BUILDS.get(name, name)) for name in command.split()[2:])
            elif SERVERS.match(command):
                self.start(command)
            else:
                assert expected in self.run(command), command

    def run(self, command):
        options = {"cwd": self.folder, "env": self.environment, "capture_output": True, "text": True}
        done = subprocess.run(command, shell=True, timeout=120, **options)
        assert done.returncode == 0, done
        return done.stdout

    def start(self, command):
        log = self.folder / "server.log"
        with log.open("w") as file:
            options = {"cwd": self.folder, "env": self.environment, "stdout": file, "stderr": file}
            server = subprocess.Popen(f"exec {command}", shell=True, **options)
        self.servers.callback(server.wait)
        self.servers.callback(server.send_signal, signal.SIGINT)
        wait_until(lambda: "Try it" in log.read_text() or server.poll() is not None, 120, command)
        assert server.poll() is None, log.read_text()
        self.run(re.search(r"Try it:\n  (.*)", log.read_text())[1] + " --fail")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Shared, so that the Keras model is exported once."""
    return tmp_path_factory.mktemp("home")


def what_the_reader_has(title, terminal):
    if title == "An existing deployment":
        shutil.copytree(ROOT / "examples/digits/models", terminal.folder / "models")
    elif title == "From TensorFlow Serving" and not (terminal.folder / "ranker").exists():
        (terminal.folder / "export.py").write_text(blocks(SECTIONS["A Keras model"], "python")[0])
        terminal.run("python export.py")
    elif title == "From BentoML":
        (terminal.folder / "service.py").write_text(BENTO)
        (terminal.folder / "bentofile.yaml").write_text('service: "service:Shouter"\n')


@pytest.mark.parametrize("title", SECTIONS)
def test_a_first_five_minutes(home, title):
    assert SERVERS.search(SECTIONS[title])
    with contextlib.ExitStack() as servers:
        terminal = Terminal(home, servers)
        what_the_reader_has(title, terminal)
        terminal.follow(SECTIONS[title])


def test_the_other_commands_are_those_that_other_tests_run():
    """`test_examples.py` runs the demo, and the slow tier's `test_installs.py` both installs."""
    rest = re.sub(r"^### .*\n((?!^##).*\n)*", "", README, flags=re.MULTILINE)
    commands = [line.split("#")[0].split() for line in "".join(blocks(rest, "sh")).splitlines()]
    assert [words[0] for words in commands] == ["pip", "scripts/demo", "scripts/test", "cargo"]
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    listed = re.search(r"has an extra for (.*?)\n\n", README, re.DOTALL)[1]
    assert {*re.findall(r"\w+", commands[0][2]), *re.findall(r"`(\w+)`", listed)} <= extras.keys()
