"""The same requests, to this server and to `mlflow models serve`."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from bench.process import HOST
from harness import free_ports, wait_until
from mlflow_models.answers import assert_agrees, invoke
from mlflow_models.folders import IN_PYTHON, NATIVE, QUIET

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def names():
    return NATIVE + IN_PYTHON


@contextlib.contextmanager
def mlflow_serve(model, folder):
    (port,), programs = free_ports(1), Path(sys.executable).parent
    command = [
        programs / "mlflow",
        "models",
        "serve",
        "-m",
        model,
        "--env-manager=local",
        "-h",
        HOST,
        "-p",
        str(port),
    ]
    environment = {**os.environ, **QUIET, "PATH": f"{programs}:{os.environ['PATH']}"}
    process = subprocess.Popen(command, env=environment, cwd=folder, start_new_session=True)
    with requests.Session() as session:
        session.trust_env = False

        def call(method, path, **options):
            return session.request(method, f"http://{HOST}:{port}{path}", timeout=60, **options)

        def is_ready():
            assert process.poll() is None, "mlflow exited"
            with contextlib.suppress(requests.ConnectionError):
                return call("GET", "/ping").ok

        try:
            wait_until(is_ready, 180, "mlflow")
            yield call
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@pytest.mark.parametrize("name", NATIVE + IN_PYTHON)
def test_both_servers_give_the_same_answers(server, folder, cases, tmp_path, name):
    def seen(answer):
        return answer.status_code, answer.headers["Content-Type"]

    with mlflow_serve(folder / name / "1", tmp_path) as call:
        for title, (content_type, body, _, _) in cases[name].items():
            theirs = call("POST", "/invocations", data=body, headers={"Content-Type": content_type})
            ours = invoke(server, content_type, body, model=name)
            assert_agrees(ours, theirs.status_code, theirs.text, title)
            assert seen(ours) == seen(theirs), title
        for path in "/ping", "/health", "/version":
            ours, theirs = server.get(path), call("GET", path)
            assert (seen(ours), ours.text) == (seen(theirs), theirs.text)
        assert seen(server.get("/invocations")) == seen(call("GET", "/invocations"))


def test_a_signature_of_lists_answers_only_on_invocations(server):
    refused = server.post("/v2/models/nested/infer", json={"inputs": []})
    assert refused.status_code == 400 and "/invocations" in refused.text
