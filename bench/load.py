"""Closed-loop load from `wrk`, `h2load` and `grpcio`. A run in which any request fails gives no figure."""

import contextlib
import functools
import re
import struct
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import grpc

from bench.peers.install import tool
from bench.process import BenchError, Server, pinned

Check = Callable[[bytes], bool]

# Without a `request` function, wrk repeats what `wrk.format` gave it and never calls into Lua again.
WRK_SCRIPT = """
local requests, turn = {}, 0
function init(files)
  for index, file in ipairs(files) do
    local handle = assert(io.open(file, "rb"))
    requests[index] = handle:read("*a")
    handle:close()
  end
  wrk.format = function() return requests[1] end
end
"""
WRK_IN_TURN = """
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
"""
WRK_REPORT = """
function done(summary)
  local e = summary.errors
  print("result", summary.requests, summary.duration, e.connect + e.read + e.write + e.status + e.timeout)
end
"""


@dataclass(frozen=True)
class Run:
    requests: int
    seconds: float


class Load(Protocol):
    @property
    def server(self) -> Server: ...

    def verify(self) -> None:
        """Raises unless the server's answer is right."""

    def run(self, seconds: int, cpus: Sequence[int], scratch: Path) -> Run: ...


def _numbers(command: list[str], pattern: str) -> list[float]:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if not (found := re.search(pattern, done.stdout, re.DOTALL)):
        raise BenchError(f"the load generator failed:\n{done.stdout[-1000:]}{done.stderr[-1000:]}")
    return [float(number) for number in found.groups()]


@dataclass(frozen=True)
class Http:
    """POSTs `body` to `path`. Given a list of either, it takes them in turn. `check` judges an answer."""

    server: Server
    path: str | Sequence[str]
    body: bytes | Sequence[bytes]
    check: Check
    connections: int = 64
    headers: Mapping[str, str] = field(default_factory=lambda: {"Content-Type": "application/json"})

    def _requests(self) -> list[tuple[str, bytes]]:
        paths = [self.path] if isinstance(self.path, str) else self.path
        bodies = [self.body] if isinstance(self.body, bytes) else self.body
        return [(path, body) for path in paths for body in bodies]

    def verify(self) -> None:
        for path, body in self._requests():
            if not self.check(answer := self.server.call(path, body, self.headers)):
                raise BenchError(f"wrong answer from {path}: {answer[:500]!r}")

    def run(self, seconds: int, cpus: Sequence[int], scratch: Path) -> Run:
        files = []
        for index, (path, body) in enumerate(self._requests()):
            headers = {"Host": self.server.address, "Content-Length": len(body), **self.headers}
            lines = [f"POST {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
            files.append(scratch / f"request-{index}")
            files[-1].write_bytes("\r\n".join([*lines, "", ""]).encode() + body)
        script = scratch / "load.lua"
        script.write_text(WRK_SCRIPT + (WRK_IN_TURN if len(files) > 1 else "") + WRK_REPORT)
        wrk = tool("wrk", "install the package `wrk`")
        options = [f"-t{min(len(cpus), self.connections)}", f"-c{self.connections}", f"-d{seconds}s", "-T60s"]
        command = pinned([wrk, *options, "-s", script, f"http://{self.server.address}", "--", *files], cpus)
        requests, microseconds, failures = _numbers(command, r"result\t(\d+)\t(\d+)\t(\d+)")
        if failures or not requests:
            raise BenchError(f"{failures:.0f} requests failed, of {requests:.0f}")
        return Run(int(requests), microseconds / 1e6)


@dataclass(frozen=True)
class Grpc:
    """Sends an encoded `message` to `method`, as in `/package.Service/Method`. `check` judges the reply."""

    server: Server
    method: str
    message: bytes
    check: Check
    connections: int = 64

    @contextlib.contextmanager
    def connect(self) -> Iterator[Callable[[], bytes]]:
        """A function that makes the call with `grpcio`, on a connection of its own."""
        options = [
            ("grpc.max_receive_message_length", -1),
            ("grpc.enable_http_proxy", 0),
            ("grpc.use_local_subchannel_pool", 1),
        ]
        with grpc.insecure_channel(self.server.grpc_address, options) as channel:
            try:
                yield functools.partial(channel.unary_unary(self.method), self.message, timeout=120)
            except grpc.RpcError as error:
                raise BenchError(f"{self.method} failed: {error}\n{self.server.describe()}") from None

    def _reply(self) -> bytes:
        with self.connect() as call:
            return call()

    def verify(self) -> None:
        if not self.check(reply := self._reply()):
            raise BenchError(f"wrong answer from {self.method}: {reply[:500]!r}")

    def run(self, seconds: int, cpus: Sequence[int], scratch: Path) -> Run:
        prefix = struct.pack(">BI", 0, len(self.message))
        (scratch / "message").write_bytes(prefix + self.message)
        h2load = tool("h2load", "install the package `nghttp2-client`")
        options = [f"-t{min(len(cpus), self.connections)}", f"-c{self.connections}", f"-D{seconds}"]
        options += ["-Hcontent-type: application/grpc", "-Hte: trailers", f"-d{scratch / 'message'}"]
        command = pinned([h2load, *options, f"http://{self.server.grpc_address}{self.method}"], cpus)
        requests, failures, data = _numbers(command, r"(\d+) succeeded, (\d+) failed.*\((\d+)\) data")
        # A gRPC error is an HTTP 200 with no data, so only the bytes received show it.
        expected = requests * (len(prefix) + len(self._reply()))
        if failures or not requests or data < 0.98 * expected:
            raise BenchError(
                f"{failures:.0f} calls failed, of {requests:.0f}; {data:.0f} of {expected:.0f} bytes came"
            )
        return Run(int(requests), seconds)


class Grpcio(Grpc):
    """Calls with the library under `tritonclient`, from this process, which is on the load's cores."""

    def run(self, seconds: int, cpus: Sequence[int], scratch: Path) -> Run:
        def client(_: int) -> int:
            with self.connect() as call:
                calls = 0
                while time.perf_counter() < started + seconds:
                    call()
                    calls += 1
                return calls

        started = time.perf_counter()
        with ThreadPoolExecutor(self.connections) as pool:
            return Run(sum(pool.map(client, range(self.connections))), time.perf_counter() - started)
