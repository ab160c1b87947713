"""A native run that is stuck fails liveness, however that is asked."""

import grpc
import numpy as np
from onnx import helper

from harness import wait_until
from harness.graphs import model, node, value
from harness.inference import send

SERVICE = """
import infermux

@infermux.service(workers=1)
class Idle:
    @infermux.api
    def ping(self) -> str:
        return "pong"
"""
ROUTES = ["/v2/health/live", "/_infermux/live", "/livez", "/healthz"]
SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"


def spinning():
    """Counts to `turns`."""
    state = [value("goes_on", bool, []), value("count", np.int64, [1])]
    following = [value("still", bool, []), value("next", np.int64, [1])]
    steps = [node("Identity", ["goes_on"], ["still"]), node("Add", ["count", "one"], ["next"])]
    body = helper.make_graph(steps, "turn", [value("turn", np.int64, []), *state], following)
    loop = node("Loop", ["turns", "true", "zero"], ["y"], body=body)
    constants = {"true": True, "zero": np.int64([0]), "one": np.int64([1])}
    return model([loop], [value("turns", np.int64, [1])], [value("y", np.int64, [1])], constants)


def verdicts(server, client):
    with grpc.insecure_channel(server.grpc_address) as channel:
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        names = [bytes([10, len(name)]) + name for name in (b"", b"liveness", b"spin")]
        by_grpc = [{SERVING: True, NOT_SERVING: False}[check(name)] for name in names]
    return {*(server.get(route).ok for route in ROUTES), client.is_server_live(), *by_grpc}


def test_liveness_fails_for_as_long_as_a_run_is_past_its_limit(start, repository, tmp_path):
    for name in ("spin", "patient"):
        repository.add(name, spinning())
    (tmp_path / "idle.py").write_text(SERVICE)
    (tmp_path / "settings.toml").write_text("models.patient.stuck_run_secs = 0")
    flags = ["--stuck-run-secs=0.05", "--config=settings.toml", "--exit-timeout-secs=0"]
    server = start("serve", repository, "idle:Idle", *flags, cwd=tmp_path)
    client = server.grpc_client()

    def spin(name, turns):
        return send(client, name, {"turns": np.int64([turns])})

    for name, expected in (("patient", {True}), ("spin", {True, False})):
        slow, seen = spin(name, 500_000), set()
        while not slow.done():
            seen.add(client.is_server_live())
        assert slow.result()["y"] == 500_000
        wait_until(lambda: verdicts(server, client) == {True})
        assert seen | {True} == expected

    endless = spin("spin", 2**62)
    wait_until(lambda: not client.is_server_live())
    assert verdicts(server, client) == {False} and not endless.done()
    assert server.log.count("a run is stuck") == 2
    assert server.stop() == 0
