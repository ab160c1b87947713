"""WebSocket routes of a mounted application."""

import contextlib
import random
import shutil
import time
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from harness import wait_until

SECRET = "0123456789abcdef"


@pytest.fixture(scope="module", params=["alias", "installed"])
def server(request, module_serve):
    env = {"WORKERS": 2 if request.param == "alias" else 1}
    return module_serve(request.param, "talking:Talking", env=env)


def talk(server, path, headers=None, **options):
    url = f"ws://{server.address}/app{path}"
    return connect(url, additional_headers=headers, proxy=None, max_size=None, open_timeout=60, **options)


def reply(socket, text):
    socket.send(text)
    return socket.recv(60)


def closing(socket):
    with pytest.raises(ConnectionClosed) as closed:
        socket.recv(60)
    return closed.value.rcvd.code, closed.value.rcvd.reason


def refusal(server, path, headers=None):
    with pytest.raises(InvalidStatus) as refused, talk(server, path, headers):
        pass
    return refused.value.response


def wait_for_event(server, event):
    def has_happened():
        with contextlib.suppress(FileNotFoundError):
            return event in server.events()

    wait_until(has_happened, what=event)


def test_messages_pass_both_ways_in_order(server):
    generator = random.Random(5)
    with talk(server, "/chat/hall", subprotocols=["v2", "v1"]) as socket:
        assert socket.subprotocol == "v2"
        assert reply(socket, ["gr", "üße"]).split()[::2] == ["hall", "GRÜSSE"]
        assert socket.ping().wait(60)
        messages = [generator.randbytes(size) for size in (0, 1, 126, 70_000, 5 << 20, 3)]
        for message in messages:
            socket.send(message)
        assert [socket.recv(60) for _ in messages] == messages
        socket.close(4000, "done")
    assert socket.close_code == 4000
    wait_for_event(server, "hall left 4000 done")


def test_each_stays_with_its_worker_and_holds_no_place_and_no_timeout(server):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(talk(server, f"/chat/{number}")) for number in range(60)]
        first = [reply(socket, "a") for socket in sockets]
        assert [answer.split()[0] for answer in first] == [str(number) for number in range(60)]
        assert server.post("/shout", json={"text": "a"}).text == "A"
        if server.mode == "alias":
            time.sleep(6)  # Past the timeout, and the limit on a worker's silence.
        assert [reply(socket, "a") for socket in sockets] == first


def test_the_application_closes_it_or_fails(server):
    with talk(server, "/chat/a") as socket:
        socket.send("bye")
        assert closing(socket) == (4001, "as you wish")
    with talk(server, "/chat/a") as socket:
        socket.send("raise")
        assert closing(socket) == (1011, "")
    server.wait_for_log("secret detail")


def test_middleware_the_application_and_the_guard_refuse_handshakes(server):
    assert refusal(server, "/chat/a", {"x-user": "banned"}).status_code == 403
    assert refusal(server, "/absent").status_code == 403
    denied = refusal(server, "/private")
    assert (denied.status_code, denied.body) == (402, b"members only")
    foreign = refusal(server, "/chat/a", {"origin": "https://site.test"})
    assert foreign.status_code == 403 and b"--cors-origin" in foreign.body
    with talk(server, "/chat/a", {"origin": server.url}) as socket:
        assert reply(socket, b"own page") == b"own page"
    old = server.get("/app/chat/a", headers={"upgrade": "websocket", "connection": "upgrade"})
    assert (old.status_code, old.headers["sec-websocket-version"]) == (400, "13")


def test_a_message_over_the_limit_closes_it(server):
    with talk(server, "/chat/large") as socket:
        with contextlib.suppress(ConnectionClosed):
            socket.send([bytes(9 << 20)] * 2)
        code, reason = closing(socket)
    assert code == 1009 and str(16 << 20) in reason


def test_an_application_that_never_reads_is_ended_when_its_client_leaves(server):
    with talk(server, "/flood", close_timeout=0) as socket:
        assert len(socket.recv(60)) == 1 << 16
    wait_for_event(server, "flood ended")


def test_it_needs_a_key_for_as_long_as_it_is_open(serve, tmp_path):
    keys = tmp_path / "keys.toml"
    keys.write_text(f'[keys.web]\nsecret = "{SECRET}"\nscopes = ["infer"]\nrate = 20\nburst = 1\n')
    server = serve("alias", "talking:Talking", f"--api-keys={keys}")
    assert refusal(server, "/chat/a").status_code == 401
    with talk(server, "/chat/a", {"x-api-key": SECRET}) as socket:
        started = time.monotonic()
        assert [reply(socket, b"x") for _ in range(11)] == [b"x"] * 11
        assert time.monotonic() - started >= 0.45
        keys.write_text(f'[keys.other]\nsecret = "{SECRET[::-1]}"\nscopes = ["infer"]\n')
        assert closing(socket) == (1008, "the API key no longer admits this WebSocket")


def test_a_workers_death_a_reload_and_a_stop_close_it_in_good_order(serve, tmp_path):
    source = Path(shutil.copy(Path(__file__).with_name("services") / "talking.py", tmp_path))
    server = serve("alias", "talking:Talking", "--reload", "--drain-delay-secs=0", folder=tmp_path)
    with talk(server, "/chat/a") as socket:
        socket.send("die")
        assert closing(socket)[0] == 1011
    server.wait_for("/readyz")
    with talk(server, "/chat/reload") as socket:
        source.write_text(source.read_text().replace("upper", "title"))
        assert closing(socket)[0] == 1012
    with talk(server, "/chat/stop") as socket:
        assert reply(socket, "slow") == "working"
        server.process.terminate()
        assert socket.recv(60).endswith("Slow")
        assert closing(socket)[0] == 1012
    assert server.process.wait(30) == 0
    assert server.events() == ["reload left 1012", "stop left 1012"]
