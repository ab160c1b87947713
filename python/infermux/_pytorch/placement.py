"""Where a program runs, and how tensors get there and back."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any, Callable

import torch

from infermux._worker import Host, Source
from infermux._worker.host import leave

Forward = Callable[[dict[str, Any]], Mapping[str, Any]]


class Placement:
    """On the CPU, or with a `device` of `None` wherever the file puts each part."""

    #: How many batches may be under way at once.
    lanes = 1

    def __init__(self, device: str | None = "cpu", obstacle: str = "") -> None:
        self.device, self.obstacle = device, obstacle

    def run(self, forward: Forward, inputs: dict[str, Any]) -> Mapping[str, Any]:
        return forward(inputs)


class OnGpu(Placement):
    """Each thread has a stream of its own, so that one batch is copied while another runs."""

    def __init__(self, source: Source, host: Host) -> None:
        super().__init__(f"cuda:{source.device_id}")
        self._host = host
        # The steps of a sequence must keep their order.
        self.lanes = 1 if "sequence_batching" in source.config else 2
        self._cleans = source.switch("ENABLE_CACHE_CLEANING", False)
        self._running = threading.Lock()
        self._thread = threading.local()
        torch.cuda.set_device(source.device_id)
        torch.backends.cudnn.enabled = not source.switch("DISABLE_CUDNN", False)

    def run(self, forward: Forward, inputs: dict[str, Any]) -> Mapping[str, Any]:
        if not hasattr(self._thread, "stream"):
            torch.cuda.set_device(self.device)
            # The weights were copied on the default stream, which a new one does not wait for.
            torch.cuda.synchronize()
            self._thread.stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
            torch.cuda.set_stream(self._thread.stream)
        try:
            # PyTorch keeps pinned buffers for reuse, and stages a copy to the host in one too.
            inputs = _each_tensor(inputs, lambda each: each.pin_memory().to(self.device, non_blocking=True))
            with self._running:
                results = forward(inputs)
                self._wait()
            return _each_tensor(results, lambda each: each.to("cpu", non_blocking=True))
        finally:
            self._wait()
            if self._cleans:
                torch.cuda.empty_cache()

    def _wait(self) -> None:
        try:
            self._thread.stream.synchronize()
        except RuntimeError as error:
            # After a kernel's fault, such as an index out of range, CUDA fails every later call.
            self._host.log_exception(f"{self.device} failed, so this worker is replaced", error)
            leave(1)


def _each_tensor(values: Mapping[str, Any], move: Callable[[Any], Any]) -> dict[str, Any]:
    return {name: move(value) if isinstance(value, torch.Tensor) else value for name, value in values.items()}


def place(source: Source, host: Host) -> Placement:
    if source.instance_kind == "CPU" or not source.gpus:
        return Placement()
    if torch.cuda.is_available():
        return OnGpu(source, host) if source.instance_kind == "GPU" else Placement(None)
    if source.instance_kind == "MODEL":
        return Placement()
    if torch.version.cuda is None:
        return Placement(obstacle=f"PyTorch {torch.__version__} was built without CUDA")
    return Placement(obstacle=f"PyTorch is built for CUDA {torch.version.cuda}, which the driver cannot run")
