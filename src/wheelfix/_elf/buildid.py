"""The build ID, by which a debugger finds a file's debug information."""

import struct

from wheelfix._elf.image import ElfError, Image, Section
from wheelfix._elf.inplace import Editor

_SHT_NOTE, _NT_GNU_BUILD_ID = 7, 3
_OWNER = b"GNU\0"
#: Past this many sections, ELF keeps their number elsewhere.
_SHN_LORESERVE = 0xFF00


def read_build_id(image: Image) -> bytes | None:
    """Return the build ID in a file's note sections, where debuggers look for it."""
    for section in (section for section in image.sections if section.type == _SHT_NOTE):
        data, at = image.read(section.offset, min(section.size, 1 << 16), "note"), 0
        step = 8 if section.align == 8 else 4
        while at + 12 <= len(data):
            owner_size, size, kind = struct.unpack_from(image.order + "3I", data, at)
            start = _aligned(at + 12 + owner_size, step)
            if kind == _NT_GNU_BUILD_ID and size and data[at + 12 : at + 12 + owner_size] == _OWNER:
                return data[start : start + size]
            at = _aligned(start + size, step)
    return None


def add_build_id(editor: Editor, build_id: bytes) -> None:
    """Append a note section that is not loaded, so that no segment changes. The ID's length is a multiple of 4."""
    image = editor.image
    if not image.section_names or len(image.sections) + 1 >= _SHN_LORESERVE:
        raise ElfError("has no table of sections to which a build ID can be added")
    note = struct.pack(image.order + "3I", len(_OWNER), len(build_id), _NT_GNU_BUILD_ID) + _OWNER + build_id
    names = image.section_names + b".note.gnu.build-id\0"
    note_at = _aligned(image.size, 8)
    names_at = note_at + len(note)
    table_at = _aligned(names_at + len(names), 8)

    sections = [*image.sections, Section(len(image.section_names), _SHT_NOTE, 0, 0, note_at, len(note), 0, 0, 4, 0)]
    sections[image.shstrndx] = sections[image.shstrndx]._replace(offset=names_at, size=len(names))
    editor.write(note_at, note + names)
    editor.write(table_at, b"".join(struct.pack(image.order + image.section_fields, *row) for row in sections))
    e_shoff, e_shnum = (40, 60) if image.bits == 64 else (32, 48)
    editor.write(e_shoff, struct.pack(image.order + image.word, table_at))
    editor.write(e_shnum, struct.pack(image.order + "H", len(sections)))


def _aligned(offset: int, step: int) -> int:
    return offset + -offset % step
