"""The classes of Triton's Python backend. Most models take them from `triton_python_backend_utils`."""

from infermux._triton.errors import TritonError, TritonModelException
from infermux._triton.iterator import ResponseIterator
from infermux._triton.metrics import Metric, MetricFamily
from infermux._triton.request import (
    TRITONSERVER_MEMORY_CPU,
    TRITONSERVER_MEMORY_GPU,
    InferenceRequest,
    InferenceTrace,
    PreferredMemory,
)
from infermux._triton.response import InferenceResponse, InferenceResponseSender
from infermux._triton.server import Logger, get_model_dir, is_model_ready, load_model, unload_model
from infermux._triton.tensor import Tensor

__all__ = [
    "TRITONSERVER_MEMORY_CPU",
    "TRITONSERVER_MEMORY_GPU",
    "InferenceRequest",
    "InferenceResponse",
    "InferenceResponseSender",
    "InferenceTrace",
    "Logger",
    "Metric",
    "MetricFamily",
    "PreferredMemory",
    "ResponseIterator",
    "Tensor",
    "TritonError",
    "TritonModelException",
    "get_model_dir",
    "is_model_ready",
    "load_model",
    "unload_model",
]
