"""Joins a batch's requests, runs them once, and gives each its rows."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from infermux._worker import Description, Host, Job, LoadError, Model, Signature, Source
from infermux._worker.arrays import Array
from infermux._worker.model import is_one_plain_queue

from . import naming
from .programs import open_program
from .tensors import datatype_of, to_array, to_torch

#: Triton's, for GPUs and for its own process layout.
_IGNORED_PARAMETERS = (
    "DISABLE_CUDNN",
    "ENABLE_CACHE_CLEANING",
    "ENABLE_JIT_EXECUTOR",
    "ENABLE_JIT_PROFILING",
    "ENABLE_NVFUSER",
    "ENABLE_TENSOR_FUSER",
    "ENABLE_WEIGHT_SHARING",
)


class _WrongOutput(Exception):
    """A mistake of the model or its configuration, which no request can be blamed for."""


def load(source: Source, host: Host) -> Model:
    return _TorchModel(source, host)


def _switch(source: Source, name: str, default: bool) -> bool:
    text = source.parameters.get(name, str(default)).strip().lower()
    if text not in ("true", "on", "1", "false", "off", "0"):
        raise LoadError(f"the parameter {name} must be true or false, not '{text}'")
    return text in ("true", "on", "1")


def _count(source: Source, name: str) -> int:
    text = source.parameters.get(name, "0").strip()
    if not text.removeprefix("-").isdecimal():
        raise LoadError(f"the parameter {name} must be a number, not '{text}'")
    return max(int(text), 0)


class _TorchModel(Model):
    def __init__(self, source: Source, host: Host) -> None:
        config = self._config = source.config
        if (
            config["batch_input"]
            or config["batch_output"]
            or any(t["allow_ragged_batch"] for t in config["input"])
        ):
            raise LoadError("PyTorch models do not support allow_ragged_batch, batch_input or batch_output")
        for name in _IGNORED_PARAMETERS:
            if name in source.parameters:
                host.log("warn", f"the parameter {name} is ignored")
        completed = host.ask("complete_config", config=config)
        self._runs_ahead = is_one_plain_queue(completed)
        workers = sum(group["count"] for group in completed["instance_group"])
        share = min(torch.get_num_threads(), max(1, source.cores // workers))
        torch.set_num_threads(_count(source, "INTRA_OP_THREAD_COUNT") or share)
        torch.set_num_interop_threads(_count(source, "INTER_OP_THREAD_COUNT") or share)
        self._host = host
        self._mode: Any = torch.inference_mode if _switch(source, "INFERENCE_MODE", True) else torch.no_grad
        if _switch(source, "DISABLE_OPTIMIZED_EXECUTION", False):
            torch._C._set_graph_executor_optimize(False)
        self._program = open_program(source.path, config)
        self._batches = config["max_batch_size"] > 0
        self._types = naming.output_types(config) or {
            spec.name: spec.datatype for spec in self._program.outputs
        }

    def describe(self) -> Description:
        config, program = self._config, self._program
        signature = Signature("", self._execute, program.inputs, program.outputs, config["max_batch_size"])
        is_configured = bool(config["input"] and config["output"])
        return Description(
            [signature],
            from_config=is_configured,
            runs_ahead=self._runs_ahead,
            engine=f"torch {torch.__version__}",
        )

    def _execute(self, jobs: list[Job]) -> None:
        groups: dict[object, list[tuple[Job, dict[str, Array]]]] = {}
        for job in jobs:
            arrays = job.arrays()
            shapes = frozenset((name, array.shape[1:]) for name, array in arrays.items())
            groups.setdefault(shapes if self._batches else job.number, []).append((job, arrays))
        for group in groups.values():
            self._answer(group)

    def _answer(self, group: Sequence[tuple[Job, dict[str, Array]]]) -> None:
        try:
            answers = self._run([arrays for _, arrays in group])
        except _WrongOutput as error:
            for job, _ in group:
                job.fail(str(error))
        except Exception as error:
            # One bad request should not fail the others, but a step of a sequence never runs twice.
            if len(group) > 1 and "sequence_batching" not in self._config:
                for member in group:
                    self._answer([member])
                return
            self._host.log_exception("PyTorch failed", error)
            # What comes before the last line is TorchScript's traceback, with its author's paths.
            cause = str(error).strip().rpartition("\n")[2] or type(error).__name__
            for job, _ in group:
                job.fail(f"PyTorch execute failure: {cause}")
        else:
            for (job, _), answer in zip(group, answers):
                job.finish_arrays(answer.items())

    def _run(self, requests: Sequence[dict[str, Array]]) -> list[dict[str, Array]]:
        joined = requests[0]
        if len(requests) > 1:
            joined = {name: np.concatenate([request[name] for request in requests]) for name in joined}
        with self._mode():
            results = self._program({name: to_torch(array) for name, array in joined.items()})
        outputs = {name: self._checked(name, results.get(name)) for name in self._types}
        if not (self._batches and joined):
            return [outputs] * len(requests)
        ends = list(itertools.accumulate(len(next(iter(request.values()))) for request in requests))
        for name, array in outputs.items():
            if array.dtype == object and array.size % ends[-1] == 0:
                outputs[name] = array.reshape(ends[-1], -1)
            elif array.shape[:1] != (ends[-1],):
                raise _WrongOutput(
                    f"the model was given {ends[-1]} rows, but its output '{name}' has the shape "
                    f"{list(array.shape)}; hint: a model that does not keep its rows needs max_batch_size: 0"
                )
        spans = zip([0, *ends], ends)
        return [{name: array[start:end] for name, array in outputs.items()} for start, end in spans]

    def _checked(self, name: str, result: Any) -> Array:
        if result is None:
            raise _WrongOutput(f"the model gave no result for the output '{name}'")
        array = to_array(result)
        if datatype_of(array) != self._types[name]:
            raise _WrongOutput(
                f"the model's output '{name}' is {datatype_of(array)}, "
                f"but its configuration says {self._types[name]}"
            )
        return array
