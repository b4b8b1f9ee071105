"""Rewrite the relocation formats that loaders before glibc 2.36 silently misread."""

import struct
from collections.abc import Iterator

from wheelfix._elf import image as elf
from wheelfix._elf.append import DynamicTables
from wheelfix._elf.image import Image
from wheelfix._elf.inplace import Editor

RELA = struct.Struct("<QQQ")
_EM_X86_64, _EM_AARCH64 = 62, 183
_RELATIVE = {_EM_X86_64: 8, _EM_AARCH64: 1027}
_R_X86_64_JUMP_SLOT = 7
_DT_RELAENT, _DT_RELRSZ, _DT_RELRENT, _DT_RELACOUNT = 9, 35, 37, 0x6FFFFFF9
_DT_X86_64_PLT_TAGS = (0x70000000, 0x70000001, 0x70000003)
_DT_AARCH64_VARIANT_PCS, _DT_FLAGS, _DF_BIND_NOW = 0x70000005, 30, 8
_SHT_RELA, _SHT_DYNSYM = 4, 11


def table_of(image: Image, tag: int, size_tag: int) -> bytes:
    """Read the relocation table that a pair of dynamic entries describes."""
    size = image.tags.get(size_tag, 0)
    size -= size % (8 if tag == elf.DT_RELR else RELA.size)
    return image.read(image.table(tag, "relocation table"), size, "relocation table") if size else b""


def unmark_plt(editor: Editor, tables: DynamicTables) -> None:
    """Clear the PLT offsets that -z mark-plt keeps in addends, which an old loader adds to the function's address."""
    image = tables.image
    if image.machine != _EM_X86_64 or _DT_X86_64_PLT_TAGS[0] not in image.tags:
        return
    tables.drop(*_DT_X86_64_PLT_TAGS)
    if old := table_of(image, elf.DT_JMPREL, elf.DT_PLTRELSZ):
        rows = (
            RELA.pack(address, info, 0 if info & 0xFFFFFFFF == _R_X86_64_JUMP_SLOT else addend)
            for address, info, addend in RELA.iter_unpack(old)
        )
        editor.write(image.table(elf.DT_JMPREL, "relocation table"), b"".join(rows))


def bind_vector_calls(tables: DynamicTables) -> None:
    """Bind at load time where calls keep values in vector registers, which lazy binding loses before glibc 2.30."""
    tags = tables.image.tags
    if tables.image.machine == _EM_AARCH64 and _DT_AARCH64_VARIANT_PCS in tags:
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


def unpack(editor: Editor, tables: DynamicTables) -> None:
    """Turn DT_RELR into ordinary relative relocations, ahead of the others."""
    image, tags = tables.image, tables.image.tags
    if elf.DT_RELR not in tags:
        return
    relative = bytearray()
    for address in _packed_addresses(table_of(image, elf.DT_RELR, _DT_RELRSZ)):
        (addend,) = image.unpack("Q", image.offset_of(address, "packed relocation"), "packed relocation")
        relative += RELA.pack(address, _RELATIVE[image.machine], addend)
    ordinary, slots = table_of(image, elf.DT_RELA, elf.DT_RELASZ), table_of(image, elf.DT_JMPREL, elf.DT_PLTRELSZ)
    if ordinary and slots and tags[elf.DT_RELA] + len(ordinary) == tags[elf.DT_JMPREL] + len(slots):
        # Some linkers count the PLT's relocations in DT_RELASZ too.
        ordinary = ordinary[: -len(slots)]

    # patchelf points DT_RELA at the section of this name, even at an empty one.
    row = tables.section_at(tags[elf.DT_RELA]) if ordinary else tables.section_named(b".rela.dyn")
    if (packed := tables.section_at(tags[elf.DT_RELR])) is not None:
        symbols = next((n for n, section in enumerate(tables.sections) if section.type == _SHT_DYNSYM), 0)
        # The header cannot go without renumbering every section, so it describes the new table or an empty one.
        emptied = tables.sections[packed]._replace(type=_SHT_RELA, size=0, link=symbols, entry_size=RELA.size)
        tables.sections[packed] = emptied
        if row is None:
            tables.rename(row := packed, b".rela.dyn")
    tables.drop(elf.DT_RELR, _DT_RELRSZ, _DT_RELRENT)
    tables.move(elf.DT_RELA, bytes(relative) + ordinary, row)
    tables.set(elf.DT_RELASZ, len(relative) + len(ordinary))
    tables.set(_DT_RELAENT, RELA.size)
    tables.set(_DT_RELACOUNT, len(relative) // RELA.size + tags.get(_DT_RELACOUNT, 0))
    if slots:
        # When it binds at once, an old loader takes the PLT's relocations to follow the others directly.
        tables.move(elf.DT_JMPREL, slots)
