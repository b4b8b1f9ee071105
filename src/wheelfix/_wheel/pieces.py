"""Compress a large file as independent pieces, on all threads. Joined, they are one deflate stream."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from wheelfix._elf.outline import Outline
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.scratch import Scratch, fetch, release
from wheelfix._wheel import codec
from wheelfix._wheel.codec import CodecError
from wheelfix._wheel.zipread import DEFLATED, STORED
from wheelfix._wheel.zipwrite import Packed

#: No piece can refer back into the one before, which costs about 0.2% at this size.
PIECE = 1 << 20


def _cut(size: int, body: range) -> list[range]:
    """Divide a file into pieces. Two of the cuts are at the ends of `body`, so its pieces survive an edit."""
    pieces = []
    for start, stop in pairwise(sorted({0, min(body.start, size), min(body.stop, size), size})):
        number = -(-(stop - start) // PIECE)
        pieces += [range(*pair) for pair in pairwise(start + (stop - start) * n // number for n in range(number + 1))]
    return pieces


class _Piece(NamedTuple):
    """A compressed piece, in memory or in a temporary file. `crc` is that of its content."""

    crc: int
    source: bytes | str
    compressed_size: int
    raw_crc: int


class PiecePacker:
    """Compresses one large file. A piece's bytes depend only on its content, its place and the level."""

    def __init__(self, level: int | None, runtime: Runtime, scratch: Scratch, outline: Outline) -> None:
        self._body, self._constants = outline
        self._runtime, self._workers, self._scratch = runtime, runtime.workers, scratch
        self._deflater, self._stores = codec.PieceDeflater(level), level == 0
        #: The pieces that were compressed ahead, by their content's offset and CRC.
        self._ahead: dict[tuple[int, int], bytes | str] = {}
        #: Ends the work ahead.
        self.call_off: Callable[[], None] = lambda: None

    def compress_ahead(self, original: str) -> None:
        """Let idle threads compress the body of a file, of which `pack` will be given an edited copy.

        Each piece is read back against the copy before it is used.
        """

        def compress(span: range) -> None:
            with open(original, "rb", buffering=0) as file:
                data = os.pread(file.fileno(), len(span), span.start)
            # Only the run's folder is sure to outlast work that nothing waits for.
            kept = self._runtime.keep(self._deflate(span, data), self._runtime.scratch)
            self._ahead[span.start, codec.crc32(data)] = kept

        if not self._stores:
            spans = [span for span in _cut(self._body.stop, self._body) if span.start in self._body]
            self.call_off = self._workers.when_idle(compress, spans)

    def pack(self, read_at: Callable[[int, int], bytes], size: int) -> Packed:
        """Compress a file. Where that gains nothing, the result is STORED, and the caller must give it a source.

        Raises CodecError if a piece does not read back, or if the file changes meanwhile.
        """
        self.call_off()
        spans = _cut(size, self._body)

        def read(span: range) -> bytes:
            self._workers.check()
            return read_at(span.start, len(span))

        def digest() -> tuple[bytes, int, list[int]]:
            sha256, crc, crcs = hashlib.sha256(), 0, []
            for data in map(read, spans):
                sha256.update(data)
                crc = codec.crc32(data, crc)
                crcs.append(codec.crc32(data))
            return sha256.digest(), crc, crcs

        def compress(span: range) -> _Piece:
            return self._compress(span, read(span))

        def compress_all() -> list[_Piece]:
            return [] if self._stores else self._workers.map(compress, spans)

        digests, pieces = self._workers.both(digest, compress_all)
        sha256, crc, crcs = digests
        for unused in list(self._ahead.values()):
            release(unused)
        if pieces and [piece.crc for piece in pieces] != crcs:
            raise CodecError("it changed while it was being compressed")
        pieces.append(self._keep(0, codec.END_OF_STREAM))
        compressed_size, raw_crc = sum(piece.compressed_size for piece in pieces), 0
        if self._stores or compressed_size >= size:
            for piece in pieces:
                release(piece.source)
            return Packed(STORED, crc, size, sha256, size, crc, ())
        for piece in pieces:
            raw_crc = codec.crc32_of_both(raw_crc, piece.raw_crc, piece.compressed_size)
        return Packed(DEFLATED, crc, size, sha256, compressed_size, raw_crc, tuple(piece.source for piece in pieces))

    def _deflate(self, span: range, data: bytes) -> codec.Bytes:
        return self._deflater.compress(data, span[0] in self._constants and span[-1] in self._constants)

    def _compress(self, span: range, data: bytes) -> _Piece:
        crc = codec.crc32(data)
        if kept := self._ahead.pop((span.start, crc), None):
            ahead = fetch(kept)
            release(kept)
            # An equal CRC does not prove equal content.
            with suppress(CodecError):
                return self._keep(crc, self._deflater.finish(ahead, data))
        return self._keep(crc, self._deflater.finish(self._deflate(span, data), data))

    def _keep(self, crc: int, raw: codec.Bytes) -> _Piece:
        return _Piece(crc, self._runtime.keep(raw, self._scratch), len(raw), codec.crc32(raw))
