"""Compress new members. The bytes depend only on the content and the level, never on the number of threads."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from wheelfix._elf.outline import NO_OUTLINE, Outline
from wheelfix._model.errors import MachineError
from wheelfix._model.findings import error
from wheelfix._runtime.files import OpenFile, reading
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.scratch import Scratch, writing
from wheelfix._wheel import codec
from wheelfix._wheel.codec import Bytes, CodecError, PieceKey
from wheelfix._wheel.zipread import DEFLATED, STORED, ZipError
from wheelfix._wheel.zipwrite import Packed

if TYPE_CHECKING:
    from wheelfix._wheel.pieces import PiecePacker

#: A larger file is compressed in pieces, which takes a little more work but spreads over all threads.
LARGEST_WHOLE = 8 << 20
#: So is a library with early spans, and a larger edited member, which can then keep most of its old blocks.
LARGEST_RECOMPRESSED = 1 << 20


class Packer:
    """Compresses content at one level, and keeps the compressed bytes in one scratch folder."""

    def __init__(self, level: int | None, runtime: Runtime, scratch: Scratch) -> None:
        self._runtime, self.scratch = runtime, scratch
        self._level = None if level is None or level < 0 else level
        self._given_level = level is not None
        self._ahead: dict[tuple[str, Outline], PiecePacker] = {}

    def pack_bytes(self, data: Bytes) -> Packed:
        """Compress content that is in memory."""
        method, raw = STORED, data
        if self._level != 0 and data and len(smaller := codec.deflate(data, self._level)) < len(data):
            method, raw = DEFLATED, smaller
            with _reading_back():
                if codec.inflate(raw, len(data)) != data:
                    raise CodecError("it inflates to other content")
        source = self._runtime.keep(raw, self.scratch)
        sha256 = hashlib.sha256(data).digest()
        return Packed(method, codec.crc32(data), len(data), sha256, len(raw), codec.crc32(raw), source)

    def compress_ahead(self, original: str, outline: Outline, done: Mapping[PieceKey, bytes] = {}) -> None:
        """Let idle threads start on the part of a file that its edited copy is likely to share."""
        if outline.early_spans() and (original, outline) not in self._ahead:
            pieces = self._ahead[original, outline] = self._piece_packer(outline)
            pieces.compress_ahead(original, done)

    def pack_file(self, path: str) -> Packed:
        """Compress a file, which the caller may then remove."""
        with reading(path) as file:
            return self.pack_open_file(file, path, NO_OUTLINE)

    def pack_open_file(self, file: OpenFile, original: str, outline: Outline, old: Packed | None = None) -> Packed:
        """Compress a file that is `original`, or an edited copy of it. `old` is how the input's zip holds that."""
        ahead, size = self._ahead.pop((original, outline), None), file.size
        if old and (self._given_level or old.method != DEFLATED or size <= LARGEST_RECOMPRESSED):
            old = None
        if size <= LARGEST_WHOLE and not outline.early_spans() and not old:
            with self._runtime.buffers.hold(3 * size):
                return self.pack_bytes(file.read_at(0, size))
        with _reading_back():
            packed = (ahead or self._piece_packer(outline)).pack(file.read_at, size, old)
        if packed.method == DEFLATED:
            return packed
        path = self.scratch.path()
        with writing(path), open(path, "wb") as stored:
            stored.writelines(file.read_at(start, codec.CHUNK) for start in range(0, size, codec.CHUNK))
        return packed._replace(source=path)

    def pack_stored(self, stored: Packed) -> Packed:
        """Compress a stored member from where it lies in its zip. If that gains nothing, it is copied from there."""
        fd = stored.source
        assert isinstance(fd, int)
        if self._level == 0:
            return stored
        if stored.size > LARGEST_WHOLE:
            with _reading_back():
                packed = self._piece_packer().pack(lambda at, size: os.pread(fd, size, stored.offset + at), stored.size)
        else:
            with self._runtime.buffers.hold(3 * stored.size):
                packed = self.pack_bytes(os.pread(fd, stored.size, stored.offset))
        if packed.sha256 != stored.sha256:
            raise ZipError("changed while it was being read")
        return stored if packed.method == STORED else packed

    def _piece_packer(self, outline: Outline = NO_OUTLINE) -> "PiecePacker":
        from wheelfix._wheel.pieces import PiecePacker

        return PiecePacker(self._level, self._runtime, self.scratch, outline)


@contextmanager
def _reading_back() -> Iterator[None]:
    try:
        yield
    except CodecError as cause:
        remedy = "try again; if it recurs, suspect the disk, the memory or the deflate package"
        raise MachineError(error("verify-failed", "compressed data did not read back", remedy=remedy)) from cause
