"""Runs every protocol against one server for a long time, through faults, and checks that nothing is lost."""

import argparse
import contextlib
import functools
import itertools
import os
import re
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
from soak import leaks, models
from soak.clients import Clients
from soak.faults import CACHE_BYTES, Faults, small_disk

from bench.language_models import llama_server
from harness import Server, wait_until
from harness.calls import Load
from harness.stores import SeaweedFS, isolated

# Between one protocol's steps, between those of one kind of model, and between faults.
PAUSE, KIND_PAUSE, REST = 0.04, 0.1, 2
SAMPLES = 240


def soak(seconds, folder, stack):
    temporary, state = folder / "tmp", folder / "state"
    for each in temporary, folder / "store":
        each.mkdir()
    kinds = models.Kinds(folder)
    (folder / "settings.toml").write_text(kinds.settings())
    store = stack.enter_context(SeaweedFS(folder / "store"))
    disk = stack.enter_context(small_disk(folder / "disk"))
    stored, ledger = store.folder(), folder / "ledger"
    stored.put(models.first())
    for kind in kinds.all:
        stored.put(kind.objects(1))
    flags = [
        f"--config={folder}/settings.toml",
        f"--state={state}",
        f"--store-cache-dir={disk}/cache",
        f"--store-cache-size={CACHE_BYTES}",
        "--store-settle-secs=0.5",
        "--poll-secs=1",
    ]
    path = f"{os.environ['PATH']}{os.pathsep}{llama_server().parent}"
    env = isolated(folder, **store.variables, SOAK_LEDGER=ledger, TMPDIR=temporary, PATH=path)
    # Otherwise the allocator keeps freed memory for seconds: tens of megabytes, which would hide a leak.
    env["MIMALLOC_PURGE_DELAY"] = 0
    here = Path(__file__).parent
    server = stack.enter_context(
        Server("serve", stored.url, "soak_service:Service", *flags, env=env, cwd=here)
    )

    clients, samples, done = Clients(server), [], Counter()
    faults = Faults(server, clients, store, stored, disk, kinds)
    sample = functools.partial(leaks.sample, server.pid, [temporary, state])
    sampler = Load({"sample": lambda: samples.append(sample())}, pause=seconds / SAMPLES)
    kinds_steps = kinds.steps(server)
    loads = Load(clients.steps, PAUSE), Load(kinds_steps, KIND_PAUSE)
    began, own = time.monotonic(), psutil.Process()
    try:
        with loads[0], loads[1], sampler:
            for fault in itertools.cycle(faults.round()):
                is_over = time.monotonic() > began + seconds and len(done) == len(set(faults.round()))
                if is_over or any(load.failures for load in loads):
                    break
                fault()
                done[fault.__name__] += 1
                print(f"{time.monotonic() - began:5.0f} s  {fault.__name__:16} {samples[-1:]}", flush=True)
                time.sleep(REST)
        failures, steps = loads[0].failures + loads[1].failures, loads[0].done + loads[1].done
        assert not failures, f"{len(failures)} failed:\n" + "\n".join(failures[:5])

        elapsed = time.monotonic() - began
        cores = sum(sum(each.cpu_times()[:4]) for each in [own, *own.children(recursive=True)]) / elapsed
        print(f"\n{elapsed:.0f} s on {cores:.2f} cores\nfaults: {dict(done)}")
        print(f"steps: {steps.total()} {dict(steps)} {dict(clients.tally)}")
        for name, medians in leaks.levels(samples).items():
            print(f"{name}, by quarter: {medians}")
        assert set(steps) == {*clients.steps, *kinds_steps}
        check_endings(server, clients, ledger)
        kinds.trial.check_capture(server)
        assert not leaks.leaks(samples), f"these rose: {leaks.leaks(samples)}"
        assert len(list(disk.glob("cache/views/*/view-*"))) <= len(
            server.get("/v2/models/stats").json()["model_stats"]
        )
        for outbox, _ in clients.streams.values():
            outbox.put(None)
        assert server.stop(signal.SIGTERM) == 0
        assert not list(temporary.iterdir()), f"left behind: {list(temporary.iterdir())}"
        assert "panicked" not in server.log and "exit timeout" not in server.log
    except BaseException:
        # The engine prints several lines for each request.
        lines = [line for line in server.log.splitlines() if not re.search(r" INFO .* model=tiny$", line)]
        print("\n".join(lines)[-6000:], file=sys.stderr)
        raise


def check_endings(server, clients, ledger):
    """The clients have checked their answers. This checks the server's side of each request."""

    def waiting():
        page = server.get("/_infermux/metrics").text
        return re.findall(
            r"^(?:nv_inference_pending_request_count|infermux_engine_requests).* [1-9]\d*$", page, re.M
        )

    wait_until(lambda: not waiting(), 10, "the queues to empty")
    counted = server.statistics("counted")["inference_stats"]
    assert (counted["success"]["count"], counted["fail"]["count"]) == (len(clients.counted), 0), counted
    runs = Counter(map(int, ledger.read_text().split()))
    assert max(runs.values()) == 1, f"ran twice: {runs.most_common(5)}"
    assert all(ticket in runs for ticket in clients.answered_by_workers)


def main():
    parser = argparse.ArgumentParser(prog="scripts/test soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="at least one fault of each kind is run")
    seconds = parser.parse_args().minutes * 60
    # So that the disk is unmounted, and the servers are stopped.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory(prefix="infermux-soak-") as folder, contextlib.ExitStack() as stack:
        soak(seconds, Path(folder), stack)
    print("The soak passed.")


main()
