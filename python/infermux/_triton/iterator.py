"""The responses that a call to a decoupled model gives."""

from __future__ import annotations

from infermux._worker import Answer, Call

from . import waiting
from .errors import TritonModelException
from .response import InferenceResponse, from_answer

#: Responses are kept for another loop only up to this size, since a stream may never end.
_KEPT_BYTES = 64 << 20
_LEAST_SIZE = 1 << 10


class ResponseIterator:
    """The last response may hold no tensors.

    As in Triton, a loop goes on where the one before it stopped, and starts again if that reached the end.
    """

    def __init__(self, call: Call) -> None:
        self._call = call
        self._kept: list[InferenceResponse] = []
        self._size = 0
        #: The place in `_kept` of the next response.
        self._position = 0

    def __iter__(self) -> ResponseIterator:
        if self._call.has_ended and self._position == len(self._kept):
            if self._size > _KEPT_BYTES:
                raise TritonModelException(
                    f"responses of more than {_KEPT_BYTES >> 20} MiB cannot be read a second time; "
                    "hint: keep them in a list during the first loop"
                )
            self._position = 0
        return self

    def __next__(self) -> InferenceResponse:
        if self._position < len(self._kept):
            return self._repeat()
        waiting.wait(self._call)
        return self._keep(next(self._call))

    def __aiter__(self) -> ResponseIterator:
        return iter(self)

    async def __anext__(self) -> InferenceResponse:
        if self._position < len(self._kept):
            return self._repeat()
        await waiting.wait_async(self._call)
        return self._keep(await self._call.__anext__())

    def cancel(self) -> None:
        self._call.cancel()

    def _repeat(self) -> InferenceResponse:
        self._position += 1
        return self._kept[self._position - 1]

    def _keep(self, answer: Answer) -> InferenceResponse:
        response = from_answer(answer)
        self._size += max(len(answer.body), _LEAST_SIZE)
        if self._size > _KEPT_BYTES:
            self._kept.clear()
        else:
            self._kept.append(response)
        self._position = len(self._kept)
        return response
