"""Deflate through libdeflate and ISA-L where they are installed, and through zlib elsewhere."""

import zlib
from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Any

Bytes = bytes | bytearray | memoryview
CHUNK = 1 << 20
WINDOW = 1 << 15
#: An empty final block, which ends a stream made of pieces.
END_OF_STREAM = b"\x03\x00"


class CodecError(Exception):
    """The compressed bytes are damaged."""


def _optional(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        return None


_libdeflate = _optional("deflate")
# ISA-L only inflates here: what it compresses is a tenth larger.
_inflater = _optional("isal.isal_zlib") or zlib
ZLIB_LEVEL = 6
#: On shared libraries, libdeflate's level 5 is still smaller than zlib's default, and an eighth faster than its 6.
WHOLE_LEVEL = 5 if _libdeflate else ZLIB_LEVEL


def crc32(data: Bytes, start: int = 0) -> int:
    """Return the CRC-32 of the data, continuing from `start`."""
    return int(_inflater.crc32(data, start))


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


def deflate(data: Bytes, level: int) -> Bytes:
    """Compress a whole buffer as a raw deflate stream."""
    if _libdeflate is None:
        stream = zlib.compressobj(level, zlib.DEFLATED, -15)
        return stream.compress(data) + stream.flush()
    result: Bytes = _libdeflate.deflate_compress(data, level)
    return result


def deflate_piece(data: Bytes, before: Bytes, level: int) -> bytes:
    """Compress one piece of a huge member. It ends in a sync flush, so pieces can simply be joined."""
    stream = zlib.compressobj(level, zlib.DEFLATED, -15, zdict=before)
    return stream.compress(data) + stream.flush(zlib.Z_SYNC_FLUSH)
