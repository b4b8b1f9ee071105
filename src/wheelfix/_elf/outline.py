"""The large parts of a binary, by which it is divided up to be compressed. A wrong guess here only costs time."""

from contextlib import suppress
from typing import NamedTuple

from wheelfix._elf import image as elf
from wheelfix._elf.image import ElfError, Image

_FIRST_PAGE = 4096


class Outline(NamedTuple):
    """Two ranges of file offsets. Either may be empty."""

    #: What a change of names is unlikely to touch: from the relocations to the dynamic section.
    body: range = range(0)
    #: The .rodata section.
    constants: range = range(0)


NO_OUTLINE = Outline()


def outline_of(image: Image) -> Outline:
    """Find a binary's body and constants."""
    # A library of nothing but data has no relocations.
    start = _FIRST_PAGE
    if tag := next((tag for tag in (elf.DT_RELA, elf.DT_REL, elf.DT_JMPREL) if tag in image.tags), None):
        with suppress(ElfError):
            start = image.table(tag, "relocation table")
    rodata = (section for section in image.sections if image.section_names.startswith(b".rodata\0", section.name))
    constants = next((range(section.offset, section.offset + section.size) for section in rodata), range(0))
    return Outline(range(start, image.dynamic_offset or 0), constants)
