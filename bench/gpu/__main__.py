"""Measures infermux on one GPU, against each runtime called directly. Exits with 1 on a miss."""

import argparse
import gc
import os
import sys
import tempfile
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from bench.figures import Figure
from bench.gpu.networks import NETWORKS, Network
from bench.gpu.regions import shared_memory
from bench.gpu.runtimes import RUNTIMES
from bench.gpu.throughput import throughput
from bench.rig import Rig
from bench.rows.threads import tiny_model


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument(
        "--binary", type=Path, default=os.environ.get("INFERMUX_BIN", "target/release/infermux")
    )
    parser.add_argument("--seconds", type=int, default=5, help="the length of one run")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--clients", type=int, default=512, help="enough to fill every batch")
    parser.add_argument("--few-clients", type=int, default=8, help="so few that batches vary in size")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8, 16, 32, 64, 128, 256])
    parser.add_argument("--runtimes", nargs="+", choices=RUNTIMES, default=list(RUNTIMES))
    options = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    if not torch.cuda.is_available():
        parser.error("no GPU was found")
    print(f"{torch.cuda.get_device_name(0)}, {os.cpu_count()} cores")

    def measure(runtime: str, network: Network, rig: Rig) -> list[Figure]:
        return throughput(rig, network, RUNTIMES[runtime](network, rig.folder), options)

    rows: list[Callable[[Rig], list[Figure]]] = [shared_memory]
    rows += [partial(measure, runtime, network) for runtime in options.runtimes for network in NETWORKS]
    # Such a machine also has the cores to show how the server scales.
    rows.append(tiny_model)
    verdicts, cpus = [], sorted(os.sched_getaffinity(0))
    for row in rows:
        with tempfile.TemporaryDirectory(prefix="bench-") as folder:
            binary = options.binary.resolve()
            rig = Rig(binary, Path(), Path(folder), options.seconds, options.repeats, [], [], all_cpus=cpus)
            try:
                with rig.servers:
                    figures = row(rig)
                print(*figures, sep="\n", flush=True)
                verdicts += [figure.met for figure in figures]
            except Exception:
                # The other rows are still worth having.
                print(f"FAILED: {traceback.format_exc()}", flush=True)
                verdicts.append(False)
        # The next row's server needs the memory that this row's direct calls took.
        gc.collect()
        torch.cuda.empty_cache()
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
