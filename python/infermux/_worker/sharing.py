"""Passes tensors to and from the server on the GPU. `crates/support/worker/src/sharing.rs` is the other end.

They lie in blocks of the server's memory, which the worker opens by their CUDA IPC handles and
keeps open until it is asked to close them. A block is the worker's only until its job is answered,
and other models may be reading an input, so tensors are always copied in and out.

A job's `meta["gpu"]` has the `inputs` that are not in its body, each with a `name`, `position`,
`datatype`, `shape`, `handle` and `offset`, and the names of the `outputs` that may stay. For those
the worker borrows one block, and the answer's `meta["gpu"]` lists them likewise, with no handle.
A worker that cannot open a block has the server send that job's inputs again, and borrows no more.
"""

from __future__ import annotations

import base64
import itertools
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from . import cuda
from .arrays import DATATYPES, DTYPES
from .device_array import AnyArray, DeviceArray, on_host
from .host import Host
from .job import Job

#: Smaller outputs take the socket, which is faster than asking the server for a block.
MIN_SHARED_BYTES = 64 << 10
#: The alignment at which ONNX Runtime reads a tensor in place.
_ALIGNMENT = 256

_opened: dict[str, tuple[cuda.Device, int]] = {}
_opening = threading.Lock()


class _SharedBlock(int):
    """The address of a borrowed block, as the owner of the arrays in it."""


class Sharing:
    def __init__(self, host: Host, gpu: int) -> None:
        self._host, self.gpu = host, gpu
        self._can_open = True

    def inputs(self, job: Job) -> dict[str, AnyArray]:
        """All of a job's inputs. Those on the GPU may only be read, and only until it is answered."""
        inputs: list[tuple[str, AnyArray]] = list(job.arrays().items())
        for each in job.meta.get("gpu", {}).get("inputs", ()):
            block = self._open(each["handle"])
            if block is None:
                return {**self._host.fetch(job)}
            address = block + each["offset"]
            array = DeviceArray(self.gpu, address, tuple(each["shape"]), DTYPES[each["datatype"]])
            inputs.insert(each["position"], (each["name"], array))
        return dict(inputs)

    def may_keep(self, jobs: Sequence[Job], name: str) -> bool:
        """Whether none of `jobs` wants this output on the host."""
        metas = (job.meta for job in jobs)
        return all(
            "gpu" in meta and (name in meta["gpu"]["outputs"] or name not in meta.get("outputs", [name]))
            for meta in metas
        )

    def copy_to_shared_block(
        self, jobs: Sequence[Job], outputs: Mapping[str, DeviceArray], stream: int
    ) -> dict[str, DeviceArray]:
        """Copies to a borrowed block those of `outputs` that stay on the GPU, and gives the copies.

        They are read after the work that `stream` has been given. A job has one block at a time.
        """
        kept = {name: it for name, it in outputs.items() if it.gpu == self.gpu and self.may_keep(jobs, name)}
        sizes = (array.nbytes + -array.nbytes % _ALIGNMENT for array in kept.values())
        *offsets, size = itertools.accumulate(sizes, initial=0)
        handle = self._host.borrow(jobs, size) if size >= MIN_SHARED_BYTES and self._can_open else None
        block = self._open(handle) if handle else None
        if block is None:
            return {}
        shared, copies = _SharedBlock(block), {}
        with cuda.device(self.gpu) as device:
            for (name, array), offset in zip(kept.items(), offsets):
                device.copy(shared + offset, array.address, array.nbytes, stream)
                copies[name] = DeviceArray(self.gpu, shared + offset, array.shape, array.dtype, shared)
            device.wait(stream)
        return copies

    def _open(self, handle: str) -> int | None:
        with _opening:
            if handle not in _opened:
                try:
                    with cuda.device(self.gpu) as device:
                        _opened[handle] = device, device.open(base64.b64decode(handle))
                except cuda.CudaError as error:
                    if self._can_open:
                        self._host.log("warn", f"its tensors pass through the host, which is slower: {error}")
                    self._can_open = False
                    return None
            return _opened[handle][1]


def finish(
    job: Job, outputs: Iterable[tuple[str, AnyArray]], parameters: dict[str, Any] | None = None
) -> None:
    """As `Job.finish_arrays`. What is on a GPU outside a shared block is copied to the host."""
    in_body, in_block = [], []
    for position, (name, array) in enumerate(outputs):
        if isinstance(array, DeviceArray) and isinstance(array.owner, _SharedBlock):
            form = {"datatype": DATATYPES[array.dtype], "shape": array.shape}
            in_block.append(
                {"name": name, "position": position, "offset": array.address - array.owner, **form}
            )
        else:
            in_body.append((name, on_host(array)))
    job.finish_arrays(in_body, parameters, in_block)


def close(handles: Iterable[str]) -> None:
    """The server frees these blocks once this has returned."""
    for handle in handles:
        if opened := _opened.pop(handle, None):
            with opened[0] as device:
                device.close(opened[1])
