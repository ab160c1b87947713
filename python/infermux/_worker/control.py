"""The thread that listens to the server while the model's code runs."""

from __future__ import annotations

import json
import os
import threading
from queue import SimpleQueue
from typing import Any

from . import frames
from .calls import Answer
from .errors import summary
from .frames import Channel
from .host import Host
from .job import ResultWriter
from .model import Model


class Listener:
    """Reads the control socket. It runs none of the model's code, so the model cannot block it."""

    def __init__(self, control: Channel, host: Host, writer: ResultWriter) -> None:
        self._control = control
        self._host = host
        self._writer = writer
        self._queries: dict[str, SimpleQueue[tuple[int, tuple[Any, ...]]]] = {}
        self.load_messages: SimpleQueue[dict[str, Any]] = SimpleQueue()
        self.model = Model()

    def start(self) -> None:
        threading.Thread(target=self._listen, name="control", daemon=True).start()

    def _listen(self) -> None:
        try:
            while (received := self._control.read()) is not None:
                for frame in received:
                    self._handle(frame)
        except BaseException as error:
            self._host.log_exception("the worker could not read its control socket", error)
        os._exit(1)

    def _handle(self, frame: frames.Frame) -> None:
        kind, flags, _, number, meta, head, body = frame
        if kind == frames.REPLY:
            self._host.deliver(number, Answer(flags, meta, head, body))
        elif kind == frames.CREDIT:
            self._writer.credit(number, int(meta))
        elif kind == frames.FLUSH:
            self._writer.channel.flush()
        elif kind == frames.CANCEL:
            self._cancel(number)
        elif kind == frames.FORGET:
            self._writer.cancelled.discard(number)
        elif kind == frames.CALL:
            self._ask(number, *json.loads(meta))
        elif kind == frames.LOAD:
            self.load_messages.put(json.loads(meta))

    def _cancel(self, number: int) -> None:
        for callback in self._writer.cancel(number):
            try:
                callback()
            except Exception as error:
                self._host.log_exception("a request could not be cancelled", error)

    def _ask(self, number: int, query: str, *arguments: Any) -> None:
        """Each kind of query has a thread, so that slow metrics do not make a model unready."""
        if query not in self._queries:
            self._queries[query] = SimpleQueue()
            threading.Thread(target=self._answer, args=(query,), name=query, daemon=True).start()
        self._queries[query].put((number, arguments))

    def _answer(self, query: str) -> None:
        last_failure = ""
        while True:
            number, arguments = self._queries[query].get()
            value: bool | str | None = None
            try:
                value = self._run_query(query, *arguments)
                last_failure = ""
            except BaseException as error:
                if summary(error) != last_failure:
                    self._host.log_exception(f"the model's {query} failed", error)
                last_failure = summary(error)
            self._control.send(frames.REPLY, number, frames.LAST, frames.to_json(value))

    def _run_query(self, query: str, *arguments: Any) -> bool | str | None:
        if query == "close_blocks":
            from .sharing import close

            close(*arguments)
            return None
        return bool(self.model.is_ready()) if query == "is_ready" else self.model.metrics()
