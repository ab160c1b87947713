"""Where a program runs, and how tensors get there and back."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any, Callable

import numpy as np
import torch

from infermux._worker import Host, Source, cuda
from infermux._worker.arrays import DTYPES
from infermux._worker.device_array import DeviceArray
from infermux._worker.host import exit_now
from infermux._worker.joining import Request, columns, join, joined_shape
from infermux._worker.sharing import Sharing

from .tensors import datatype_of, to_torch

Forward = Callable[[dict[str, Any]], Mapping[str, Any]]


class Placement:
    """On the CPU, or with a `device` of `None` wherever the file puts each part."""

    #: How many batches may be under way at once.
    streams = 1
    sharing: Sharing | None = None

    def __init__(self, device: str | None = "cpu", obstacle: str = "") -> None:
        self.device, self.obstacle = device, obstacle

    def run(self, forward: Forward, requests: Sequence[Request]) -> Mapping[str, Any]:
        return forward({name: to_torch(array) for name, array in join(requests).items()})


class OnGpu(Placement):
    """Each thread has a stream of its own, so that one batch is copied while another runs."""

    sharing: Sharing

    def __init__(self, source: Source, host: Host) -> None:
        super().__init__(f"cuda:{source.device_id}")
        self._host = host
        self.sharing = Sharing(host, source.device_id)
        # The steps of a sequence must keep their order.
        self.streams = 1 if "sequence_batching" in source.config else 2
        self._cleans = source.switch("ENABLE_CACHE_CLEANING", False)
        self._running = threading.Lock()
        self._thread = threading.local()
        torch.cuda.set_device(source.device_id)
        torch.backends.cudnn.enabled = not source.switch("DISABLE_CUDNN", False)

    def run(self, forward: Forward, requests: Sequence[Request]) -> Mapping[str, Any]:
        if not hasattr(self._thread, "stream"):
            torch.cuda.set_device(self.device)
            # The weights were copied on the default stream, which a new one does not wait for.
            torch.cuda.synchronize()
            self._thread.stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
            torch.cuda.set_stream(self._thread.stream)
        try:
            inputs = {name: self._gather(parts) for name, parts in columns(requests).items()}
            with self._running:
                results = {name: _plain_copy(it) for name, it in forward(inputs).items()}
                self._wait()
            return self._collect(results, requests)
        finally:
            self._wait()
            if self._cleans:
                torch.cuda.empty_cache()

    def _gather(self, parts: Sequence[Any]) -> Any:
        if not any(isinstance(part, DeviceArray) for part in parts):
            value = to_torch(parts[0] if len(parts) == 1 else np.concatenate(parts))
            # PyTorch keeps pinned buffers for reuse, and stages a copy to the host in one too.
            return value.pin_memory().to(self.device, non_blocking=True) if torch.is_tensor(value) else value
        dtype = to_torch(np.empty(0, parts[0].dtype)).dtype
        joined = torch.empty(joined_shape(parts), dtype=dtype, device=self.device)
        pieces = joined.split([len(part) for part in parts]) if len(parts) > 1 else [joined]  # type: ignore[no-untyped-call]
        with cuda.device(self.sharing.gpu) as device:
            for part, piece in zip(parts, pieces):
                if isinstance(part, DeviceArray):
                    device.copy(piece.data_ptr(), part.address, part.nbytes, self._thread.stream.cuda_stream)
                else:
                    piece.copy_(to_torch(part).pin_memory(), non_blocking=True)
        return joined

    def _collect(self, results: Mapping[str, Any], requests: Sequence[Request]) -> dict[str, Any]:
        jobs, on_gpu = [request.job for request in requests], {}
        for name, value in results.items():
            if torch.is_tensor(value) and self.sharing.may_keep(jobs, name):
                shape, dtype = tuple(value.shape), DTYPES[datatype_of(value)]
                on_gpu[name] = DeviceArray(value.get_device(), value.data_ptr(), shape, dtype, value)
        kept = self.sharing.copy_to_shared_block(jobs, on_gpu, self._thread.stream.cuda_stream)
        rest = {name: it for name, it in results.items() if torch.is_tensor(it) and name not in kept}
        return {**results, **kept, **{name: it.to("cpu", non_blocking=True) for name, it in rest.items()}}

    def _wait(self) -> None:
        try:
            self._thread.stream.synchronize()
        except RuntimeError as error:
            # After a kernel's fault, such as an index out of range, CUDA fails every later call.
            self._host.log_exception(f"{self.device} failed, so this worker is replaced", error)
            exit_now(1)


def _plain_copy(result: Any) -> Any:
    """A result may have gaps, or be the model's own buffer, which the other stream is about to write."""
    return result.clone(memory_format=torch.contiguous_format) if torch.is_tensor(result) else result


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
