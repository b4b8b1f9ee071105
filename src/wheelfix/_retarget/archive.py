"""A static library: its index of symbols, and the symbol table of each object file in it."""

import struct
from collections.abc import Callable, Iterator

_MAGIC, _HEADER_SIZE = b"!<arch>\n", 60
_SECTION, _SYMBOL = struct.Struct("<4xI16xQQI20x"), struct.Struct("<IBBHQQ")
_SHT_SYMTAB, _STB_LOCAL, _STB_GLOBAL = 2, 0, 1


class ArchiveError(Exception):
    """The file is not a static library as GNU ar or llvm-ar writes it for a 64-bit little-endian machine."""


class ObjectFile:
    """A copy of one member, whose definitions can be withdrawn."""

    def __init__(self, data: bytes) -> None:
        self.data = bytearray(data)
        if not data.startswith(b"\x7fELF\x02\x01"):
            raise ArchiveError
        try:
            #: The position of each global symbol's row.
            self._rows = dict(self._read_rows(data))
        except (struct.error, IndexError, ValueError, OverflowError):
            raise ArchiveError from None

    @staticmethod
    def _read_rows(data: bytes) -> Iterator[tuple[str, int]]:
        start, number = struct.unpack_from("<Q12xH", data, 40)
        sections = [_SECTION.unpack_from(data, start + row * _SECTION.size) for row in range(number)]
        for _, offset, size, link in (section for section in sections if section[0] == _SHT_SYMTAB):
            for row in range(offset, offset + size, _SYMBOL.size):
                name, info, *_ = _SYMBOL.unpack_from(data, row)
                if info >> 4 != _STB_LOCAL:
                    name += sections[link][1]
                    yield data[name : data.index(b"\0", name)].decode(), row

    def undefined(self) -> list[str]:
        """List the symbols that it takes from elsewhere."""
        return [name for name, row in self._rows.items() if not _SYMBOL.unpack_from(self.data, row)[3]]

    def undefine(self, is_wanted: Callable[[str], bool]) -> None:
        """Turn these definitions into references. Their code is then unused, and the linker can drop it."""
        for name, row in self._rows.items():
            offset, info, _, section, _, _ = _SYMBOL.unpack_from(self.data, row)
            if section and is_wanted(name):
                _SYMBOL.pack_into(self.data, row, offset, _STB_GLOBAL << 4 | info & 15, 0, 0, 0, 0)


class Archive:
    """A static library in memory. A member is known by its position."""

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
