"""Takes a batch to the device, through the engine, and back.

An instance has two runners, each with its own stream and buffers, and one set of contexts. Only the
run itself holds the contexts, so one runner copies while the other runs.
"""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from infermux._worker import Job
from infermux._worker.arrays import DTYPES, Array
from infermux._worker.cuda import CudaError, Memory, OutOfMemory
from infermux._worker.device_array import AnyArray, DeviceArray
from infermux._worker.joining import joined_shape
from infermux._worker.sharing import Sharing

from .completion import Port
from .engine import Allocator, Context, Engine, lacks_memory
from .profiles import Misfit, Profile, choose

Shapes = dict[str, tuple[int, ...]]


class Contexts:
    def __init__(self, engine: Engine, profiles: Sequence[Profile]) -> None:
        self.profiles = profiles
        self.lock = threading.Lock()
        stream = engine.device.new_stream()
        self.by_profile = {profile.index: engine.context(profile, stream) for profile in profiles}


class Runner:
    def __init__(self, engine: Engine, contexts: Contexts, sharing: Sharing) -> None:
        self._engine, self._contexts, self._device = engine, contexts, engine.device
        self._sharing = sharing
        self._stream = engine.device.new_stream()
        self._inputs = [port for port in engine.ports if port.is_input]
        self._outputs = [port for port in engine.ports if not port.is_input]
        self._pinned = {port.name: Memory(is_pinned=True) for port in engine.ports}
        #: Where the engine reads or writes each tensor.
        self._bound = {
            port.name: self._pinned[port.name] if port.is_on_host else Memory(is_pinned=False)
            for port in engine.ports
        }

    def run(
        self, parts: Mapping[str, Sequence[Any]], wanted: Collection[str], jobs: Sequence[Job] = ()
    ) -> dict[str, AnyArray]:
        """Each input comes as parts to join. Outputs stay on the GPU if `jobs` allow it, and the rest
        are good until this runner's next run."""
        shapes = {port.name: _checked_shape(port, parts[port.name]) for port in self._inputs}
        values = {port.name: parts[port.name][0].ravel().tolist() for port in self._inputs if port.is_shape}
        profile = choose(self._contexts.profiles, {**shapes, **values})
        with self._device:
            try:
                try:
                    for port in self._inputs:
                        self._send(port, parts[port.name], _size(port, shapes[port.name]))
                    with self._contexts.lock:
                        shapes = self._compute(self._contexts.by_profile[profile.index], shapes)
                    return self._collect([it for it in self._outputs if it.name in wanted], shapes, jobs)
                finally:
                    self._device.wait(self._stream)
            except OutOfMemory:
                # What this batch took must not starve the next, or another model.
                for memory in (*self._bound.values(), *self._pinned.values()):
                    memory.release()
                raise

    def _send(self, port: Port, parts: Sequence[Any], size: int) -> None:
        target, pinned, at = self._bound[port.name].reserve(size), self._pinned[port.name], 0
        for is_on_gpu, neighbours in itertools.groupby(parts, lambda part: isinstance(part, DeviceArray)):
            if is_on_gpu:
                for part in neighbours:
                    self._device.copy(target + at, part.address, part.nbytes, self._stream)
                    at += part.nbytes
                continue
            # As bytes, which NumPy copies without the interpreter's lock whatever the type.
            pieces = [part.reshape(-1).view("u1") for part in neighbours]
            source, end = pinned.reserve(size) + at, at + sum(map(len, pieces))
            np.concatenate(pieces, out=pinned.array((size,), DTYPES["UINT8"])[at:end])
            if not port.is_on_host:
                self._device.upload(target + at, source, end - at, self._stream)
            at = end

    def _collect(self, ports: Sequence[Port], shapes: Shapes, jobs: Sequence[Job]) -> dict[str, AnyArray]:
        gpu, bound = self._sharing.gpu, self._bound
        on_gpu = {
            port.name: DeviceArray(gpu, bound[port.name].address, shapes[port.name], DTYPES[port.datatype])
            for port in ports
            if jobs and not (port.is_on_host or port.is_shape)
        }
        kept = self._sharing.copy_to_shared_block(jobs, on_gpu, self._stream)
        return {
            it.name: kept[it.name] if it.name in kept else self._fetch(it, shapes[it.name]) for it in ports
        }

    def _fetch(self, port: Port, shape: tuple[int, ...]) -> Array:
        size, pinned = _size(port, shape), self._pinned[port.name]
        target = pinned.reserve(size)
        if not port.is_on_host:
            self._device.download(target, self._bound[port.name].address, size, self._stream)
        return pinned.array(shape, DTYPES[port.datatype])

    def _compute(self, context: Context, inputs: Shapes) -> Shapes:
        """Gives the outputs' shapes, once the context is free again."""
        self._bind_inputs(context, inputs)
        shapes = self._bind_outputs(context)
        try:
            is_started = context.handle.execute_async_v3(self._stream)
        finally:
            self._device.wait(self._stream)
        for name, allocator in context.allocators.items():
            if allocator.error:
                raise allocator.error
            if allocator.shape is not None:
                shapes[name] = allocator.shape
        if not is_started or len(shapes) < len(self._outputs):
            cause = self._engine.logger.take()
            raise (OutOfMemory if lacks_memory(cause) else CudaError)(cause)
        return shapes

    def _bind_inputs(self, context: Context, shapes: Shapes) -> None:
        handle, logger = context.handle, self._engine.logger
        logger.take()
        for port in self._inputs:
            if -1 in port.dims and not handle.set_input_shape(port.name, shapes[port.name]):
                raise Misfit(f"the engine refuses the shape of '{port.name}': {logger.take()}")
            self._point(context, port, self._bound[port.name].address)
        # Working out the shapes writes the outputs that are shapes, so not to the other runner's memory.
        for port in self._outputs:
            if port.is_shape:
                self._point(context, port, self._bound[port.name].reserve(_size(port, port.dims)))
        try:
            # Before TensorRT 10.13, a failure of `infer_shapes` ends the process, as it raises without
            # the interpreter's lock. So a misfit is first looked for as a negative rank, which `len` refuses.
            for port in self._outputs:
                len(handle.get_tensor_shape(port.name))
            handle.infer_shapes()
        except (RuntimeError, ValueError):
            raise Misfit(f"the inputs' shapes do not fit each other: {logger.take()}") from None

    def _bind_outputs(self, context: Context) -> Shapes:
        shapes = {}
        for port in self._outputs:
            shape, memory = tuple(context.handle.get_tensor_shape(port.name)), self._bound[port.name]
            if -1 in shape and port.name not in context.allocators:
                context.allocators[port.name] = Allocator()
                context.handle.set_output_allocator(port.name, context.allocators[port.name])
            if port.name in context.allocators:
                context.allocators[port.name].begin(memory)
                self._point(context, port, 0)
            else:
                self._point(context, port, memory.reserve(_size(port, shape)))
                shapes[port.name] = shape
        return shapes

    def _point(self, context: Context, port: Port, address: int) -> None:
        if not context.handle.set_tensor_address(port.name, address):
            raise CudaError(self._engine.logger.take())


def _checked_shape(port: Port, parts: Sequence[AnyArray]) -> tuple[int, ...]:
    shape = joined_shape(parts)
    # A configuration spells a scalar as one element.
    shape = () if shape == (1,) and not port.dims else shape
    if len(shape) != len(port.dims) or any(dim not in (-1, each) for dim, each in zip(port.dims, shape)):
        raise Misfit(f"the engine takes '{port.name}' in the shape {list(port.dims)}, not {list(shape)}")
    # The server does not check the type of a sequence's controls and states against the engine.
    if parts[0].dtype != DTYPES[port.datatype]:
        raise Misfit(f"the engine takes '{port.name}' as {port.datatype}")
    return shape


def _size(port: Port, shape: Sequence[int]) -> int:
    return math.prod(shape) * DTYPES[port.datatype].itemsize
