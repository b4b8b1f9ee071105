"""Small edits that need no new room in the file, and that patchelf gets wrong or does not offer."""

import struct
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from wheelfix._elf import image as elf
from wheelfix._elf.image import ElfError, Image, NeedRecord, Section, Segment
from wheelfix._elf.symbols import Symbols
from wheelfix._runtime.files import DiskFile, OpenFile

_SHT_DYNAMIC, SHT_GNU_VERNEED = 6, 0x6FFFFFFE
Dynamic = list[tuple[int, int]]


def version_hash(name: str) -> int:
    """Compute the ELF hash of a version's name."""
    value = 0
    for byte in name.encode("utf-8", "surrogateescape"):
        value = (value << 4) + byte
        value = (value ^ (value & 0xF0000000) >> 24) & 0x0FFFFFFF
    return value


def encode_needs(order: str, records: Sequence[NeedRecord]) -> bytes:
    """Encode a Verneed table. Each record's `strings` are the offsets of its library and its versions."""
    table = bytearray()
    for record in records:
        following = 0 if record is records[-1] else 16 * (1 + len(record.needs))
        table += struct.pack(order + "HHIII", 1, len(record.needs), record.strings[0], 16, following)
        for row, (need, name) in enumerate(zip(record.needs, record.strings[1:], strict=True), 1):
            step = 0 if row == len(record.needs) else 16
            table += struct.pack(order + "IHHII", version_hash(need.version), 2 * need.weak, need.number, name, step)
    return bytes(table)


def misplaced_sections(image: Image) -> dict[int, Section]:
    """Return corrected headers for the SHT_NOBITS sections that mold puts at offset 0.

    patchelf goes by offsets, so it takes such a .bss to be in the way of the headers, and moves it or fails.
    """
    return {
        row: section._replace(offset=load.offset + min(section.address - load.address, load.file_size))
        for row, section in enumerate(image.sections)
        if section.type == elf.SHT_NOBITS and not section.offset
        for load in image.loads
        if load.address <= section.address <= load.address + load.memory_size
    }


def _is_vacant(image: Image, span: Segment) -> bool:
    """Tell whether these addresses are still mapped writable, and no section or header has moved there."""
    start, end = span.address, span.address + span.file_size
    taken = [(s.address, s.size) for s in image.sections if s.flags & elf.SHF_ALLOC and s.type != elf.SHT_NOBITS]
    taken += [(s.address, s.file_size) for s in image.segments if s.type in (elf.PT_PHDR, elf.PT_DYNAMIC)]
    return any(
        load.flags & elf.PF_W and load.offset and load.address <= start and end <= load.address + load.file_size
        for load in image.loads
    ) and not any(address < end and start < address + size for address, size in taken)


