"""Files that are read and written by offset, so that threads may share them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from wheelfix._model.errors import doing
from wheelfix._runtime.scratch import Scratch, discard, writing

_BLOCK = 1 << 16
_BLOCKS_IN_MEMORY = 32


class OpenFile(Protocol):
    """A file on disk, or a copy of one."""

    @property
    def size(self) -> int: ...

    def read_at(self, offset: int, size: int) -> bytes:
        """Read a range, or as much of it as there is."""

    def write_at(self, offset: int, data: bytes) -> None:
        """Write bytes at an offset, which may lie past the end."""


class DiskFile:
    """An open file descriptor, which the caller closes."""

    def __init__(self, fd: int) -> None:
        self.fd = fd

    @property
    def size(self) -> int:
        return os.fstat(self.fd).st_size

    def read_at(self, offset: int, size: int) -> bytes:
        return os.pread(self.fd, size, offset)

    def write_at(self, offset: int, data: bytes) -> None:
        while data:
            done = os.pwrite(self.fd, data, offset)
            offset, data = offset + done, data[done:]


class LazyCopy:
    """A copy-on-write view of a file: it holds the blocks that were written to, and reads the rest from the original.

    The first few are held in memory, and any more in a sparse temporary file, which `close` removes.
    """

    def __init__(self, original: OpenFile, scratch: Scratch) -> None:
        self._original, self._scratch = original, scratch
        self.size = self._original_size = original.size
        self._written: set[int] = set()
        self._in_memory: dict[int, bytearray] = {}
        self._overflow: tuple[str, DiskFile] | None = None

    def is_untouched(self, offset: int, size: int) -> bool:
        """Tell whether all of a range is read from the original."""
        return offset + size <= self._original_size and self._written.isdisjoint(_blocks(offset, size))

    def read_at(self, offset: int, size: int) -> bytes:
        size = max(0, min(size, self.size - offset))
        block, start = divmod(offset, _BLOCK)
        if start + size <= _BLOCK and block in self._in_memory:
            return bytes(self._in_memory[block][start : start + size])
        if self.is_untouched(offset, size):
            return self._original.read_at(offset, size)
        return b"".join(map(self._read_block, _blocks(offset, size)))[start : start + size]

    def write_at(self, offset: int, data: bytes) -> None:
        for block in _blocks(offset, len(data)):
            start = max(offset, block * _BLOCK)
            part, at = data[start - offset : (block + 1) * _BLOCK - offset], start % _BLOCK
            content = self._in_memory.get(block) or bytearray(self._read_block(block))
            content[at : at + len(part)] = part
            self._write_block(block, content)
            self.size = max(self.size, start + len(part))

    def close(self) -> None:
        if self._overflow:
            path, file = self._overflow
            os.close(file.fd)
            discard(path)

    def _read_block(self, block: int) -> bytes | bytearray:
        if block in self._in_memory:
            return self._in_memory[block]
        source = self._overflow[1] if self._overflow and block in self._written else self._original
        # What lies between the original's end and a later write is zeros.
        return source.read_at(block * _BLOCK, _BLOCK).ljust(_BLOCK, b"\0")

    def _write_block(self, block: int, content: bytearray) -> None:
        self._written.add(block)
        if block in self._in_memory or len(self._in_memory) < _BLOCKS_IN_MEMORY:
            self._in_memory[block] = content
            return
        if not self._overflow:
            path = self._scratch.path()
            with writing(path):
                self._overflow = path, DiskFile(os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600))
        path, file = self._overflow
        with writing(path):
            file.write_at(block * _BLOCK, bytes(content))


def _blocks(offset: int, size: int) -> range:
    return range(offset // _BLOCK, -(-(offset + size) // _BLOCK)) if size > 0 else range(0)


@contextmanager
def reading(path: str) -> Iterator[OpenFile]:
    """Open a file to be read. Any OSError in the block is reported as a failure to read it."""
    with doing("read", path), open(path, "rb", buffering=0) as file:
        yield DiskFile(file.fileno())
