"""Read the structure of an ELF file: headers, the dynamic section and the version tables.

Everything that the loader uses is reached through program headers, since section headers may be absent.
"""

import os
import struct
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import repeat
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from wheelfix._model import limits
from wheelfix._runtime.files import OpenFile

MAGIC = b"\x7fELF"
ET_EXEC, ET_DYN = 2, 3
EM_S390, EM_ARM, EM_X86_64, EM_AARCH64 = 22, 40, 62, 183
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_PHDR, PT_TLS = 1, 2, 3, 4, 6, 7
PT_GNU_EH_FRAME, PT_GNU_STACK, PT_GNU_PROPERTY = 0x6474E550, 0x6474E551, 0x6474E553
PF_X, PF_W, PF_R = 1, 2, 4
SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_RELA, SHT_HASH, SHT_DYNAMIC, SHT_NOTE, SHT_NOBITS = 1, 2, 3, 4, 5, 6, 7, 8
SHT_DYNSYM, SHT_GNU_VERDEF, SHT_GNU_VERNEED, SHT_GNU_VERSYM = 11, 0x6FFFFFFD, 0x6FFFFFFE, 0x6FFFFFFF
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_TLS = 1, 2, 4, 0x400
DT_NULL, DT_NEEDED, DT_PLTRELSZ, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_RELASZ = 0, 1, 2, 4, 5, 6, 7, 8
DT_STRSZ, DT_SONAME, DT_RPATH, DT_REL, DT_RELSZ, DT_PLTREL, DT_JMPREL = 10, 14, 15, 17, 18, 20, 23
DT_RUNPATH, DT_RELR, DT_RELACOUNT, DT_RELCOUNT = 29, 36, 0x6FFFFFF9, 0x6FFFFFFA
DT_GNU_HASH, DT_VERSYM, DT_FLAGS_1 = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFB
DT_VERDEF, DT_VERDEFNUM, DT_VERNEED, DT_VERNEEDNUM = 0x6FFFFFFC, 0x6FFFFFFD, 0x6FFFFFFE, 0x6FFFFFFF
#: The top bit of a version's number. A symbol that has it is not the default, and a need takes no unversioned symbol.
VERSYM_HIDDEN = 0x8000
DT_AUXILIARY, DT_FILTER = 0x7FFFFFFD, 0x7FFFFFFF
DT_CONFIG, DT_DEPAUDIT, DT_AUDIT = 0x6FFFFEFA, 0x6FFFFEFB, 0x6FFFFEFC
DEPENDENCY_TAGS = frozenset({DT_NEEDED, DT_FILTER, DT_AUXILIARY})
STRING_TAGS = DEPENDENCY_TAGS | {DT_SONAME, DT_RPATH, DT_RUNPATH, DT_CONFIG, DT_DEPAUDIT, DT_AUDIT}
#: Entries that only save the loader a little time.
HINT_TAGS = frozenset({DT_RELACOUNT, DT_RELCOUNT})
#: Page sizes of Linux kernels. Alignment past the largest is only padding.
SMALLEST_PAGE, LARGEST_PAGE = 1 << 12, 1 << 16
#: A larger string table is not held in memory.
_SMALL_TABLE = 4 << 20
_FIRST_STEP, _LARGEST_STEP = 1 << 9, 1 << 20
#: By the ELF class: a program header's format, and which of its fields a Segment has.
_SEGMENT_FORMATS = {64: ("II6Q", itemgetter(0, 1, 2, 3, 5, 6, 7)), 32: ("8I", itemgetter(0, 6, 1, 2, 4, 5, 7))}
Record = TypeVar("Record", bound=tuple[Any, ...])


def aligned(offset: int, step: int) -> int:
    """Round an offset up to a multiple of `step`."""
    return offset + -offset % step


def records(kind: type[Record], rows: Iterable[tuple[Any, ...]]) -> Iterator[Record]:
    """Turn rows that have the right fields into named tuples, in half the time of their own constructor."""
    return map(tuple.__new__, repeat(kind), rows)


class ElfError(Exception):
    """The file is damaged, or cannot be edited. The message follows the file's name, as in "is cut short"."""


