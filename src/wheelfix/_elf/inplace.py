"""Edit the bytes of an ELF file in place: the small changes that patchelf gets wrong or does not offer."""

import struct
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

from wheelfix._elf import image as elf
from wheelfix._elf.facts import Elf
from wheelfix._elf.image import ElfError, Image, NeedRecord, Section, Segment
from wheelfix._elf.layout import is_writable
from wheelfix._elf.symbols import Symbols, relocation_infos, symbol_count, table_pieces
from wheelfix._runtime.files import DiskFile, OpenFile

_COPIED_AT_ONCE = 1 << 20
_STT_FUNC, _STT_GNU_IFUNC = 2, 10
#: Translates st_info so that an indirect function becomes an ordinary one.
_WITHOUT_IFUNC = bytes(info & 0xF0 | _STT_FUNC if info & 0xF == _STT_GNU_IFUNC else info for info in range(256))
#: The relocation types that call an IFUNC resolver, by e_machine.
_IRELATIVE = {3: (42,), 21: (247, 248), 22: (61,), 40: (160,), 62: (37,), 183: (1032,), 243: (58,), 258: (12,)}
Dynamic = list[tuple[int, int]]


@lru_cache(maxsize=1024)
def version_hash(name: str) -> int:
    """Compute the System V ELF hash of a symbol's or a version's name."""
    value = 0
    for byte in name.encode("utf-8", "surrogateescape"):
        value = (value << 4) + byte
        value = (value ^ (value & 0xF0000000) >> 24) & 0x0FFFFFFF
    return value


def encode_needs(order: str, records: Sequence[NeedRecord]) -> bytes:
    """Encode a Verneed table. Each record's `strings` are the offsets of its library and its versions.

    glibc takes the hidden bit only from this table. GNU ld does not find a need that has the bit, so it goes on a
    second entry for the same number, which glibc reads last. A number that the file defines gets a copy of any entry:
    glibc then takes the version's name from the definition, and keeps the bit.
    """
    table = bytearray()
    for record in records:
        entries = list(zip(record.needs, record.strings[1:], strict=True))
        by_number = {need.number: (need, name) for need, name in entries}
        for number in record.hidden:
            need, name = by_number.get(number, entries[0])
            entries.append((need._replace(number=number | elf.VERSYM_HIDDEN), name))
        following = 0 if record is records[-1] else 16 * (1 + len(entries))
        table += struct.pack(order + "HHIII", 1, len(entries), record.strings[0], 16, following)
        for index, (need, name) in enumerate(entries, 1):
            step = 0 if index == len(entries) else 16
            table += struct.pack(order + "IHHII", version_hash(need.version), 2 * need.weak, need.number, name, step)
    return bytes(table)


def misplaced_sections(image: Image) -> dict[int, Section]:
    """Return corrected headers for the SHT_NOBITS sections that mold puts at offset 0.

    patchelf goes by offsets, so it takes such a .bss to be in the way of the headers, and moves it or fails.
    """
    return {
        index: section._replace(offset=load.offset + min(section.address - load.address, load.file_size))
        for index, section in enumerate(image.sections)
        if section.type == elf.SHT_NOBITS and not section.offset
        for load in image.loads
        if load.address <= section.address <= load.address + load.memory_size
    }


def fit_dynamic(image: Image, entries: Dynamic, place: Segment) -> Dynamic | None:
    """Return the entries to write into the existing dynamic section `place`, or None if they do not fit.

    GNU ld, gold and mold leave a few spare entries. lld leaves none, but DT_RELACOUNT is optional and can be dropped.
    """
    room = place.file_size // (image.bits // 4) - 1
    if len(entries) > room:
        entries = [entry for entry in entries if entry[0] not in elf.HINT_TAGS]
    return entries if len(entries) <= room and is_writable(image, place) else None


def sections_in(image: Image, load: Segment) -> set[int]:
    """Return the indexes of the non-empty sections in a segment."""
    return {
        index
        for index, section in enumerate(image.sections)
        if section.flags & elf.SHF_ALLOC and section.size and 0 <= section.address - load.address < load.memory_size
    }


def holds_headers(image: Image, load: Segment) -> bool:
    """Tell whether a segment maps the ELF header or the program headers."""
    return not load.offset or 0 <= image.phoff - load.offset < load.file_size


