"""Rewrite a file's dynamic tables: its links, symbols and versions. patchelf cannot do that."""

import struct

from wheelfix._elf import image as elf
from wheelfix._elf import relocations
from wheelfix._elf.append import DynamicTables
from wheelfix._elf.edit import Edit
from wheelfix._elf.facts import Elf, read_elf
from wheelfix._elf.image import ElfError, NeedRecord, VersionNeed
from wheelfix._elf.inplace import Editor, editing, encode_needs, version_hash
from wheelfix._elf.layout import Layout
from wheelfix._elf.symbols import STB_GLOBAL, STB_GNU_UNIQUE, STB_LOCAL, STB_WEAK, Import, Symbols
from wheelfix._elf.verify import verify_tables
from wheelfix._runtime.scratch import writing

_VISIBILITY, _SHT_HASH = 3, 5
_SYMBOL = struct.Struct("<IBBHQQ")


def rewrite_tables(path: str, before: Elf, edit: Edit) -> Elf:
    """Rewrite a temporary file in place, and return its facts as read back. Raises ElfError where that fails."""
    with writing(path):
        try:
            with editing(path) as editor:
                layout = Layout.of(editor.image, before)
                editor.place_sections()
                tables = DynamicTables(editor)
                _relink(tables, edit.relink or ())
                _edit_symbols(editor, tables, edit, Symbols(tables.image, before.is_program))
                if edit.version_prefix:
                    _rename_definitions(editor, tables, edit.version_prefix)
                if edit.plain_relocations:
                    relocations.unmark_plt(editor, tables)
                    relocations.bind_vector_calls(tables)
                    relocations.unpack(editor, tables)
                tables.append()
                editor.repeat_payload(before)
                layout.verify(editor.image)
        except (struct.error, OverflowError) as cause:
            raise ElfError("has addresses or version numbers too large to add to") from cause
        after = read_elf(path)
    if after is None or not verify_tables(after, before, edit):
        raise ElfError("does not read back as it was written")
    return after


def _relink(tables: DynamicTables, links: tuple[str, ...]) -> None:
    image = tables.image
    old = {image.string(value): (tag, value) for tag, value in image.dynamic if tag in elf.LINK_TAGS}
    others = [entry for entry in tables.dynamic if entry[0] not in elf.LINK_TAGS]
    tables.dynamic = [*(old.get(name) or (elf.DT_NEEDED, tables.string(name)) for name in links), *others]


class _Needs:
    """The version needs of the new file. A version keeps its number, so most symbols need no edit."""

    def __init__(self, tables: DynamicTables, edit: Edit) -> None:
        image, moves = tables.image, dict(edit.versions)
        self.before = {need.number: need for record in image.need_records for need in record.needs}
        self._last = max([1, *self.before, *image.definitions])
        self._needs: list[VersionNeed] = []
        for need in self.before.values():
            if moved := moves.get((need.library, need.version), (need.library, need.version)):
                self._needs.append(VersionNeed(*moved, need.number, need.weak))

    def number(self, symbol: Import) -> int:
        if symbol.library is None or symbol.version is None:
            return 1
        for need in self._needs:
            if (need.library, need.version) == (symbol.library, symbol.version):
                return need.number
        self._last += 1
        self._needs.append(VersionNeed(symbol.library, symbol.version, self._last, False))
        return self._last

    def records(self, tables: DynamicTables) -> list[NeedRecord]:
        records = []
        for library in dict.fromkeys(need.library for need in self._needs):
            needs = tuple(need for need in self._needs if need.library == library)
            strings = tuple(map(tables.string, [library, *(need.version for need in needs)]))
            records.append(NeedRecord(0, needs, library, strings))
        return records


def _edit_symbols(editor: Editor, tables: DynamicTables, edit: Edit, symbols: Symbols) -> None:
    """Rewrite the symbol and version tables. Each symbol keeps its row."""
    image, needs = tables.image, _Needs(tables, edit)
    rebind, undefine = dict(edit.rebind), {symbol.name: symbol for symbol in edit.undefine}
    numbers = list(symbols.version_numbers)
    start = image.table(elf.DT_SYMTAB, "symbol table")
    table = bytearray(image.read(start, len(numbers) * _SYMBOL.size, "symbol table"))
    rehash = False
    for row, (offset, info, other, section, value, size) in enumerate(_SYMBOL.iter_unpack(bytes(table))):
        binding, need = info >> 4, needs.before.get(numbers[row] & 0x7FFF)
        if binding == STB_LOCAL or (section and not (need or undefine or edit.demote)):
            continue
        name = symbols.name(row)
        if need or not section:
            old = Import(name, need.library if need else None, need.version if need else None, binding == STB_WEAK)
            if new := rebind.get(old):
                offset, numbers[row] = offset if new.name == name else tables.string(new.name), needs.number(new)
                # The loader finds an import by its hash only where it has an address: a program's copy of a
                # variable, or the PLT entry that stands for a function's address in the whole process.
                rehash |= bool(value) and new.name != name
        elif new := undefine.get(name):
            binding, other, section, value, size = STB_GLOBAL, other & ~_VISIBILITY, 0, 0, 0
            numbers[row] = needs.number(new)
        if binding == STB_GNU_UNIQUE and name in edit.demote:
            binding = STB_GLOBAL
        _SYMBOL.pack_into(table, row * _SYMBOL.size, offset, binding << 4 | info & 15, other, section, value, size)
    editor.write(start, bytes(table))
    if rehash:
        _rehash(tables, [tables.string_at(symbol[0]) for symbol in _SYMBOL.iter_unpack(table)])
    if elf.DT_VERNEED in image.tags:
        editor.write(image.table(elf.DT_VERSYM, "version table"), struct.pack(f"<{len(numbers)}H", *numbers))
        if not (records := needs.records(tables)):
            raise ElfError("would be left with an empty version table")
        tables.move(elf.DT_VERNEED, encode_needs("<", records), info=len(records))
        tables.set(elf.DT_VERNEEDNUM, len(records))


def _rehash(tables: DynamicTables, names: list[str]) -> None:
    """Replace the hash tables with a System V one. Unlike GNU's, it does not depend on the order of the symbols."""
    buckets, chains = [0] * (len(names) | 1), [0] * len(names)
    for row in range(1, len(names)):
        bucket = version_hash(names[row]) % len(buckets)
        chains[row], buckets[bucket] = buckets[bucket], row
    tags = tables.image.tags
    section = tables.section_at(tags.get(elf.DT_HASH, tags.get(elf.DT_GNU_HASH)))
    if section is not None and elf.DT_HASH not in tags:
        tables.sections[section] = tables.sections[section]._replace(type=_SHT_HASH, entry_size=4)
        tables.rename(section, b".hash")
    tables.drop(elf.DT_GNU_HASH)
    words = [len(buckets), len(chains), *buckets, *chains]
    tables.move(elf.DT_HASH, struct.pack(f"<{len(words)}I", *words), section)


def _rename_definitions(editor: Editor, tables: DynamicTables, prefix: str) -> None:
    image = tables.image
    for at, (_, flags, _, _, _, first, _) in image.chain("HHHHIII", image.table(elf.DT_VERDEF, "version table")):
        if flags & 1:
            # VER_FLG_BASE: this one is the file's own name.
            continue
        # The first name is the version's, and the others are those of its parents.
        for place, (offset, _) in image.chain("II", at + first):
            name = prefix + image.string(offset)
            editor.write(place, struct.pack("<I", tables.string(name)))
            if place == at + first:
                editor.write(at + 8, struct.pack("<I", version_hash(name)))
