"""`llama-server` behind infermux, beside the same engine called directly. Each has the server's one core."""

import json
import os
import statistics
import subprocess
from pathlib import Path
from typing import Any

from bench import language_models
from bench.figures import Figure
from bench.process import HOST, BenchError, Ports, Server, pinned
from bench.rig import Rig, Row

STREAMS = 8
ENGINE_FLAGS = ["--threads", "1", "--parallel", str(STREAMS), "--ctx-size", "2048"]
PROMPT = "Tell me a story."


def _race(rig: Rig, model: Path, tokens: int, streams: int, *flags: str) -> list[list[Any]]:
    """The reports of `infermux bench`: ours and the engine's, for each round."""
    engine, ports, settings = language_models.llama_server(), Ports(), rig.folder / "settings.toml"
    settings.write_text(f"models.{model.stem}.engine.args = {json.dumps(ENGINE_FLAGS)}")
    path = f"{engine.parent}{os.pathsep}{os.environ['PATH']}"
    address = ["--host", HOST, "--port", str(ports.http)]
    servers = [
        rig.infermux("serve", model, "--config", settings, env={"PATH": path}),
        rig.start([engine, "--model", model, *address, *ENGINE_FLAGS], ports, ready="/health"),
    ]
    parameters = {"max_tokens": tokens, "temperature": 0, "ignore_eos": True}
    body = json.dumps({"model": model.stem, "messages": [{"role": "user", "content": PROMPT}], **parameters})
    headers = {"Content-Type": "application/json"}
    ours, theirs = (json.loads(it.call("/v1/chat/completions", body.encode(), headers)) for it in servers)
    if ours["choices"] != theirs["choices"]:
        raise BenchError(f"the answers differ: {ours['choices']} and {theirs['choices']}")

    def measure(server: Server) -> Any:
        command: list[str | Path] = [
            rig.binary,
            "bench",
            model.stem,
            "--url",
            server.address,
            "--chat",
            PROMPT,
        ]
        command += [f"--parameter={name}={json.dumps(value)}" for name, value in parameters.items()]
        command += [f"--connections={streams}", "--warm-up=0", "--json=-", *flags]
        # The engine closes its connection after each stream, unannounced. Both sides then connect alike.
        command += ["--header", "Connection: close"]
        done = subprocess.run(pinned(command, rig.load_cpus), capture_output=True, text=True, check=False)
        report = json.loads(done.stdout or "null")
        if done.returncode or report["output_tokens"] != tokens * report["requests"]:
            raise BenchError(f"some answers were not whole: {done.stdout}{done.stderr}")
        return report

    return [[measure(server) for server in servers] for _ in range(rig.repeats)]


def first_token(rig: Rig) -> list[Figure]:
    """On a tiny model, since a real one's times vary by more than the whole difference."""
    rounds = _race(rig, language_models.tiny_gguf(rig.folder), 1, 1, f"--duration={rig.seconds}")
    times = [[report["time_to_first_token_ms"]["p50"] for report in pair] for pair in rounds]
    added = statistics.median(ours - theirs for ours, theirs in times)
    return [Figure("Time added to a chat's first token", "ms", added, at_most=1)]


def token_rate(rig: Rig) -> list[Figure]:
    """One request for each stream, so that none runs on alone after the others."""
    rounds = _race(rig, language_models.smollm_gguf(), 8 * rig.seconds, STREAMS, f"--requests={STREAMS}")
    ours, theirs = (
        statistics.median(pair[side]["output_tokens_per_second"] for pair in rounds) for side in (0, 1)
    )
    return [
        Figure(
            f"SmolLM2-135M, {STREAMS} streams", "tokens/s", ours, theirs, "llama-server alone", at_least=0.99
        )
    ]


ROWS = [Row("llm-first-token", first_token), Row("llm-token-rate", token_rate)]
