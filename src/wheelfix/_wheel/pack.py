"""Compress new members. The bytes depend only on the content and the level, never on the number of threads."""

import hashlib
import os

from wheelfix._model.errors import MachineError, doing
from wheelfix._model.findings import error
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.scratch import Scratch, discard, writing
from wheelfix._wheel import codec
from wheelfix._wheel.codec import Bytes, CodecError
from wheelfix._wheel.zipread import DEFLATED, STORED, ZipError
from wheelfix._wheel.zipwrite import Packed

#: libdeflate needs a whole buffer, so anything larger is compressed as zlib pieces.
LARGEST_WHOLE = 64 << 20
_INFLATED_WHOLE = 16 << 20
_PIECE = 2 << 20
_KEPT_IN_MEMORY = 4 << 10


class Packer:
    """Compresses content at one level, and keeps the compressed bytes in one scratch folder."""

    def __init__(self, level: int | None, runtime: Runtime, scratch: Scratch) -> None:
        self._runtime, self.scratch = runtime, scratch
        self._whole_level = codec.WHOLE_LEVEL if level is None or level < 0 else level
        self._piece_level = codec.ZLIB_LEVEL if level is None or level < 0 else level

    def pack_bytes(self, data: Bytes) -> Packed:
        """Compress content that is in memory."""

        def compress() -> Packed:
            level, method, raw = self._whole_level, STORED, data
            if level and data and len(smaller := codec.deflate(data, level)) < len(data):
                method, raw = DEFLATED, smaller
            source = bytes(raw) if len(raw) <= _KEPT_IN_MEMORY else self.scratch.write(raw)
            return self._verified(Packed(method, codec.crc32(data), len(data), b"", len(raw), codec.crc32(raw), source))

        def digest() -> bytes:
            return hashlib.sha256(data).digest()

        # One large library is often all that is left to do, and then another thread is idle.
        packed, sha256 = self._runtime.workers.both(compress, digest) if len(data) > _PIECE else (compress(), digest())
        return packed._replace(sha256=sha256)

    def pack_file(self, path: str) -> Packed:
        """Compress a file, which the caller may then remove."""
        with doing("read", path), open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            if size > LARGEST_WHOLE:
                packed = self._pack_in_pieces(file.fileno(), 0, size)
                return packed if packed.method == DEFLATED else packed._replace(source=self.scratch.copy(path))
            with self._runtime.buffers.hold(2 * size):
                return self.pack_bytes(file.readall())

    def pack_stored(self, stored: Packed) -> Packed:
        """Compress a stored member from where it lies in its zip. If that gains nothing, it is copied from there."""
        assert isinstance(stored.source, int)
        if not self._piece_level:
            return stored
        if stored.size > LARGEST_WHOLE:
            packed = self._pack_in_pieces(stored.source, stored.offset, stored.size)
        else:
            with self._runtime.buffers.hold(2 * stored.size):
                packed = self.pack_bytes(os.pread(stored.source, stored.size, stored.offset))
        if packed.sha256 != stored.sha256:
            raise ZipError("changed while it was being read")
        return packed

    def _pack_in_pieces(self, fd: int, offset: int, size: int) -> Packed:
        level, workers = self._piece_level, self._runtime.workers

        def compress(start: int) -> tuple[Bytes, Bytes]:
            lead = min(start, codec.WINDOW)
            data = memoryview(os.pread(fd, lead + min(_PIECE, size - start), offset + start - lead))
            return data[lead:], codec.deflate_piece(data[lead:], data[:lead], level) if level else b""

        sha256, crc, raw_crc, target = hashlib.sha256(), 0, 0, self.scratch.path()
        starts, step = range(0, size, _PIECE), min(4 * workers.jobs, 24)
        with writing(target), open(target, "wb") as file:
            for first in range(0, len(starts), step):
                for data, raw in workers.map(compress, starts[first : first + step]):
                    sha256.update(data)
                    crc, raw_crc = codec.crc32(data, crc), codec.crc32(raw, raw_crc)
                    file.write(raw)
            file.write(codec.END_OF_STREAM)
            compressed_size = file.tell()
        if level and compressed_size < size:
            raw_crc = codec.crc32(codec.END_OF_STREAM, raw_crc)
            return self._verified(Packed(DEFLATED, crc, size, sha256.digest(), compressed_size, raw_crc, target))
        discard(target)
        return Packed(STORED, crc, size, sha256.digest(), size, crc, fd, offset)

    def _verified(self, packed: Packed) -> Packed:
        """Check that what was just compressed inflates to the content."""
        if packed.method == STORED:
            return packed
        crc = size = 0
        try:
            whole = [codec.inflate(b"".join(packed.chunks()), packed.size)] if packed.size <= _INFLATED_WHOLE else None
            for piece in whole or codec.inflate_stream(packed.chunks(), packed.size):
                self._runtime.workers.check()
                crc, size = codec.crc32(piece, crc), size + len(piece)
        except CodecError:
            size = -1
        if (crc, size) != (packed.crc, packed.size):
            remedy = "try again; if it recurs, suspect the disk, the memory or the deflate package"
            raise MachineError(error("verify-failed", "compressed data did not read back", remedy=remedy))
        return packed
