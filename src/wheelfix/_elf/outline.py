"""The large parts of a binary, by which it is divided up to be compressed. A wrong guess here only costs time."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from wheelfix._elf import image as elf
from wheelfix._elf.image import ElfError, Image

_FIRST_PAGE = 4096
#: No piece can refer back into the one before, which costs about 0.2% at this size.
PIECE = 1 << 20
#: A smaller body is not worth compressing apart from the rest of its file.
LARGEST_LATE_BODY = 192 << 10


def cut(offsets: Iterable[int]) -> Iterator[range]:
    """Divide what lies between each two offsets into pieces of equal size."""
    for start, stop in pairwise(sorted(set(offsets))):
        number = -(-(stop - start) // PIECE)
        yield from (range(*pair) for pair in pairwise(start + (stop - start) * n // number for n in range(number + 1)))


class Outline(NamedTuple):
    """Two ranges of file offsets. Either may be empty."""

    #: What a change of names is unlikely to touch: from the relocations to the dynamic section.
    body: range = range(0)
    #: The .rodata section.
    constants: range = range(0)

    def early_spans(self) -> list[range]:
        """List the pieces that are compressed before the file is edited."""
        return list(cut([self.body.start, self.body.stop])) if len(self.body) > LARGEST_LATE_BODY else []

    def is_constants(self, span: range) -> bool:
        """Tell whether nearly all of a piece lies in the constants."""
        return min(span.stop, self.constants.stop) - max(span.start, self.constants.start) > 0.9 * len(span)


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
