"""Rewrite a file's DT_NEEDED entries, symbols, versions and relocations, which patchelf cannot do.

This is for 64-bit little-endian files. Tables that grow are written by the appender.
"""

import struct
from collections.abc import Iterator

from wheelfix._elf import image as elf
from wheelfix._elf.append import DynamicTables
from wheelfix._elf.edit import Edit
from wheelfix._elf.facts import Elf, read_elf
from wheelfix._elf.image import ElfError, Image, NeedRecord, VersionNeed
from wheelfix._elf.inplace import Editor, editing, encode_needs, version_hash
from wheelfix._elf.layout import Layout
from wheelfix._elf.symbols import (
    STB_GLOBAL,
    STB_GNU_UNIQUE,
    STB_LOCAL,
    STB_WEAK,
    Import,
    SymbolEntry,
    Symbols,
    symbol_entries,
)
from wheelfix._elf.verify import verify_tables
from wheelfix._runtime.scratch import writing

#: The bits of st_other that hold the visibility.
_VISIBILITY = 3
RELA = struct.Struct("<QQQ")
_RELATIVE = {elf.EM_X86_64: 8, elf.EM_AARCH64: 1027}
_R_X86_64_JUMP_SLOT = 7
_DT_RELAENT, _DT_RELRSZ, _DT_RELRENT = 9, 35, 37
_DT_X86_64_PLT_TAGS = (0x70000000, 0x70000001, 0x70000003)
_DT_AARCH64_VARIANT_PCS, _DT_FLAGS, _DF_BIND_NOW = 0x70000005, 30, 8


def rewrite_tables(path: str, before: Elf, edit: Edit) -> Elf:
    """Edit a temporary file in place, verify it, and return it parsed anew. Raises ElfError where that fails."""
    with writing(path):
        try:
            with editing(path) as editor:
                layout = Layout.of(editor.image, before)
                editor.place_sections()
                tables = DynamicTables(editor)
                _set_needed(tables, edit.needed_names or ())
                _edit_symbols(editor, tables, edit, Symbols(tables.image, before.is_program))
                if edit.version_prefix:
                    _rename_definitions(editor, tables, edit.version_prefix)
                if edit.plain_relocations:
                    _unmark_plt(editor, tables)
                    _bind_vector_calls(tables)
                    _unpack_relr(tables)
                tables.append()
                editor.repeat_payload(before)
                layout.verify(editor.image)
        except (struct.error, OverflowError) as cause:
            raise ElfError("has addresses or version numbers too large to add to") from cause
        after = read_elf(path)
    if after is None or not verify_tables(after, before, edit):
        raise ElfError("does not read back as it was written")
    return after


def read_relocations(image: Image, tag: int, size_tag: int) -> bytes:
    """Read the relocation table that a pair of dynamic entries describes."""
    size = image.tags.get(size_tag, 0)
    size -= size % (8 if tag == elf.DT_RELR else RELA.size)
    return image.read(image.table(tag, "relocation table"), size, "relocation table") if size else b""


def _set_needed(tables: DynamicTables, names: tuple[str, ...]) -> None:
    image = tables.image
    old = {image.string(value): (tag, value) for tag, value in image.dynamic if tag in elf.DEPENDENCY_TAGS}
    others = [entry for entry in tables.dynamic if entry[0] not in elf.DEPENDENCY_TAGS]
    tables.dynamic = [*(old.get(name) or (elf.DT_NEEDED, tables.string(name)) for name in names), *others]


class _VersionNeeds:
    """The Verneed table of the new file. A version keeps its index, so most symbols need no edit."""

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
    """Rewrite the symbol and version tables. Each symbol keeps its index, which relocations refer to."""
    image, needs = tables.image, _VersionNeeds(tables, edit)
    rebind, undefine = dict(edit.rebind), {symbol.name: symbol for symbol in edit.undefine}
    numbers = list(symbols.version_numbers)
    start = image.table(elf.DT_SYMTAB, "symbol table")
    entries, rehash = symbol_entries(image, start, len(numbers)), False
    for index, entry in enumerate(entries):
        binding, need = entry.binding, needs.before.get(numbers[index] & 0x7FFF)
        if binding == STB_LOCAL or (entry.section and not (need or undefine or edit.demote)):
            continue
        name = symbols.name(index)
        if need or not entry.section:
            old = Import(name, need.library if need else None, need.version if need else None, binding == STB_WEAK)
            if new := rebind.get(old):
                if new.name != name:
                    entries[index] = entry._replace(name=tables.string(new.name))
                    # The loader finds an import by its hash only where it has an address: a program's copy of a
                    # variable, or the PLT entry that stands for a function's address in the whole process.
                    rehash |= bool(entry.value)
                numbers[index] = needs.number(new)
        elif new := undefine.get(name):
            binding, numbers[index] = STB_GLOBAL, needs.number(new)
            entries[index] = SymbolEntry(entry.name, entry.info, entry.other & ~_VISIBILITY, 0, 0, 0)
        if binding == STB_GNU_UNIQUE and name in edit.demote:
            binding = STB_GLOBAL
        if binding != entry.binding:
            entries[index] = entries[index].with_binding(binding)
    editor.write(start, b"".join(map(SymbolEntry.encode, entries)))
    if rehash:
        _rehash(tables, [tables.string_at(entry.name) for entry in entries])
    if elf.DT_VERNEED in image.tags:
        editor.write(image.table(elf.DT_VERSYM, "version table"), struct.pack(f"<{len(numbers)}H", *numbers))
        if not (records := needs.records(tables)):
            raise ElfError("would be left with an empty version table")
        tables.move(elf.DT_VERNEED, encode_needs("<", records), info=len(records))
        tables.set(elf.DT_VERNEEDNUM, len(records))


