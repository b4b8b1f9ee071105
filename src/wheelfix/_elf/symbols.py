"""Read symbol tables. `Symbols` slices out each field as an array, so that no Python loop visits every symbol."""

import struct
import sys
from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import compress
from math import isqrt
from operator import itemgetter, not_
from typing import NamedTuple

from wheelfix._elf import image as elf
from wheelfix._elf.image import ElfError, ElfLimitError, Image, LazyBytes, RelocationTable, records
from wheelfix._model import limits

STB_LOCAL, STB_GLOBAL, STB_WEAK, STB_GNU_UNIQUE = 0, 1, 2, 10
_ELF64_SYM = struct.Struct("<IBBHQQ")
SYMBOL_SIZE = _ELF64_SYM.size
#: About how much memory a symbol takes in the arrays, and as a Python record with its name.
_ROW_BYTES, _RECORD_BYTES = 17, 150
_COMPARED_BYTES = 256
_ROWS_AT_ONCE = 1 << 14


class Import(NamedTuple):
    """An undefined symbol. `library` and `version` are None where it is unversioned."""

    name: str
    library: str | None
    version: str | None
    weak: bool


class Export(NamedTuple):
    """A symbol that a file defines, and that is not local."""

    name: str
    version: str | None
    #: False for a non-default version (name@V, not name@@V), which a new link cannot bind to.
    default: bool
    binding: int


class SymbolEntry(NamedTuple):
    """An Elf64_Sym. `name` is an offset in the string table, and `section` is 0 for an undefined symbol."""

    name: int
    info: int
    other: int
    section: int
    value: int
    size: int

    @property
    def binding(self) -> int:
        return self.info >> 4

    def with_binding(self, binding: int) -> "SymbolEntry":
        return self._replace(info=binding << 4 | self.info & 15)

    def encode(self) -> bytes:
        return _ELF64_SYM.pack(*self)


class SymbolNames:
    """A set of names to look for in many symbol tables."""

    def __init__(self, names: Iterable[str]) -> None:
        self.encoded = {name.encode("utf-8", "surrogateescape") for name in set(names)}
        self.hashes = set(map(hash, self.encoded))

    def __bool__(self) -> bool:
        return bool(self.encoded)


def numbers(code: str, data: bytes, image: Image) -> "array[int]":
    """Decode an array of integers in the file's byte order."""
    values = array(code, data)
    if image.big_endian != (sys.byteorder == "big"):
        values.byteswap()
    return values


