"""What a row is given: servers that start on their own core, and a fair race between them."""

import contextlib
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from bench.figures import Figure, Rate
from bench.load import Load, Run
from bench.peers import triton
from bench.process import HOST, Ports, Server, Words


@dataclass
class Rig:
    """Lasts for one row; then its servers stop and `folder` is deleted."""

    binary: Path
    floor_binary: Path
    folder: Path
    seconds: int
    repeats: int
    server_cpus: Sequence[int]
    load_cpus: Sequence[int]
    #: Another build of infermux, for the rows that compare with one.
    baseline: Path | None = None
    #: Every core that the command was given, for the rows that take more than one.
    all_cpus: Sequence[int] = ()
    servers: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    def on_two_cores(self) -> "Rig":
        """For a heavy model, whose load takes about 1% of a core and may share one of the server's."""
        return replace(self, server_cpus=self.all_cpus[:2])

    def start(
        self,
        command: Words,
        ports: Ports,
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        ready: str = "/v2/health/ready",
    ) -> Server:
        """Any server, whose `command` makes it listen on `ports`."""
        server = Server(command, ports, cpus=self.server_cpus, env=env, cwd=cwd, ready=ready)
        return self.servers.enter_context(server)

    def infermux(
        self,
        command: str,
        *arguments: str | Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        binary: Path | None = None,
    ) -> Server:
        """One of our commands, with this interpreter's packages at hand."""
        ports = Ports()
        listeners = {
            "serve": [f"--host={HOST}", *ports.flags()],
            "tritonserver": ports.triton_flags(),
            "tensorflow_model_server": [
                f"--host={HOST}",
                f"--rest_api_port={ports.http}",
                f"--port={ports.grpc}",
            ],
            "bentoml": [f"--host={HOST}", f"--port={ports.http}"],
        }[command]
        env = {"VIRTUAL_ENV": sys.prefix, **(env or {})}
        return self.start([binary or self.binary, command, *arguments, *listeners], ports, env=env, cwd=cwd)

    def triton(self, repository: Path, *flags: str, env: Mapping[str, str] | None = None) -> Server:
        return self.servers.enter_context(triton.start(repository, *flags, cpus=self.server_cpus, env=env))

    def floor(self) -> Server | None:
        """A bare HTTP server with a constant answer, if it has been built."""
        if not self.floor_binary.is_file():
            print(f"no floor: {self.floor_binary} has not been built", file=sys.stderr)
            return None
        ports = Ports()
        return self.start([self.floor_binary, f"{HOST}:{ports.http}"], ports)

    def measure(self, load: Load, seconds: int) -> tuple[Run, float]:
        """One run, and the CPU seconds that the server spent on it."""
        before = load.server.cpu_seconds()
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            run = load.run(seconds, self.load_cpus, Path(scratch))
        spent = load.server.cpu_seconds() - before
        # This also waits out the requests that the run left behind, which would slow the next server.
        load.verify()
        return run, spent

    def race(self, loads: Mapping[str, Load]) -> dict[str, Rate]:
        """Warms each server up, and then runs them in turn, so that a noisy spell falls on all alike."""
        for load in loads.values():
            load.verify()
            self.measure(load, 1)
        rounds = [[self.measure(load, self.seconds) for load in loads.values()] for _ in range(self.repeats)]
        return _rates(list(loads), rounds)

    def race_at_once(self, loads: Mapping[str, Load]) -> dict[str, Rate]:
        """Runs the servers on their core together, and gives each one's requests per second of its CPU time.

        All meet the same noise, so this resolves the few percent between two builds or settings.
        """

        def measure(load: Load) -> tuple[Run, float]:
            run, spent = self.measure(load, self.seconds)
            return Run(run.requests, spent), spent

        with ThreadPoolExecutor(len(loads)) as pool:
            _warm_up, *rounds = (list(pool.map(measure, loads.values())) for _ in range(1 + self.repeats))
        return _rates(list(loads), rounds)


def _rates(names: Sequence[str], rounds: Sequence[Sequence[tuple[Run, float]]]) -> dict[str, Rate]:
    return {
        name: Rate(
            runs=[run.requests / run.seconds for run, _ in turns],
            cpu_microseconds=1e6 * sum(spent for _, spent in turns) / sum(run.requests for run, _ in turns),
        )
        for name, turns in zip(names, zip(*rounds, strict=True), strict=True)
    }


@dataclass(frozen=True)
class Row:
    name: str
    run: Callable[[Rig], Sequence[Figure]]
