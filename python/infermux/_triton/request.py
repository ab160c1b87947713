"""A request: one that the model was handed, or one that it makes of another model."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from infermux._worker import Call, Job
from infermux._worker.device_array import AnyArray, on_host
from infermux._worker.tracing import context_of

from . import waiting
from .errors import TritonModelException, text
from .iterator import ResponseIterator
from .response import InferenceResponse, InferenceResponseSender, checked_parameters, from_answer
from .server import host
from .tensor import Tensor

if TYPE_CHECKING:
    import asyncio

SEQUENCE_START, SEQUENCE_END = 1, 2
RELEASE_ALL, RELEASE_RESCHEDULE = 1, 2
TRITONSERVER_MEMORY_CPU, TRITONSERVER_MEMORY_GPU = 0, 1


@dataclass
class PreferredMemory:
    """A preference only: another model's answers come in the CPU's memory."""

    preferred_memory_type: int = TRITONSERVER_MEMORY_CPU
    preferred_device_id: int = 0


class InferenceTrace:
    def __init__(self, job: Job | None = None) -> None:
        self._job = job

    def get_context(self) -> str | None:
        """W3C's fields as JSON, or `None` if the request is not traced."""
        fields = self._job and context_of(self._job)
        return json.dumps(fields) if fields else None


class InferenceRequest:
    _sender: InferenceResponseSender | None = None
    _traced_job: Job | None = None
    _release_flags = RELEASE_ALL
    _model_name = ""
    _model_version = ""

    def __init__(
        self,
        request_id: str = "",
        correlation_id: int | str = 0,
        inputs: Sequence[Tensor] = (),
        requested_output_names: Iterable[str] = (),
        model_name: str = "",
        model_version: int | str = -1,
        flags: int = 0,
        timeout: int = 0,
        preferred_memory: PreferredMemory | None = None,
        trace: InferenceTrace | None = None,
        parameters: dict[str, Any] | str | None = None,
    ) -> None:
        self._inputs = list(inputs)
        for tensor in self._inputs:
            if not isinstance(tensor, Tensor):
                raise TritonModelException(f"inputs must hold Tensors, not {type(tensor).__name__}")
        self._traced_job = getattr(trace, "_job", None)
        self._model_name = text(model_name)
        self._model_version = text(model_version)
        self._fields: dict[str, Any] = {
            "id": text(request_id),
            "outputs": [text(name) for name in requested_output_names],
            "parameters": checked_parameters(parameters),
            "timeout_us": int(timeout) or None,
            "sequence": {"id": correlation_id if isinstance(correlation_id, str) else int(correlation_id)},
        }
        self.set_flags(flags)

    def _meta(self) -> dict[str, Any]:
        return self._fields

    def inputs(self) -> list[Tensor]:
        return self._inputs

    def request_id(self) -> str:
        return str(self._meta().get("id", ""))

    def correlation_id(self) -> int | str:
        number: int | str = self._meta().get("sequence", {}).get("id", 0)
        return number

    def flags(self) -> int:
        step = self._meta().get("sequence", {})
        return SEQUENCE_START * bool(step.get("start")) | SEQUENCE_END * bool(step.get("end"))

    def set_flags(self, flags: int) -> None:
        step = self._meta().setdefault("sequence", {})
        step.update(start=bool(flags & SEQUENCE_START), end=bool(flags & SEQUENCE_END))

    def timeout(self) -> int:
        return self._meta().get("timeout_us") or 0

    def parameters(self) -> str:
        return json.dumps(self._meta().get("parameters", {}), separators=(",", ":"), ensure_ascii=False)

    def requested_output_names(self) -> set[str]:
        return set(self._meta().get("outputs", ()))

    def trace(self) -> InferenceTrace:
        return InferenceTrace(self._traced_job)

    def is_cancelled(self) -> bool:
        return False

    def get_response_sender(self) -> InferenceResponseSender:
        if self._sender is None:
            self._sender = InferenceResponseSender()
        return self._sender

    def set_release_flags(self, flags: int) -> None:
        self._release_flags = flags

    def exec(self, decoupled: bool = False) -> Any:
        """A response, or with `decoupled` an iterator of them. A failure is a response with an error."""
        call = self._call(decoupled)
        if decoupled:
            return ResponseIterator(call)
        waiting.wait(call)
        return from_answer(next(call))

    def async_exec(self, decoupled: bool = False) -> asyncio.Future[Any]:
        """As in Triton, the call starts at once, and the future is done when the first response has come."""
        import asyncio

        return asyncio.get_running_loop().create_task(_first_response(self._call(decoupled), decoupled))

    def _call(self, decoupled: bool) -> Call:
        meta = dict(self._meta())
        if not self.correlation_id():
            meta.pop("sequence", None)
        return host().call(
            self._model_name,
            {tensor._name: on_host(tensor._array) for tensor in self._inputs},
            version=self._model_version,
            stream=decoupled,
            on_behalf_of=waiting.current_jobs.get(),
            part_of=self._traced_job,
            **meta,
        )


async def _first_response(call: Call, decoupled: bool) -> InferenceResponse | ResponseIterator:
    try:
        await waiting.wait_async(call)
    except BaseException:
        call.cancel()
        raise
    return ResponseIterator(call) if decoupled else from_answer(next(call))


class ReceivedRequest(InferenceRequest):
    """A request from the server. Everything but its tensors is decoded on first use."""

    #: Whether the model has ever asked for an id, by which it could keep a sequence's state itself.
    ids_were_read = False

    def __init__(self, job: Job, inputs: Mapping[str, AnyArray], declared_outputs: Iterable[str]) -> None:
        self._job = job
        self._declared_outputs = declared_outputs
        self._inputs = [Tensor(name, array) for name, array in inputs.items()]

    def _meta(self) -> dict[str, Any]:
        return self._job.meta

    def correlation_id(self) -> int | str:
        ReceivedRequest.ids_were_read = True
        return super().correlation_id()

    def trace(self) -> InferenceTrace:
        return InferenceTrace(self._job)

    def requested_output_names(self) -> set[str]:
        return super().requested_output_names() or set(self._declared_outputs)

    def is_cancelled(self) -> bool:
        return self._job.is_cancelled()

    def get_response_sender(self) -> InferenceResponseSender:
        if self._sender is None:
            self._sender = InferenceResponseSender(self._job, decoupled=False)
        return self._sender
