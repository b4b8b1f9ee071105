"""Compress a large file as independent pieces, on all threads. Joined, they are one deflate stream."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.scratch import Scratch, discard
from wheelfix._wheel import codec
from wheelfix._wheel.codec import CodecError
from wheelfix._wheel.zipread import DEFLATED, STORED
from wheelfix._wheel.zipwrite import Packed

#: No piece can refer back into the one before, which costs about 0.2% at this size.
PIECE = 1 << 20


class _Piece(NamedTuple):
    """A compressed piece in a temporary file. `crc` is that of its content."""

    crc: int
    path: str
    compressed_size: int
    raw_crc: int


class PiecePacker:
    """Compresses one large file. A piece's bytes depend only on its content and the level."""

    def __init__(self, level: int | None, runtime: Runtime, scratch: Scratch) -> None:
        self._workers, self._run_scratch, self._scratch = runtime.workers, runtime.scratch, scratch
        self._deflater, self._stores = codec.PieceDeflater(level), level == 0
        #: The files of pieces that were compressed ahead, by their content's offset and CRC.
        self._ahead: dict[tuple[int, int], str] = {}
        #: Ends the work ahead.
        self.call_off: Callable[[], None] = lambda: None

    def compress_ahead(self, original: str, size: int) -> None:
        """Let idle threads compress a file, of which `pack` will be given an edited copy.

        Most pieces of the copy will be the same. Each is read back against the copy before it is used.
        """

        def compress(start: int) -> None:
            with open(original, "rb", buffering=0) as file:
                data = os.pread(file.fileno(), PIECE, start)
            # Only the run's folder is sure to outlast work that nothing waits for.
            self._ahead[start, codec.crc32(data)] = self._run_scratch.write(self._deflater.compress(data))

        if not self._stores:
            # An edit always changes the first piece, which has the headers.
            self.call_off = self._workers.when_idle(compress, range(PIECE, size, PIECE))

    def pack(self, fd: int, offset: int, size: int) -> Packed:
        """Compress a range of a file. Where that gains nothing, the result points at the range itself.

        Raises CodecError if a piece does not read back, or if the file changes meanwhile.
        """
        self.call_off()
        starts = range(0, size, PIECE)

        def read(start: int) -> bytes:
            self._workers.check()
            return os.pread(fd, min(PIECE, size - start), offset + start)

        def digest() -> tuple[bytes, int, list[int]]:
            sha256, crc, crcs = hashlib.sha256(), 0, []
            for data in map(read, starts):
                sha256.update(data)
                crc = codec.crc32(data, crc)
                crcs.append(codec.crc32(data))
            return sha256.digest(), crc, crcs

        def compress(start: int) -> _Piece:
            return self._compress(start, read(start))

        def compress_all() -> list[_Piece]:
            return [] if self._stores else self._workers.map(compress, starts)

        digests, pieces = self._workers.both(digest, compress_all)
        sha256, crc, crcs = digests
        for path in list(self._ahead.values()):
            discard(path)
        if pieces and [piece.crc for piece in pieces] != crcs:
            raise CodecError("it changed while it was being compressed")
        pieces.append(self._keep(0, codec.END_OF_STREAM))
        compressed_size, raw_crc = sum(piece.compressed_size for piece in pieces), 0
        if self._stores or compressed_size >= size:
            for piece in pieces:
                discard(piece.path)
            return Packed(STORED, crc, size, sha256, size, crc, fd, offset)
        for piece in pieces:
            raw_crc = codec.crc32_of_both(raw_crc, piece.raw_crc, piece.compressed_size)
        return Packed(DEFLATED, crc, size, sha256, compressed_size, raw_crc, tuple(piece.path for piece in pieces))

    def _compress(self, start: int, data: bytes) -> _Piece:
        crc = codec.crc32(data)
        if path := self._ahead.pop((start, crc), None):
            with open(path, "rb") as file:
                ahead = file.read()
            discard(path)
            # An equal CRC does not prove equal content.
            with suppress(CodecError):
                return self._keep(crc, self._deflater.finish(ahead, data))
        return self._keep(crc, self._deflater.finish(self._deflater.compress(data), data))

    def _keep(self, crc: int, raw: codec.Bytes) -> _Piece:
        return _Piece(crc, self._scratch.write(raw), len(raw), codec.crc32(raw))
