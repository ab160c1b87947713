"""Load from `infermux bench`, for open loops and for runs that must wait for their last answer."""

import json
import subprocess
from typing import Any

from bench.process import BenchError, Server, pinned
from bench.rig import Rig

Report = dict[str, Any]
GRPC = "--protocol=grpc"


def start(rig: Rig, server: Server, model: str, *flags: str) -> "subprocess.Popen[str]":
    address = server.grpc_address if GRPC in flags else server.address
    command = [str(rig.binary), "bench", model, f"--url={address}", "--warm-up=0", "--json=-", *flags]
    pipe = subprocess.PIPE
    return subprocess.Popen(pinned(command, rig.load_cpus), stdout=pipe, stderr=pipe, text=True)


def finish(process: "subprocess.Popen[str]") -> Report:
    """A run in which any request fails gives no report. A refusal is not a failure."""
    output, errors = process.communicate()
    if process.returncode:
        raise BenchError(f"infermux bench failed: {errors or json.loads(output)['error_messages']}")
    return dict(json.loads(output))


def run(rig: Rig, server: Server, model: str, *flags: str) -> Report:
    return finish(start(rig, server, model, *flags))
