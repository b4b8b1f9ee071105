"""Read ELF notes, and tell the toolchain's from custom ones."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from wheelfix._elf import image as elf
from wheelfix._elf.image import Image, Section, aligned

GNU = b"GNU\0"
#: What linkers and packagers write. These notes hold no addresses, and are found through the headers.
_TOOLCHAINS = frozenset({GNU, b"FDO\0", b"Go\0\0", b"SuSE\0"})
_HEADER_SIZE, _LARGEST_NOTE = 12, 1 << 16


class Note(NamedTuple):
    """One note. `owner` includes its terminating NUL."""

    owner: bytes
    type: int
    description: bytes


def read_notes(image: Image, section: Section) -> Iterator[Note]:
    """Yield the notes in a section, or nothing unless it is SHT_NOTE."""
    if section.type != elf.SHT_NOTE:
        return
    data, at = image.read(section.offset, min(section.size, _LARGEST_NOTE), "note"), 0
    step = 8 if section.align == 8 else 4
    while at + _HEADER_SIZE <= len(data):
        owner_size, size, kind = struct.unpack_from(image.order + "3I", data, at)
        at += _HEADER_SIZE
        start = aligned(at + owner_size, step)
        yield Note(data[at : at + owner_size], kind, data[start : start + size])
        at = aligned(start + size, step)


def has_custom_notes(image: Image, section: Section) -> bool:
    """Tell whether a section has notes from the file's own source, which may depend on their address."""
    return section.type == elf.SHT_NOTE and any(note.owner not in _TOOLCHAINS for note in read_notes(image, section))
