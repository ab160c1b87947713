"""Three replicas of one bucket, behind the HAProxy configuration that we ship, drop no request."""

import csv
import itertools
import signal
import time

import numpy as np
import pytest
import requests
from tfserving.client import PredictRequest, prediction_service_pb2_grpc, tensor

from harness import ROOT, free_ports, wait_until
from harness.calls import TIMEOUT, Grpc, Http, Load
from harness.graphs import add_constant
from harness.programs import Daemon, from_debian
from harness.server import HOST
from harness.stores import isolated
from harness.traffic import rows
from scheduling.stateful import PATIENT, SUMMING, summing


class HAProxy(Daemon):
    def __init__(self, folder, replicas):
        self.http, self.grpc, self.status = (f"{HOST}:{port}" for port in free_ports(3))
        env = {"PROXY_HTTP": self.http, "PROXY_GRPC": self.grpc, "PROXY_STATUS": self.status}
        env |= {f"REPLICA_{number}": replica.address for number, replica in enumerate(replicas, 1)}
        command = [from_debian("haproxy"), "-db", "-f", ROOT / "deploy" / "haproxy.cfg"]
        super().__init__(folder, command, self.has_all, env)

    def servers(self):
        with requests.Session() as session:
            session.trust_env = False
            table = csv.DictReader(session.get(f"http://{self.status}/;csv", timeout=30).text.splitlines())
        return [row for row in table if row["svname"].startswith("replica")]

    def has_all(self):
        return [(row["status"], row["check_status"][-4:]) for row in self.servers()] == [("UP", "L7OK")] * 6


class Clients:
    """Version N of `add` adds 1000 N, and no two requests are the same, so each has one right answer."""

    def __init__(self, proxy):
        self.tickets, self.versions = itertools.count(1), []
        self.steps = {"REST": self.rest(Http(proxy.http)), "Predict": self.predict(Grpc(proxy.grpc))}
        for number, (kind, address) in enumerate([(Http, proxy.http), (Grpc, proxy.grpc)] * 2):
            self.steps[f"V2 {kind.__name__} {number}"] = self.infer(kind(address))
            self.steps[f"sequence {kind.__name__} {number}"] = self.sequence(kind(address))

    def rows(self):
        return np.float32([[next(self.tickets), 1, 2, 3]])

    def check(self, x, version, y):
        assert y == (x[0] + 1000 * version).tolist()
        self.versions.append(version)

    def infer(self, client):
        return lambda: self.check(x := self.rows(), *client.infer("add", x))

    def rest(self, client):
        def step():
            x = self.rows()
            (y,) = client.post("/v1/models/add:predict", {"instances": x.tolist()})["predictions"]
            self.check(x, y[1] // 1000, y)

        return step

    def predict(self, client):
        stub = prediction_service_pb2_grpc.PredictionServiceStub(client.channel)

        def step():
            x = self.rows()
            inputs = {"x": tensor("FLOAT", x.shape, float_val=x[0])}
            answer = stub.Predict(PredictRequest(model_spec={"name": "add"}, inputs=inputs), TIMEOUT)
            self.check(x, answer.model_spec.version.value, list(answer.outputs["y"].float_val))

        return step

    def sequence(self, client):
        def step():
            ticket = next(self.tickets)
            for count in range(1, 9):
                marks = {"sequence_id": ticket, "sequence_start": count == 1, "sequence_end": count == 8}
                _, y = client.infer("sum", np.int32([[ticket]]), {"sequence-id": str(ticket)}, **marks)
                assert y == [ticket * count]
                time.sleep(0.05)

        return step


def has_answered(replica):
    models = replica.get("/v2/models/stats").json()["model_stats"]
    return sum(model["inference_stats"]["success"]["count"] >= 8 for model in models) == 2


@pytest.mark.timeout(300)
def test_a_rollout_and_a_rolling_restart_fail_no_request(start, seaweedfs, tmp_path):
    stored = seaweedfs.folder()
    stored.put({"add/1/model.onnx": add_constant(1000), "sum/1/model.onnx": summing()})
    stored.put({"sum/config.pbtxt": SUMMING % (PATIENT, "zero_data: true")})

    def replica(number, **options):
        # Two share a cache, as on one machine.
        env = isolated(tmp_path / str(number // 2), **seaweedfs.variables)
        return start("serve", stored.url, "--onnx-engine=embedded", "--poll-secs=1", env=env, **options)

    replicas = [replica(number) for number in range(3)]
    with HAProxy(tmp_path, replicas) as proxy:
        clients = Clients(proxy)
        with Load(clients.steps, pause=0.01) as load:

            def wait_for(condition, what):
                wait_until(lambda: load.failures or time.sleep(0.1) or condition(), 60, what)
                assert not load.failures, "\n".join(load.failures[:5])

            wait_for(lambda: all(map(has_answered, replicas)), "every replica to have answered")
            stored.put({"add/2/model.onnx": add_constant(2000)})
            wait_for(lambda: all(rows(r, "add")[1]["state"] == "unloaded" for r in replicas), "the rollout")
            rolled_out = len(clients.versions) + len(clients.steps)

            for number, old in enumerate(replicas):
                assert old.stop(signal.SIGTERM) == 0
                assert "WARN" not in old.log and "ERROR" not in old.log, old.log
                new = replica(number, ports=old.ports)
                wait_for(lambda new=new: proxy.has_all() and has_answered(new), "the new replica to answer")

        assert not load.failures, "\n".join(load.failures[:5])
        assert set(load.done) == set(clients.steps)
        assert clients.versions[0] == 1 and set(clients.versions[rolled_out:]) == {2}
        # Nor did the proxy hide a failure by trying again.
        counters = ("econ", "eresp", "wretr", "wredis", "hrsp_4xx", "hrsp_5xx")
        assert {row[counter] for row in proxy.servers() for counter in counters} == {"0"}, proxy.servers()
        print(dict(load.done))
