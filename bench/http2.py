"""Just enough HTTP/2 to hold connections open, or to withhold credit, which no real client will do."""

import socket
import struct
from collections.abc import Mapping

DATA, HEADERS, RESET, SETTINGS, WINDOW_UPDATE = 0, 1, 3, 4, 8
END_STREAM = ACK = 1
END_HEADERS = 4
MAX_CONCURRENT_STREAMS, INITIAL_WINDOW_SIZE = 3, 4
FRAME_BYTES = 16384


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def _literal(text: str) -> bytes:
    if len(text) < 127:
        return bytes([len(text)]) + text.encode()
    length, rest = [127], len(text) - 127
    while rest >= 128:
        length, rest = [*length, rest % 128 + 128], rest // 128
    return bytes([*length, rest]) + text.encode()


class Connection:
    """Gives no credit beyond `window`, and heeds none of the server's."""

    def __init__(self, port: int, window: int = 65535) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        settings = frame(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW_SIZE, window))
        self.socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings)
        self.settings: dict[int, int] = {}
        self._stream = -1

    def request(self, path: str, body: bytes | None, headers: Mapping[str, str] | None = None) -> int:
        """Sends a POST and returns its stream's number. With no body, the stream is left open."""
        self._stream += 2
        fields = {":method": "POST", ":scheme": "http", ":authority": "localhost", ":path": path}
        pairs = {**fields, **(headers or {})}.items()
        block = b"".join(b"\0" + _literal(name) + _literal(value) for name, value in pairs)
        frames = [frame(HEADERS, END_HEADERS, self._stream, block)]
        for start in range(0, len(body or b""), FRAME_BYTES):
            frames.append(frame(DATA, 0, self._stream, (body or b"")[start : start + FRAME_BYTES]))
        if body is not None:
            frames.append(frame(DATA, END_STREAM, self._stream))
        self.socket.sendall(b"".join(frames))
        return self._stream

    def _take(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (more := self.socket.recv(count - len(data))):
                raise ConnectionResetError("the server closed the connection")
            data += more
        return data

    def next_frame(self) -> tuple[int, int, int, bytes]:
        """Its kind, flags, stream and payload."""
        head = self._take(9)
        kind, flags, stream = struct.unpack(">BBI", head[3:])
        payload = self._take(int.from_bytes(head[:3], "big"))
        if kind == SETTINGS and not flags & ACK:
            self.settings.update(struct.iter_unpack(">HI", payload))
            self.socket.sendall(frame(SETTINGS, ACK, 0))
        return kind, flags, stream, payload

    def answer(self) -> bytes:
        """The data that comes until a stream ends."""
        data = b""
        while True:
            kind, flags, _, payload = self.next_frame()
            data += payload if kind == DATA else b""
            if kind == RESET or (kind in (DATA, HEADERS) and flags & END_STREAM):
                return data

    def close(self) -> None:
        self.socket.close()
