"""Strip levels, the sizes of what each removes, and the warnings about files that cannot be stripped."""

from enum import Enum
from typing import NamedTuple

from wheelfix._elf import image as elf
from wheelfix._elf.image import Image
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, warning

_SHF_COMPRESSED = 0x800
_DEBUG = (b".debug_", b".zdebug_", b".stab")


class StripLevel(Enum):
    """How much to remove. The value is the option's name, which the hash in a library's name covers."""

    DEBUG = "strip-debug"
    ALL = "strip"

    @staticmethod
    def chosen(strip: bool, strip_debug: bool) -> "StripLevel | None":
        """Return the level that these options ask for."""
        return StripLevel.ALL if strip else StripLevel.DEBUG if strip_debug else None


class Strippable(NamedTuple):
    """The sizes in bytes of the sections that strip can remove."""

    debug: int = 0
    #: Debug sections that the linker has compressed already.
    compressed_debug: int = 0
    #: The static symbol table and its names.
    symbols: int = 0

    def at(self, level: StripLevel | None) -> "Strippable":
        """Return the part that a level removes."""
        if level is None:
            return Strippable()
        return self if level is StripLevel.ALL else self._replace(symbols=0)


class DebugFile(NamedTuple):
    """A temporary file that holds what was stripped from the binary with this build ID."""

    build_id: bytes
    path: str


def not_stripped(label: str, reason: str, remedy: str) -> Finding:
    return warning(Code.NOT_STRIPPED, f"{label} ships unstripped", file=label, details=(reason,), remedy=remedy)


def payload_not_stripped(label: str, size: int) -> Finding:
    return not_stripped(label, f"strip would drop the {size:,} bytes appended to it", "strip it before they are added")


def find_strippable(image: Image) -> Strippable:
    """Add up a file's debug sections and static symbols."""
    sections = image.sections
    debug = compressed_debug = symbols = 0
    for section in sections:
        if section.flags & elf.SHF_ALLOC or section.type == elf.SHT_NOBITS:
            continue
        if section.type == elf.SHT_SYMTAB:
            symbols += section.size + (sections[section.link].size if section.link < len(sections) else 0)
        elif image.section_names.startswith(_DEBUG, section.name):
            if section.flags & _SHF_COMPRESSED or image.section_names.startswith(b".zdebug_", section.name):
                compressed_debug += section.size
            else:
                debug += section.size
    return Strippable(debug, compressed_debug, symbols)
