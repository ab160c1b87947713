"""A STAND-IN for NVIDIA's `tensorrt`, written from its bindings' source. It is no evidence of a run on a GPU.

A plan is the name of one of `NETWORKS`, or else the error that TensorRT is to log for it.
"""

import ctypes
import enum
import math
import os
import time
from types import SimpleNamespace

import numpy as np

__version__ = "11.1.0 (stand-in)"

driver = ctypes.CDLL("libcuda.so.1")
Kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

DataType = enum.Enum("DataType", "FLOAT INT64 FP8")
DTYPES = {DataType.FLOAT: np.float32, DataType.INT64: np.int64}
FLOAT, INT64 = DataType.FLOAT, DataType.INT64
ROWS = [{"x": [(1, 1), (2, 4), (8, 4)]}, {"x": [(1, 3), (16, 64), (32, 1 << 16)]}]


def double(x):
    if (x == 666).any():
        driver.stand_in_fault()
    time.sleep(0.001)
    return {"y": 2 * x}


def network(inputs, outputs, profiles, compute, shapes=()):
    tensors = {**inputs, **outputs}
    return SimpleNamespace(inputs=inputs, tensors=tensors, profiles=profiles, compute=compute, shapes=shapes)


MATRIX = FLOAT, (-1, -1)
NETWORKS = {
    "double": network({"x": MATRIX}, {"y": MATRIX}, ROWS, double),
    "centre": network({"x": MATRIX}, {"y": MATRIX}, ROWS, lambda x: {"y": x - x.mean(axis=0)}),
    "positive": network({"x": MATRIX}, {"y": (FLOAT, (-1,))}, ROWS, lambda x: {"y": x[x > 0]}),
    "fixed": network({"x": (FLOAT, (2, 3))}, {"y": (FLOAT, (2, 3))}, [{}], double),
    "photo": network(
        {"x": (FLOAT, (1, 3, 64, 64))}, {"y": (FLOAT, (1, 3))}, [{}], lambda x: {"y": x.mean((2, 3))}
    ),
    "narrow": network({"x": (DataType.FP8, (1,))}, {}, [{}], None),
    "reshape": network(
        {"x": MATRIX, "to": (INT64, (3,))},
        {"y": (FLOAT, (-1, -1, -1)), "was": (INT64, (2,))},
        [{**ROWS[0], "to": [(1, 1, 1), (2, 2, 2), (8, 2, 2)]}],
        lambda x, to: {"y": x.reshape(to), "was": np.int64(x.shape)},
        shapes=("to", "was"),
    ),
}


def named(name):
    return SimpleNamespace(name=name)


class InvalidDims:
    def __len__(self):
        return -1


class ILogger:
    def __init__(self):
        self.error = lambda message: self.log(named("ERROR"), message)


class IOutputAllocator:
    def __init__(self):
        self.is_initialised = True


def init_libnvinfer_plugins(logger, namespace):
    return True


class Runtime:
    def __init__(self, logger):
        self._logger = logger

    def deserialize_cuda_engine(self, plan):
        if plan.decode() in NETWORKS:
            return Engine(plan.decode(), self._logger)
        return self._logger.error(plan.decode())


class Engine:
    def __init__(self, name, logger):
        self.name, self.network, self.logger = name, NETWORKS[name], logger
        self.num_io_tensors = len(self.network.tensors)
        self.num_optimization_profiles = len(self.network.profiles)

    def get_tensor_name(self, index):
        return list(self.network.tensors)[index]

    def get_tensor_dtype(self, name):
        return self.network.tensors[name][0]

    def get_tensor_shape(self, name):
        return self.network.tensors[name][1]

    def get_tensor_format(self, name, profile_index):
        return named("LINEAR")

    def get_tensor_mode(self, name):
        return named("INPUT" if name in self.network.inputs else "OUTPUT")

    def is_shape_inference_io(self, name):
        return name in self.network.shapes

    def get_tensor_location(self, name):
        return named("HOST" if name in self.network.shapes else "DEVICE")

    def get_tensor_profile_shape(self, name, profile_index):
        return self.network.profiles[profile_index][name]

    def get_tensor_profile_values(self, profile_index, name, /):
        return self.network.profiles[profile_index][name]

    def create_execution_context(self):
        return Context(self)


class Context:
    def __init__(self, engine):
        self._engine, self._network, self._profile = engine, engine.network, 0
        self._shapes = {name: dims for name, (_, dims) in self._network.tensors.items()}
        self._addresses, self._allocators, self._is_running = {}, {}, False

    def set_optimization_profile_async(self, profile_index, stream_handle):
        self._profile = profile_index

    def set_input_shape(self, name, shape):
        assert not self._is_running and isinstance(shape, (tuple, list))
        least, _, most = self._network.profiles[self._profile][name]
        self._shapes[name] = shape
        return all(low <= each <= high for low, each, high in zip(least, shape, most, strict=True))

    def set_tensor_address(self, name, memory):
        assert not self._is_running
        self._addresses[name] = memory
        return True

    def set_output_allocator(self, name, allocator):
        assert allocator.is_initialised and name not in self._allocators
        self._allocators[name] = allocator
        return True

    def _view(self, name, address=None):
        """The stand-in driver's addresses are the host's, with a GPU in the top byte."""
        address, shape = address or self._addresses[name], self._shapes[name]
        assert bool(address >> 56) != (name in self._network.shapes)
        dtype = np.dtype(DTYPES[self._network.tensors[name][0]])
        memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address & ~(0xFF << 56))
        return np.ndarray(shape, dtype, memory)

    def infer_shapes(self):
        if not self._shapes_fit():
            # As the bindings do before 10.13.
            os.abort()
        return []

    def _shapes_fit(self):
        shapes = self._network.shapes
        inputs = {
            name: self._view(name) if name in shapes else np.ones(self._shapes[name])
            for name in self._network.inputs
        }
        try:
            outputs = self._network.compute(**inputs)
        except ValueError as error:
            self._engine.logger.error(str(error))
            return False
        for name, array in outputs.items():
            self._shapes[name] = (-1,) if self._engine.name == "positive" else array.shape
            if name in shapes:
                self._view(name)[...] = array
        return True

    def get_tensor_shape(self, name):
        return self._shapes[name] if self._shapes_fit() else InvalidDims()

    def execute_async_v3(self, stream_handle):
        @Kernel
        def run(_):
            for name, array in self._compute().items():
                self._view(name)[...] = array
            self._is_running = False

        if not self._allocators:
            self._is_running, self._kernel = True, run
            return not driver.cuLaunchHostFunc(ctypes.c_void_p(stream_handle), run, None)
        # Sizes that depend on values make the real one wait too.
        driver.cuStreamSynchronize(ctypes.c_void_p(stream_handle))
        for name, array in self._compute().items():
            address = self._allocators[name].reallocate_output(name, 0, max(array.nbytes, 1), 256)
            if not address:
                return False
            self._shapes[name] = array.shape
            self._view(name, address)[...] = array
            self._allocators[name].notify_shape(name, array.shape)
        return True

    def _compute(self):
        return self._network.compute(**{name: self._view(name) for name in self._network.inputs})
