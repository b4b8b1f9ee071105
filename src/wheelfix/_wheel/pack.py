"""Compress new members. The bytes depend only on the content and the level, never on the number of threads."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from wheelfix._model.errors import MachineError, doing
from wheelfix._model.findings import error
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.scratch import Scratch
from wheelfix._wheel import codec
from wheelfix._wheel.codec import Bytes, CodecError
from wheelfix._wheel.zipread import DEFLATED, STORED, ZipError
from wheelfix._wheel.zipwrite import Packed

if TYPE_CHECKING:
    from wheelfix._wheel.pieces import PiecePacker

#: A larger file is compressed in pieces, which takes a little more work but spreads over all threads.
LARGEST_WHOLE = 8 << 20
_KEPT_IN_MEMORY = 4 << 10


class Packer:
    """Compresses content at one level, and keeps the compressed bytes in one scratch folder."""

    def __init__(self, level: int | None, runtime: Runtime, scratch: Scratch) -> None:
        self._runtime, self.scratch = runtime, scratch
        self._level = None if level is None or level < 0 else level
        self._ahead: dict[str, PiecePacker] = {}

    def pack_bytes(self, data: Bytes) -> Packed:
        """Compress content that is in memory."""
        method, raw = STORED, data
        if self._level != 0 and data and len(smaller := codec.deflate(data, self._level)) < len(data):
            method, raw = DEFLATED, smaller
            with _reading_back():
                if codec.inflate(raw, len(data)) != data:
                    raise CodecError("it inflates to other content")
        source = bytes(raw) if len(raw) <= _KEPT_IN_MEMORY else self.scratch.write(raw)
        sha256 = hashlib.sha256(data).digest()
        return Packed(method, codec.crc32(data), len(data), sha256, len(raw), codec.crc32(raw), source)

    def compress_ahead(self, original: str, size: int) -> None:
        """Let idle threads start on a large file of which an edited copy is to be packed."""
        if size > LARGEST_WHOLE and original not in self._ahead:
            pieces = self._ahead[original] = self._piece_packer()
            pieces.compress_ahead(original, size)

    def pack_file(self, path: str, original: str | None = None) -> Packed:
        """Compress a file, which the caller may then remove. It may be an edited copy of `original`."""
        ahead = self._ahead.pop(original or path, None)
        with doing("read", path), open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            if size > LARGEST_WHOLE:
                with _reading_back():
                    packed = (ahead or self._piece_packer()).pack(file.fileno(), 0, size)
                return packed if packed.method == DEFLATED else packed._replace(source=self.scratch.copy(path))
            if ahead:
                ahead.call_off()
            with self._runtime.buffers.hold(3 * size):
                return self.pack_bytes(file.readall())

    def pack_stored(self, stored: Packed) -> Packed:
        """Compress a stored member from where it lies in its zip. If that gains nothing, it is copied from there."""
        assert isinstance(stored.source, int)
        if self._level == 0:
            return stored
        if stored.size > LARGEST_WHOLE:
            with _reading_back():
                packed = self._piece_packer().pack(stored.source, stored.offset, stored.size)
        else:
            with self._runtime.buffers.hold(3 * stored.size):
                packed = self.pack_bytes(os.pread(stored.source, stored.size, stored.offset))
        if packed.sha256 != stored.sha256:
            raise ZipError("changed while it was being read")
        return packed

    def _piece_packer(self) -> "PiecePacker":
        from wheelfix._wheel.pieces import PiecePacker

        return PiecePacker(self._level, self._runtime, self.scratch)


@contextmanager
def _reading_back() -> Iterator[None]:
    try:
        yield
    except CodecError as cause:
        remedy = "try again; if it recurs, suspect the disk, the memory or the deflate package"
        raise MachineError(error("verify-failed", "compressed data did not read back", remedy=remedy)) from cause