class ElfLimitError(ElfError):
    """A table exceeds one of wheelfix's limits."""


class Segment(NamedTuple):
    """A program header."""

    type: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int
    align: int


class Section(NamedTuple):
    """A section header."""

    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    align: int
    entry_size: int


class VersionNeed(NamedTuple):
    """One version that a file needs from one library. `number` is its index in the symbol version table."""

    library: str
    version: str
    number: int
    weak: bool


class NeedRecord(NamedTuple):
    """A Verneed entry, with its file offset and the string offsets that it uses."""

    offset: int
    needs: tuple[VersionNeed, ...]
    library: str
    strings: tuple[int, ...]
    #: The version numbers that further entries mark as hidden. `encode_needs` describes them.
    hidden: tuple[int, ...] = ()


class RelocationTable(NamedTuple):
    """Where a table of relocations lies in the file."""

    offset: int
    entries: int
    #: The words in an entry: r_offset, r_info, and perhaps r_addend.
    words: int
    #: How many entries at its start are declared to be relative relocations.
    relative: int


class LazyBytes:
    """A range of a file that is read on demand, with `len`, slices and `find`. The file must stay open."""

    def __init__(self, read_at: Callable[[int, int], bytes], size: int) -> None:
        self._read_at, self._size = read_at, size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(self._size)
        return self._read_at(start, max(0, stop - start))

    def find(self, wanted: bytes, start: int = 0) -> int:
        """Return the first offset from `start` at which these bytes lie, or -1."""
        # Most searches are for the end of a name, which is near.
        step = _FIRST_STEP
        while start < self._size:
            found = self[start : start + step + len(wanted)].find(wanted)
            if found >= 0:
                return start + found
            start, step = start + step, min(2 * step, _LARGEST_STEP)
        return -1


