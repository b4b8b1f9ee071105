"""The build ID, by which a debugger finds a file's debug information."""

import struct

from wheelfix._elf.image import ElfError, Image, Section, aligned
from wheelfix._elf.inplace import Editor
from wheelfix._elf.notes import GNU, SHT_NOTE, read_notes

_NT_GNU_BUILD_ID = 3
#: Past this many sections, ELF keeps their number elsewhere.
_SHN_LORESERVE = 0xFF00


def read_build_id(image: Image) -> bytes | None:
    """Return the build ID in a file's note sections, where debuggers look for it."""
    notes = (note for section in image.sections for note in read_notes(image, section))
    return next((n.description for n in notes if (n.owner, n.type) == (GNU, _NT_GNU_BUILD_ID) and n.description), None)


def add_build_id(editor: Editor, build_id: bytes) -> None:
    """Append a note section that is not loaded, so that no segment changes. The ID's length is a multiple of 4."""
    image = editor.image
    if not image.section_names or len(image.sections) + 1 >= _SHN_LORESERVE:
        raise ElfError("has no table of sections to which a build ID can be added")
    note = struct.pack(image.order + "3I", len(GNU), len(build_id), _NT_GNU_BUILD_ID) + GNU + build_id
    names = image.section_names + b".note.gnu.build-id\0"
    note_at = aligned(image.size, 8)
    names_at = note_at + len(note)
    table_at = aligned(names_at + len(names), 8)

    sections = [*image.sections, Section(len(image.section_names), SHT_NOTE, 0, 0, note_at, len(note), 0, 0, 4, 0)]
    sections[image.shstrndx] = sections[image.shstrndx]._replace(offset=names_at, size=len(names))
    editor.write(note_at, note + names)
    editor.write(table_at, b"".join(struct.pack(image.order + image.section_fields, *row) for row in sections))
    e_shoff, e_shnum = (40, 60) if image.bits == 64 else (32, 48)
    editor.write(e_shoff, struct.pack(image.order + image.word, table_at))
    editor.write(e_shnum, struct.pack(image.order + "H", len(sections)))
