"""For built-in kinds of model: joins a batch's requests, runs them once, and gives each its rows."""

from __future__ import annotations

import itertools
import traceback
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array
from .device_array import AnyArray
from .errors import Code
from .failures import fail_batch, is_shared
from .host import Host
from .job import Job
from .model import Model, Source
from .sharing import Sharing, finish


class Request(NamedTuple):
    job: Job
    #: Arrays, or for a model with `sharing` also `DeviceArray`s.
    arrays: dict[str, Any]


class WrongOutput(Exception):
    """A mistake of the model or its configuration. Its message is for the client."""


def join(requests: Sequence[Request]) -> dict[str, Array]:
    first = requests[0].arrays
    if len(requests) == 1:
        return first
    return {name: np.concatenate([request.arrays[name] for request in requests]) for name in first}


def columns(requests: Sequence[Request]) -> dict[str, list[AnyArray]]:
    """The parts of each input."""
    return {name: [request.arrays[name] for request in requests] for name in requests[0].arrays}


def joined_shape(parts: Sequence[AnyArray]) -> tuple[int, ...]:
    return parts[0].shape if len(parts) == 1 else (sum(map(len, parts)), *parts[0].shape[1:])


class JoiningModel(Model):
    #: Whether the first dimension of each tensor counts rows.
    has_rows = False
    #: Tensors that are exempt from `has_rows`. The server joins only requests in which they are equal.
    rowless: Collection[str] = ()
    #: Set by a model whose tensors may be on its GPU.
    sharing: Sharing | None = None

    def __init__(self, source: Source, host: Host) -> None:
        self.host = host
        self._is_sequence = "sequence_batching" in source.config

    def run(self, requests: Sequence[Request]) -> Mapping[str, AnyArray]:
        """The outputs for all their rows together."""
        raise NotImplementedError

    def explain(self, error: Exception) -> tuple[str, Code]:
        """What a client is told of an error from `run`."""
        raise NotImplementedError

    def keeps_state(self) -> bool:
        """Whether a run may have changed the model, so that a step of a sequence must not run again."""
        return False

    def execute(self, jobs: list[Job]) -> None:
        groups: dict[object, list[Request]] = {}
        for job in jobs:
            arrays = self.sharing.inputs(job) if self.sharing else job.arrays()
            shapes = frozenset((name, array.shape[1:]) for name, array in arrays.items())
            groups.setdefault(shapes if self.has_rows else job.number, []).append(Request(job, arrays))
        for group in groups.values():
            self._answer(group)

    def _answer(self, group: Sequence[Request]) -> None:
        try:
            answers = self._split(self.run(group), group)
        except Exception as error:
            # The failed run's tensors would otherwise fill the GPU while its parts are tried.
            traceback.clear_frames(error.__traceback__)
            self._recover(group, error)
        else:
            for (job, _), answer in zip(group, answers):
                finish(job, answer.items()) if self.sharing else job.finish_arrays(answer.items())

    def _recover(self, group: Sequence[Request], error: Exception) -> None:
        """One bad request should not fail the others."""
        jobs = [job for job, _ in group]
        if len(group) > 1 and not self._is_sequence:
            self._answer(group[: len(group) // 2])
            self._answer(group[len(group) // 2 :])
        elif is_shared(jobs) and not self.keeps_state():
            # The server keeps each step in its row.
            for job in jobs:
                job.retry_alone()
        else:
            is_ours = isinstance(error, WrongOutput)
            message, code = (str(error), Code.INTERNAL) if is_ours else self.explain(error)
            if is_shared(jobs) or not (is_ours or code == Code.INVALID_ARGUMENT):
                self.host.log_exception("the model failed", error)
            fail_batch(jobs, message, code)

    def _split(self, outputs: Mapping[str, Any], group: Sequence[Request]) -> list[Mapping[str, Any]]:
        counted = next((name for name in group[0].arrays if name not in self.rowless), None)
        if not self.has_rows or counted is None:
            return [outputs] * len(group)
        ends = list(itertools.accumulate(len(request.arrays[counted]) for request in group))
        for name, array in outputs.items():
            if name not in self.rowless and array.shape[:1] != (ends[-1],):
                raise WrongOutput(
                    f"the model was given {ends[-1]} rows, but its output '{name}' has the shape "
                    f"{list(array.shape)}; hint: a model that does not keep its rows needs max_batch_size: 0"
                )
        return [
            {name: array if name in self.rowless else array[start:end] for name, array in outputs.items()}
            for start, end in zip([0, *ends], ends)
        ]
