"""A deserialised engine: its tensors, its profiles, and an execution context for each profile in use."""

from __future__ import annotations

import re
from collections import deque
from pathlib import Path
from typing import Any

import tensorrt as trt

from infermux._worker import Host, LoadError
from infermux._worker.cuda import Device, Memory, OutOfMemory

from .completion import Port
from .profiles import Bounds, Profile

_DATATYPES = {
    "BF16": "BF16",
    "BOOL": "BOOL",
    "FLOAT": "FP32",
    "HALF": "FP16",
    "INT8": "INT8",
    "INT32": "INT32",
    "INT64": "INT64",
    "UINT8": "UINT8",
}
_NO_MEMORY = re.compile(r"out ?of ?memory|could not be allocated", re.IGNORECASE)


class Logger(trt.ILogger):  # type: ignore[misc]
    """TensorRT's calls give only `None` or `False`, and tell the cause to their logger."""

    def __init__(self, host: Host) -> None:
        trt.ILogger.__init__(self)
        self._host = host
        self._errors: deque[str] = deque(maxlen=4)

    def log(self, severity: Any, message: str) -> None:
        if severity.name in ("INTERNAL_ERROR", "ERROR"):
            self._errors.append(message)
        elif severity.name == "WARNING":
            self._host.log("warn", f"TensorRT: {message}")

    def take(self) -> str:
        """The errors since the last call."""
        errors, self._errors = self._errors, deque(maxlen=4)
        return " ".join(errors) or "TensorRT gave no reason"


def lacks_memory(cause: str) -> bool:
    return bool(_NO_MEMORY.search(cause))


class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
    """For an output whose size depends on the inputs' values. TensorRT calls it during a run."""

    def __init__(self) -> None:
        trt.IOutputAllocator.__init__(self)
        self.begin(None)

    def begin(self, memory: Memory | None) -> None:
        self._memory = memory
        self.shape: tuple[int, ...] | None = None
        self.error: OutOfMemory | None = None

    def reallocate_output(self, name: str, current: int, size: int, alignment: int) -> int:
        try:
            return self._memory.reserve(size) if self._memory else 0
        except OutOfMemory as error:
            self.error = error
            return 0

    def notify_shape(self, name: str, shape: Any) -> None:
        self.shape = tuple(shape)


class Context:
    def __init__(self, handle: Any) -> None:
        self.handle = handle
        #: Made when first needed, and then kept: a context holds on to every one that it is given.
        self.allocators: dict[str, Allocator] = {}


class Engine:
    def __init__(self, path: str, device: Device, host: Host, allows_host_code: bool) -> None:
        self.version: str = trt.__version__
        if int(self.version.partition(".")[0]) < 10:
            raise LoadError(f"TensorRT {self.version} is too old; hint: `pip install 'tensorrt>=10'`")
        self.device, self.logger = device, Logger(host)
        trt.init_libnvinfer_plugins(self.logger, "")
        self._runtime = trt.Runtime(self.logger)
        self._runtime.engine_host_code_allowed = allows_host_code
        self._engine = self._runtime.deserialize_cuda_engine(Path(path).read_bytes())
        if self._engine is None:
            raise self._failure()
        names = map(self._engine.get_tensor_name, range(self._engine.num_io_tensors))
        self.ports = [self._port(name) for name in names]
        self.profiles = [self._profile(index) for index in range(self._engine.num_optimization_profiles)]

    def _failure(self) -> LoadError:
        cause = self.logger.take()
        rebuild = f"build it again with TensorRT {self.version} on such a card"
        if lacks_memory(cause):
            problem, hint = (
                f"{self.device.name} is out of memory",
                "unload a model, or lower the instance count",
            )
        elif "incompatible device" in cause:
            problem, hint = f"the plan was built for another card than {self.device.name}", rebuild
        elif re.search("host ?code", cause, re.IGNORECASE):
            problem, hint = (
                "the plan holds code",
                "if you trust it, set the parameter VERSION_COMPATIBLE to true",
            )
        elif re.search("version tag|not compatible with this version", cause, re.IGNORECASE):
            problem, hint = f"the plan was built for another version than TensorRT {self.version}", rebuild
        else:
            problem, hint = "TensorRT cannot load the plan", f"check that it was copied whole, or {rebuild}"
        return LoadError(f"{problem}: {cause}; hint: {hint}")

    def _port(self, name: str) -> Port:
        engine = self._engine
        datatype = engine.get_tensor_dtype(name).name
        layouts = (engine.get_tensor_format(name, n).name for n in range(engine.num_optimization_profiles))
        layout = next((each for each in layouts if each != "LINEAR"), "LINEAR")
        if datatype not in _DATATYPES or layout != "LINEAR":
            raise LoadError(
                f"the engine's tensor '{name}' is {datatype} in the format {layout}, which is not served; "
                "hint: build it with linear inputs and outputs of a plain type"
            )
        return Port(
            name,
            _DATATYPES[datatype],
            tuple(engine.get_tensor_shape(name)),
            is_input=engine.get_tensor_mode(name).name == "INPUT",
            is_shape=engine.is_shape_inference_io(name),
            is_on_host=engine.get_tensor_location(name).name == "HOST",
        )

    def _profile(self, index: int) -> Profile:
        bounds = {}
        for port in (port for port in self.ports if port.is_input):
            if port.is_shape:
                # The profile comes first, though the binding's keywords say otherwise.
                found = self._engine.get_tensor_profile_values(index, port.name)
            elif -1 in port.dims:
                found = self._engine.get_tensor_profile_shape(port.name, index)
            else:
                found = [port.dims] * 3
            if found:
                bounds[port.name] = Bounds(*map(tuple, found))
        return Profile(index, bounds)

    def context(self, profile: Profile, stream: int) -> Context:
        handle = self._engine.create_execution_context()
        if handle is None:
            raise self._failure()
        if profile.index:
            # This call raises on failure, where TensorRT's others return False.
            try:
                handle.set_optimization_profile_async(profile.index, stream)
            except RuntimeError:
                raise self._failure() from None
            self.device.wait(stream)
        return Context(handle)