class Editor:
    """Edits an open file. `image` is read afresh after each write, so it always shows the last edit."""

    def __init__(self, file: OpenFile) -> None:
        self._file = file
        self._image: Image | None = None

    @property
    def image(self) -> Image:
        self._image = self._image or Image.of_file(self._file)
        return self._image

    def write(self, offset: int, data: bytes) -> None:
        """Write bytes at a file offset."""
        self._image = None
        self._file.write_at(offset, data)

    def _write_section(self, image: Image, row: int, section: Section) -> None:
        self.write(image.shoff + row * image.shentsize, struct.pack(image.order + image.section_fields, *section))

    def place_sections(self) -> None:
        """Correct the offsets that `misplaced_sections` finds."""
        image = self.image
        for row, section in misplaced_sections(image).items():
            self._write_section(image, row, section)

    def change_dynamic(self, change: Callable[[Image, Dynamic], Dynamic]) -> None:
        """Replace the dynamic entries with as many or fewer."""
        image = self.image
        entries = change(image, image.dynamic)
        if entries != image.dynamic and image.dynamic_offset is not None:
            entries += [(elf.DT_NULL, 0)] * (len(image.dynamic) - len(entries))
            rows = (struct.pack(image.order + image.word * 2, *entry) for entry in entries)
            self.write(image.dynamic_offset, b"".join(rows))

    def restore_dynamic(self, old: Segment | None) -> None:
        """Move the dynamic section back to where it was, which is where code that refers to _DYNAMIC looks.

        GNU ld leaves room for a few more entries. Where they do not fit, that place gets a copy without the names of
        libraries and folders, so that such code at least finds the other tables.
        """
        image = self.image
        now = image.segment(elf.PT_DYNAMIC)
        if old is None or now is None or now.address == old.address or not _is_vacant(image, old):
            return
        entry = struct.Struct(image.order + image.word * 2)
        room, offset = old.file_size // entry.size - 1, image.offset_of(old.address, "dynamic section")
        fits = len(image.dynamic) <= room
        entries = [pair for pair in image.dynamic if fits or pair[0] not in elf.STRING_TAGS][:room]
        self.write(offset, b"".join(entry.pack(*pair) for pair in entries).ljust(old.file_size, b"\0"))
        if not fits:
            return
        place = struct.pack(image.order + image.word * 5, offset, old.address, old.address, *[old.file_size] * 2)
        # The offset follows the type, and in a 64-bit header the flags too.
        self.write(image.phoff + image.segments.index(now) * image.phentsize + image.bits // 8, place)
        for row, section in enumerate(image.sections):
            if section.type == _SHT_DYNAMIC:
                self._write_section(
                    image, row, section._replace(address=old.address, offset=offset, size=old.file_size)
                )

    def drop_tags(self, tags: Collection[int]) -> None:
        """Remove the dynamic entries with these tags."""
        self.change_dynamic(lambda _, entries: [entry for entry in entries if entry[0] not in tags])

    def retag_links(self, tags: Iterable[int]) -> None:
        """Give the NEEDED, FILTER and AUXILIARY entries these tags, in order."""
        new = iter(tags)
        self.change_dynamic(
            lambda _, entries: [(next(new, tag) if tag in elf.LINK_TAGS else tag, value) for tag, value in entries]
        )

    def unlink(self, libraries: Collection[str]) -> None:
        """Remove NEEDED entries and their version needs: the loader aborts on a need whose library is not loaded."""
        if not libraries:
            return
        self._drop_version_needs(libraries)
        self.change_dynamic(
            lambda image, entries: [
                (tag, value)
                for tag, value in entries
                if tag not in elf.LINK_TAGS or image.string(value) not in libraries
            ]
        )

    def _drop_version_needs(self, libraries: Collection[str]) -> None:
        image = self.image
        kept = [record for record in image.need_records if record.library not in libraries]
        if len(kept) == len(image.need_records):
            return
        start, table = image.need_records[0].offset, encode_needs(image.order, kept)
        if any(not start <= r.offset < start + len(encode_needs(image.order, image.need_records)) for r in kept):
            raise ElfError("has a scattered version table")
        gone = {need.number for r in image.need_records if r.library in libraries for need in r.needs}
        for row, number in enumerate(Symbols(image, False, with_imports=False).version_numbers):
            if number & 0x7FFF in gone:
                self.write(image.table(elf.DT_VERSYM, "version table") + 2 * row, struct.pack(image.order + "H", 1))
        self.write(start, table)
        for row, section in enumerate(image.sections):
            if section.type == SHT_GNU_VERNEED:
                self._write_section(image, row, section._replace(size=len(table), info=len(kept)))
        self.change_dynamic(lambda _, entries: [(t, len(kept) if t == elf.DT_VERNEEDNUM else v) for t, v in entries])
        if not kept:
            # glibc follows DT_VERSYM into a table that it builds only when the file has some version.
            self.drop_tags({elf.DT_VERNEED, elf.DT_VERNEEDNUM, *([] if image.definitions else [elf.DT_VERSYM])})

    def clear_stack_flag(self) -> bool:
        """Clear the executable bit of PT_GNU_STACK. Return False if there is none, and patchelf must add it."""
        image = self.image
        rows = [row for row, segment in enumerate(image.segments) if segment.type == elf.PT_GNU_STACK]
        for row in rows:
            offset = image.phoff + row * image.phentsize + (4 if image.bits == 64 else 24)
            self.write(offset, struct.pack(image.order + "I", image.segments[row].flags & ~elf.PF_X))
        return bool(rows)

    def erase_strings(self, texts: Iterable[str]) -> None:
        """Blank strings that nothing uses any more. Linkers share tails, so stop where a live one starts."""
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
