"""Serves a PyTorch program on its instance's device."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import torch

from infermux._worker import Code, Description, Host, LoadError, Model, Signature, Source, configs
from infermux._worker.device_array import AnyArray, DeviceArray
from infermux._worker.joining import JoiningModel, Request, WrongOutput
from infermux._worker.model import group_size, is_one_plain_queue

from .placement import place
from .programs import open_program
from .state import fingerprint
from .tensors import datatype_of, to_array

#: Triton's parameters for fusers that PyTorch has dropped, and for sharing weights in one process.
_IGNORED_PARAMETERS = (
    "ENABLE_JIT_EXECUTOR",
    "ENABLE_JIT_PROFILING",
    "ENABLE_NVFUSER",
    "ENABLE_TENSOR_FUSER",
    "ENABLE_WEIGHT_SHARING",
)


def load(source: Source, host: Host) -> Model:
    return _TorchModel(source, host)


def _count(source: Source, name: str) -> int:
    text = source.parameters.get(name, "0").strip()
    if not text.removeprefix("-").isdecimal():
        raise LoadError(f"the parameter {name} must be a number, not '{text}'")
    return max(int(text), 0)


def _lacks_memory(error: Exception) -> bool:
    """TorchScript raises the allocator's error as a plain one, and CUDA, cuBLAS and cuDNN have their own."""
    words = "CUDA (error: )?out of memory|_STATUS_ALLOC_FAILED|_DEVICE_ALLOCATION_FAILED"
    return isinstance(error, torch.cuda.OutOfMemoryError) or bool(re.search(words, str(error)))


class _TorchModel(JoiningModel):
    def __init__(self, source: Source, host: Host) -> None:
        super().__init__(source, host)
        config = self._config = source.config
        configs.refuse_ragged(config, "PyTorch")
        for name in _IGNORED_PARAMETERS:
            if name in source.parameters:
                host.log("warn", f"the parameter {name} is ignored")
        completed = host.ask("complete_config", config=config)
        self._runs_ahead = is_one_plain_queue(completed)
        workers = sum(map(group_size, completed["instance_group"]))
        share = min(torch.get_num_threads(), max(1, source.cores // workers))
        torch.set_num_threads(_count(source, "INTRA_OP_THREAD_COUNT") or share)
        torch.set_num_interop_threads(_count(source, "INTER_OP_THREAD_COUNT") or share)
        self._mode: Any = torch.inference_mode if source.switch("INFERENCE_MODE", True) else torch.no_grad
        self._optimises = not source.switch("DISABLE_OPTIMIZED_EXECUTION", False)
        self._placement = place(source, host)
        self.sharing = self._placement.sharing
        try:
            self._program = open_program(source.path, config, self._placement.device)
        except RuntimeError as error:
            if not _lacks_memory(error):
                raise
            raise LoadError(self.explain(error)[0]) from None
        self.has_rows = config["max_batch_size"] > 0
        batches_steps = "sequence_batching" in config and config["max_batch_size"] > 1
        self._as_loaded = fingerprint(self._program.module) if batches_steps else None
        self._types = configs.output_types(config) or {
            spec.name: spec.datatype for spec in self._program.outputs
        }

    def describe(self) -> Description:
        config, program = self._config, self._program
        signature = Signature("", self.execute, program.inputs, program.outputs, config["max_batch_size"])
        overlaps = self._placement.streams > 1
        if overlaps:
            signature.concurrency = signature.threads = self._placement.streams
        return Description(
            [signature],
            from_config=bool(config["input"] and config["output"]) and not overlaps,
            runs_ahead=self._runs_ahead and not overlaps,
            engine=f"torch {torch.__version__}",
            gpu_obstacle=self._placement.obstacle,
            takes_device_tensors=self.sharing is not None,
            gives_device_tensors=self.sharing is not None,
            uploads_inputs=True,
        )

    def run(self, requests: Sequence[Request]) -> dict[str, AnyArray]:
        if not self._optimises:
            # The setting is per thread, so it is made at each run.
            torch._C._set_graph_executor_optimize(False)
        with self._mode():
            results = self._placement.run(self._program, requests)
        outputs = {name: self._checked(name, results.get(name)) for name in self._types}
        rows = sum(len(next(iter(it.arrays.values()), ())) for it in requests) if self.has_rows else 0
        for name, array in outputs.items():
            if (
                rows
                and not isinstance(array, DeviceArray)
                and array.dtype == object
                and array.size % rows == 0
            ):
                outputs[name] = array.reshape(rows, -1)
        return outputs

    def keeps_state(self) -> bool:
        if self._as_loaded is not None and fingerprint(self._program.module) != self._as_loaded:
            self._as_loaded = None
        return self._as_loaded is None

    def explain(self, error: Exception) -> tuple[str, Code]:
        if _lacks_memory(error):
            torch.cuda.empty_cache()
            return (
                "the GPU is out of memory; hint: use smaller batches, or unload a model",
                Code.RESOURCE_EXHAUSTED,
            )
        # What comes before the last line is TorchScript's traceback, with its author's paths.
        cause = str(error).strip().rpartition("\n")[2] or type(error).__name__
        return f"PyTorch execute failure: {cause}", Code.INTERNAL

    def _checked(self, name: str, result: Any) -> AnyArray:
        if result is None:
            raise WrongOutput(f"the model gave no result for the output '{name}'")
        array = result if isinstance(result, DeviceArray) else to_array(result)
        if datatype_of(array) != self._types[name]:
            raise WrongOutput(
                f"the model's output '{name}' is {datatype_of(array)}, "
                f"but its configuration says {self._types[name]}"
            )
        return array