class Editor:
    """Edits an open file. `image` is read afresh after each write, so it always shows the last edit."""

    def __init__(self, file: OpenFile) -> None:
        self.file = file
        self._image: Image | None = None

    @property
    def image(self) -> Image:
        self._image = self._image or Image.of_file(self.file)
        return self._image

    def write(self, offset: int, data: bytes) -> None:
        self._image = None
        self.file.write_at(offset, data)

    def copy(self, source: int, size: int, target: int) -> None:
        """Copy a range of the file to a later offset, past the range's end."""
        for done in range(0, size, _COPIED_AT_ONCE):
            self.write(target + done, self.file.read_at(source + done, min(_COPIED_AT_ONCE, size - done)))

    def repeat_payload(self, before: Elf) -> None:
        """Make the bytes that were appended to the file end it again, if it has grown.

        They also stay where they were, since an archive's index may hold offsets from the start of the file.
        """
        if self.file.size > before.size:
            self.copy(before.size - before.payload, before.payload, self.file.size)

    def _write_section(self, image: Image, index: int, section: Section) -> None:
        self.write(image.shoff + index * image.shentsize, struct.pack(image.order + image.section_fields, *section))

    def place_sections(self) -> None:
        """Correct the offsets that `misplaced_sections` finds."""
        image = self.image
        for index, section in misplaced_sections(image).items():
            self._write_section(image, index, section)

    def change_dynamic(self, change: Callable[[Image, Dynamic], Dynamic]) -> None:
        """Replace the dynamic entries. There must be no more than before."""
        image = self.image
        entries = change(image, image.dynamic)
        if entries != image.dynamic and image.dynamic_offset is not None:
            entries += [(elf.DT_NULL, 0)] * (len(image.dynamic) - len(entries))
            rows = (struct.pack(image.order + image.word * 2, *entry) for entry in entries)
            self.write(image.dynamic_offset, b"".join(rows))

    def write_dynamic(self, place: Segment, entries: Dynamic) -> None:
        """Write these entries into the dynamic section `place`, padded with DT_NULL."""
        image = self.image
        data = b"".join(struct.pack(image.order + image.word * 2, *entry) for entry in entries)
        self.write(image.offset_of(place.address, "dynamic section"), data.ljust(place.file_size, b"\0"))

    def restore_dynamic(self, old: Segment | None) -> None:
        """Move the dynamic section back to its old address, where code that refers to _DYNAMIC looks for it.

        If it no longer fits, the old address gets a copy without the entries that hold strings.
        """
        image = self.image
        now = image.segment(elf.PT_DYNAMIC)
        if old is None or now is None or now.address == old.address or not _is_vacant(image, old):
            return
        entries = fit_dynamic(image, image.dynamic, old)
        if entries is None:
            tables = [entry for entry in image.dynamic if entry[0] not in elf.STRING_TAGS]
            self.write_dynamic(old, tables[: old.file_size // (image.bits // 4) - 1])
            return
        self.write_dynamic(old, entries)
        offset = image.offset_of(old.address, "dynamic section")
        place = struct.pack(image.order + image.word * 5, offset, old.address, old.address, *[old.file_size] * 2)
        # The offset follows the type, and in a 64-bit header the flags too.
        self.write(image.phoff + image.segments.index(now) * image.phentsize + image.bits // 8, place)
        for index, section in enumerate(image.sections):
            if section.type == elf.SHT_DYNAMIC:
                self._write_section(
                    image, index, section._replace(address=old.address, offset=offset, size=old.file_size)
                )

    def drop_emptied_segments(self, old: Image) -> None:
        """Remove each PT_LOAD that patchelf has left without a section. GNU strip corrupts a file that has one."""
        image = self.image
        empty = [load for load in image.loads if not (holds_headers(image, load) or sections_in(image, load))]
        # If the original had such a segment, its contents are unknown, so it stays.
        empty = [new for new in empty if all(sections_in(old, s) for s in old.loads if s.address == new.address)]
        if not empty:
            return
        size, table = image.phentsize, bytearray()
        length = (image.phnum - len(empty)) * size
        for index, segment in enumerate(image.segments):
            if segment not in empty:
                header = bytearray(image.read(image.phoff + index * size, size, "program header table"))
                if segment.type == elf.PT_PHDR:
                    # p_filesz and p_memsz follow four words, in both classes.
                    struct.pack_into(image.order + image.word * 2, header, image.bits // 2, length, length)
                table += header
        self.write(image.phoff, bytes(table).ljust(image.phnum * size, b"\0"))
        self.write(56 if image.bits == 64 else 44, struct.pack(image.order + "H", length // size))

    def map_headers(self) -> None:
        """Extend the first PT_LOAD over the program headers, which patchelf may have grown past its end."""
        image = self.image
        first, *others = image.loads
        end = image.phoff + image.phnum * image.phentsize
        is_cut = not first.offset and image.phoff < first.file_size == first.memory_size < end
        if is_cut and all(load.address >= first.address + end for load in others):
            # p_filesz and p_memsz follow four words, in both classes.
            offset = image.phoff + image.segments.index(first) * image.phentsize + image.bits // 2
            self.write(offset, struct.pack(image.order + image.word * 2, end, end))

    def align_segments(self, alignment: Callable[[Segment], int]) -> None:
        """Set p_align of each PT_LOAD, where its offset and address are congruent modulo the new value."""
        image = self.image
        for index, load in enumerate(image.segments):
            new = alignment(load) if load.type == elf.PT_LOAD else load.align
            if new and new != load.align and not (load.address - load.offset) % new:
                # p_align is the last field, in both classes.
                offset = image.phoff + (index + 1) * image.phentsize - image.bits // 8
                self.write(offset, struct.pack(image.order + image.word, new))

    def drop_tags(self, tags: Collection[int]) -> None:
        self.change_dynamic(lambda _, entries: [entry for entry in entries if entry[0] not in tags])

    def retag_needed(self, tags: Iterable[int]) -> None:
        """Give the DT_NEEDED, DT_FILTER and DT_AUXILIARY entries these tags, in order."""
        new = iter(tags)
        self.change_dynamic(
            lambda _, entries: [
                (next(new, tag) if tag in elf.DEPENDENCY_TAGS else tag, value) for tag, value in entries
            ]
        )

    def remove_needed(self, libraries: Collection[str]) -> None:
        """Remove DT_NEEDED entries, and their Verneed entries, on which the loader would otherwise abort."""
        if not libraries:
            return
        self._drop_version_needs(libraries)
        self.change_dynamic(
            lambda image, entries: [
                (tag, value)
                for tag, value in entries
                if tag not in elf.DEPENDENCY_TAGS or image.string(value) not in libraries
            ]
        )

    def _drop_version_needs(self, libraries: Collection[str]) -> None:
        image = self.image
        kept = [record for record in image.need_records if record.library not in libraries]
        if len(kept) == len(image.need_records):
            return
        dropped = (record for record in image.need_records if record.library in libraries)
        if kept and (own := [n for record in dropped for n in record.hidden if n in image.definitions]):
            kept[0] = kept[0]._replace(hidden=(*kept[0].hidden, *own))
        start, table = image.need_records[0].offset, encode_needs(image.order, kept)
        if any(not start <= r.offset < start + len(encode_needs(image.order, image.need_records)) for r in kept):
            raise ElfError("has a scattered version table")
        gone = {need.number for r in image.need_records if r.library in libraries for need in r.needs}
        for index, number in enumerate(Symbols(image, False, with_imports=False).version_numbers):
            if number & 0x7FFF in gone:
                self.write(image.table(elf.DT_VERSYM, "version table") + 2 * index, struct.pack(image.order + "H", 1))
        self.write(start, table)
        for index, section in enumerate(image.sections):
            if section.type == elf.SHT_GNU_VERNEED:
                self._write_section(image, index, section._replace(size=len(table), info=len(kept)))
        self.change_dynamic(lambda _, entries: [(t, len(kept) if t == elf.DT_VERNEEDNUM else v) for t, v in entries])
        if not kept:
            # glibc looks DT_VERSYM's indexes up in a table that it builds only if the file needs or defines a version.
            self.drop_tags({elf.DT_VERNEED, elf.DT_VERNEEDNUM, *([] if image.definitions else [elf.DT_VERSYM])})

    def rename_import(self, row: int, name_offset: int) -> None:
        """Give an undefined symbol another string as its name, and no version."""
        image = self.image
        # st_name is the first field, in both classes.
        offset = image.table(elf.DT_SYMTAB, "symbol table") + row * (24 if image.bits == 64 else 16)
        self.write(offset, struct.pack(image.order + "I", name_offset))
        if elf.DT_VERSYM in image.tags:
            self.write(image.table(elf.DT_VERSYM, "version table") + 2 * row, struct.pack(image.order + "H", 1))

    def change_flags(self, kind: int, change: Callable[[int], int]) -> None:
        """Change p_flags of each segment of this type."""
        image = self.image
        for index, segment in enumerate(image.segments):
            if segment.type == kind:
                offset = image.phoff + index * image.phentsize + (4 if image.bits == 64 else 24)
                self.write(offset, struct.pack(image.order + "I", change(segment.flags)))

    def clear_stack_flag(self) -> None:
        """Clear the executable bit of PT_GNU_STACK, if the file has that header."""
        self.change_flags(elf.PT_GNU_STACK, lambda flags: flags & ~elf.PF_X)

    def drop_ifunc_resolvers(self) -> None:
        """Remove every reason for the loader to call an IFUNC resolver. The file can then be linked, but not run."""
        image, word = self.image, self.image.bits // 8
        infos = slice(4, None, 24) if image.bits == 64 else slice(12, None, 16)
        done = 0
        for piece in map(bytearray, table_pieces(image, symbol_count(image))):
            piece[infos] = piece[infos].translate(_WITHOUT_IFUNC)
            self.write(image.table(elf.DT_SYMTAB, "symbol table") + done, bytes(piece))
            done += len(piece)
        type_mask, calls_resolver = 0xFFFFFFFF if image.bits == 64 else 0xFF, _IRELATIVE[image.machine]
        for table in image.relocation_tables():
            for index, info in enumerate(relocation_infos(image, table)):
                if info & type_mask in calls_resolver:
                    # Type 0 does nothing, on every architecture.
                    self.write(table.offset + (index * table.words + 1) * word, bytes(word))

    def overwrite_string(self, offset: int, text: str) -> None:
        """Write over part of the dynamic string table, without a NUL."""
        self.write(self.image.table(elf.DT_STRTAB, "string table") + offset, text.encode("utf-8", "surrogateescape"))

    def erase_strings(self, texts: Iterable[str]) -> None:
        """Overwrite strings that are no longer used. Linkers merge common suffixes, so stop where a used one starts."""
        image = self.image
        wanted = (text.encode("utf-8", "surrogateescape") + b"\0" for text in texts if text)
        spans = [(at, at + len(text) - 1) for text in wanted if (at := image.string_table.find(b"\0" + text) + 1)]
        if not spans:
            return
        live = {value for tag, value in image.dynamic if tag in elf.STRING_TAGS}
        erased = {offset for span in spans for offset in range(*span)}
        live.update(erased.intersection(Symbols(image, False, with_imports=False).name_offsets))
        live.update(image.definitions.values())
        live.update(offset for record in image.need_records for offset in record.strings)
        for start, end in spans:
            end = next((offset for offset in range(start, end) if offset in live), end)
            self.write(image.table(elf.DT_STRTAB, "string table") + start, b"X" * (end - start))


@contextmanager
def editing(path: str) -> Iterator[Editor]:
    """Open a file for edits in place."""
    with open(path, "r+b", buffering=0) as file:
        yield Editor(DiskFile(file.fileno()))


def _is_vacant(image: Image, span: Segment) -> bool:
    """Tell whether these addresses are still mapped, and no section or header has moved there."""
    start, end = span.address, span.address + span.file_size
    taken = [(s.address, s.size) for s in image.sections if s.flags & elf.SHF_ALLOC and s.type != elf.SHT_NOBITS]
    taken += [(s.address, s.file_size) for s in image.segments if s.type in (elf.PT_PHDR, elf.PT_DYNAMIC)]
    taken += [(load.address + image.phoff, image.phnum * image.phentsize) for load in image.loads if not load.offset]
    is_mapped = any(load.address <= start and end <= load.address + load.file_size for load in image.loads)
    return is_mapped and not any(address < end and start < address + size for address, size in taken)
