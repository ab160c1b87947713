"""A `model.py`'s tensors on its instance's GPU.

Copies use CUDA's default stream, which is where PyTorch and CuPy work unless told otherwise.
"""

from __future__ import annotations

import weakref
from typing import Any

from infermux._worker import Host, Job, cuda, sharing
from infermux._worker.device_array import AnyArray, DeviceArray, on_host
from infermux._worker.host import exit_now


class _Lease:
    """Held by each tensor in a buffer. The buffer is reused once this is dropped."""


class GpuTensors:
    def __init__(self, host: Host, gpu: int) -> None:
        self._host, self._sharing = host, sharing.Sharing(host, gpu)
        self._spare: list[cuda.Memory] = []

    def inputs(self, job: Job) -> dict[str, AnyArray]:
        inputs = self._sharing.inputs(job)
        return {name: self._own(it) if isinstance(it, DeviceArray) else it for name, it in inputs.items()}

    def _own(self, shared: DeviceArray) -> AnyArray:
        """A copy, since the model may write to its inputs, or keep them."""
        memory, lease = self._spare.pop() if self._spare else cuda.Memory(is_pinned=False), _Lease()
        weakref.finalize(lease, self._spare.append, memory)
        with cuda.device(shared.gpu) as device:
            try:
                memory.reserve(shared.nbytes)
            except cuda.OutOfMemory:
                return on_host(shared)
            device.copy(memory.address, shared.address, shared.nbytes, 0)
            device.wait(0)
        return DeviceArray(shared.gpu, memory.address, shared.shape, shared.dtype, lease)

    def finish(
        self, job: Job, outputs: list[tuple[str, AnyArray]], parameters: dict[str, Any] | None
    ) -> None:
        on_gpu = {name: array for name, array in outputs if isinstance(array, DeviceArray)}
        # The block of a job that has been answered may be another's at any moment.
        if not job.done and any(self._sharing.may_keep([job], name) for name in on_gpu):
            with cuda.device(self._sharing.gpu) as device:
                # The model may have written them on any stream.
                device.wait()
            copies = self._sharing.copy_to_shared_block([job], on_gpu, 0)
            outputs = [(name, copies.get(name, array)) for name, array in outputs]
        sharing.finish(job, outputs, parameters)

    def exit_if_cuda_faulted(self, error: Exception) -> None:
        """After a kernel's fault CUDA fails every later call of this process, so it must be replaced."""
        # Asking makes a context, which a model that does not use CUDA should not pay for.
        if not isinstance(error, (cuda.CudaError, cuda.DeviceLost)) and "cuda" not in repr(error).lower():
            return
        try:
            with cuda.device(self._sharing.gpu) as device:
                device.wait()
        except cuda.CudaError:
            pass
        except cuda.DeviceLost as fault:
            self._host.log("error", f"{device.name} failed, so this worker is replaced: {fault}")
            exit_now(1)
