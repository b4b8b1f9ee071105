"""Rewrite the version tables of a 64-bit little-endian file: what it defines, what it needs, and for each symbol."""

import struct

from wheelfix._elf import image as elf
from wheelfix._elf.append import DynamicTables
from wheelfix._elf.edit import Edit, LibraryVersion
from wheelfix._elf.image import ElfError, NeedRecord, VersionNeed
from wheelfix._elf.inplace import Editor, encode_needs, version_hash
from wheelfix._elf.symbols import Import, Symbols

_VERDEF, _VERDAUX = "HHHHIII", "II"
#: The flag of the first definition, which is the file's own name. Its number, 1, stands for no version.
_VER_FLG_BASE = _UNVERSIONED = 1
_NUMBER = 0x7FFF
#: The name, type and entry size of each table's section, and the tag of the table that it links to.
_SECTIONS = {
    elf.DT_VERSYM: (b".gnu.version", elf.SHT_GNU_VERSYM, elf.DT_SYMTAB, 2),
    elf.DT_VERDEF: (b".gnu.version_d", elf.SHT_GNU_VERDEF, elf.DT_STRTAB, 0),
    elf.DT_VERNEED: (b".gnu.version_r", elf.SHT_GNU_VERNEED, elf.DT_STRTAB, 0),
}
#: A Verdef entry's flags, number and hash, and the string offsets of its name and its parents' names.
_Definition = tuple[int, int, int, list[int]]


class VersionTables:
    """The three version tables of the new file."""

    def __init__(self, tables: DynamicTables, symbols: Symbols, edit: Edit) -> None:
        self._tables, self._edit = tables, edit
        image, moves = tables.image, dict(edit.versions)
        last_defined = max([_UNVERSIONED, *image.definitions])

        def shifted(number: int) -> int:
            # Linkers and debuggers take every number up to the last definition's for a definition.
            return number + len(edit.define) if number & _NUMBER > last_defined else number

        old = [need for record in image.need_records for need in record.needs]
        self._last = max([last_defined + len(edit.define), *(shifted(need.number) for need in old)])
        self._hidden = {shifted(number) for record in image.need_records for number in record.hidden}
        self._needs = [
            VersionNeed(*moved, shifted(need.number), need.weak)
            for need in old
            if (moved := moves.get((need.library, need.version), (need.library, need.version)))
        ]
        self._by_name = {(need.library, need.version): need.number for need in reversed(self._needs)}
        self._defined = {name: number for number, (name, _) in enumerate(edit.define, last_defined + 1)}
        if elf.DT_VERSYM in image.tags:
            new = {number: shifted(number) for number in set(symbols.version_numbers)}
            self._numbers = list(map(new.__getitem__, symbols.version_numbers))
        else:
            self._numbers = [0, *[_UNVERSIONED] * (len(symbols.infos) - 1)]
        for name, rows in edit.define:
            number = self._defined[name]
            for row in rows:
                self._numbers[row] = self._numbers[row] & elf.VERSYM_HIDDEN | number
        for version in edit.require:
            self._need(version)

    def bind(self, row: int, symbol: Import) -> None:
        """Give the symbol with this index the version of an import."""
        library, version = symbol.library, symbol.version
        self._numbers[row] = _UNVERSIONED if library is None or version is None else self._need((library, version))

    def write(self, editor: Editor, soname: str | None) -> None:
        """Write the symbols' versions, and have the tables that grow appended."""
        tables, tags = self._tables, self._tables.image.tags
        if not (self._needs or self._defined or elf.DT_VERNEED in tags):
            return
        if not (records := self._records()):
            raise ElfError("would be left with an empty version table")
        if self._last > _NUMBER:
            raise ElfError("has too many symbol versions to add to")
        numbers = struct.pack(f"<{len(self._numbers)}H", *self._numbers)
        if elf.DT_VERSYM in tags:
            editor.write(tables.image.table(elf.DT_VERSYM, "version table"), numbers)
        else:
            self._move(elf.DT_VERSYM, numbers, 0)
        if self._defined:
            definitions = self._definitions(soname)
            self._move(elf.DT_VERDEF, _encode_definitions(definitions), len(definitions))
            tables.set(elf.DT_VERDEFNUM, len(definitions))
        self._move(elf.DT_VERNEED, encode_needs("<", records), len(records))
        tables.set(elf.DT_VERNEEDNUM, len(records))

    def _need(self, version: LibraryVersion) -> int:
        if version not in self._by_name:
            self._by_name[version] = self._last = self._last + 1
            self._needs.append(VersionNeed(*version, self._last, False))
        return self._by_name[version]

    def _move(self, tag: int, data: bytes, entries: int) -> None:
        tables = self._tables
        section = None if tag in tables.image.tags else tables.add_section(*_SECTIONS[tag])
        tables.move(tag, data, section, info=entries)

    def _records(self) -> list[NeedRecord]:
        hide = self._edit.hide
        hidden = self._hidden | {need.number for need in self._needs if need.version in hide}
        own = (hidden & self._tables.image.definitions.keys()) | {
            n for name, n in self._defined.items() if name in hide
        }
        records: list[NeedRecord] = []
        for library in dict.fromkeys(need.library for need in self._needs):
            needs = tuple(need for need in self._needs if need.library == library)
            strings = tuple(map(self._tables.string, [library, *(need.version for need in needs)]))
            marked = (*(need.number for need in needs if need.number in hidden), *(() if records else sorted(own)))
            records.append(NeedRecord(0, needs, library, strings, marked))
        return records

    def _definitions(self, soname: str | None) -> list[_Definition]:
        """List the old definitions, which keep their numbers, and then the new ones."""
        tables, image = self._tables, self._tables.image

        def new(name: str, number: int, flags: int = 0) -> _Definition:
            return flags, number, version_hash(name), [tables.string(name)]

        if elf.DT_VERDEF in image.tags:
            rows = image.chain(_VERDEF, image.table(elf.DT_VERDEF, "version table"))
            old = [
                (flags, number, digest, [name for _, (name, _) in image.chain(_VERDAUX, at + first)])
                for at, (_, flags, number, _, digest, first, _) in rows
            ]
        else:
            old = [new((soname or "module").rpartition("/")[2], _UNVERSIONED, _VER_FLG_BASE)]
        return [*old, *(new(name, number) for name, number in self._defined.items())]


def _encode_definitions(definitions: list[_Definition]) -> bytes:
    table = bytearray()
    for index, (flags, number, digest, names) in enumerate(definitions, 1):
        following = 0 if index == len(definitions) else 20 + 8 * len(names)
        table += struct.pack("<" + _VERDEF, 1, flags, number, len(names), digest, 20, following)
        for position, name in enumerate(names, 1):
            table += struct.pack("<" + _VERDAUX, name, 0 if position == len(names) else 8)
    return bytes(table)


def rename_definitions(editor: Editor, tables: DynamicTables, prefix: str) -> None:
    """Put a prefix before the name of each version that the file defines."""
    image = tables.image
    for at, (_, flags, _, _, _, first, _) in image.chain(_VERDEF, image.table(elf.DT_VERDEF, "version table")):
        if flags & _VER_FLG_BASE:
            continue
        # The first name is the version's, and the others are those of its parents.
        for place, (offset, _) in image.chain(_VERDAUX, at + first):
            name = prefix + image.string(offset)
            editor.write(place, struct.pack("<I", tables.string(name)))
            if place == at + first:
                editor.write(at + 8, struct.pack("<I", version_hash(name)))
