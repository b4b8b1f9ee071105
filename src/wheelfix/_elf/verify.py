"""Read an edited file back, and check that it changed as planned and in no other way."""

from collections.abc import Callable, Iterator
from itertools import pairwise

from wheelfix._elf import image as elf
from wheelfix._elf.edit import Edit
from wheelfix._elf.facts import Elf, parse
from wheelfix._elf.image import LARGEST_PAGE, Image, Section, Segment
from wheelfix._elf.layout import Layout
from wheelfix._elf.symbols import numbers, symbol_count, table_pieces

#: Sections that code refers to by address: PROGBITS, the init, fini and preinit arrays, and unwind tables.
_FIXED_SECTIONS = frozenset({elf.SHT_PROGBITS, 14, 15, 16, 0x70000001})
_FIXED_SEGMENTS = frozenset({elf.PT_TLS, elf.PT_GNU_EH_FRAME})
#: Tables that may move but not change.
_MOVABLE = frozenset({elf.DT_HASH, elf.DT_GNU_HASH, elf.DT_RELA, elf.DT_REL, elf.DT_JMPREL, elf.DT_RELR})
#: Entries that are compared by what they mean, not by their value.
_EDITABLE = elf.STRING_TAGS | {
    elf.DT_STRTAB, elf.DT_STRSZ, elf.DT_SYMTAB, elf.DT_VERSYM, elf.DT_VERDEF, elf.DT_VERNEED, elf.DT_VERNEEDNUM,
}  # fmt: skip
_COMPARED_AT_ONCE = 1 << 16
#: Given an offset and a size, tells whether the new file reads that range from the old one, so they must be equal.
IsShared = Callable[[int, int], bool]


def verify_edit(old: Image, new: Image, before: Elf, edit: Edit, is_shared: IsShared | None = None) -> list[str]:
    """List the ways in which the result of strip, patchelf or the appender differs from the plan.

    Raises LayoutError where it is as planned, but something that is found by its address or offset has moved.
    """
    problems = list(_differences(old, new, before, edit, is_shared))
    if not problems:
        Layout.of(old, before).verify(new)
    return problems


def verify_tables(after: Elf, before: Elf, edit: Edit) -> bool:
    """Check that a file whose dynamic tables were rewritten has the planned DT_NEEDED entries and symbols."""
    names, numbers = after.symbols.defined_versions, after.symbols.version_numbers
    found, planned = set(after.symbols.imports), edit.imports_after(before)
    return (
        tuple(entry.name for entry in after.needed) == edit.needed_names
        and found <= planned
        and all(max(rows, default=-1) < len(numbers) for _, rows in edit.define)
        and all(names.get(n & 0x7FFF) == name for name, rows in edit.define for n in {numbers[row] for row in rows})
        # Without its version, a program's copy of a library's variable reads as its own definition.
        and all(after.symbols.defines(symbol.name) for symbol in planned - found)
    )


def content_changes(old: Image, new: Image, is_shared: IsShared | None = None) -> Iterator[str]:
    """Yield each way in which the new file's code, data or loader settings differ from the old one's."""
    interpreter = old.segment(elf.PT_INTERP)
    mapped = [s for s in old.sections if s.flags & elf.SHF_ALLOC and s.size]
    fixed = [s for s in mapped if s.type in _FIXED_SECTIONS and not (interpreter and s.address == interpreter.address)]
    zeroed = [s for s in mapped if s.type == elf.SHT_NOBITS and not s.flags & elf.SHF_TLS]
    if not all(_same_bytes(old, section, new, section.address, is_shared) for section in fixed):
        yield "its code or data changed"
    if any(_permissions(old, section) & ~_permissions(new, section) for section in (*fixed, *zeroed)):
        yield "its code or data is no longer mapped as it was"
    dropped_hints = elf.HINT_TAGS - new.tags.keys()
    if _loader_settings(old, dropped_hints) != _loader_settings(new, dropped_hints) or _fixed_segments(
        old
    ) != _fixed_segments(new):
        yield "its instructions to the loader changed"
        return
    tables = {s.address: s for s in mapped if s.type != elf.SHT_NOBITS}
    for tag in _MOVABLE & old.tags.keys():
        if (table := tables.get(old.tags[tag])) and not _same_bytes(old, table, new, new.tags[tag], is_shared):
            yield "its relocations or hash tables changed"
            break
    if not _same_addresses(old, new, list(set(mapped) - {*fixed, *zeroed})):
        yield "its symbols' addresses changed"
    headers = new.segment(elf.PT_PHDR)
    if headers and _headers_are_mapped(old) and not _headers_are_mapped(new):
        yield "its program headers are not where it says"


