"""Ends the jobs of a batch that failed as a whole.

An error may quote any request of the batch, so a client sees it only if the batch held no other.
`crates/core/engine/src/model/run/failure.rs` is the same rule for native models.
"""

from __future__ import annotations

from collections.abc import Sequence

from .errors import Code
from .job import Job

SHARED = "the model failed on a batch that this request shared with others"


def is_shared(jobs: Sequence[Job]) -> bool:
    return sum(job.has_client for job in jobs) > 1


def fail_batch(jobs: Sequence[Job], message: str, code: Code = Code.INTERNAL, prefix: str = "") -> None:
    """The caller logs the cause. `prefix` is shown in any case, so it must hold nothing of a request."""
    if is_shared(jobs) and any(job.is_step for job in jobs):
        # Nobody knows which steps were taken, and at this code the server ends their sequences.
        code = Code.ABORTED
        message = f"{SHARED}, so its sequence has ended; hint: start it again; the server's log has the cause"
    elif is_shared(jobs):
        message = f"{SHARED}; hint: send it again; the server's log has the cause"
    for job in jobs:
        job.fail(prefix + message, code)
