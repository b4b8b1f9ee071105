"""Compress a large file as independent pieces, on all threads. Joined, they are one deflate stream."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from wheelfix._elf.outline import PIECE, Outline, cut
from wheelfix._runtime.files import reading
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.scratch import Scratch, fetch, release
from wheelfix._wheel import codec
from wheelfix._wheel.codec import CodecError
from wheelfix._wheel.zipread import DEFLATED, STORED
from wheelfix._wheel.zipwrite import Packed

ReadAt = Callable[[int, int], bytes]


class _Piece(NamedTuple):
    """A compressed piece, in memory or in a temporary file. `span` and `crc` are those of its content."""

    span: range
    crc: int
    source: bytes | str
    compressed_size: int
    raw_crc: int


class PiecePacker:
    """Compresses one large file. The bytes never depend on which thread does a piece, or when."""

    def __init__(self, level: int | None, runtime: Runtime, scratch: Scratch, outline: Outline) -> None:
        self._outline = outline
        self._runtime, self._workers, self._scratch = runtime, runtime.workers, scratch
        self._deflater, self._stores = codec.PieceDeflater(level), level == 0
        #: The pieces that were compressed ahead, each in memory or in a file.
        self._ahead: dict[codec.PieceKey, bytes | str] = {}
        self._call_off: Callable[[], None] = lambda: None

    def compress_ahead(self, original: str, done: Mapping[codec.PieceKey, bytes]) -> None:
        """Let idle threads compress the body of a file, of which `pack` will be given an edited copy.

        `done` holds the pieces that are compressed already. Each is read back against the copy before it is used.
        """

        def compress(span: range) -> None:
            with reading(original) as file:
                data = file.read_at(span.start, len(span))
            # Only the run's folder is sure to outlast work that nothing waits for.
            self._ahead[span, codec.crc32(data)] = self._runtime.keep(self._deflate(span, data), self._runtime.scratch)

        self._ahead |= done
        if not self._stores:
            skipped = {span for span, _ in done}
            spans = [span for span in self._outline.early_spans() if span not in skipped]
            self._call_off = self._workers.when_idle(compress, spans)

    def pack(self, read_at: ReadAt, size: int, old: Packed | None = None) -> Packed:
        """Compress a file, keeping what still serves of `old`, which is its deflate stream from before an edit.

        Where compressing gains nothing, the result is STORED, and the caller must give it a source.
        Raises CodecError if a piece does not read back, or if the file changes meanwhile.
        """
        self._call_off()

        def read(offset: int, length: int) -> bytes:
            self._workers.check()
            return read_at(offset, min(length, max(0, size - offset)))

        def digest() -> tuple[bytes, int]:
            sha256, crc = hashlib.sha256(), 0
            for data in (read(start, PIECE) for start in range(0, size, PIECE)):
                sha256.update(data)
                crc = codec.crc32(data, crc)
            return sha256.digest(), crc

        def compress() -> list[_Piece]:
            return [] if self._stores else self._compress_all(read, size, old)

        pieces, digests = self._workers.both(compress, digest)
        sha256, crc = digests
        for unused in list(self._ahead.values()):
            release(unused)
        if pieces and _joined_crc((piece.crc, len(piece.span)) for piece in pieces) != crc:
            raise CodecError("it changed while it was being compressed")
        pieces.append(self._keep(range(size, size), 0, codec.END_OF_STREAM))
        compressed_size = sum(piece.compressed_size for piece in pieces)
        if self._stores or compressed_size >= size:
            for piece in pieces:
                release(piece.source)
            return Packed(STORED, crc, size, sha256, size, crc, ())
        raw_crc = _joined_crc((piece.raw_crc, piece.compressed_size) for piece in pieces)
        return Packed(DEFLATED, crc, size, sha256, compressed_size, raw_crc, tuple(piece.source for piece in pieces))

    def _compress_all(self, read: ReadAt, size: int, old: Packed | None) -> list[_Piece]:
        if old is None or (splicer := self._deflater.splicer) is None:
            body = self._outline.body
            spans = list(cut(min(at, size) for at in (0, body.start, body.stop, size)))
            return self._workers.map(lambda span: self._compress(span, read(span.start, len(span))), spans)
        from wheelfix._wheel.reuse import WINDOW, as_piece, unchanged_runs

        kept = dict(unchanged_runs(splicer, old, read))
        ends = [0, *(end for span in kept for end in (span.start, span.stop)), size]
        changed = (span for gap in zip(ends[::2], ends[1::2], strict=True) for span in cut(gap))

        def produce(span: range) -> _Piece:
            data = read(span.start, len(span))
            if span in kept:
                raw, start = as_piece(old, kept[span]), max(0, span.start - WINDOW)
                if codec.continues(read(start, span.start - start), raw, data):
                    return self._keep(span, codec.crc32(data), raw)
            return self._compress(span, data)

        return self._workers.map(produce, sorted([*kept, *changed], key=lambda span: span.start))

    def _deflate(self, span: range, data: bytes) -> codec.Bytes:
        return self._deflater.compress(data, self._outline.is_constants(span))

    def _compress(self, span: range, data: bytes) -> _Piece:
        crc = codec.crc32(data)
        if kept := self._ahead.pop((span, crc), None):
            ahead = fetch(kept)
            release(kept)
            # An equal CRC does not prove equal content.
            with suppress(CodecError):
                return self._keep(span, crc, self._deflater.finish(ahead, data))
        return self._keep(span, crc, self._deflater.finish(self._deflate(span, data), data))

    def _keep(self, span: range, crc: int, raw: codec.Bytes) -> _Piece:
        return _Piece(span, crc, self._runtime.keep(raw, self._scratch), len(raw), codec.crc32(raw))


def _joined_crc(parts: Iterable[tuple[int, int]]) -> int:
    """Return the CRC of some buffers joined, from the CRC and size of each."""
    joined = 0
    for crc, size in parts:
        joined = codec.crc32_of_both(joined, crc, size)
    return joined
