"""Read a zip. zipfile can neither give a member's compressed bytes nor be shared by threads."""

import os
import struct
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

from wheelfix._model import limits
from wheelfix._wheel import codec
from wheelfix._wheel.codec import Bytes, CodecError

#: Compression methods.
STORED, DEFLATED, BZIP2, LZMA = 0, 8, 12, 14
#: General purpose bit flags.
ENCRYPTED, DATA_DESCRIPTOR, UTF8 = 0x41, 0x08, 0x800
#: The local file header, the central directory header, and the end of central directory records.
LOCAL = struct.Struct("<4s5H3I2H")
CENTRAL = struct.Struct("<4s6H3I5H2I")
END = struct.Struct("<4s4H2IH")
END_64 = struct.Struct("<4sQ2H2I4Q")
LOCATOR_64 = struct.Struct("<4sIQI")
#: In a size or offset, this means that the real value is in the ZIP64 extra field.
OVERFLOW = 0xFFFFFFFF
#: Header IDs of extra fields.
ZIP64, UNICODE_PATH = 0x0001, 0x7075
_EXTRA_HEADER = struct.Struct("<HH")
#: Members up to this size are inflated in memory with one call. Larger ones are streamed.
LARGEST_UNSTREAMED = 8 << 20


class ZipError(Exception):
    """The archive is damaged. The message completes "WHEEL ..."."""


class ZipLimitError(ZipError):
    """The archive exceeds one of wheelfix's limits."""


class ZipEntry(NamedTuple):
    """An entry of the central directory."""

    name: str
    raw_name: bytes
    flags: int
    method: int
    time: int
    date: int
    crc: int
    compressed_size: int
    size: int
    #: Unix mode bits, or 0 where the archive has none.
    mode: int
    #: The position of the local header in the file.
    offset: int
    has_comment: bool = False


class LocalHeader(NamedTuple):
    """The header in front of a member's data."""

    #: Whether it has the right signature, and the name that the central directory gives.
    matches_entry: bool
    flags: int
    method: int
    crc: int
    compressed_size: int
    size: int
    extra_offset: int
    data_offset: int


