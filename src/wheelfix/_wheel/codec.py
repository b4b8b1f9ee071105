"""Deflate through libdeflate, ISA-L and zlib-ng, each where it is installed, and through zlib elsewhere."""

import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wheelfix._wheel.splice import Splicer

Bytes = bytes | bytearray | memoryview
#: The offsets and the CRC of the content of one piece of a file.
PieceKey = tuple[range, int]
CHUNK = 1 << 20
#: An empty final block, which ends a stream made of pieces.
END_OF_STREAM = b"\x03\x00"


class CodecError(Exception):
    """The compressed bytes are damaged."""


def _optional(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        return None


@cache
def _zlib_ng() -> Any:
    return _optional("zlib_ng.zlib_ng")


_libdeflate = _optional("deflate")
if _libdeflate is None and sys.implementation.name == "cpython":
    _libdeflate = _optional("wheelfix._wheel.libdeflate")
# ISA-L only inflates here: what it compresses is a tenth larger.
_inflater = _optional("isal.isal_zlib") or _zlib_ng() or zlib
ZLIB_LEVEL = 6
#: On shared libraries, libdeflate's level 5 is still smaller than zlib's default, and an eighth faster than its 6.
_LIBDEFLATE_LEVEL = 5
#: On a binary's constants, level 2 is a quarter faster again. That makes most libraries under 1% larger than zlib does,
#: and a few up to 4%. On code, even level 4 loses 2 to 6%.
_LIBDEFLATE_LEVEL_FOR_CONSTANTS = 2


def crc32(data: Bytes, start: int = 0) -> int:
    """Return the CRC-32 of the data, continuing from `start`."""
    return int(_inflater.crc32(data, start))


def crc32_of_both(first: int, second: int, second_size: int) -> int:
    """Return the CRC-32 of two buffers joined, from the CRC of each."""
    if combine := getattr(_inflater, "crc32_combine", None):
        return int(combine(first, second, second_size))
    # A CRC is linear, so the first buffer changes the second's as it would change that of as many zeros.
    zeros = bytes(second_size)
    return second ^ crc32(zeros, first) ^ crc32(zeros)


def inflate(data: Bytes, size: int) -> Bytes:
    """Inflate a whole member that should have this size."""
    if _libdeflate is None or not size:
        return b"".join(inflate_stream([data], size))
    try:
        result: Bytes = _libdeflate.deflate_decompress(data, size)
    except _libdeflate.DeflateError as cause:
        raise CodecError("its compressed data is invalid") from cause
    return result


def inflate_stream(chunks: Iterable[Bytes], size: int) -> Iterator[bytes]:
    """Inflate in bounded steps, and stop as soon as there is more than `size`."""
    stream = _inflater.decompressobj(-15)
    try:
        for chunk in chunks:
            while not stream.eof:
                piece = stream.decompress(chunk, CHUNK)
                size -= len(piece)
                if size < 0:
                    raise CodecError("it is larger than its header says")
                yield piece
                chunk = stream.unconsumed_tail
                if not chunk and len(piece) < CHUNK:
                    break
    except _inflater.error as cause:
        raise CodecError("its compressed data is invalid") from cause
    if not stream.eof:
        raise CodecError("its compressed data ends early")


def continues(before: bytes, piece: bytes, data: bytes) -> bool:
    """Tell whether a piece of a stream, after the content `before`, inflates to `data` and leaves the stream open."""
    stream = _inflater.decompressobj(-15, zdict=before) if before else _inflater.decompressobj(-15)
    try:
        # With no room to spare, an inflater may stop short of the end.
        inflated = stream.decompress(piece + END_OF_STREAM, len(data) + 1)
    except _inflater.error:
        return False
    return bool(inflated == data and stream.eof and not stream.unused_data)


def deflate(data: Bytes, level: int | None) -> Bytes:
    """Compress a whole buffer as a raw deflate stream. None stands for the codec's usual level."""
    if _libdeflate is None:
        return _deflate_with_zlib(data, level, zlib.Z_FINISH)
    result: Bytes = _libdeflate.deflate_compress(data, _LIBDEFLATE_LEVEL if level is None else level)
    return result


def _deflate_with_zlib(data: Bytes, level: int | None, ending: int) -> bytes:
    stream = (_zlib_ng() or zlib).compressobj(ZLIB_LEVEL if level is None else level, zlib.DEFLATED, -15)
    return bytes(stream.compress(data) + stream.flush(ending))


class PieceDeflater:
    """Compresses pieces that make one stream when they are joined, and followed by END_OF_STREAM."""

    def __init__(self, level: int | None) -> None:
        self._level = level

    @property
    def splicer(self) -> "Splicer | None":
        return _splicer() if _libdeflate else None

    def compress(self, data: bytes, is_constants: bool = False) -> Bytes:
        """Do the slow part of the work. The result is only for `finish`."""
        if _libdeflate:
            usual = _LIBDEFLATE_LEVEL_FOR_CONSTANTS if is_constants else _LIBDEFLATE_LEVEL
            return deflate(data, usual if self._level is None else self._level)
        return _deflate_with_zlib(data, self._level, zlib.Z_SYNC_FLUSH)

    def finish(self, compressed: Bytes, data: bytes) -> Bytes:
        """Return a piece that is ready to be joined, or raise CodecError unless it inflates to `data`."""
        piece: Bytes | None
        if self.splicer:
            piece = self.splicer.reopen(compressed, data)
        else:
            # With no zlib to call through ctypes, libdeflate's work is of no use.
            piece = _deflate_with_zlib(data, self._level, zlib.Z_SYNC_FLUSH) if _libdeflate else compressed
            piece = piece if inflate(bytes(piece) + END_OF_STREAM, len(data)) == data else None
        if piece is None:
            raise CodecError("its compressed data is invalid")
        return piece


@cache
def _splicer() -> "Splicer | None":
    """Load the fastest inflater that can reopen libdeflate's streams. All give the same bytes."""
    with suppress(ImportError):
        from wheelfix._wheel.splice import Splicer

        # zlib-ng's module exports the library that it holds, which inflates twice as fast as zlib.
        with suppress(OSError, AttributeError):
            return Splicer(_zlib_ng().__file__, "zng_")
        with suppress(OSError, AttributeError):
            return Splicer("libz.so.1")
    return None
