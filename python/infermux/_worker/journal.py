"""Progress that the server reads after a crash, so that only the requests that had begun fail."""

from __future__ import annotations

import mmap
import os

_COUNTS_SIZE = 16


class Journal:
    """A shared file: the last job begun, the size of the frames that follow, and those frames.

    They are copies of the answers that wait to be written together. Only the main thread writes it.
    """

    def __init__(self, descriptor: int) -> None:
        self._file = mmap.mmap(descriptor, 0)
        os.close(descriptor)
        self._capacity = len(self._file) - _COUNTS_SIZE
        self.counts = memoryview(self._file)[:_COUNTS_SIZE].cast("Q")
        self.clear()

    def keep(self, frame: bytes) -> bool:
        """Appends a copy of an answer. False if the file is full."""
        size = self.counts[1] + len(frame)
        if size > self._capacity:
            return False
        self._file.write(frame)
        self.counts[1] = size
        return True

    def clear(self) -> None:
        self.counts[1] = 0
        self._file.seek(_COUNTS_SIZE)