def _differences(old: Image, new: Image, before: Elf, edit: Edit, is_shared: IsShared | None) -> Iterator[str]:
    # The imports follow from the symbol table and the version tables, which are all compared.
    after = parse(new, in_full=False)
    if after is None:
        yield "it is no longer a program or library"
        return
    renames = dict(edit.renames)
    paths = before.rpath, before.runpath
    if edit.search_path is not None:
        paths = (None, edit.search_path or None) if edit.as_runpath else (edit.search_path or None, None)
    needs = [n._replace(library=renames.get(n.library, n.library)) for n in before.version_needs]
    for what, found, planned in (
        ("machine", (after.arch, after.is_program), (before.arch, before.is_program)),
        ("SONAME", after.soname, edit.soname or before.soname),
        ("NEEDED", after.needed, edit.needed_after(before)),
        ("RPATH", (after.rpath, after.runpath), paths),
        ("interpreter", after.interpreter, edit.interpreter or before.interpreter),
        ("stack flag", after.executable_stack, before.executable_stack and not edit.clear_execstack),
        ("version table", list(after.version_needs), [n for n in needs if n.library not in edit.unlink]),
        ("symbol table", after.symbols.same_as(before.symbols), True),
        ("list of symbol versions", _versions(after, ()), _versions(before, edit.unlink)),
        ("ISA note", after.isa_level, before.isa_level),
        ("entry point", new.entry, old.entry),
    ):
        if found != planned:
            yield f"its {what} is not as planned"
    if after.alignment < min(before.alignment, LARGEST_PAGE):
        yield f"its segments are aligned to {after.alignment} bytes, not {before.alignment}"
    if any(one.address + one.memory_size > other.address for one, other in pairwise(new.loads)):
        yield "its segments overlap"
    yield from content_changes(old, new, is_shared)


def _same_bytes(old: Image, section: Section, new: Image, address: int, is_shared: IsShared | None) -> bool:
    start = new.offset_of(address, "code or data")
    if new.offset_of(address + section.size - 1, "code or data") != start + section.size - 1:
        return False
    for done in range(0, section.size, _COMPARED_AT_ONCE):
        size = min(_COMPARED_AT_ONCE, section.size - done)
        if is_shared and start == section.offset and is_shared(start + done, size):
            continue
        if old.read(section.offset + done, size, "section") != new.read(start + done, size, "section"):
            return False
    return True


def _permissions(image: Image, section: Section) -> int:
    """Return the permission flags of the segment that holds a section."""
    end = section.address + section.size
    holders = (s for s in image.loads if s.address <= section.address and end <= s.address + s.memory_size)
    return next((load.flags for load in holders), 0)


def _loader_settings(image: Image, ignored: frozenset[int]) -> dict[int, int | None]:
    ignored |= _EDITABLE
    return {tag: None if tag in _MOVABLE else value for tag, value in image.dynamic if tag not in ignored}


def _fixed_segments(image: Image) -> list[Segment]:
    fixed = (s._replace(offset=0, flags=0) for s in image.segments if s.type in _FIXED_SEGMENTS and s.memory_size)
    return sorted(_padded(segment) if segment.type == elf.PT_TLS else segment for segment in fixed)


def _padded(tls: Segment) -> Segment:
    """Pad thread-local data to its alignment, as loaders do. gold counts the padding, and strip does not."""
    return tls._replace(memory_size=tls.memory_size + -(tls.address + tls.memory_size) % max(tls.align, 1))


def _headers_are_mapped(image: Image) -> bool:
    headers = image.segment(elf.PT_PHDR)
    return headers is not None and any(
        load.address <= headers.address < load.address + load.file_size
        and headers.address - load.address + load.offset == image.phoff
        for load in image.loads
    )


def _same_addresses(old: Image, new: Image, movable: list[Section]) -> bool:
    """Compare symbol values and sizes. Only a symbol in a movable table, such as _DYNAMIC, may differ."""
    number = symbol_count(old)
    # An entry is three words in a 64-bit file and four in a 32-bit one. The second is st_value, the third st_size.
    words = 3 if old.bits == 64 else 4
    for before, after in zip(table_pieces(old, number), table_pieces(new, number), strict=True):
        was, now = numbers(old.word, before, old), numbers(old.word, after, new)
        if was[2::words] != now[2::words]:
            return False
        if was[1::words] != now[1::words] and not all(
            one == other or any(table.address <= one <= table.address + table.size for table in movable)
            for one, other in zip(was[1::words], now[1::words], strict=True)
        ):
            return False
    return True


def _versions(facts: Elf, removed: tuple[str, ...]) -> bytes:
    """Return each symbol's version index as it will be once these DT_NEEDED entries are removed."""
    numbers = facts.symbols.version_numbers[:]
    if gone := {need.number for need in facts.version_needs if need.library in removed}:
        for row, number in enumerate(numbers):
            numbers[row] = 1 if number & 0x7FFF in gone else number
    # Where no version is left, the table itself goes.
    is_needed = facts.symbols.defined_versions or any(need.library not in removed for need in facts.version_needs)
    return numbers.tobytes() if is_needed else b""
