"""Write a zip from members that are already compressed, in the form that PyPI accepts."""

import os
import struct
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timezone
from functools import lru_cache
from typing import BinaryIO, NamedTuple

from wheelfix._runtime.scratch import fetch
from wheelfix._runtime.workers import Workers
from wheelfix._wheel import codec, zipread
from wheelfix._wheel.zipread import OVERFLOW, ZipEntry, ZipError, ZipReader

#: The upper byte of "version made by".
_UNIX = 3 << 8
#: The Unix times that a zip can hold: 1980 to 2107.
_EARLIEST, _LATEST = 315532800, 4354819198
#: A member of at least this compressed size is verified as a task of its own.
_LARGE_MEMBER = 256 << 10


class ZipTimestamp(NamedTuple):
    """A zip's MS-DOS time and date fields. The default is 1980-01-01."""

    time: int = 0
    date: int = 1 << 5 | 1

    @classmethod
    def at(cls, epoch: int) -> "ZipTimestamp":
        """Convert a Unix time, clamped to the range that a zip can hold."""
        year, month, day, hour, minute, second = time.gmtime(min(max(epoch, _EARLIEST), _LATEST))[:6]
        return cls(hour << 11 | minute << 5 | second // 2, (year - 1980) << 9 | month << 5 | day)


@lru_cache(maxsize=1024)
def read_timestamp(time: int, date: int) -> ZipTimestamp | None:
    """Return a member's timestamp, or None unless its fields name a real date and time."""
    year, month, day = 1980 + (date >> 9), date >> 5 & 15, date & 31
    try:
        datetime(year, month, day, time >> 11, time >> 5 & 63, 2 * (time & 31), tzinfo=timezone.utc)
    except ValueError:
        return None
    return ZipTimestamp(time, date)


class CompressedMember(NamedTuple):
    """A member's compressed bytes, with the sizes and checksums that the zip and RECORD need."""

    method: int
    crc: int
    size: int
    sha256: bytes
    compressed_size: int
    #: The CRC-32 of the compressed bytes.
    raw_crc: int
    #: Where the compressed bytes are: in memory, at `offset` in a path or descriptor, or in pieces (bytes or paths).
    source: bytes | str | int | tuple[bytes | str, ...]
    offset: int = 0

    def chunks(self) -> Iterator[bytes]:
        """Yield the compressed bytes."""
        if isinstance(self.source, bytes):
            yield self.source
            return
        if isinstance(self.source, tuple):
            yield from map(fetch, self.source)
            return
        fd = os.open(self.source, os.O_RDONLY) if isinstance(self.source, str) else self.source
        try:
            end = self.offset + self.compressed_size
            for offset in range(self.offset, end, codec.CHUNK):
                yield os.pread(fd, min(codec.CHUNK, end - offset), offset)
        finally:
            if isinstance(self.source, str):
                os.close(fd)


class ZipMember(NamedTuple):
    """A member to write."""

    name: str
    mode: int
    stamp: ZipTimestamp
    packed: CompressedMember


def write_zip(file: BinaryIO, items: Iterable[ZipMember], advance: Callable[[int], None], workers: Workers) -> None:
    """Write the members and the central directory. `advance` is called with each chunk's size."""
    directory, offset = [], 0

    def parts() -> Iterator[bytes]:
        nonlocal offset
        for item in items:
            local, central = _headers(item, offset)
            directory.append(central)
            yield local
            for chunk in item.packed.chunks():
                advance(len(chunk))
                yield chunk
            offset += len(local) + item.packed.compressed_size

    workers.pipe(_batches(parts()), file.writelines)
    number, size = len(directory), sum(map(len, directory))
    file.writelines(directory)
    if number >= 0xFFFF or max(size, offset) >= OVERFLOW:
        file.write(zipread.END_64.pack(b"PK\6\6", 44, _UNIX | 45, 45, 0, 0, number, number, size, offset))
        file.write(zipread.LOCATOR_64.pack(b"PK\6\7", 0, offset + size, 1))
    number = min(number, 0xFFFF)
    file.write(zipread.END.pack(b"PK\5\6", 0, 0, number, number, min(size, OVERFLOW), min(offset, OVERFLOW), 0))


def verify_zip(fd: int, items: list[ZipMember], workers: Workers) -> None:
    """Check that a written zip holds the planned members.

    Each was inflated when it was read or compressed, so comparing the compressed bytes suffices.
    """
    reader = ZipReader(fd)
    if [entry.name for entry in reader.entries] != [item.name for item in items]:
        raise ZipError("does not list the planned members")

    def verify(member: tuple[ZipEntry, ZipMember]) -> None:
        entry, (name, _, _, packed) = member
        crc = 0
        for chunk in reader.raw(reader.data_offset(entry), entry.compressed_size):
            crc = codec.crc32(chunk, crc)
        found = (entry.method, entry.crc, entry.size, entry.compressed_size, crc)
        if found != (packed.method, packed.crc, packed.size, packed.compressed_size, packed.raw_crc):
            raise ZipError(f"does not hold the planned bytes for {name}")

    # Verifying a small member mostly holds the GIL, so a second thread would only slow it down.
    large = []
    for member in zip(reader.entries, items, strict=True):
        if member[0].compressed_size < _LARGE_MEMBER:
            verify(member)
        else:
            large.append(member)
    workers.map(verify, large, lambda member: member[0].compressed_size)
    if reader.stale_headers or reader.stray_bytes:
        raise ZipError("has headers that disagree")


def _batches(parts: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Gather parts into lists of about a megabyte."""
    batch, size = [], 0
    for part in parts:
        batch.append(part)
        size += len(part)
        if size >= codec.CHUNK:
            yield batch
            batch, size = [], 0
    yield batch


def _headers(item: ZipMember, offset: int) -> tuple[bytes, bytes]:
    """Return a member's local header and its central directory header."""
    packed, name = item.packed, item.name.encode()
    sizes, sizes_64 = (packed.compressed_size, packed.size), []
    if max(sizes) >= OVERFLOW:
        sizes, sizes_64 = (OVERFLOW, OVERFLOW), [packed.size, packed.compressed_size]
    local_extra = _zip64_extra(sizes_64)
    central_extra = _zip64_extra([*sizes_64, offset] if offset >= OVERFLOW else sizes_64)
    version = 45 if central_extra else 20
    shared = (version, 0 if name.isascii() else zipread.UTF8, packed.method, *item.stamp, packed.crc, *sizes)
    local = zipread.LOCAL.pack(b"PK\3\4", *shared, len(name), len(local_extra))
    attributes = (0o100000 | item.mode) << 16
    rest = (len(name), len(central_extra), 0, 0, 0, attributes, min(offset, OVERFLOW))
    central = zipread.CENTRAL.pack(b"PK\1\2", _UNIX | version, *shared, *rest)
    return local + name + local_extra, central + name + central_extra


def _zip64_extra(values: list[int]) -> bytes:
    return struct.pack(f"<HH{len(values)}Q", 1, 8 * len(values), *values) if values else b""
