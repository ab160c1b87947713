"""Rows a second, one to a request, against the runtime called directly."""

import argparse
import itertools
import json
import os
import statistics

import numpy as np
import tritonclient.http
import tritonclient.utils

from bench import generator
from bench.figures import Figure
from bench.gpu.networks import Network
from bench.gpu.runtimes import Build
from bench.models import rows_per_second
from bench.process import BenchError, Server
from bench.rig import Rig

#: Of the largest value. Kernels for different batch sizes round differently in TF32.
TOLERANCE = 0.02


def direct_rates(
    network: Network, build: Build, options: argparse.Namespace
) -> tuple[dict[int, float], float]:
    """Rows a second at each batch size, and at sizes that vary as a few clients' would."""

    def rate(what: str, *sizes: int) -> float:
        batches = [network.inputs(rows) for rows in sizes]
        for inputs in 2 * batches:
            build.run(inputs)
        turns = itertools.cycle(batches)
        found = rows_per_second(lambda: build.run(next(turns)), options.seconds)
        milliseconds = 1e3 * statistics.mean(sizes) / found
        print(f"    directly, {what}: {milliseconds:.2f} ms a batch, {found:,.0f} rows/s")
        return found

    # A convolution is planned anew at each change of size.
    uneven = rate(f"1 to {options.few_clients} rows by turns", *range(1, options.few_clients + 1))
    rates: dict[int, float] = {}
    for rows in sorted(options.batches):
        try:
            rates[rows] = rate(f"{rows} rows", rows)
        except Exception as error:
            if not rates:
                raise
            print(f"    directly, {rows} rows fail, as on a card too small for them: {error}")
            break
    return rates, uneven


def serve_on_gpu(rig: Rig, name: str, *flags: str) -> Server:
    server = rig.infermux("serve", rig.folder / "models", *flags)
    if json.loads(server.call(f"/v2/models/{name}/config"))["instance_group"][0]["kind"] != "KIND_GPU":
        raise BenchError(f"{name} is not on the GPU: {server.describe()}")
    return server


def verify(server: Server, network: Network, build: Build) -> None:
    x = network.inputs(3)["x"]
    sent = tritonclient.http.InferInput("x", x.shape, tritonclient.utils.np_to_triton_dtype(x.dtype))
    with tritonclient.http.InferenceServerClient(server.address, network_timeout=600) as client:
        answer = client.infer(network.name, [sent.set_data_from_numpy(x)])
    ours, theirs = answer.as_numpy(answer.get_response()["outputs"][0]["name"]), build.run({"x": x})
    if ours.shape != theirs.shape or not np.allclose(ours, theirs, 0, TOLERANCE * np.abs(theirs).max()):
        raise BenchError(f"{network.name} does not answer as {build.runtime} does")


def served_rate(rig: Rig, server: Server, network: Network, clients: int) -> float:
    def counts() -> tuple[int, int]:
        (totals,) = json.loads(server.call(f"/v2/models/{network.name}/stats"))["model_stats"]
        return totals["inference_count"], totals["execution_count"]

    threads = max(1, min(8, clients, len(os.sched_getaffinity(0)) // 3))
    load = [f"--connections={clients}", f"--threads={threads}", f"--duration={rig.seconds}"]
    flags = ["--protocol=binary", *load, *network.flags]
    # In the first run the server settles on a batch size, and the kernels for it are loaded.
    generator.run(rig, server, network.name, *flags)
    before = counts()
    reports = [generator.run(rig, server, network.name, *flags) for _ in range(rig.repeats)]
    rows, batches = (now - then for now, then in zip(counts(), before, strict=True))
    print(
        f"    {clients} clients: {rows / batches:.1f} rows a batch; latency in ms {reports[-1]['latency_ms']}"
    )
    return float(statistics.median(report["answered_per_second"] for report in reports))


def throughput(rig: Rig, network: Network, build: Build, options: argparse.Namespace) -> list[Figure]:
    print(f"{network.name}, {build.runtime}", flush=True)
    rates, uneven = direct_rates(network, build, options)
    best = max(rates, key=lambda rows: rates[rows])
    folder = rig.folder / "models" / network.name
    (folder / "1").mkdir(parents=True)
    (folder / "1" / build.path.name).symlink_to(build.path)
    if build.config:
        (folder / "config.pbtxt").write_text(build.config)
    server = serve_on_gpu(rig, network.name)
    verify(server, network, build)

    def figure(clients: int, theirs: float, batches: str, at_least: float | None = None) -> Figure:
        ours, against = served_rate(rig, server, network, clients), f"{build.runtime} in batches of {batches}"
        return Figure(
            f"{network.name}, {clients} clients", "rows/s", ours, theirs, against, at_least=at_least
        )

    return [
        figure(options.few_clients, uneven, f"1 to {options.few_clients} by turns"),
        figure(options.clients, rates[best], str(best), at_least=0.95),
    ]