class ZipReader:
    """A zip's central directory, with thread-safe access to its members."""

    def __init__(self, fd: int) -> None:
        self.fd, self.size = fd, os.fstat(fd).st_size
        # Stray bytes: before and after the archive, and after each member, by its offset.
        self._outside, self._gaps = 0, dict[int, int]()
        #: The offsets of the entries whose name was overridden by a Unicode Path extra field.
        self.renamed: set[int] = set()
        #: The members read so far whose local header differs from the central directory in CRC or size.
        self.stale_headers: set[str] = set()
        #: The archive's comment, and whether its end record counts as many entries on this disk as in all.
        self.comment, self.counts_agree = b"", True
        start, size, prefix_size = self._find_directory()
        self.directory_offset, self.trailing_bytes = start, self._outside
        self.entries = list(self._read_directory(self.read_at(start, size), prefix_size))
        offsets = sorted(entry.offset for entry in self.entries)
        if len(set(offsets)) < len(offsets):
            raise ZipError("has members that overlap")
        self._outside += offsets[0] if offsets else 0
        self._next_offsets = dict(zip(offsets, [*offsets[1:], start], strict=False))
        if (total := sum(entry.size for entry in self.entries)) > limits.UNPACKED_BYTES:
            raise ZipLimitError(f"unpacks to {total:,} bytes; the limit is {limits.UNPACKED_BYTES:,}")

    @property
    def stray_bytes(self) -> int:
        """How many bytes precede the archive, follow it, or follow one of the members read so far."""
        return self._outside + sum(self._gaps.values())

    def read_at(self, offset: int, size: int) -> bytes:
        """Read a range of the file, which must lie wholly inside it."""
        data = os.pread(self.fd, size, offset) if 0 <= offset <= self.size - size else b""
        if len(data) != size:
            raise ZipError("is cut short")
        return data

    def local_header(self, entry: ZipEntry) -> LocalHeader:
        """Read a member's local header without judging it."""
        data = self.read_at(entry.offset, LOCAL.size + len(entry.raw_name))
        magic, _, flags, method, _, _, crc, packed, size, name_size, extra_size = LOCAL.unpack_from(data)
        matches = (magic, name_size, data[LOCAL.size :]) == (b"PK\3\4", len(entry.raw_name), entry.raw_name)
        extra_offset = entry.offset + LOCAL.size + name_size
        return LocalHeader(matches, flags, method, crc, packed, size, extra_offset, extra_offset + extra_size)

    def data_offset(self, entry: ZipEntry) -> int:
        """Check the local header against the central directory, and return where the compressed bytes start."""
        if entry.flags & ENCRYPTED:
            raise ZipError(f"has an encrypted member, {entry.name}")
        matches_entry, flags, method, crc, packed, size, _, start = self.local_header(entry)
        if not matches_entry or method != entry.method:
            raise _damaged(entry, "its header contradicts the zip's directory")
        # An installer that streams the zip trusts the local header, and one that seeks trusts the central directory.
        sizes_agree = packed in (entry.compressed_size, OVERFLOW) and size in (entry.size, OVERFLOW)
        if not entry.flags & DATA_DESCRIPTOR and (flags & DATA_DESCRIPTOR or crc != entry.crc or not sizes_agree):
            self.stale_headers.add(entry.name)
        gap = self._next_offsets[entry.offset] - start - entry.compressed_size
        if gap < 0:
            raise _damaged(entry, "it overlaps what follows it")
        if gap and not entry.flags & DATA_DESCRIPTOR:
            self._gaps[entry.offset] = gap
        return start

    def raw(self, start: int, size: int) -> Iterator[bytes]:
        """Yield a range of the file in chunks, without inflating it."""
        for offset in range(start, start + size, codec.CHUNK):
            yield self.read_at(offset, min(codec.CHUNK, start + size - offset))

    def read(self, entry: ZipEntry) -> bytes:
        """Return a member's whole content."""
        return b"".join(Unpacker(self, entry))

    def _find_directory(self) -> tuple[int, int, int]:
        """Return the central directory's offset and size, and the length of what precedes the archive."""
        length = min(self.size, END.size + 0xFFFF)
        tail = self.read_at(self.size - length, length)
        at = tail.rfind(b"PK\5\6", 0, max(0, length - END.size + 4))
        if at < 0:
            if self.read_at(0, min(2, self.size)) == b"PK":
                raise ZipError("is cut short: the zip's directory is missing from its end")
            raise ZipError("is not a zip file" if self.size else "is empty")
        _, disk, _, on_this_disk, number, size, start, comment_size = END.unpack_from(tail, at)
        self.comment, self.counts_agree = tail[at + END.size :][:comment_size], on_this_disk == number
        self._outside = max(0, length - at - END.size - comment_size)
        end = self.size - length + at
        if end >= LOCATOR_64.size + END_64.size and self.read_at(end - LOCATOR_64.size, 4) == b"PK\6\7":
            end -= LOCATOR_64.size + END_64.size
            magic, _, _, _, disk, _, _, number, size, start = END_64.unpack(self.read_at(end, END_64.size))
            if magic != b"PK\6\6":
                raise ZipError("has a damaged ZIP64 record")
        if disk:
            raise ZipError("is one part of a split archive")
        self._check_count(number)
        if size > limits.CENTRAL_DIRECTORY_BYTES:
            limit = limits.CENTRAL_DIRECTORY_BYTES
            raise ZipLimitError(f"has a directory of {size:,} bytes; the limit is {limit:,}")
        if end - size < start:
            raise ZipError("is damaged: part of it is missing")
        self._declared_count = number
        return end - size, size, end - size - start

    @staticmethod
    def _check_count(number: int) -> None:
        if number > limits.MEMBERS:
            raise ZipLimitError(f"has over {limits.MEMBERS:,} members, the limit")

    def _read_directory(self, data: bytes, prefix_size: int) -> Iterator[ZipEntry]:
        at = number = 0
        while at < len(data):
            if len(data) - at < CENTRAL.size or not data.startswith(b"PK\1\2", at):
                raise ZipError("has a damaged directory")
            row = CENTRAL.unpack_from(data, at)
            _, _, _, flags, method, time, date, crc, packed, size, name_size, extra_size = row[:12]
            comment_size, _, _, attributes, offset = row[12:]
            at += CENTRAL.size + name_size
            raw_name = data[at - name_size : at]
            name, extra = _decode(raw_name, flags), data[at : at + extra_size]
            if OVERFLOW in (size, packed, offset):
                size, packed, offset = _apply_zip64(extra, [size, packed, offset])
            if extra and (unicode_name := _unicode_path(extra, raw_name)) not in ("", name):
                name = unicode_name
                self.renamed.add(offset + prefix_size)
            at += extra_size + comment_size
            number += 1
            self._check_count(number)
            mode, offset = attributes >> 16, offset + prefix_size
            yield ZipEntry(name, raw_name, flags, method, time, date, crc, packed, size, mode, offset, comment_size > 0)
        # Some writers let the 16-bit count wrap, or stick at its largest value.
        if at != len(data) or self._declared_count not in (number, number & 0xFFFF, min(number, 0xFFFF)):
            raise ZipError("has a damaged directory")


