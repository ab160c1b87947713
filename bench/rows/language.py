"""`llama-server` behind infermux, beside the same engine called directly. Both have the same one core.

The first token's time is a median, on a tiny model. The rate is tokens per second of CPU time, on 8
streams, with 15 million random weights.
"""

import json
import os
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bench import language_models
from bench.figures import Figure
from bench.process import HOST, BenchError, Ports, Server, pinned
from bench.rig import Rig, Row

STREAMS = 8
ENGINE_FLAGS = ["--threads", "1", "--parallel", str(STREAMS), "--ctx-size", "2048"]
MODEL, PROMPT = "tiny", "Hi"
GREEDY = {"temperature": 0, "ignore_eos": True}
# What fits beside the prompt in one stream's share of the context.
MAX_TOKENS = 200


def _answer(server: Server) -> Any:
    body = {"model": MODEL, "messages": [{"role": "user", "content": PROMPT}], "max_tokens": 2, **GREEDY}
    answer = server.call(
        "/v1/chat/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    return json.loads(answer)["choices"]


def _servers(rig: Rig, model: Path) -> list[Server]:
    """Ours, and the engine alone."""
    engine, ports, settings = language_models.llama_server(), Ports(), rig.folder / "settings.toml"
    settings.write_text(f"models.{MODEL}.engine.args = {json.dumps(ENGINE_FLAGS)}")
    path = f"{engine.parent}{os.pathsep}{os.environ['PATH']}"
    address = ["--host", HOST, "--port", str(ports.http)]
    servers = [
        rig.infermux("serve", model, "--config", settings, env={"PATH": path}),
        rig.start([engine, "--model", model, *address, *ENGINE_FLAGS], ports, ready="/health"),
    ]
    ours, theirs = map(_answer, servers)
    if ours != theirs:
        raise BenchError(f"the answers differ: {ours} and {theirs}")
    return servers


def _chat(rig: Rig, server: Server, *, streams: int, requests: int, tokens: int) -> Any:
    """The report of `infermux bench`, which first sends one more request as a trial."""
    command: list[str | Path] = [rig.binary, "bench", MODEL, f"--url={server.address}", f"--chat={PROMPT}"]
    parameters = {"max_tokens": tokens, **GREEDY}
    command += [f"--parameter={name}={json.dumps(value)}" for name, value in parameters.items()]
    command += [f"--connections={streams}", f"--requests={requests}", "--warm-up=0", "--json=-"]
    # The engine closes its connection after each stream, unannounced. Both sides then connect alike.
    command += ["--header=Connection: close"]
    done = subprocess.run(pinned(command, rig.load_cpus), capture_output=True, text=True, check=False)
    report = json.loads(done.stdout or "null")
    if done.returncode or report["output_tokens"] != tokens * requests:
        raise BenchError(f"some answers were not whole: {done.stdout}{done.stderr}")
    return report


def first_token(rig: Rig) -> list[Figure]:
    """On a tiny model, since a real one's times vary by more than the whole difference."""
    ours, theirs = _servers(rig, language_models.tiny_gguf(rig.folder))

    def milliseconds(server: Server) -> float:
        report = _chat(rig, server, streams=1, requests=50 * rig.seconds, tokens=1)
        return float(report["time_to_first_token_ms"]["p50"])

    added = statistics.median(milliseconds(ours) - milliseconds(theirs) for _ in range(rig.repeats))
    return [Figure("Time added to a chat's first token", "ms", added, at_most=1)]


def token_rate(rig: Rig) -> list[Figure]:
    """Both run at once, and are judged by CPU time, since runs in turn differ by more than 1%.

    The repeats make one long run, so that the kernel's 10 ms ticks do not show.
    """
    servers = _servers(rig, language_models.tiny_gguf(rig.folder, width=512, layers=8))
    tokens = min(4 * rig.seconds * rig.repeats, MAX_TOKENS)

    def rate(server: Server) -> float:
        # This leaves the prompt in each of the engine's slots.
        _chat(rig, server, streams=STREAMS, requests=STREAMS, tokens=2)
        before = server.cpu_seconds()
        _chat(rig, server, streams=STREAMS, requests=STREAMS, tokens=tokens)
        return (STREAMS + 1) * tokens / (server.cpu_seconds() - before)

    with ThreadPoolExecutor() as pool:
        ours, theirs = pool.map(rate, servers)
    return [
        Figure(f"Chat on {STREAMS} streams", "tokens/s", ours, theirs, "llama-server alone", at_least=0.99)
    ]


ROWS = [Row("llm-first-token", first_token), Row("llm-token-rate", token_rate)]
