"""PyPI's rules for the form of a wheel's zip and RECORD, which are stricter than any installer's.

They are those of warehouse's utils/zipfiles.py and utils/wheel.py. A repair's output meets them all, except that it
keeps control characters in names.
"""

import csv
import os
import re
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator

from wheelfix._model import limits
from wheelfix._wheel import zipread
from wheelfix._wheel.metadata import SIGNATURES
from wheelfix._wheel.wheel import Wheel
from wheelfix._wheel.zipread import CENTRAL, LOCAL, OVERFLOW, ZipEntry, ZipReader

CONTROL_CHARACTERS = "control characters in a name"
_ZIP64, _UNICODE_PATH = 0x0001, 0x7075
_CONTROL = re.compile(rb"[\0-\x1f\x7f]")


def form_faults(wheel: Wheel) -> dict[str, list[str]]:
    """Map each thing that PyPI rejects to the members that have it."""
    faults = defaultdict(list)
    for problem, member in (*_zip_faults(wheel.reader), *_record_faults(wheel)):
        faults[problem].append(member)
    return dict(faults)


def _zip_faults(reader: ZipReader) -> Iterator[tuple[str, str]]:
    position = 0
    for entry in sorted(reader.entries, key=lambda entry: entry.offset):
        if entry.offset != position and position >= 0:
            yield "stray bytes before a member", entry.name
        header = os.pread(reader.fd, LOCAL.size, entry.offset).ljust(LOCAL.size, b"\0")
        magic, _, flags, _, _, _, _, packed, size, name_size, extra_size = LOCAL.unpack(header)
        rest = os.pread(reader.fd, name_size + extra_size, entry.offset + LOCAL.size)
        position = entry.offset + LOCAL.size + len(rest) + entry.compressed_size
        extras = _parse_extras(rest[name_size:])
        if flags & zipread.DATA_DESCRIPTOR:
            # Its length varies, so where the next member belongs is unknown.
            position = -1
            yield "data descriptors", entry.name
        elif extras is None:
            yield "a malformed or repeated extra field", entry.name
        elif (magic, rest[:name_size]) != (b"PK\3\4", entry.raw_name) or not _sizes_agree(entry, size, packed, extras):
            yield "a header that disagrees with the zip's directory", entry.name
        if entry.method not in (zipread.STORED, zipread.DEFLATED):
            yield "compression other than deflate", entry.name
        if _CONTROL.search(entry.raw_name + (extras or {}).get(_UNICODE_PATH, b"")[5:]):
            yield CONTROL_CHARACTERS, entry.name
        if not (entry.raw_name.isascii() or entry.flags & zipread.UTF8):
            yield "a name that is neither ASCII nor marked as UTF-8", entry.name
    counts = Counter(entry.raw_name for entry in reader.entries)
    yield from (("a name that appears twice", os.fsdecode(name)) for name, number in counts.items() if number > 1)
    yield from _directory_faults(reader, position)


def _parse_extras(data: bytes) -> dict[int, bytes] | None:
    extras: dict[int, bytes] = {}
    while data:
        kind, size = struct.unpack_from("<HH", data) if len(data) >= 4 else (0, len(data))
        if size + 4 > len(data) or (kind in extras and kind in (_ZIP64, _UNICODE_PATH)):
            return None
        extras[kind], data = data[4 : 4 + size], data[4 + size :]
    return extras if len(extras.get(_ZIP64, b"")) in (0, 8, 16, 24, 28) else None


def _sizes_agree(entry: ZipEntry, size: int, packed: int, extras: dict[int, bytes]) -> bool:
    if wide := extras.get(_ZIP64):
        if len(wide) == 8 and entry.method != zipread.STORED:
            return False
        # A field with one size is that of a stored member, whose two sizes are equal.
        wide_size, packed = struct.unpack_from("<QQ", wide + wide)
        size = wide_size if size == OVERFLOW else size
    return (size, packed) == (entry.size, entry.compressed_size)


def _directory_faults(reader: ZipReader, members_end: int) -> Iterator[tuple[str, str]]:
    position = reader.directory_offset
    if 0 <= members_end != position or reader.trailing_bytes:
        yield "stray bytes around the zip's directory", ""
    for entry in reader.entries:
        name_size, extra_size, comment_size = CENTRAL.unpack(os.pread(reader.fd, CENTRAL.size, position))[10:13]
        position += CENTRAL.size + name_size + extra_size + comment_size
        if comment_size:
            yield "a comment on a member", entry.name


def _record_faults(wheel: Wheel) -> Iterator[tuple[str, str]]:
    # PyPI looks for the folder under exactly the file name's spelling.
    folder = f"{wheel.name.stem}.dist-info"
    names = {entry.name for entry in wheel.reader.entries if not entry.name.endswith(("/", "\\"))}
    if absent := [name for part in ("METADATA", "WHEEL", "RECORD") if (name := f"{folder}/{part}") not in names]:
        yield from (("a wheel without these exact names", name) for name in absent)
        return
    try:
        rows = list(csv.reader((wheel.read_metadata("RECORD", limits.RECORD_BYTES) or b"").decode().splitlines()))
    except (UnicodeDecodeError, csv.Error):
        yield "a RECORD that is not CSV in UTF-8", ""
        return
    if not all(rows):
        yield "a blank line in RECORD", ""
    listed = {row[0].replace("\\", "/") for row in rows if row}
    names -= {f"{folder}/{signature}" for signature in SIGNATURES}
    yield from (("files that RECORD omits", name) for name in sorted(names - listed))
    yield from (("rows of RECORD for a folder, a signature or no member", name) for name in sorted(listed - names))