class Unpacker:
    """Iterates over a member's content, checking size and CRC. A small member comes as one piece."""

    def __init__(self, reader: ZipReader, entry: ZipEntry) -> None:
        self._reader, self._entry = reader, entry
        self.offset = reader.data_offset(entry)
        #: The CRC of the compressed bytes, by which a copy of them is verified.
        self.raw_crc = 0

    def __iter__(self) -> Iterator[Bytes]:
        entry, crc, size = self._entry, 0, 0
        try:
            for piece in self._pieces():
                crc, size = codec.crc32(piece, crc), size + len(piece)
                if size > entry.size:
                    break
                if piece:
                    yield piece
        except CodecError as cause:
            raise _damaged(entry, str(cause)) from cause
        if size != entry.size:
            raise _damaged(entry, "its size is not what its header says")
        if crc != entry.crc:
            raise _damaged(entry, "its CRC does not match")

    def _raw(self) -> Iterator[bytes]:
        for chunk in self._reader.raw(self.offset, self._entry.compressed_size):
            self.raw_crc = codec.crc32(chunk, self.raw_crc)
            yield chunk

    def _pieces(self) -> Iterator[Bytes]:
        entry = self._entry
        if entry.method == STORED or not (entry.size or entry.compressed_size):
            return self._raw()
        if entry.method == DEFLATED:
            if max(entry.size, entry.compressed_size) <= LARGEST_UNSTREAMED:
                return iter([codec.inflate(b"".join(self._raw()), entry.size)])
            return codec.inflate_stream(self._raw(), entry.size)
        if entry.method in (BZIP2, LZMA):
            return _unpack_bzip2_or_lzma(self._raw(), entry)
        raise ZipError(f"has a member, {entry.name}, packed by method {entry.method}, which wheelfix cannot unpack")


def parse_extra(extra: bytes) -> tuple[list[tuple[int, bytes]], bool]:
    """Return the header ID and data of each extra field, and whether their lengths add up exactly."""
    fields, at = [], 0
    while at + _EXTRA_HEADER.size <= len(extra):
        header_id, size = _EXTRA_HEADER.unpack_from(extra, at)
        at += _EXTRA_HEADER.size + size
        fields.append((header_id, extra[at - size : at]))
    return fields, at == len(extra)


def _unpack_bzip2_or_lzma(chunks: Iterator[bytes], entry: ZipEntry) -> Iterator[bytes]:
    stream: Any
    # Python can be built without either module.
    try:
        if entry.method == BZIP2:
            import bz2

            stream, errors = bz2.BZ2Decompressor(), (OSError,)
        else:
            import lzma

            first = next(chunks, b"")
            if len(first) < 9:
                raise CodecError("its compressed data ends early")
            bits, dictionary = struct.unpack_from("<BI", first, 4)
            dictionary = max(4096, min(dictionary, entry.size))
            if dictionary > limits.LZMA_DICTIONARY_BYTES:
                raise ZipLimitError(f"has a member, {entry.name}, whose LZMA dictionary is past the limit")
            # Swap the zip's LZMA header for that of a .lzma file. A size of -1 means unknown.
            header = struct.pack("<BIq", bits, dictionary, -1)
            stream, errors = lzma.LZMADecompressor(lzma.FORMAT_ALONE), (lzma.LZMAError,)  # type: ignore[assignment]
            chunks = chain([header + first[9:]], chunks)
    except ImportError as cause:
        raise ZipError(f"has a member, {entry.name}, that this Python cannot unpack: {cause}") from cause
    left = entry.size
    for chunk in chunks:
        while left and not stream.eof and (chunk or not stream.needs_input):
            try:
                piece = stream.decompress(chunk, min(left, codec.CHUNK))
            except errors as cause:
                raise CodecError("its compressed data is invalid") from cause
            chunk, left = b"", left - len(piece)
            yield piece


def _damaged(entry: ZipEntry, reason: str) -> ZipError:
    return ZipError(f"has a damaged member, {entry.name}: {reason}")


def _decode(name: bytes, flags: int) -> str:
    try:
        # Unflagged names are cp437 by the spec, but UTF-8 from every zip tool on Linux.
        return name.decode("utf-8")
    except UnicodeDecodeError:
        if flags & UTF8:
            raise ZipError(f"has a member whose name is not the UTF-8 that it claims: {name!r}") from None
        return name.decode("cp437")


def _extra_field(extra: bytes, header_id: int) -> bytes:
    return next((data for found, data in parse_extra(extra)[0] if found == header_id), b"")


def _unicode_path(extra: bytes, raw_name: bytes) -> str:
    """Return the name in a Unicode Path extra field, or "" if the field is absent or stale.

    Windows tools write the name in the local code page, and the real one in this field.
    """
    field = _extra_field(extra, UNICODE_PATH)
    return _decode(field[5:], UTF8) if field.startswith(struct.pack("<BI", 1, codec.crc32(raw_name))) else ""


def _apply_zip64(extra: bytes, values: list[int]) -> list[int]:
    """Replace overflowed fields from the ZIP64 extra field."""
    wanted = [index for index, value in enumerate(values) if value == OVERFLOW]
    field = _extra_field(extra, ZIP64)
    if len(field) < 8 * len(wanted):
        raise ZipError("has a damaged ZIP64 field")
    for index, value in zip(wanted, struct.unpack_from(f"<{len(wanted)}Q", field), strict=True):
        values[index] = value
    return values
