"""The frames that a worker and the server exchange. `crates/support/worker/src/frame.rs` is the other end.

A frame is a header and three sections: `meta` (JSON, often empty), `head` and `body`. Tensors
travel as a head that lays them out and a body that holds their data.

There are two sockets. Jobs and their answers take one, which the main thread reads, so a request
crosses no thread. All else takes the other, which has a thread of its own, so that it is read
while the model's code runs.
"""

from __future__ import annotations

import json
import socket
import struct
import threading
from collections.abc import Sequence
from typing import Any, Union

#: Kind, flags, signature, the lengths of meta and head, the length of body, and id.
HEADER = struct.Struct("<BBHIIQQ")

# On the jobs socket.
JOB = 1
RESULT = 2
RELEASE = 3
#: With the flag `ERROR`, asks for a step to be run again alone.
RESCHEDULE = 4
# On the control socket, either way.
CANCEL = 5
CREDIT = 6
CALL = 7
REPLY = 8
# On the control socket, from the server.
LOAD = 9
FORGET = 10
FLUSH = 11
# On the control socket, from the worker.
LOADED = 12
FAILED = 13
RESTART = 14
LOG = 15
BORROW = 16
FETCH = 17
HELD = 18
CONFIGURED = 19

# Flags. A frame with none of the first three has no payload.
TENSORS = 1
MESSAGE = 2
ERROR = 4
#: The last job of a batch, or the last answer to a job or call.
LAST = 8
#: A job that is a filler row or a warm-up sample.
NO_CLIENT = 16
#: A job that is a step of one of this model's sequences.
STEP = 32

#: A stream's sender waits while this many bytes are unacknowledged. A part counts as at least
#: `MIN_COST`, which bounds their number too.
WINDOW = 4 << 20
MIN_COST = 16 << 10

#: A body above this size is read into, and written from, its own buffer.
LARGE = 32 << 10
_READ_SIZE = 64 << 10

Buffer = Union[bytes, bytearray, memoryview]
#: Kind, flags, signature, id, meta, head and body. The body of tensors is a `bytearray`.
Frame = tuple[int, int, int, int, bytes, bytes, Any]


def to_json(value: Any) -> bytes:
    # A lone surrogate, as in a file name that is not UTF-8, would make the whole text unreadable.
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")


class Channel:
    """One socket. One thread reads it; any may write."""

    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.socket.setblocking(True)
        self.socket.set_inheritable(False)
        #: Pieces of whole frames that await `flush`. Each frame is added in one step.
        self.pending: list[Buffer] = []
        self._rest = b""
        self._writing = threading.RLock()
        self._mid_write = False

    def read(self) -> list[Frame] | None:
        """Waits for data, and returns the frames that it completes; `None` once the server closes."""
        try:
            return self._read()
        except (EOFError, ConnectionError):
            return None

    def _read(self) -> list[Frame]:
        data = self.socket.recv(_READ_SIZE)
        if not data:
            raise EOFError
        if self._rest:
            data = self._rest + data
        frames: list[Frame] = []
        unpack, header_size, size, at = HEADER.unpack_from, HEADER.size, len(data), 0
        while size - at >= header_size:
            kind, flags, signature, meta_size, head_size, body_size, number = unpack(data, at)
            meta_at = at + header_size
            head_at = meta_at + meta_size
            body_at = head_at + head_size
            end = body_at + body_size
            body: Buffer
            if end <= size:
                body = bytearray(data[body_at:end]) if flags & TENSORS else data[body_at:end]
            elif body_at <= size and body_size > LARGE:
                body = self._read_body(memoryview(data)[body_at:], body_size)
                body = body if flags & TENSORS else bytes(body)
            else:
                break
            frames.append(
                (kind, flags, signature, number, data[meta_at:head_at], data[head_at:body_at], body)
            )
            at = end
        self._rest = data[at:]
        return frames

    def _read_body(self, start: memoryview, size: int) -> bytearray:
        body = bytearray(size)
        with memoryview(body) as view:
            at = len(start)
            view[:at] = start
            while at < size:
                count = self.socket.recv_into(view[at:], 0, socket.MSG_WAITALL)
                if not count:
                    raise EOFError
                at += count
        return body

    def send(
        self,
        kind: int,
        number: int = 0,
        flags: int = 0,
        meta: bytes = b"",
        head: bytes = b"",
        body: Sequence[Buffer] = (),
    ) -> None:
        """Writes a frame now, after those pending. The pieces of a large body are not copied."""
        size = sum(map(len, body))
        header = HEADER.pack(kind, flags, 0, len(meta), len(head), size, number)
        if size <= LARGE:
            self.pending.extend((header, meta, head, *body))
            self.flush()
        else:
            self._write(header + meta + head, *body)

    def flush(self) -> None:
        if self.pending:
            self._write()

    def _write(self, *large: Buffer) -> None:
        with self._writing:
            # A destructor or a signal handler can get here in the middle of this thread's own write.
            if self._mid_write:
                self.pending.extend(map(bytes, large))
                return
            self._mid_write = True
            try:
                self._drain()
                for piece in large:
                    self.socket.sendall(piece)
                self._drain()
            except ConnectionError:
                # The server has gone. The reading thread sees that too, and ends the process.
                return
            finally:
                self._mid_write = False

    def _drain(self) -> None:
        while self.pending:
            pieces = self.pending[:]
            del self.pending[: len(pieces)]
            self.socket.sendall(b"".join(pieces))
