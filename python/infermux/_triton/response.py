"""Responses, and the sender through which a decoupled model gives them."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from infermux._worker import Answer, Job, sharing
from infermux._worker.device_array import DeviceArray, on_host

from .errors import TritonError, TritonModelException, from_server, server_code
from .gpu import GpuTensors
from .outputs import OutputChecker
from .tensor import Tensor

COMPLETE_FINAL = 1

#: Set by the worker, and `gpu` only if its instance has one.
watch: OutputChecker | None = None
gpu: GpuTensors | None = None


def checked_parameters(parameters: dict[str, Any] | str | None) -> dict[str, Any]:
    """Text is JSON, as `parameters()` gives it. The errors begin with Triton's words."""
    values = json.loads(parameters or "{}") if isinstance(parameters, str) else parameters
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        raise TritonModelException(f"Expect {dict}, got {type(values)}: parameters map names to values")
    for key, value in values.items():
        if not isinstance(key, str):
            raise TritonModelException(
                f"Expect parameters keys to have type str, found type {type(key)}: the key is {key!r}"
            )
        if not isinstance(value, (bool, int, float, str)):
            raise TritonModelException(
                f"Expect parameters values to have type bool/int/str, found type {type(value)}: "
                f"give {key!r} as a bool, a number or text"
            )
        if isinstance(value, float) and not math.isfinite(value):
            raise TritonModelException(f"parameter {key!r} is {value}, which JSON lacks; give it as text")
    return dict(values)


class InferenceResponse:
    __slots__ = ("_error", "_parameters", "_tensors")

    def __init__(
        self,
        output_tensors: Sequence[Tensor] = (),
        error: TritonError | None = None,
        parameters: dict[str, Any] | str | None = None,
    ) -> None:
        self._tensors = list(output_tensors)
        for tensor in self._tensors:
            if type(tensor) is not Tensor and not isinstance(tensor, Tensor):
                raise TritonModelException(f"output_tensors must hold Tensors, not {type(tensor).__name__}")
        if error is not None and not isinstance(error, TritonError):
            error = TritonError(str(error))
        self._error = error
        self._parameters = None if parameters is None else checked_parameters(parameters)

    def output_tensors(self) -> list[Tensor]:
        return self._tensors

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error

    def parameters(self) -> str:
        return json.dumps(self._parameters) if self._parameters else ""


def from_answer(answer: Answer) -> InferenceResponse:
    if answer.error is not None:
        return InferenceResponse(error=from_server(answer.error))
    return InferenceResponse([Tensor(*named) for named in answer.arrays().items()], None, answer.parameters)


def _outputs(response: InferenceResponse) -> list[tuple[str, Any]]:
    outputs = [(tensor._name, tensor._array) for tensor in response._tensors]
    if watch is not None:
        watch.check(outputs)
    return outputs


def finish(job: Job, response: InferenceResponse) -> None:
    if response._error is not None:
        job.fail(response._error.message(), server_code(response._error))
        return
    try:
        for tensor in response._tensors:
            if type(tensor._array) is DeviceArray:
                return (gpu.finish if gpu else sharing.finish)(job, _outputs(response), response._parameters)
        job.finish_arrays(_outputs(response), response._parameters)
    except (TypeError, UnicodeError) as error:
        job.fail(f"the model's response cannot be sent: {error}")


class InferenceResponseSender:
    """Outside the server it sends nothing, and keeps `responses` and `closed` for a test to read."""

    def __init__(self, job: Job | None = None, decoupled: bool = True) -> None:
        self._job = job
        self._decoupled = decoupled
        self.responses: list[InferenceResponse] = []
        self.closed = False

    def send(self, response: InferenceResponse | None = None, flags: int = 0) -> None:
        """Waits if the caller has fallen far behind."""
        self._check(response, flags)
        self.closed = flags == COMPLETE_FINAL
        job = self._job
        if job is None:
            self.responses += [response] if response else []
        elif response is None:
            job.end()
        elif self.closed or not self._decoupled:
            finish(job, response)
        elif response._error is not None:
            job.send_error(response._error.message(), server_code(response._error))
        else:
            job.send_arrays(
                [(name, on_host(array)) for name, array in _outputs(response)], response._parameters
            )

    def _check(self, response: InferenceResponse | None, flags: int) -> None:
        if self.closed:
            raise TritonModelException("Unable to send response. Response sender has been closed.")
        if flags not in (0, COMPLETE_FINAL):
            raise TritonModelException("Unable to send response. Unsupported flag provided.")
        if response is None and not flags:
            raise TritonModelException("Inference Response object must be provided when the flags are zero.")
        if response is not None and not isinstance(response, InferenceResponse):
            raise TritonModelException(f"expected an InferenceResponse, not {type(response).__name__}")
        if self._job is not None and not self._decoupled and self._job.done == (response is not None):
            mistake = "more than one response" if response else "complete final before sending a response"
            raise TritonModelException(f"Unable to send response. Non-decoupled model cannot send {mistake}.")

    def is_cancelled(self) -> bool:
        return self._job is not None and self._job.is_cancelled()

    def __del__(self) -> None:
        # Nothing could end the request now, so its caller would wait for ever.
        if self._job is not None:
            self._job.fail(
                "the model dropped its response sender without TRITONSERVER_RESPONSE_COMPLETE_FINAL"
            )
