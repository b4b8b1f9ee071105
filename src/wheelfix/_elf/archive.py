"""Read static libraries, and edit the symbols of the object files in them."""

import struct
from collections.abc import Callable, Iterator

from wheelfix._elf import image as elf
from wheelfix._elf.image import ElfError, Image
from wheelfix._elf.symbols import STB_GLOBAL, STB_LOCAL, SYMBOL_SIZE, SymbolEntry, symbol_entries

_MAGIC, _HEADER_SIZE = b"!<arch>\n", 60


class ArchiveError(Exception):
    """The file is not a static library as GNU ar or llvm-ar writes it for a 64-bit little-endian machine."""


class ObjectFile:
    """A copy of one archive member, whose definitions can be made undefined."""

    def __init__(self, data: bytes) -> None:
        self.data = bytearray(data)
        try:
            #: The file offset and the entry of each symbol that is not local, by name.
            self._symbols = dict(_global_symbols(Image.of_bytes(data)))
        except (ElfError, IndexError, ValueError):
            raise ArchiveError from None

    def undefined(self) -> list[str]:
        return [name for name, (_, entry) in self._symbols.items() if not entry.section]

    def undefine(self, is_wanted: Callable[[str], bool]) -> None:
        """Turn these definitions into references. Their code is then unused, and the linker can drop it."""
        for name, (offset, entry) in self._symbols.items():
            if entry.section and is_wanted(name):
                reference = SymbolEntry(entry.name, entry.info, 0, 0, 0, 0).with_binding(STB_GLOBAL)
                self._symbols[name] = offset, reference
                self.data[offset : offset + SYMBOL_SIZE] = reference.encode()


class Archive:
    """A static library in memory. A member is identified by the file offset of its header."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        if not data.startswith(_MAGIC + b"/ "):
            raise ArchiveError
        index = self._body(len(_MAGIC))
        try:
            (number,) = struct.unpack_from(">I", index)
            positions = struct.unpack_from(f">{number}I", index, 4)
            names = index[4 + 4 * number :].decode().split("\0")
        except (struct.error, ValueError):
            raise ArchiveError from None
        #: The member that defines each symbol. As for the linker, the first one counts.
        self.index: dict[str, int] = dict(reversed(list(zip(names, positions, strict=False))))

    def member(self, position: int) -> ObjectFile:
        return ObjectFile(self._body(position))

    def _body(self, position: int) -> bytes:
        size = self._data[position + 48 : position + 58].strip()
        if not size.isdigit():
            raise ArchiveError
        return self._data[position + _HEADER_SIZE : position + _HEADER_SIZE + int(size)]


def _global_symbols(image: Image) -> Iterator[tuple[str, tuple[int, SymbolEntry]]]:
    if image.bits != 64 or image.big_endian:
        raise ArchiveError
    for table in (section for section in image.sections if section.type == elf.SHT_SYMTAB):
        strings = image.sections[table.link]
        names = image.read(strings.offset, strings.size, "string table")
        for index, entry in enumerate(symbol_entries(image, table.offset, table.size // SYMBOL_SIZE)):
            if entry.binding != STB_LOCAL:
                name = names[entry.name : names.index(b"\0", entry.name)].decode()
                yield name, (table.offset + index * SYMBOL_SIZE, entry)
