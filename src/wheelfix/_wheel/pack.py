"""Compressing new content. The bytes depend on the content and the level alone, never on the threads."""

import hashlib
import os

from wheelfix._model.errors import MachineError, doing
from wheelfix._model.findings import error
from wheelfix._runtime.run import Run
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


def level_of(run: Run, default: int = codec.ZLIB_LEVEL) -> int:
    level = run.options.zip_compression_level
    return default if level is None or level < 0 else level


def pack_bytes(data: Bytes, run: Run, scratch: Scratch) -> Packed:
    def compress() -> Packed:
        level, method, raw = level_of(run, codec.WHOLE_LEVEL), STORED, data
        if level and data and len(smaller := codec.deflate(data, level)) < len(data):
            method, raw = DEFLATED, smaller
        source = bytes(raw) if len(raw) <= _KEPT_IN_MEMORY else scratch.write(raw)
        return _proved(Packed(method, codec.crc32(data), len(data), b"", len(raw), codec.crc32(raw), source), run)

    def digest() -> bytes:
        return hashlib.sha256(data).digest()

    # One large library is often all that is left to do, and then another thread is idle.
    packed, sha256 = run.workers.both(compress, digest) if len(data) > _PIECE else (compress(), digest())
    return packed._replace(sha256=sha256)


def pack_file(path: str, run: Run, scratch: Scratch) -> Packed:
    with doing("read", path), open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        if size > LARGEST_WHOLE:
            packed = _pack_in_pieces(file.fileno(), 0, size, run, scratch)
            # Callers discard the file.
            return packed if packed.method == DEFLATED else packed._replace(source=scratch.copy(path))
        with run.buffers.hold(2 * size):
            return pack_bytes(file.readall(), run, scratch)


def pack_stored(stored: Packed, run: Run, scratch: Scratch) -> Packed:
    """Compress a stored member from where it lies in its zip. If that gains nothing, it is copied from there."""
    assert isinstance(stored.source, int)
    if not level_of(run):
        return stored
    if stored.size > LARGEST_WHOLE:
        packed = _pack_in_pieces(stored.source, stored.offset, stored.size, run, scratch)
    else:
        with run.buffers.hold(2 * stored.size):
            packed = pack_bytes(os.pread(stored.source, stored.size, stored.offset), run, scratch)
    if packed.sha256 != stored.sha256:
        raise ZipError("changed while it was being read")
    return packed


def _pack_in_pieces(fd: int, offset: int, size: int, run: Run, scratch: Scratch) -> Packed:
    level = level_of(run)

    def compress(start: int) -> tuple[Bytes, Bytes]:
        lead = min(start, codec.WINDOW)
        data = memoryview(os.pread(fd, lead + min(_PIECE, size - start), offset + start - lead))
        return data[lead:], codec.deflate_piece(data[lead:], data[:lead], level) if level else b""

    sha256, crc, raw_crc, target = hashlib.sha256(), 0, 0, scratch.path()
    starts, step = range(0, size, _PIECE), min(4 * run.workers.jobs, 24)
    with writing(target), open(target, "wb") as file:
        for first in range(0, len(starts), step):
            for data, raw in run.workers.map(compress, starts[first : first + step]):
                sha256.update(data)
                crc, raw_crc = codec.crc32(data, crc), codec.crc32(raw, raw_crc)
                file.write(raw)
        file.write(codec.END_OF_STREAM)
        compressed_size = file.tell()
    if level and compressed_size < size:
        raw_crc = codec.crc32(codec.END_OF_STREAM, raw_crc)
        return _proved(Packed(DEFLATED, crc, size, sha256.digest(), compressed_size, raw_crc, target), run)
    discard(target)
    return Packed(STORED, crc, size, sha256.digest(), size, crc, fd, offset)


def _proved(packed: Packed, run: Run) -> Packed:
    """Inflate what was just compressed."""
    if packed.method == STORED:
        return packed
    crc = size = 0
    try:
        whole = [codec.inflate(b"".join(packed.chunks()), packed.size)] if packed.size <= _INFLATED_WHOLE else None
        for piece in whole or codec.inflate_stream(packed.chunks(), packed.size):
            run.workers.check()
            crc, size = codec.crc32(piece, crc), size + len(piece)
    except CodecError:
        size = -1
    if (crc, size) != (packed.crc, packed.size):
        remedy = "try again; if it recurs, suspect the disk, the memory or the deflate package"
        raise MachineError(error("verify-failed", "compressed data did not read back", remedy=remedy))
    return packed
