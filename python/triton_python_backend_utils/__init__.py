"""What a Triton `model.py` imports as `pb_utils`.

It imports outside the server too, so a model can be unit-tested: build `InferenceRequest`s and
pass them to `execute`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from c_python_backend_utils import *  # noqa: F403
from c_python_backend_utils import InferenceRequest, InferenceResponse, Tensor, TritonModelException
from infermux._triton import request as _request
from infermux._triton import response as _response
from infermux._triton import tensor as _tensor
from infermux._triton.config import ModelConfig as ModelConfig
from infermux._worker import arrays as _arrays

TRITONSERVER_REQUEST_FLAG_SEQUENCE_START = _request.SEQUENCE_START
TRITONSERVER_REQUEST_FLAG_SEQUENCE_END = _request.SEQUENCE_END
TRITONSERVER_REQUEST_RELEASE_ALL = _request.RELEASE_ALL
TRITONSERVER_REQUEST_RELEASE_RESCHEDULE = _request.RELEASE_RESCHEDULE
TRITONSERVER_RESPONSE_COMPLETE_FINAL = _response.COMPLETE_FINAL

TRITON_STRING_TO_NUMPY = {name: kind for name, kind in _tensor.TYPES.items() if kind is not None}


def get_input_tensor_by_name(inference_request: InferenceRequest, name: str) -> Tensor | None:
    for tensor in inference_request.inputs():
        if tensor.name() == name:
            return tensor
    return None


def get_output_tensor_by_name(inference_response: InferenceResponse, name: str) -> Tensor | None:
    for tensor in inference_response.output_tensors():
        if tensor.name() == name:
            return tensor
    return None


def get_input_config_by_name(model_config: dict[str, Any], name: str) -> dict[str, Any] | None:
    return next((entry for entry in model_config.get("input", ()) if entry["name"] == name), None)


def get_output_config_by_name(model_config: dict[str, Any], name: str) -> dict[str, Any] | None:
    return next((entry for entry in model_config.get("output", ()) if entry["name"] == name), None)


def using_decoupled_model_transaction_policy(model_config: dict[str, Any]) -> bool:
    return bool(model_config.get("model_transaction_policy", {}).get("decoupled"))


def triton_string_to_numpy(triton_type_string: str) -> type:
    return TRITON_STRING_TO_NUMPY[triton_type_string]


def triton_to_numpy_type(data_type: int) -> type | None:
    return dict(enumerate(_tensor.TYPES.values(), 1)).get(data_type)


def numpy_to_triton_type(data_type: Any) -> int | None:
    return _tensor.type_number(np.dtype(data_type))


def serialize_byte_tensor(input_tensor: _arrays.Array) -> bytes:
    """Each element as a 4-byte little-endian length and its bytes."""
    if input_tensor.size and input_tensor.dtype.kind not in "OS":
        raise TritonModelException("cannot serialize bytes tensor: invalid datatype")
    return _arrays.join_strings(input_tensor)


def deserialize_bytes_tensor(encoded_tensor: bytes) -> _arrays.Array:
    return _arrays.split_strings(bytes(encoded_tensor))
