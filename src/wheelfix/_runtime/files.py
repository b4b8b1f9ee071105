"""Open files that are read and written by offset, so that threads may share them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from wheelfix._model.errors import doing
from wheelfix._runtime.scratch import Scratch, discard, writing

_BLOCK = 1 << 16


class OpenFile:
    """A file behind a descriptor."""

    def __init__(self, fd: int) -> None:
        self._fd = fd

    @property
    def size(self) -> int:
        return os.fstat(self._fd).st_size

    def read_at(self, offset: int, size: int) -> bytes:
        """Read a range, or as much of it as there is."""
        return os.pread(self._fd, size, offset)

    def write_at(self, offset: int, data: bytes) -> None:
        """Write bytes at an offset, which may lie past the end."""
        while data:
            done = os.pwrite(self._fd, data, offset)
            offset, data = offset + done, data[done:]


class LazyCopy(OpenFile):
    """A copy that holds only the blocks that were written to, in a sparse file. The rest is read from the original."""

    def __init__(self, original: OpenFile, fd: int, path: str) -> None:
        """Start a copy in an empty file."""
        super().__init__(fd)
        self._original, self._path = original, path
        self._original_size = original.size
        self._written: set[int] = set()

    @property
    def size(self) -> int:
        return max(self._original_size, super().size)

    def is_untouched(self, offset: int, size: int) -> bool:
        """Tell whether all of a range is read from the original."""
        return offset + size <= self._original_size and self._written.isdisjoint(_blocks(offset, size))

    def read_at(self, offset: int, size: int) -> bytes:
        if self.is_untouched(offset, size):
            return self._original.read_at(offset, size)
        parts, end = [], min(offset + size, self.size)
        for block in _blocks(offset, end - offset):
            start = max(offset, block * _BLOCK)
            length = min(end, (block + 1) * _BLOCK) - start
            read_at = super().read_at if block in self._written else self._original.read_at
            # What lies between the original's end and a later write is zeros.
            parts.append(read_at(start, length).ljust(length, b"\0"))
        return b"".join(parts)

    def write_at(self, offset: int, data: bytes) -> None:
        for block in _blocks(offset, len(data)):
            start = block * _BLOCK
            is_covered = offset <= start and start + _BLOCK <= offset + len(data)
            if block not in self._written and not is_covered:
                self._write(start, self._original.read_at(start, _BLOCK))
            self._written.add(block)
        self._write(offset, data)

    def _write(self, offset: int, data: bytes) -> None:
        with writing(self._path):
            super().write_at(offset, data)


def _blocks(offset: int, size: int) -> range:
    return range(offset // _BLOCK, -(-(offset + size) // _BLOCK)) if size > 0 else range(0)


@contextmanager
def reading(path: str) -> Iterator[OpenFile]:
    """Open a file to be read. Any OSError in the block is reported as a failure to read it."""
    with doing("read", path), open(path, "rb", buffering=0) as file:
        yield OpenFile(file.fileno())


@contextmanager
def lazy_copy(original: OpenFile, scratch: Scratch) -> Iterator[LazyCopy]:
    """Make a copy that lasts until the block ends."""
    path = scratch.path()
    with writing(path):
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        yield LazyCopy(original, fd, path)
    finally:
        os.close(fd)
        discard(path)