class Image:
    """Bounds-checked access to one ELF file. Tables are read when first asked for."""

    def __init__(self, read_at: Callable[[int, int], bytes], size: int) -> None:
        self._read_at, self.size = read_at, size
        self._string_budget = limits.ELF_TABLE_BYTES
        ident = self.read(0, 16, "header")
        if ident[:4] != MAGIC or ident[4] not in (1, 2) or ident[5] not in (1, 2):
            raise ElfError("has no valid ELF header")
        self.bits, self.big_endian = ident[4] * 32, ident[5] == 2
        self.order = ">" if self.big_endian else "<"
        self.word = "Q" if self.bits == 64 else "I"
        self.section_fields = f"II4{self.word}II2{self.word}"
        header = self.unpack(f"HHI3{self.word}I6H", 16, "header")
        self.type, self.machine, _, self.entry, self.phoff, self.shoff, self.flags = header[:7]
        _, self.phentsize, self.phnum, self.shentsize, self.shnum, self.shstrndx = header[7:]

    @classmethod
    def of_bytes(cls, data: bytes | bytearray | memoryview) -> "Image":
        return cls(lambda offset, size: bytes(data[offset : offset + size]), len(data))

    @classmethod
    def of_descriptor(cls, fd: int) -> "Image":
        return cls(lambda offset, size: os.pread(fd, size, offset), os.fstat(fd).st_size)

    @classmethod
    def of_file(cls, file: OpenFile) -> "Image":
        return cls(file.read_at, file.size)

    def read(self, offset: int, size: int, what: str) -> bytes:
        """Read a range of the file. `what` names it in any error."""
        if offset + size > self.size:
            raise ElfError(f"is cut short: its {what} would end at byte {offset + size:,} of {self.size:,}")
        if size > limits.ELF_TABLE_BYTES:
            raise ElfLimitError(f"has a {what} of {size:,} bytes; the limit is {limits.ELF_TABLE_BYTES:,}")
        data = self._read_at(offset, size)
        if len(data) != size:
            raise ElfError("shrank while it was being read")
        return data

    def unpack(self, fields: str, offset: int, what: str) -> tuple[int, ...]:
        """Read one struct in the file's byte order."""
        layout = self.order + fields
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout), what))

    def rows(self, fields: str, offset: int, number: int, what: str) -> Iterator[tuple[int, ...]]:
        """Read `number` consecutive structs in the file's byte order."""
        layout = self.order + fields
        return struct.iter_unpack(layout, self.read(offset, struct.calcsize(layout) * number, what))

    @cached_property
    def segments(self) -> list[Segment]:
        if self.phnum and self.phentsize != (56 if self.bits == 64 else 32):
            raise ElfError("has program headers of the wrong size")
        if self.phnum > limits.ELF_SEGMENTS and self.phoff + self.phnum * self.phentsize <= self.size:
            raise ElfLimitError(f"has over {limits.ELF_SEGMENTS:,} program headers, the limit")
        fields, pick = _SEGMENT_FORMATS[self.bits]
        return list(records(Segment, map(pick, self.rows(fields, self.phoff, self.phnum, "program header table"))))

    @cached_property
    def loads(self) -> list[Segment]:
        return [segment for segment in self.segments if segment.type == PT_LOAD]

    def segment(self, kind: int) -> Segment | None:
        """Return the program header of this type, if there is one."""
        return self._segments_by_type.get(kind)

    @cached_property
    def _segments_by_type(self) -> dict[int, Segment]:
        # Where there are several, the loader keeps the last.
        return {segment.type: segment for segment in self.segments}

    @cached_property
    def sections(self) -> list[Section]:
        if not self.shoff or self.shentsize != (64 if self.bits == 64 else 40):
            return []
        rows = self.rows(self.section_fields, self.shoff, self.shnum, "section header table")
        return list(records(Section, rows))

    @cached_property
    def section_names(self) -> bytes:
        """The table of section names. The loader ignores it, so a damaged one counts as empty."""
        table = self.sections[self.shstrndx] if 0 < self.shstrndx < len(self.sections) else None
        if table is None or table.offset + table.size > self.size or table.size > limits.ELF_TABLE_BYTES:
            return b""
        return self.read(table.offset, table.size, "table of section names")

    def offset_of(self, address: int, what: str) -> int:
        """Convert a virtual address to a file offset."""
        for load in reversed(self.loads):
            if load.address <= address < load.address + load.file_size:
                return address - load.address + load.offset
        # Old patchelf followed by strip leaves tables just past a segment. They load, since whole pages are mapped.
        for load in reversed(self.loads):
            end = load.address + load.file_size
            if load.file_size == load.memory_size and end <= address < aligned(end, SMALLEST_PAGE):
                return address - load.address + load.offset
        raise ElfError(f"has its {what} outside every loaded segment")

    @cached_property
    def dynamic_offset(self) -> int | None:
        segment = self.segment(PT_DYNAMIC)
        return None if segment is None else self.offset_of(segment.address, "dynamic section")

    @cached_property
    def dynamic(self) -> list[tuple[int, int]]:
        """The (tag, value) entries before DT_NULL."""
        segment = self.segment(PT_DYNAMIC)
        if segment is None or self.dynamic_offset is None:
            return []
        number = min(segment.file_size // (self.bits // 4), limits.ELF_ENTRIES + 1)
        entries = []
        for tag, value in self.rows(self.word * 2, self.dynamic_offset, number, "dynamic section"):
            if tag == DT_NULL:
                break
            entries.append((tag, value))
        self._bounded(len(entries), "dynamic entries")
        return entries

    @cached_property
    def tags(self) -> dict[int, int]:
        return dict(self.dynamic)

    def table(self, tag: int, what: str) -> int:
        """Return the file offset of the table that a dynamic entry points at."""
        if tag not in self.tags:
            raise ElfError(f"has no {what}")
        return self.offset_of(self.tags[tag], what)

    def relocation_tables(self) -> Iterator[RelocationTable]:
        """Yield the DT_RELA, DT_REL and DT_JMPREL tables that have entries."""
        tags = self.tags
        for tag, size_tag, words, relative in (
            (DT_RELA, DT_RELASZ, 3, tags.get(DT_RELACOUNT, 0)),
            (DT_REL, DT_RELSZ, 2, tags.get(DT_RELCOUNT, 0)),
            (DT_JMPREL, DT_PLTRELSZ, 3 if tags.get(DT_PLTREL) == DT_RELA else 2, 0),
        ):
            if tag in tags and (entries := tags.get(size_tag, 0) // (words * self.bits // 8)):
                yield RelocationTable(self.table(tag, "relocation table"), entries, words, relative)

    @cached_property
    def strings(self) -> bytes:
        if DT_STRTAB not in self.tags:
            return b""
        return self.read(self.table(DT_STRTAB, "string table"), self.tags.get(DT_STRSZ, 0), "string table")

    @cached_property
    def string_table(self) -> bytes | LazyBytes:
        """The dynamic string table, read on demand if it is large: TensorFlow's has 80 MB."""
        size = self.tags.get(DT_STRSZ, 0)
        if DT_STRTAB not in self.tags or not _SMALL_TABLE < size <= limits.ELF_TABLE_BYTES:
            return self.strings
        start, read_at = self.table(DT_STRTAB, "string table"), self._read_at
        self.read(start + size, 0, "string table")
        return LazyBytes(lambda offset, length: read_at(start + offset, length), size)

    def string(self, offset: int) -> str:
        """Decode the dynamic string at this offset."""
        return self.strings_at((offset,))[0]

    def strings_at(self, offsets: Iterable[int]) -> list[str]:
        """Decode the dynamic strings at these offsets, within the limit on their total length."""
        strings, budget, found = self.string_table, self._string_budget, []
        find = strings.find
        for offset in offsets:
            if (end := find(b"\0", offset)) < 0:
                raise ElfError("has a name outside its string table")
            # Names may overlap, so a small table can decode to far more text than it holds.
            if (budget := budget - end + offset) < 0:
                raise ElfLimitError(f"has names that add up to over {limits.ELF_TABLE_BYTES:,} bytes, the limit")
            found.append(strings[offset:end].decode("utf-8", "surrogateescape"))
        self._string_budget = budget
        return found

    @property
    def decoded_bytes(self) -> int:
        """The total length of the strings decoded so far."""
        return limits.ELF_TABLE_BYTES - self._string_budget

    def names(self, wanted: int) -> tuple[str, ...]:
        """Return the string of each dynamic entry with this tag."""
        return tuple(self.string(value) for tag, value in self.dynamic if tag == wanted)

    @cached_property
    def need_records(self) -> list[NeedRecord]:
        """The Verneed entries."""
        if DT_VERNEED not in self.tags:
            return []
        records, seen = [], 0
        for offset, (_, _, file, first, _) in self.chain("HHIII", self.table(DT_VERNEED, "version table")):
            library, strings, hidden = self.string(file), [file], []
            needs: list[VersionNeed] = []
            numbers: set[int] = set()
            for _, (_, flags, other, name, _) in self.chain("IHHII", offset + first):
                number = other & 0x7FFF
                if other & VERSYM_HIDDEN and needs and (number in numbers or number in self.definitions):
                    hidden.append(number)
                else:
                    needs.append(VersionNeed(library, self.string(name), number, bool(flags & 2)))
                    strings.append(name)
                    numbers.add(number)
            seen = self._bounded(seen + len(needs) + len(hidden), "version entries")
            records.append(NeedRecord(offset, tuple(needs), library, tuple(strings), tuple(hidden)))
        return records

    @cached_property
    def definitions(self) -> dict[int, int]:
        """The string offset of each version that the file defines, by number. Number 1 is its own name."""
        if DT_VERDEF not in self.tags:
            return {}
        chain = self.chain("HHHHIII", self.table(DT_VERDEF, "version table"))
        return {row[2] & 0x7FFF: self.unpack("I", at + row[5], "version table")[0] for at, row in chain}

    def chain(self, fields: str, offset: int) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Follow a list of version records, whose last field is the offset to the next. The loader ignores counts."""
        seen = 0
        while True:
            row = self.unpack(fields, offset, "version table")
            yield offset, row
            if not row[-1]:
                return
            offset, seen = offset + row[-1], self._bounded(seen + 1, "version entries")

    @staticmethod
    def _bounded(number: int, what: str) -> int:
        if number > limits.ELF_ENTRIES:
            raise ElfLimitError(f"has over {limits.ELF_ENTRIES:,} {what}, the limit")
        return number
