"""Raw deflate streams: libdeflate for whole members, zlib-ng for large ones, and zlib where those are not installed."""

import zlib
from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Any

Bytes = bytes | bytearray | memoryview
CHUNK = 1 << 20
#: An empty final block, which ends a stream made of pieces.
END_OF_STREAM = b"\x03\x00"
ZLIB_LEVEL = 6
#: On shared libraries, libdeflate's level 5 still beats zlib's default on size, and is an eighth faster than its 6.
_LIBDEFLATE_LEVEL = 5
#: On a large library, zlib-ng's level 5 is a fifth faster than its 6, and half a percent larger.
_PIECE_LEVEL = 5


class CodecError(Exception):
    """The compressed bytes are damaged."""


def _import_if_installed(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        return None


_libdeflate = _import_if_installed("deflate")
_zlib = _import_if_installed("zlib_ng.zlib_ng") or zlib


def crc32(data: Bytes, start: int = 0) -> int:
    """Return the CRC-32 of the data, continuing from `start`."""
    return int(_zlib.crc32(data, start))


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
    """Inflate in bounded steps, and fail as soon as the output exceeds `size`."""
    stream = _zlib.decompressobj(-zlib.MAX_WBITS)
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
    except _zlib.error as cause:
        raise CodecError("its compressed data is invalid") from cause
    if not stream.eof:
        raise CodecError("its compressed data ends early")


def deflate(data: Bytes, level: int | None) -> Bytes:
    """Compress a whole member. None stands for the default level."""
    if _libdeflate is None:
        return deflate_piece(data, ZLIB_LEVEL if level is None else level) + END_OF_STREAM
    result: Bytes = _libdeflate.deflate_compress(data, _LIBDEFLATE_LEVEL if level is None else level)
    return result


def deflate_piece(data: Bytes, level: int | None) -> bytes:
    """Compress part of a member. The pieces, joined and followed by END_OF_STREAM, are one stream."""
    stream = _zlib.compressobj(_PIECE_LEVEL if level is None else level, zlib.DEFLATED, -zlib.MAX_WBITS)
    return bytes(stream.compress(data) + stream.flush(zlib.Z_SYNC_FLUSH))