def _rehash(tables: DynamicTables, names: list[str]) -> None:
    """Replace the hash tables with a System V one. Unlike GNU's, it does not depend on the order of the symbols."""
    buckets, chains = [0] * (len(names) | 1), [0] * len(names)
    for index in range(1, len(names)):
        bucket = version_hash(names[index]) % len(buckets)
        chains[index], buckets[bucket] = buckets[bucket], index
    tags = tables.image.tags
    section = tables.section_at(tags.get(elf.DT_HASH, tags.get(elf.DT_GNU_HASH)))
    if section is not None and elf.DT_HASH not in tags:
        tables.sections[section] = tables.sections[section]._replace(type=elf.SHT_HASH, entry_size=4)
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


def _unmark_plt(editor: Editor, tables: DynamicTables) -> None:
    """Clear the PLT offsets that -z mark-plt keeps in addends, which an old loader adds to the function's address."""
    image = tables.image
    if image.machine != elf.EM_X86_64 or _DT_X86_64_PLT_TAGS[0] not in image.tags:
        return
    tables.drop(*_DT_X86_64_PLT_TAGS)
    if old := read_relocations(image, elf.DT_JMPREL, elf.DT_PLTRELSZ):
        rows = (
            RELA.pack(address, info, 0 if info & 0xFFFFFFFF == _R_X86_64_JUMP_SLOT else addend)
            for address, info, addend in RELA.iter_unpack(old)
        )
        editor.write(image.table(elf.DT_JMPREL, "relocation table"), b"".join(rows))


def _bind_vector_calls(tables: DynamicTables) -> None:
    """Bind at load time where calls keep values in vector registers, which lazy binding loses before glibc 2.30."""
    tags = tables.image.tags
    if tables.image.machine == elf.EM_AARCH64 and _DT_AARCH64_VARIANT_PCS in tags:
        tables.set(_DT_FLAGS, tags.get(_DT_FLAGS, 0) | _DF_BIND_NOW)


def _packed_addresses(table: bytes) -> Iterator[int]:
    """Decode DT_RELR: an even word is an address, and an odd one a bitmap of the next 63 words."""
    following = 0
    for (word,) in struct.iter_unpack("<Q", table):
        if word & 1:
            yield from (following + 8 * bit for bit in range(63) if word >> bit + 1 & 1)
            following += 8 * 63
        else:
            yield word
            following = word + 8


def _unpack_relr(tables: DynamicTables) -> None:
    """Turn DT_RELR into ordinary relative relocations, at the start of DT_RELA."""
    image, tags = tables.image, tables.image.tags
    if elf.DT_RELR not in tags:
        return
    relative = bytearray()
    for address in _packed_addresses(read_relocations(image, elf.DT_RELR, _DT_RELRSZ)):
        (addend,) = image.unpack("Q", image.offset_of(address, "packed relocation"), "packed relocation")
        relative += RELA.pack(address, _RELATIVE[image.machine], addend)
    ordinary, slots = (
        read_relocations(image, elf.DT_RELA, elf.DT_RELASZ),
        read_relocations(image, elf.DT_JMPREL, elf.DT_PLTRELSZ),
    )
    if ordinary and slots and tags[elf.DT_RELA] + len(ordinary) == tags[elf.DT_JMPREL] + len(slots):
        # Some linkers count the PLT's relocations in DT_RELASZ too.
        ordinary = ordinary[: -len(slots)]

    # patchelf points DT_RELA at the section of this name, even at an empty one.
    index = tables.section_at(tags[elf.DT_RELA]) if ordinary else tables.section_named(b".rela.dyn")
    if (packed := tables.section_at(tags[elf.DT_RELR])) is not None:
        symbols = next((n for n, section in enumerate(tables.sections) if section.type == elf.SHT_DYNSYM), 0)
        # The header cannot go without renumbering every section, so it describes the new table or an empty one.
        emptied = tables.sections[packed]._replace(type=elf.SHT_RELA, size=0, link=symbols, entry_size=RELA.size)
        tables.sections[packed] = emptied
        if index is None:
            tables.rename(index := packed, b".rela.dyn")
    tables.drop(elf.DT_RELR, _DT_RELRSZ, _DT_RELRENT)
    tables.move(elf.DT_RELA, bytes(relative) + ordinary, index)
    tables.set(elf.DT_RELASZ, len(relative) + len(ordinary))
    tables.set(_DT_RELAENT, RELA.size)
    tables.set(elf.DT_RELACOUNT, len(relative) // RELA.size + tags.get(elf.DT_RELACOUNT, 0))
    if slots:
        # With BIND_NOW, an old loader assumes that the PLT's relocations directly follow the others.
        tables.move(elf.DT_JMPREL, slots)
