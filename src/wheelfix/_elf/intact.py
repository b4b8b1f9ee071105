"""Check that an edit changed only what it was meant to. Tools may move the loader's tables, and nothing else."""

from collections.abc import Callable, Iterator

from wheelfix._elf import image as elf
from wheelfix._elf.image import Image, Section, Segment
from wheelfix._elf.symbols import numbers, symbol_count, table_pieces

#: PROGBITS, the three arrays of constructors and destructors, and unwind tables: the program addresses these.
_FIXED_SECTIONS = frozenset({elf.SHT_PROGBITS, 14, 15, 16, 0x70000001})
_FIXED_SEGMENTS = frozenset({elf.PT_TLS, elf.PT_GNU_EH_FRAME})
#: Tables that may move but not change.
_MOVABLE = frozenset({elf.DT_HASH, elf.DT_GNU_HASH, elf.DT_RELA, elf.DT_REL, elf.DT_JMPREL, elf.DT_RELR})
#: Entries that are compared by what they mean, not by their value.
_EDITABLE = elf.STRING_TAGS | {
    elf.DT_STRTAB, elf.DT_STRSZ, elf.DT_SYMTAB, elf.DT_VERSYM, elf.DT_VERDEF, elf.DT_VERNEED, elf.DT_VERNEEDNUM,
}  # fmt: skip
_STEP = 1 << 16
#: Tells, of an offset and a size, whether both files read that range from the same place.
IsShared = Callable[[int, int], bool]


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
    given_up = elf.HINT_TAGS - new.tags.keys()
    if _settings(old, given_up) != _settings(new, given_up) or _fixed_segments(old) != _fixed_segments(new):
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


def _same_bytes(old: Image, section: Section, new: Image, address: int, is_shared: IsShared | None) -> bool:
    start = new.offset_of(address, "code or data")
    if new.offset_of(address + section.size - 1, "code or data") != start + section.size - 1:
        return False
    for done in range(0, section.size, _STEP):
        size = min(_STEP, section.size - done)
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


def _settings(image: Image, ignored: frozenset[int]) -> dict[int, int | None]:
    return {tag: None if tag in _MOVABLE else value for tag, value in image.dynamic if tag not in _EDITABLE | ignored}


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
    # A row is three words in a 64-bit file and four in a 32-bit one. The second is the value, the third the size.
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
