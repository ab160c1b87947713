"""Has the worker replaced once hung calls hold all the threads of a service or a runner.

The server's hang timeout misses this case while the worker still answers probes or async APIs.
"""

from __future__ import annotations

import faulthandler
import threading
import time

from .._context import Exchange
from .._worker import Host, Restart
from .threads import all_limits

PERIOD_SECONDS = 0.5
#: Lets the server's own timeout act first on a worker that answers nothing at all.
GRACE_SECONDS = 1


def start(host: Host, timeout: float) -> None:
    threading.Thread(target=_watch, args=(host, timeout), name="watchdog", daemon=True).start()


def _watch(host: Host, timeout: float) -> None:
    limits = list(all_limits)
    # Each call is kept beside its time, so that no other can take its `id`.
    seen: dict[int, tuple[object, float]] = {}
    while True:
        time.sleep(PERIOD_SECONDS)
        now, before, seen = time.monotonic(), seen, {}
        for threads in limits:
            hung = 0
            for call in list(threads.running.values()):
                _, since = seen[id(call)] = before.get(id(call), (call, now))
                hung += now - since > timeout + GRACE_SECONDS and _is_abandoned(call[0])
            if hung >= threads.count:
                faulthandler.dump_traceback()
                host.restart(Restart(f"calls that have run for over {timeout:g} s hold all its threads", {}))


def _is_abandoned(exchange: Exchange | None) -> bool:
    """A task, and a stream that has a reader, may take any time."""
    if exchange is None or exchange.job is None or "task" in exchange.fields():
        return False
    return bool(exchange.job.was_abandoned or exchange.job.is_cancelled())
