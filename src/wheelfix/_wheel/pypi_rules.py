"""PyPI's rules for the structure of a wheel's zip and RECORD, which are stricter than any installer's.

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
from wheelfix._wheel.record import parse_record
from wheelfix._wheel.wheel import Wheel
from wheelfix._wheel.zipread import OVERFLOW, UNICODE_PATH, ZIP64, LocalHeader, ZipEntry, ZipError, ZipReader

CONTROL_CHARACTERS = "control characters in a name"
_HEADER_DISAGREES = "a header that disagrees with the zip's directory"
_SIGNATURE = re.compile(rb"PK(\x01\x02|\x03\x04|\x05\x06|\x06[\x06\x07]|\x07\x08)")
_CONTROL = re.compile(rb"[\0-\x1f\x7f]")


def archive_violations(wheel: Wheel) -> dict[str, list[str]]:
    """Map the description of each violation to the members that show it, or to [""] for the archive as a whole."""
    violations = defaultdict(list)
    for problem, member in (*_zip_violations(wheel.reader), *_record_violations(wheel)):
        violations[problem].append(member)
    return dict(violations)


def _zip_violations(reader: ZipReader) -> Iterator[tuple[str, str]]:
    # Where the next member should start. None after a member whose end is unknown.
    position: int | None = 0
    for entry in sorted(reader.entries, key=lambda entry: entry.offset):
        if position not in (None, entry.offset):
            yield "stray bytes before a member", entry.name
        try:
            header = reader.local_header(entry)
            extras = _strict_extras(reader.read_at(header.extra_offset, header.data_offset - header.extra_offset))
        except ZipError:
            # Only a directory entry gets here, since opening the wheel has read the local header of every file.
            position = None
            yield _HEADER_DISAGREES, entry.name
            continue
        position = header.data_offset + entry.compressed_size
        if header.flags & zipread.DATA_DESCRIPTOR:
            # The length of a data descriptor varies.
            position = None
            yield "data descriptors", entry.name
        elif extras is None:
            yield "a malformed or repeated extra field", entry.name
        elif not header.matches_entry or not _sizes_agree(entry, header, extras):
            yield _HEADER_DISAGREES, entry.name
        if entry.method not in (zipread.STORED, zipread.DEFLATED):
            yield "compression other than deflate", entry.name
        if _CONTROL.search(entry.raw_name + (extras or {}).get(UNICODE_PATH, b"")[5:]):
            yield CONTROL_CHARACTERS, entry.name
        if not (entry.raw_name.isascii() or entry.flags & zipread.UTF8):
            yield "a name that is neither ASCII nor marked as UTF-8", entry.name
    counts = Counter(entry.raw_name for entry in reader.entries)
    yield from (("a name that appears twice", os.fsdecode(name)) for name, number in counts.items() if number > 1)
    if position not in (None, reader.directory_offset) or reader.trailing_bytes:
        yield "stray bytes around the zip's directory", ""
    if not reader.counts_agree:
        yield "an end record with two different counts of members", ""
    if _SIGNATURE.search(reader.comment):
        yield "an archive comment that could be read as a zip header", ""
    yield from (("a comment on a member", entry.name) for entry in reader.entries if entry.has_comment)


def _strict_extras(extra: bytes) -> dict[int, bytes] | None:
    """Map header IDs to their data, or return None where PyPI rejects the extra fields."""
    fields, is_well_formed = zipread.parse_extra(extra)
    ids, extras = [header_id for header_id, _ in fields], dict(fields)
    if not is_well_formed or ids.count(ZIP64) > 1 or ids.count(UNICODE_PATH) > 1:
        return None
    return extras if len(extras.get(ZIP64, b"")) in (0, 8, 16, 24, 28) else None


def _sizes_agree(entry: ZipEntry, header: LocalHeader, extras: dict[int, bytes]) -> bool:
    size, compressed_size = header.size, header.compressed_size
    if zip64 := extras.get(ZIP64):
        if len(zip64) == 8 and entry.method != zipread.STORED:
            return False
        # A field with one size is that of a stored member, whose two sizes are equal.
        size_64, compressed_size = struct.unpack_from("<QQ", zip64 + zip64)
        size = size_64 if size == OVERFLOW else size
    return (size, compressed_size) == (entry.size, entry.compressed_size)


def _record_violations(wheel: Wheel) -> Iterator[tuple[str, str]]:
    # PyPI looks for the folder under exactly the file name's spelling.
    folder = f"{wheel.name.stem}.dist-info"
    names = {entry.name for entry in wheel.reader.entries if not entry.name.endswith(("/", "\\"))}
    if absent := [name for part in ("METADATA", "WHEEL", "RECORD") if (name := f"{folder}/{part}") not in names]:
        yield from (("a wheel without these exact names", name) for name in absent)
        return
    try:
        rows = list(parse_record(wheel.read_metadata("RECORD", limits.RECORD_BYTES) or b""))
    except (UnicodeDecodeError, csv.Error):
        yield "a RECORD that is not CSV in UTF-8", ""
        return
    if not all(rows):
        yield "a blank line in RECORD", ""
    listed = {row[0].replace("\\", "/") for row in rows if row}
    names -= {f"{folder}/{signature}" for signature in SIGNATURES}
    yield from (("files that RECORD omits", name) for name in sorted(names - listed))
    yield from (("rows of RECORD for a folder, a signature or no member", name) for name in sorted(listed - names))