def relocation_infos(image: Image, table: RelocationTable) -> "array[int]":
    """Read r_info of each relocation in a table."""
    data = image.read(table.offset, table.entries * table.words * image.bits // 8, "relocation table")
    return numbers(image.word, data, image)[1 :: table.words]


def symbol_entries(image: Image, offset: int, number: int) -> list[SymbolEntry]:
    """Decode whole entries of a 64-bit little-endian symbol table. `Symbols` is faster where it will do."""
    return list(
        map(SymbolEntry._make, _ELF64_SYM.iter_unpack(image.read(offset, number * SYMBOL_SIZE, "symbol table")))
    )


def symbol_count(image: Image) -> int:
    """Count the dynamic symbols. No header gives the number, so it comes from the tables that index them."""
    if elf.DT_SYMTAB not in image.tags:
        return 0
    if elf.DT_GNU_HASH in image.tags and (number := _count_by_gnu_hash(image)):
        return number
    if elf.DT_HASH in image.tags:
        word = "Q" if image.machine == elf.EM_S390 and image.bits == 64 else "I"
        return image.unpack(word * 2, image.table(elf.DT_HASH, "hash table"), "hash table")[1]
    # A file that exports nothing has an empty GNU hash table, which says nothing of its imports.
    return _count_by_relocations(image)


def table_pieces(image: Image, number: int) -> Iterator[bytes]:
    """Read the first `number` entries of .dynsym in pieces, since it may take tens of megabytes."""
    size = 24 if image.bits == 64 else 16
    start = image.table(elf.DT_SYMTAB, "symbol table") if number else 0
    image.read(start + number * size, 0, "symbol table")
    for first in range(0, number, _ROWS_AT_ONCE):
        yield image.read(start + first * size, min(_ROWS_AT_ONCE, number - first) * size, "symbol table")


class Symbols:
    """What one file imports and exports."""

    def __init__(self, image: Image, is_program: bool, with_imports: bool = True) -> None:
        """Without imports, the strings may be read on demand: that saves memory, but the file must stay open."""
        number, size = symbol_count(image), 24 if image.bits == 64 else 16
        start = image.table(elf.DT_SYMTAB, "symbol table") if number else 0
        if number > limits.ELF_SYMBOLS and start + number * size <= image.size:
            raise ElfLimitError(f"has over {limits.ELF_SYMBOLS:,} dynamic symbols, the limit")
        info_at = 4 if image.bits == 64 else 12
        self.name_offsets, self.infos, self._sections = array("I"), b"", array("H")
        for table in table_pieces(image, number):
            self.name_offsets += numbers("I", table, image)[:: size // 4]
            self.infos += table[info_at::size]
            self._sections += numbers("H", table, image)[info_at // 2 + 1 :: size // 2]
        self._strings = image.strings if with_imports else image.string_table
        if number and max(self.name_offsets) >= max(1, len(self._strings)):
            raise ElfError("has a name outside its string table")
        if number and elf.DT_VERSYM in image.tags:
            data = image.read(image.table(elf.DT_VERSYM, "version table"), number * 2, "version table")
        else:
            data = bytes(number * 2)
        self.version_numbers = numbers("H", data, image)
        self.defined_versions = {n: image.string(at) for n, at in image.definitions.items() if n > 1}
        #: The index of each of `imports` in the table.
        self.import_rows = array("I")
        self.imports = tuple(self._imports(image, is_program)) if with_imports else ()
        objects = len(self.imports) + len(self.defined_versions) + len(image.dynamic)
        objects += sum(len(record.needs) for record in image.need_records)
        #: About how much memory the file's facts take.
        self.weight = len(self._strings) + image.decoded_bytes + _ROW_BYTES * number + _RECORD_BYTES * objects

    def _imports(self, image: Image, is_program: bool) -> Iterator[Import]:
        needs = {need.number: need[:2] for record in image.need_records for need in record.needs}
        infos, offsets, versions = self.infos, self.name_offsets, self.version_numbers
        rows = list(compress(range(len(infos)), map(not_, self._sections)))
        if is_program:
            # A copy relocation defines a library's variable in the program, and still needs its version.
            rows = sorted({*rows, *(row for row, n in enumerate(versions) if n & 0x7FFF in needs)})
        if len(rows) > limits.ELF_IMPORTS:
            raise ElfLimitError(f"imports over {limits.ELF_IMPORTS:,} symbols, the limit")
        rows = [row for row in rows if infos[row] >> 4 != STB_LOCAL and offsets[row]]
        self.import_rows.extend(rows)
        names = image.strings_at([offsets[row] for row in rows])
        origins = [needs.get(versions[row] & 0x7FFF, (None, None)) for row in rows]
        libraries, needed = map(itemgetter(0), origins), map(itemgetter(1), origins)
        is_weak = [infos[row] >> 4 == STB_WEAK for row in rows]
        return records(Import, zip(names, libraries, needed, is_weak, strict=True))

    def name(self, row: int) -> str:
        """Return the name of the symbol with this index."""
        start = self.name_offsets[row]
        return self._strings[start : self._strings.find(b"\0", start)].decode("utf-8", "surrogateescape")

    def version(self, row: int) -> str | None:
        """Return the version of the definition with this index."""
        return self.defined_versions.get(self.version_numbers[row] & 0x7FFF)

    def definitions(self, only: SymbolNames | None = None) -> tuple[list[str], list[int]]:
        """List the names of the file's definitions and their indexes, or just those with one of these names."""
        infos, copies = self.infos, set(self.import_rows)
        rows = [row for row in self._defined_rows(only) if infos[row] >> 4 != STB_LOCAL and row not in copies]
        return self._names(rows), rows

    def exports(self, only: SymbolNames | None = None) -> Iterator[Export]:
        """Yield the file's definitions, or just those with one of these names, which is much faster."""
        for row in self._defined_rows(only):
            if (binding := self.infos[row] >> 4) != STB_LOCAL:
                yield Export(self.name(row), self.version(row), not self.version_numbers[row] & 0x8000, binding)

    def _defined_rows(self, only: SymbolNames | None) -> Iterable[int]:
        rows = compress(range(len(self._sections)), self._sections)
        if only is None:
            return rows
        likely = list(compress(rows, map(only.hashes.__contains__, self._defined_hashes))) if only else []
        return compress(likely, map(only.encoded.__contains__, self._encoded(likely)))

    @cached_property
    def _defined_hashes(self) -> "array[int]":
        """A hash of each definition's name. Several stages search a table, and its names are too large to keep."""
        return array("q", map(hash, self._encoded(self._defined_rows(None))))

    def _encoded(self, rows: Iterable[int]) -> Iterator[bytes]:
        strings, find = self._strings, self._strings.find
        return (strings[start : find(b"\0", start)] for start in map(self.name_offsets.__getitem__, rows))

    def _names(self, rows: list[int]) -> list[str]:
        return b"\0".join(self._encoded(rows)).decode("utf-8", "surrogateescape").split("\0") if rows else []

    def defines(self, name: str) -> bool:
        """Tell whether the file exports a name, without decoding the table."""
        wanted = name.encode("utf-8", "surrogateescape") + b"\0"
        # Linkers merge common suffixes, so a name may start wherever its text is found.
        start = self._strings.find(wanted)
        while start >= 0:
            row = -1
            with suppress(ValueError):
                while True:
                    row = self.name_offsets.index(start, row + 1)
                    if self._sections[row] and self.infos[row] >> 4 != STB_LOCAL:
                        return True
            start = self._strings.find(wanted, start + 1)
        return False

    def same_as(self, other: "Symbols") -> bool:
        """Tell whether both tables hold the same names, types, bindings and defined versions, in the same order."""
        if (self.infos, self.defined_versions) != (other.infos, other.defined_versions):
            return False
        # Sections may be renumbered, but 0 still means undefined.
        if self._sections != other._sections and bytes(map(bool, self._sections)) != bytes(map(bool, other._sections)):
            return False
        rows: Iterable[int] = range(len(self.infos))
        size = min(len(self._strings), len(other._strings))
        last_end = self._strings.find(b"\0", max(self.name_offsets, default=0))
        if self.name_offsets == other.name_offsets and 0 <= last_end < size:
            # An edit appends strings and erases an old one, so only the names near that one need comparing.
            near = _changed_span(self._strings, other._strings, size)
            rows = compress(rows, map(near.__contains__, self.name_offsets)) if near else ()
        return all(self.name(row) == other.name(row) for row in rows)


def _count_by_gnu_hash(image: Image) -> int:
    offset = image.table(elf.DT_GNU_HASH, "hash table")
    buckets, first, bloom_words, _ = image.unpack("4I", offset, "hash table")
    offset += 16 + bloom_words * image.bits // 8
    last = max(numbers("I", image.read(offset, buckets * 4, "hash table"), image), default=0)
    if not last or last < first:
        return 0
    offset += (buckets + last - first) * 4
    while last <= limits.ELF_SYMBOLS:
        size = max(4, min(4096, image.size - offset) // 4 * 4)
        for value in numbers("I", image.read(offset, size, "hash table"), image):
            last += 1
            if value & 1:
                return last
        offset += size
    return last


def _count_by_relocations(image: Image) -> int:
    shift = 32 if image.bits == 64 else 8
    return 1 + max((max(relocation_infos(image, table)) >> shift for table in image.relocation_tables()), default=0)


def _changed_span(one: bytes | LazyBytes, other: bytes | LazyBytes, size: int) -> range:
    """Return a range of offsets outside which no string starts that differs in the tables' first `size` bytes."""
    # Smaller steps take more comparisons here, and leave fewer names to compare afterwards.
    step = max(_COMPARED_BYTES, isqrt(size))
    spans = (slice(start, min(start + step, size)) for start in range(0, size, step))
    changed = [span for span in spans if one[span] != other[span]]
    if not changed:
        return range(0)
    start = changed[0].start
    while start > 0:
        start -= step
        if (end := one[start : start + step].rfind(b"\0")) >= 0:
            return range(start + end + 1, changed[-1].stop)
    return range(changed[-1].stop)
