"""A Python service that does next to nothing, beside BentoML's server and mosec.

It adds 1 to four floats of JSON. BentoML runs it as an async method with no access log, and mosec in
batches with no validation. Memory is the proportional set size of server and worker.
"""

import json
import sys
from pathlib import Path

from bench.figures import Figure, speedup
from bench.load import Http
from bench.peers import install
from bench.process import HOST, Ports, Server
from bench.rig import Rig, Row

VALUES = [1.0, 2.0, 3.0, 4.0]

# Async is BentoML's fastest form: a plain method would cost it a thread hand-off.
BENTOML_SERVICE = """
import bentoml

@bentoml.service(logging={"access": {"enabled": False}})
class Tiny:
    @bentoml.api
    async def predict(self, values: list[float]) -> list[float]:
        return [value + 1 for value in values]
"""

NATIVE_SERVICE = """
import infermux

@infermux.service
class Tiny:
    @infermux.api
    def predict(self, values: list[float]) -> list[float]:
        return [value + 1 for value in values]
"""

# Batching is mosec's fastest form. Unlike ours, it validates nothing.
MOSEC_SERVICE = """
import mosec

class Tiny(mosec.Worker):
    def forward(self, requests):
        return [[value + 1 for value in request["values"]] for request in requests]

if __name__ == "__main__":
    server = mosec.Server()
    server.append_worker(Tiny, max_batch_size=32, max_wait_time=1)
    server.run()
"""


def _load(server: Server, path: str = "/predict") -> Http:
    expected = [value + 1 for value in VALUES]
    return Http(
        server, path, json.dumps({"values": VALUES}).encode(), lambda answer: json.loads(answer) == expected
    )


def beside_bentoml(rig: Rig) -> list[Figure]:
    (rig.folder / "service.py").write_text(BENTOML_SERVICE)
    env = {"BENTOML_HOME": str(rig.folder / "home"), "BENTOML_DO_NOT_TRACK": "true"}
    aliased, installed = (
        rig.infermux("bentoml", "serve", "service:Tiny", f"--bentoml={mode}", env=env, cwd=rig.folder)
        for mode in ("alias", "installed")
    )
    ports = Ports()
    command = [
        Path(sys.prefix, "bin/bentoml"),
        "serve",
        "service:Tiny",
        f"--host={HOST}",
        f"--port={ports.http}",
    ]
    theirs = rig.start([str(word) for word in command], ports, env=env, cwd=rig.folder, ready="/readyz")
    rates = rig.race({"aliased": _load(aliased), "installed": _load(installed), "BentoML": _load(theirs)})

    def against_bentoml(what: str, mode: str, at_least: float) -> Figure:
        return speedup(what, {"infermux": rates[mode], "BentoML": rates["BentoML"]}, "BentoML", at_least)

    memory = aliased.proportional_megabytes(), theirs.proportional_megabytes()
    return [
        against_bentoml("A BentoML service, aliased", "aliased", 25),
        against_bentoml("The same, on the installed BentoML", "installed", 10),
        Figure("Memory, aliased", "MB", *memory, "BentoML", at_most=0.6),
    ]


def beside_mosec(rig: Rig) -> list[Figure]:
    (rig.folder / "native.py").write_text(NATIVE_SERVICE)
    (rig.folder / "peer.py").write_text(MOSEC_SERVICE)
    python = install.environment("mosec-0.9", "mosec>=0.9,<0.10") / "bin/python"
    ports = Ports()
    flags = [
        f"--address={HOST}",
        f"--port={ports.http}",
        "--log-level=error",
        f"--path={rig.folder / 'sockets'}",
    ]
    loads = {
        "infermux": _load(rig.infermux("serve", "native:Tiny", cwd=rig.folder)),
        "mosec": _load(
            rig.start([str(python), "peer.py", *flags], ports, cwd=rig.folder, ready="/"), "/inference"
        ),
    }
    return [speedup("A native service", rig.race(loads), "mosec", 1.5)]


ROWS = [Row("service-bentoml", beside_bentoml), Row("service-mosec", beside_mosec)]
