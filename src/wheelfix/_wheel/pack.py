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
#: ICU's data library, which many wheels vendor, must stay below this: it comes out 7% larger in pieces.
LARGEST_WHOLE = 40 << 20
#: No piece can refer back into the one before, which costs about 0.2% at this size.
_PIECE = 1 << 20
#: Reads a range, given its offset and size.
_ReadAt = Callable[[int, int], bytes]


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
        return self._pack(file.read_at, file.size)

    def pack_stored(self, stored: CompressedMember) -> CompressedMember:
        """Deflate a stored (uncompressed) member of the input. Return it unchanged if that saves nothing."""
        fd = stored.source
        assert isinstance(fd, int)
        if self._level == 0:
            return stored
        packed = self._pack(lambda offset, size: os.pread(fd, size, stored.offset + offset), stored.size)
        if packed.sha256 != stored.sha256:
            raise ZipError("changed while it was being read")
        return packed if packed.compressed_size < stored.size else stored

    def _pack(self, read_at: _ReadAt, size: int) -> CompressedMember:
        if size > LARGEST_WHOLE:
            return self._pack_in_pieces(read_at, size)
        # The content, the compressed bytes, and the copy that is inflated to verify them.
        with self._runtime.buffers.hold(3 * size):
            return self.pack_bytes(read_at(0, size))

    def _pack_in_pieces(self, read_at: _ReadAt, size: int) -> CompressedMember:
        """Threads take turns to read and hash the next piece, and compress theirs in parallel."""
        is_stored, offsets = self._level == 0, range(0, size, _PIECE)
        pending, read_lock = iter(offsets), threading.Lock()
        sha256, crc, total = hashlib.sha256(), 0, 0

        def pack_next_piece(_: int) -> tuple[int, bytes | str]:
            nonlocal crc, total
            with read_lock:
                offset = next(pending)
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


def limit_compression_ratio(items: list[ZipMember], scratch: Scratch) -> list[ZipMember]:
    """Return the members, partly decompressed where PyPI would otherwise take the wheel for a zip bomb."""
    smallest = limits.smallest_for_pypi(sum(item.packed.size for item in items))
    shortfall = smallest - sum(item.packed.compressed_size for item in items)
    if shortfall <= 0:
        return items
    enlarged = {}
    for item in sorted(items, key=lambda item: item.packed.compressed_size - item.packed.size):
        if shortfall > 0 and item.packed.method == DEFLATED:
            enlarged[item.name] = _partly_stored(item.packed, item.packed.compressed_size + shortfall, scratch)
            shortfall -= enlarged[item.name].compressed_size - item.packed.compressed_size
    return [item._replace(packed=enlarged.get(item.name, item.packed)) for item in items]


def _verify(stream: Bytes, data: Bytes) -> None:
    """Raise MachineError unless a deflate stream inflates to `data`."""
    try:
        if codec.inflate(stream, len(data)) != data:
            raise CodecError("it inflates to other content")
    except CodecError as cause:
        remedy = "try again; if it recurs, suspect the disk, the memory or the deflate package"
        raise MachineError(error(Code.VERIFY_FAILED, "compressed data did not read back", remedy=remedy)) from cause


def _partly_stored(packed: CompressedMember, wanted: int, scratch: Scratch) -> CompressedMember:
    """Recompress a member, using stored deflate blocks until the stream has reached the wanted size."""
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
