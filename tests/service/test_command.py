"""A service with `cmd` or `__command__` is a proxy to the server that this starts."""

import contextlib
import gzip
import http.client
import os
import signal
import socket
from pathlib import Path

import psutil
import pytest
import requests

from harness import free_ports, run, wait_until

SERVICES = Path(__file__).with_name("services")


def port():
    return {"PORT": free_ports(1)[0]}


@pytest.fixture(scope="module", params=["alias", "installed"])
def server(request, module_serve):
    return module_serve(request.param, "commanded:Hooked", env=port())


def test_a_request_arrives_as_it_was_sent(server):
    options = {"data": gzip.compress(b"body"), "headers": {"x-mine": "1", "content-encoding": "gzip"}}
    seen = server.session.put(server.url + "/a%2Fb?q=%26&q=2", **options).json()
    assert (seen["line"], seen["body"], seen["headers"]["x-mine"]) == ("PUT /a%2Fb?q=%26&q=2", "body", "1")
    assert not {"content-type", "content-encoding"} & seen["headers"].keys()
    for path in "/", "/v1/models", "/v2/health/ready", "/docs":
        assert server.get(path).json()["line"] == f"GET {path}"
    assert server.get("/absent").status_code == 404


def test_an_answer_returns_as_it_was_given_and_its_cookies_are_not_kept(server):
    for _ in range(4):
        answer = requests.get(server.url + "/login", allow_redirects=False, timeout=60)
        assert (answer.status_code, answer.text, dict(answer.cookies)) == (302, "in", {"a": "1", "b": "2"})
    assert "cookie" not in requests.get(server.url + "/who", timeout=60).json()["headers"]


def test_a_path_cannot_climb(server):
    with contextlib.closing(http.client.HTTPConnection(server.address, timeout=60)) as connection:
        connection.request("GET", "/public/%2e%2e/private")
        assert connection.getresponse().status == 400


def test_a_stream_that_breaks_is_cut_off(server):
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        server.get("/broken")


def test_apis_and_probes_stay_the_services_and_one_worker_runs_the_command(server):
    assert server.post("/ask").text == "GET /inside"
    assert server.get("/readyz").text == "\n"
    assert server.events() == ["command started"]


def test_another_sites_page_is_refused(server):
    assert server.post("/run", headers={"origin": "https://site.test"}).status_code == 403


def test_it_needs_a_key_which_the_command_never_sees(serve, tmp_path):
    secret = "0123456789abcdef"
    (tmp_path / "keys.toml").write_text(f'[keys.web]\nsecret = "{secret}"\nscopes = ["infer"]\n')
    server = serve("alias", "commanded:Plain", f"--api-keys={tmp_path}/keys.toml", env=port())
    assert [server.get(path).status_code for path in ("/", "/run", "/v2/health/ready")] == [401] * 3
    assert secret not in server.get("/run", headers={"x-api-key": secret}).text


def test_a_command_that_dies_is_started_again_and_ends_with_a_killed_server(serve):
    server = serve("alias", "commanded:Plain", env=port())
    first = server.get("/").json()["pid"]
    os.kill(first, signal.SIGKILL)
    server.wait_for_log("the command of 'Plain' exited with status -9")
    second = psutil.Process(wait_until(lambda: server.get("/again")).json()["pid"])
    assert second.pid != first

    def has_ended():
        with contextlib.suppress(psutil.NoSuchProcess):
            return second.status() == psutil.STATUS_ZOMBIE
        return True

    server.stop(signal.SIGKILL)
    wait_until(has_ended)


def test_a_stream_is_finished_before_the_command_is_stopped(serve):
    env = port()
    server = serve("alias", "commanded:Plain", "--drain-delay-secs=0", env=env)
    lines = server.get("/stream", stream=True).iter_lines(chunk_size=None)
    assert next(lines) == b"first"
    server.process.terminate()
    server.wait_for_log("stopping")
    requests.get(f"http://127.0.0.1:{env['PORT']}/release", timeout=60)
    assert list(lines) == [b"last"]
    assert (server.process.wait(30), server.events()) == (0, ["command started", "command stopped"])


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Unhealthy", "answers 404 for /absent; name its health route"),
        ("Missing", "`no-such-program`, cannot be started"),
        ("Failing", "exited with status 3 before it was healthy"),
        ("Unset", "'UNSET_VARIABLE', which is not set"),
        ("Plain", "is taken"),
    ],
)
def test_a_command_that_cannot_serve_stops_the_start(tmp_path, name, words):
    env = {**port(), "EVENTS": tmp_path / "events"}
    with socket.create_server(("127.0.0.1", env["PORT"])) if name == "Plain" else contextlib.nullcontext():
        flags = "--bentoml=alias", "--host=127.0.0.1", "--port=0"
        ended = run("bentoml", "serve", f"commanded:{name}", *flags, cwd=SERVICES, env=env)
    assert ended.returncode == 1 and words in ended.stderr
