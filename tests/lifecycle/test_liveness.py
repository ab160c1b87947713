"""A native run that will not stop fails liveness, however that is asked."""

import grpc
import numpy as np

from harness import graphs, wait_until
from harness.inference import refused, send
from harness.stand_in_gpus import StandInGpus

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


def verdicts(server, client):
    with grpc.insecure_channel(server.grpc_address) as channel:
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        names = [bytes([10, len(name)]) + name for name in (b"", b"liveness", b"spin")]
        by_grpc = [{SERVING: True, NOT_SERVING: False}[check(name)] for name in names]
    return {*(server.get(route).ok for route in ROUTES), client.is_server_live(), *by_grpc}


def test_liveness_fails_for_as_long_as_a_run_will_not_stop(start, repository, tmp_path):
    gpus = StandInGpus(tmp_path)
    for name in ("spin", "patient"):
        repository.add(name, graphs.add_constant(1), "instance_group { kind: KIND_GPU gpus: 0 }")
    (tmp_path / "idle.py").write_text(SERVICE)
    (tmp_path / "settings.toml").write_text("models.patient.stuck_run_secs = 0")
    flags = ["--stuck-run-secs=0.05", "--config=settings.toml", "--exit-timeout-secs=0"]
    server = start("serve", repository, "idle:Idle", *flags, cwd=tmp_path, env=gpus.runtimes)
    client, x = server.grpc_client(), {"x": np.zeros((1, 4), np.float32)}

    # The stand-in heeds no signal while it holds a run.
    with gpus.runs_held():
        patient, stuck = send(client, "patient", x), send(client, "spin", x)
        wait_until(lambda: not client.is_server_live())
        assert verdicts(server, client) == {False} and not stuck.done()
        server.wait_for_log("a run is stuck")
    assert (patient.result()["y"] == 1).all()
    with refused("DEADLINE_EXCEEDED", "--stuck-run-secs"):
        stuck.result()
    assert verdicts(server, client) == {True}
    assert server.log.count("a run is stuck") == 1

    with gpus.runs_held():
        stuck = send(client, "spin", x)
        wait_until(lambda: not client.is_server_live())
        assert server.stop() == 0
