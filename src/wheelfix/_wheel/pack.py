"""Compress new members. The bytes depend only on the content and the level, never on the number of threads.

Content is read once, so the digest in RECORD is that of the very bytes that were compressed.
"""

import hashlib
import os
import threading
import zlib
from collections.abc import Callable

from wheelfix._model import limits
from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError
from wheelfix._model.findings import error
from wheelfix._runtime.files import OpenFile, reading
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.scratch import Scratch, fetch, writing
from wheelfix._wheel import codec
from wheelfix._wheel.codec import Bytes, CodecError
from wheelfix._wheel.zipread import DEFLATED, STORED, ZipError
from wheelfix._wheel.zipwrite import CompressedMember, ZipMember

#: libdeflate is faster than zlib-ng and compresses better, but needs the whole member in memory, on one thread.
#: ICU's data, which many wheels vendor, is below this and comes out 7% larger in pieces.
LARGEST_WHOLE = 40 << 20
#: No piece can refer back into the one before, which costs about 0.2% at this size.
_PIECE = 1 << 20
ReadAt = Callable[[int, int], bytes]


class Packer:
    """Compresses content at one level, and keeps the compressed bytes in one scratch folder."""

    def __init__(self, level: int | None, runtime: Runtime, scratch: Scratch) -> None:
        self._runtime, self.scratch = runtime, scratch
        self._level = None if level is None or level < 0 else level

    def pack_bytes(self, data: Bytes) -> CompressedMember:
        """Compress content that is in memory."""
        method, raw = STORED, data
        if self._level != 0 and data and len(smaller := codec.deflate(data, self._level)) < len(data):
            method, raw = DEFLATED, smaller
            _verify(raw, data)
        source = self._runtime.keep(raw, self.scratch)
        sha256 = hashlib.sha256(data).digest()
        return CompressedMember(method, codec.crc32(data), len(data), sha256, len(raw), codec.crc32(raw), source)

    def pack_file(self, path: str) -> CompressedMember:
        """Compress a file, which the caller may then remove."""
        with reading(path) as file:
            return self.pack_open_file(file)

    def pack_open_file(self, file: OpenFile) -> CompressedMember:
        """Compress a file that is open."""
        return self._pack(file.read_at, file.size)

    def pack_stored(self, stored: CompressedMember) -> CompressedMember:
        """Compress a stored member from where it lies in its zip. If that gains nothing, it is copied from there."""
        fd = stored.source
        assert isinstance(fd, int)
        if self._level == 0:
            return stored
        packed = self._pack(lambda offset, size: os.pread(fd, size, stored.offset + offset), stored.size)
        if packed.sha256 != stored.sha256:
            raise ZipError("changed while it was being read")
        return packed if packed.compressed_size < stored.size else stored

    def _pack(self, read_at: ReadAt, size: int) -> CompressedMember:
        if size > LARGEST_WHOLE:
            return self._pack_in_pieces(read_at, size)
        with self._runtime.buffers.hold(3 * size):
            return self.pack_bytes(read_at(0, size))

    def _pack_in_pieces(self, read_at: ReadAt, size: int) -> CompressedMember:
        """Threads take turns to read and hash the next piece, and compress theirs in parallel."""
        is_stored, offsets = self._level == 0, range(0, size, _PIECE)
        unread, turn = iter(offsets), threading.Lock()
        sha256, crc, total = hashlib.sha256(), 0, 0

        def pack_next_piece(_: int) -> tuple[int, bytes | str]:
            nonlocal crc, total
            with turn:
                offset = next(unread)
                data = read_at(offset, min(_PIECE, size - offset))
                sha256.update(data)
                crc, total = codec.crc32(data, crc), total + len(data)
            raw = data
            if not is_stored:
                raw = codec.deflate_piece(data, self._level)
                _verify(raw + codec.END_OF_STREAM, data)
            return offset, self._runtime.keep(raw, self.scratch)

        pieces = [piece for _, piece in sorted(self._runtime.workers.map(pack_next_piece, offsets))]
        if not is_stored:
            pieces.append(codec.END_OF_STREAM)
        raw_size = raw_crc = 0
        for raw in map(fetch, pieces):
            raw_size, raw_crc = raw_size + len(raw), codec.crc32(raw, raw_crc)
        return CompressedMember(
            STORED if is_stored else DEFLATED, crc, total, sha256.digest(), raw_size, raw_crc, tuple(pieces)
        )


def _verify(stream: Bytes, data: Bytes) -> None:
    """Raise MachineError unless a deflate stream inflates to `data`."""
    try:
        if codec.inflate(stream, len(data)) != data:
            raise CodecError("it inflates to other content")
    except CodecError as cause:
        remedy = "try again; if it recurs, suspect the disk, the memory or the deflate package"
        raise MachineError(error(Code.VERIFY_FAILED, "compressed data did not read back", remedy=remedy)) from cause


def within_ratio(items: list[ZipMember], scratch: Scratch) -> list[ZipMember]:
    """Return the members, with as much left uncompressed as PyPI's limit on the ratio demands. Mostly that is none."""
    smallest = limits.smallest_for_pypi(sum(item.packed.size for item in items))
    lacking = smallest - sum(item.packed.compressed_size for item in items)
    if lacking <= 0:
        return items
    loosened = {}
    for item in sorted(items, key=lambda item: item.packed.compressed_size - item.packed.size):
        if lacking > 0 and item.packed.method == DEFLATED:
            loosened[item.name] = _partly_stored(item.packed, item.packed.compressed_size + lacking, scratch)
            lacking -= loosened[item.name].compressed_size - item.packed.compressed_size
    return [item._replace(packed=loosened.get(item.name, item.packed)) for item in items]


def _partly_stored(packed: CompressedMember, wanted: int, scratch: Scratch) -> CompressedMember:
    """Write a deflate stream that starts with stored blocks, until it has the wanted size."""
    path, raw_crc = scratch.path(), 0
    with writing(path), open(path, "wb") as file:
        for piece in codec.inflate_stream(packed.chunks(), packed.size):
            stream = zlib.compressobj(0 if file.tell() < wanted else codec.ZLIB_LEVEL, zlib.DEFLATED, -zlib.MAX_WBITS)
            raw = stream.compress(piece) + stream.flush(zlib.Z_SYNC_FLUSH)
            raw_crc = codec.crc32(raw, raw_crc)
            file.write(raw)
        file.write(codec.END_OF_STREAM)
        size = file.tell()
    return packed._replace(
        compressed_size=size, raw_crc=codec.crc32(codec.END_OF_STREAM, raw_crc), source=path, offset=0
    )
