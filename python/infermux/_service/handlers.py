"""What runs for each HTTP request. These are the hot paths, so the common case calls little."""

from __future__ import annotations

import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import copy_context
from http import HTTPStatus
from typing import Any

from .._context import Exchange, current_exchange
from .._worker import Job
from .._worker.resume import resume
from ..exceptions import InfermuxException
from .answers import answer, answer_async, failed
from .batches import Arguments, Call
from .callee import FAILURES
from .endpoint import Endpoint


def plain_handler(endpoint: Endpoint) -> Callable[[list[Job]], None]:
    decode, encode, callee = endpoint.decode, endpoint.encode, endpoint.callee
    run, func, constants = callee.threads.run, callee.func, callee.constants
    enter, reset = current_exchange.set, current_exchange.reset

    def handle(jobs: list[Job]) -> None:
        for job in jobs:
            exchange = Exchange(job.head, job.body, job)
            token = enter(exchange)
            try:
                args, kwargs = decode(exchange)
                result = encode(run(func, args, {**kwargs, **constants} if constants else kwargs))
            except FAILURES as error:
                result = failed(endpoint, exchange, error)
            if not exchange.finish_if_plain(result):
                answer(job, endpoint, exchange, result)
            reset(token)

    return handle


def async_handler(endpoint: Endpoint) -> Callable[[list[Job]], Awaitable[None]]:
    decode, encode, callee = endpoint.decode, endpoint.encode, endpoint.callee
    func, constants = callee.func, callee.constants
    is_direct = callee.is_coroutine and not endpoint.waits

    async def handle(jobs: list[Job]) -> None:
        (job,) = jobs
        exchange = Exchange(job.head, job.body, job)
        current_exchange.set(exchange)
        try:
            if is_direct:
                args, kwargs = decode(exchange)
                result = encode(await cancellable(func(*args, **kwargs, **constants), job))
            else:
                result = await cancellable(endpoint.respond(exchange), job)
        except FAILURES as error:
            result = failed(endpoint, exchange, error)
        except BaseException:
            exchange.remove_temp_dir()
            raise
        if not exchange.finish_if_plain(result):
            await cancellable(answer_async(job, endpoint, exchange, result), job)

    return handle


@types.coroutine
def cancellable(coroutine: Coroutine[Any, Any, Any], job: Job) -> Generator[Any, Any, Any]:
    """Awaits a coroutine, and cancels it if the caller leaves. Free unless it suspends."""
    try:
        awaited = coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    _cancel_task_with(job)
    return (yield from resume(coroutine, awaited))


def _cancel_task_with(job: Job) -> None:
    import asyncio

    task = asyncio.current_task()
    assert task is not None

    def cancel() -> None:
        if not job.done:
            job.was_abandoned = True
            task.cancel()

    job.on_cancel(lambda: task.get_loop().call_soon_threadsafe(cancel))


class _RequestCall(Call):
    exchange: Exchange

    def __init__(self, endpoint: Endpoint, job: Job) -> None:
        self._endpoint, self.exchange = endpoint, Exchange(job.head, job.body, job)

    def decode(self) -> Arguments:
        current_exchange.set(self.exchange)
        return self._endpoint.decode(self.exchange)

    def repeated(self) -> Arguments:
        if self.exchange.job.is_cancelled():
            raise InfermuxException("the request was cancelled", error_code=HTTPStatus.REQUEST_TIMEOUT)
        return self.decode()

    def give(self, result: Any) -> None:
        exchange = self.exchange
        current_exchange.set(exchange)
        try:
            encoded = self._endpoint.encode(result)
            if not exchange.finish_if_plain(encoded):
                answer(exchange.job, self._endpoint, exchange, encoded)
        except FAILURES as error:
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        exchange = self.exchange
        current_exchange.set(exchange)
        answer(exchange.job, self._endpoint, exchange, failed(self._endpoint, exchange, error))


def batch_handler(endpoint: Endpoint) -> Callable[[list[Job]], Any]:
    """The server has chosen the batch. A request that cannot be decoded is answered alone."""
    callee = endpoint.callee

    def decode(jobs: list[Job]) -> list[Call]:
        calls: list[Call] = []
        for job in jobs:
            call = _RequestCall(endpoint, job)
            try:
                call.arguments = call.decode()
                calls.append(call)
            except FAILURES as error:
                call.fail(error)
        return calls

    def handle(jobs: list[Job]) -> None:
        # In a context that ends with the batch, so that the thread keeps no request.
        copy_context().run(lambda: callee.run_batch(decode(jobs)))

    async def handle_async(jobs: list[Job]) -> None:
        await callee.run_batch_async(decode(jobs))

    return handle_async if callee.is_coroutine else handle
