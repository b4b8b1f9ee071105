"""Rewrite a file's DT_NEEDED entries, symbols, versions and relocations, which patchelf cannot do.

This is for 64-bit little-endian files. Tables that grow are written by the appender.
"""

import struct
from collections.abc import Iterator
from contextlib import closing

from wheelfix._elf import image as elf
from wheelfix._elf.append import DynamicTables
from wheelfix._elf.edit import Edit
from wheelfix._elf.facts import Elf, read_elf
from wheelfix._elf.image import ElfError, Image
from wheelfix._elf.inplace import Editor, editing, version_hash
from wheelfix._elf.layout import Layout
from wheelfix._elf.symbols import (
    STB_GLOBAL,
    STB_GNU_UNIQUE,
    SYMBOL_SIZE,
    SymbolEntry,
    SymbolNames,
    Symbols,
    symbol_entries,
)
from wheelfix._elf.verify import verify_tables
from wheelfix._elf.versions import VersionTables, rename_definitions
from wheelfix._runtime.files import LazyCopy, reading
from wheelfix._runtime.scratch import Scratch, writing

#: The bits of st_other that hold the visibility.
_VISIBILITY = 3
RELA = struct.Struct("<QQQ")
_RELATIVE = {elf.EM_X86_64: 8, elf.EM_AARCH64: 1027}
_R_X86_64_JUMP_SLOT = 7
_DT_RELAENT, _DT_RELRSZ, _DT_RELRENT = 9, 35, 37
_DT_X86_64_PLT_TAGS = (0x70000000, 0x70000001, 0x70000003)
_DT_AARCH64_VARIANT_PCS, _DT_FLAGS, _DF_BIND_NOW, _DF_1_NODELETE = 0x70000005, 30, 8, 8


def rewrite_tables(path: str, before: Elf, edit: Edit) -> Elf:
    """Edit a temporary file in place, verify it, and return it parsed anew. Raises ElfError where that fails."""
    with writing(path):
        with editing(path) as editor:
            _rewrite(editor, before, edit)
        after = read_elf(path)
    if after is None or not verify_tables(after, before, edit):
        raise ElfError("does not read back as it was written")
    return after


def rehearse(path: str, before: Elf, edit: Edit, scratch: Scratch) -> None:
    """Raise ElfError unless a file's layout has room for this edit, and then for an RPATH. The file is not changed."""
    with reading(path) as file, closing(LazyCopy(file, scratch)) as copy:
        _rewrite(Editor(copy), before, edit, reserve_rpath=before.rpath is None and before.runpath is None)


def _rewrite(editor: Editor, before: Elf, edit: Edit, reserve_rpath: bool = False) -> None:
    try:
        layout = Layout.of(editor.image, before)
        editor.place_sections()
        tables = DynamicTables(editor)
        _set_needed(tables, edit.needed_names or ())
        versions = VersionTables(tables, before.symbols, edit)
        _edit_symbols(editor, tables, versions, edit, before.symbols)
        versions.write(editor, before.soname)
        if edit.version_prefix:
            rename_definitions(editor, tables, edit.version_prefix)
        if edit.demote:
            tables.set(elf.DT_FLAGS_1, tables.image.tags.get(elf.DT_FLAGS_1, 0) | _DF_1_NODELETE)
        if edit.plain_relocations:
            _unmark_plt(editor, tables)
            _bind_vector_calls(tables)
            _unpack_relr(tables)
        if reserve_rpath:
            tables.set(elf.DT_RPATH, 0)
        tables.append()
        editor.repeat_payload(before)
        layout.verify(editor.image)
    except (struct.error, OverflowError) as cause:
        raise ElfError("has addresses or version numbers too large to add to") from cause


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


def _edit_symbols(editor: Editor, tables: DynamicTables, versions: VersionTables, edit: Edit, symbols: Symbols) -> None:
    """Rebind, undefine and demote symbols. Each keeps its index, which relocations refer to."""
    image, start = tables.image, tables.image.table(elf.DT_SYMTAB, "symbol table")
    rebind, undefine = dict(edit.rebind), {symbol.name: symbol for symbol in edit.undefine}
    offsets = symbols.name_offsets
    changed: dict[int, SymbolEntry] = {}

    def entry_at(row: int) -> SymbolEntry:
        return changed.get(row) or symbol_entries(image, start + row * SYMBOL_SIZE, 1)[0]

    for row, old in zip(symbols.import_rows, symbols.imports, strict=True):
        if new := rebind.get(old):
            versions.bind(row, new)
            if new.name != old.name:
                changed[row] = entry_at(row)._replace(name=tables.string(new.name))
        if symbols.infos[row] >> 4 == STB_GNU_UNIQUE and old.name in edit.demote:
            changed[row] = entry_at(row).with_binding(STB_GLOBAL)
    if wanted := SymbolNames([*undefine, *edit.demote]):
        for row in symbols.definitions(wanted)[1]:
            entry = entry_at(row)
            if new := undefine.get(symbols.name(row)):
                versions.bind(row, new)
                changed[row] = SymbolEntry(entry.name, entry.info, entry.other & ~_VISIBILITY, 0, 0, 0)
            if new or entry.binding == STB_GNU_UNIQUE:
                changed[row] = entry_at(row).with_binding(STB_GLOBAL)
    for row, entry in changed.items():
        editor.write(start + row * SYMBOL_SIZE, entry.encode())
    # The loader finds an import by its hash only where it has an address: a program's copy of a variable, or the PLT
    # entry that stands for a function's address in the whole process.
    if any(entry.value and entry.name != offsets[row] for row, entry in changed.items()):
        _rehash(
            tables, [tables.string_at(changed[row].name if row in changed else at) for row, at in enumerate(offsets)]
        )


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
