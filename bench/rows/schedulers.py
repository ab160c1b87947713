"""Ensembles, sequences and the response cache, each around the tiny model."""

import itertools
import json

from bench import tiny
from bench.figures import Figure, speedup
from bench.load import Check, Http
from bench.process import BenchError, Server
from bench.rig import Rig, Row

SEQUENCES = 64
SEQUENCE_BATCHING = "sequence_batching { max_sequence_idle_microseconds: 600000000 %s }"
RUNNING_SUM = tiny.graph("""
    sum (float[n, 4] INPUT0, float[n, 4] BEFORE) => (float[n, 4] OUTPUT0, float[n, 4] AFTER) {
        AFTER = Add(INPUT0, BEFORE)
        OUTPUT0 = Identity(AFTER)
    }""")
STATE = """state {
    input_name: "BEFORE" output_name: "AFTER" data_type: TYPE_FP32 dims: 4
    initial_state { name: "zero" data_type: TYPE_FP32 dims: 4 zero_data: true }
}"""


def ensemble(rig: Rig) -> list[Figure]:
    steps = "".join(
        f"""step {{
            model_name: "step{index}" model_version: -1
            input_map {{ key: "INPUT0" value: "{source}" }} output_map {{ key: "OUTPUT0" value: "{target}" }}
        }}"""
        for index, (source, target) in enumerate(itertools.pairwise(["INPUT0", "a", "b", "OUTPUT0"]))
    )
    ours, theirs = rig.folder / "ours", rig.folder / "triton"
    for index in range(3):
        tiny.write_model(ours, f"step{index}", model=tiny.ADD_ONE)
        tiny.write_echo(theirs, f"step{index}")
    for repository in (ours, theirs):
        tiny.write_model(
            repository, "chain", f'platform: "ensemble" {tiny.TENSORS} ensemble_scheduling {{ {steps} }}'
        )
    loads = {
        "infermux": tiny.load(rig.infermux("serve", ours, tiny.EMBEDDED), ["chain"], 3),
        "Triton": tiny.load(rig.triton(theirs), ["chain"], 0),
    }
    return [speedup("Ensemble of three tiny models", rig.race(loads), "Triton", 3.5)]


def _is_a_running_sum(answer: bytes) -> bool:
    sums = tiny.output(answer)
    return sums[0] > 1 and sums == [sums[0] * value for value in tiny.VALUES]


def _interleaved(server: Server, check: Check) -> Http:
    path, ids = "/v2/models/steps/infer", range(1, SEQUENCES + 1)
    for sequence in ids:
        server.call(path, tiny.body(sequence_id=sequence, sequence_start=True))
    return Http(server, path, [tiny.body(sequence_id=sequence) for sequence in ids], check)


def sequences(rig: Rig) -> list[Figure]:
    """We keep a running sum for each sequence; Triton's echo keeps no state."""
    ours = tiny.write_model(
        rig.folder / "ours", "steps", tiny.TENSORS + SEQUENCE_BATCHING % STATE, RUNNING_SUM
    )
    oldest = f"oldest {{ max_candidate_sequences: {SEQUENCES} }}"
    direct = tiny.write_echo(rig.folder / "direct", "steps", SEQUENCE_BATCHING % "")
    in_order = tiny.write_echo(rig.folder / "oldest", "steps", SEQUENCE_BATCHING % oldest)
    rates = rig.race(
        {
            "infermux": _interleaved(rig.infermux("serve", ours, tiny.EMBEDDED), _is_a_running_sum),
            "Triton, direct": _interleaved(rig.triton(direct), tiny.adds(0)),
            "Triton, oldest": _interleaved(rig.triton(in_order), tiny.adds(0)),
        }
    )
    faster = max(rates.keys() - {"infermux"}, key=lambda name: rates[name].per_second)
    return [speedup(f"{SEQUENCES} interleaved sequences", rates, faster, 3)]


def cache_hits(rig: Rig) -> list[Figure]:
    settings, flag = (
        "dynamic_batching {} response_cache { enable: true }",
        "--cache-config=local,size=1048576",
    )
    ours = tiny.write_model(rig.folder / "ours", "tiny", tiny.TENSORS + settings, tiny.ADD_ONE)
    theirs = tiny.write_echo(rig.folder / "triton", "tiny", settings)
    our_server = rig.infermux("tritonserver", f"--model-repository={ours}", flag, tiny.EMBEDDED)
    loads = {
        "infermux": tiny.load(our_server, ["tiny"], 1),
        "Triton": tiny.load(rig.triton(theirs, flag), ["tiny"], 0),
    }
    rates = rig.race(loads)
    for name, load in loads.items():
        counts = json.loads(load.server.call("/v2/models/tiny/stats"))["model_stats"][0]["inference_stats"]
        if counts["cache_hit"]["count"] < 0.99 * counts["success"]["count"]:
            raise BenchError(f"{name} did not answer from its cache: {counts}")
    return [speedup("Cache hits", rates, "Triton", 3.5)]


ROWS = [Row("ensemble", ensemble), Row("sequences", sequences), Row("cache", cache_hits)]
