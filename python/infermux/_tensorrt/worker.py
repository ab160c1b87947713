"""Serves an engine on its instance's GPU."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from queue import LifoQueue

import numpy as np

from infermux._worker import Code, Description, Host, Job, LoadError, Model, Signature, Source, configs, cuda
from infermux._worker.cuda import CudaError, Device, DeviceLost, OutOfMemory
from infermux._worker.device_array import AnyArray, on_host
from infermux._worker.errors import summary
from infermux._worker.host import exit_now
from infermux._worker.joining import JoiningModel, Request, columns
from infermux._worker.model import place_in
from infermux._worker.sharing import Sharing

from . import completion, probe, profiles


def load(source: Source, host: Host) -> Model:
    configs.refuse_ragged(source.config, "TensorRT")
    if source.instance_kind != "GPU":
        raise LoadError("a TensorRT engine runs only on a GPU; hint: set `instance_group.kind` to KIND_GPU")
    try:
        with cuda.device(source.device_id) as device:
            return _TensorRtModel(source, host, device)
    except OutOfMemory as error:
        raise LoadError(f"the GPU is out of memory: {error}; hint: unload a model") from None
    except (CudaError, DeviceLost) as error:
        raise LoadError(f"CUDA failed: {error}") from None


class _TensorRtModel(JoiningModel):
    def __init__(self, source: Source, host: Host, device: Device) -> None:
        from .engine import Engine
        from .runner import Contexts, Runner

        super().__init__(source, host)
        config = self._config = source.config
        engine = self._engine = Engine(source.path, device, host, source.switch("VERSION_COMPATIBLE", False))
        group, _ = place_in(host.ask("complete_config", config=config), source.instance)
        own = profiles.named(group["profile"], engine.profiles)
        contexts = Contexts(engine, own)
        sharing = self.sharing = Sharing(host, source.device_id)
        # The steps of a sequence must keep their order.
        runners = [
            Runner(engine, contexts, sharing) for _ in range(1 if "sequence_batching" in config else 2)
        ]
        self._idle: LifoQueue[Runner] = LifoQueue(len(runners))
        self._held = threading.local()
        for runner in runners:
            self._idle.put(runner)

        groups = [profiles.named(each["profile"], engine.profiles) for each in config["instance_group"]]
        most_rows = min(max(profile.most_rows for profile in each) for each in groups or [own])
        if source.auto_complete and most_rows > 1 and completion.may_add_batching(config, engine.ports):
            # A configuration that gives `dims` has declared that the model batches, so no probe is run.
            is_declared = any(tensor["dims"] for tensor in config["input"] + config["output"])
            obstacle = "" if is_declared else probe.obstacle(runners[-1].run, engine.ports, own[0])
            if obstacle:
                host.log("warn", f"requests are not batched: {obstacle}")
            config["max_batch_size"] = 0 if obstacle else most_rows
        completion.complete(config, engine.ports, most_rows, source.auto_complete)
        self.has_rows = config["max_batch_size"] > 0
        self.rowless = {port.name for port in engine.ports if port.is_shape and port.is_input}
        self._shape_outputs = {port.name for port in engine.ports if port.is_shape and not port.is_input}
        self._outputs = set(configs.output_types(config))

    def describe(self) -> Description:
        count = self._idle.maxsize
        signature = Signature("", self.execute, concurrency=count, threads=count)
        return Description(
            [signature],
            engine=f"tensorrt {self._engine.version}",
            config=self._config,
            takes_device_tensors=not any(
                it.is_input and (it.is_on_host or it.is_shape) for it in self._engine.ports
            ),
            gives_device_tensors=True,
            uploads_inputs=True,
        )

    def execute(self, jobs: list[Job]) -> None:
        # Held until the answers are written, since they lie in its memory.
        self._held.runner = self._idle.get()
        try:
            super().execute(jobs)
        finally:
            self._idle.put(self._held.runner)

    def run(self, requests: Sequence[Request]) -> dict[str, AnyArray]:
        parts, jobs = columns(requests), [request.job for request in requests]
        rows = 1
        if self.has_rows:
            rows = next((sum(map(len, each)) for name, each in parts.items() if name not in self.rowless), 0)
            rows = rows or len(requests)
            # As in Triton, the engine's shape tensors count the rows first, and those of clients do not.
            for name in self.rowless:
                parts[name] = [np.insert(on_host(parts[name][0]), 0, rows)]
        try:
            outputs: dict[str, AnyArray] = self._held.runner.run(parts, self._outputs, jobs)
        except DeviceLost as error:
            self.host.log("error", f"{self._engine.device.name} failed, so this worker is replaced: {error}")
            exit_now(1)
        for name in self._shape_outputs & outputs.keys() if self.has_rows else ():
            outputs[name] = np.tile(on_host(outputs[name])[1:], (rows, 1))
        return outputs

    def explain(self, error: Exception) -> tuple[str, Code]:
        if isinstance(error, profiles.Misfit):
            return str(error), Code.INVALID_ARGUMENT
        if isinstance(error, OutOfMemory):
            hint = "send a smaller request, or unload a model"
            return (
                f"{self._engine.device.name} is out of memory: {error}; hint: {hint}",
                Code.RESOURCE_EXHAUSTED,
            )
        return f"TensorRT failed: {error if isinstance(error, CudaError) else summary(error)}", Code.INTERNAL
