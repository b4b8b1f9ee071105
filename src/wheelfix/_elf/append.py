"""Move dynamic tables that have grown to one new segment at the end of the file. Code and data stay in place."""

import struct
from itertools import pairwise

from wheelfix._elf import image as elf
from wheelfix._elf.edit import LARGEST_PAGE
from wheelfix._elf.image import ElfError, Section, Segment, aligned
from wheelfix._elf.inplace import Editor
from wheelfix._elf.notes import has_own_notes
from wheelfix._elf.unread import UnreadBytes
from wheelfix._model.text import size_text

_HEADER = struct.Struct("<II6Q")
_E_PHOFF, _E_PHNUM = 32, 56
_FIRST_HEADER = 64
#: The tables and segments that only headers point at, so that they can make room.
_MOVABLE = (elf.DT_HASH, elf.DT_GNU_HASH, elf.DT_SYMTAB, elf.DT_VERSYM, elf.DT_VERDEF)
_HOLDERS = (elf.PT_INTERP, elf.PT_NOTE)
#: patchelf adds its own headers to the table where it stands.
_SPARE_HEADERS = 6
#: In front, room is made for ours and for one of a later patchelf's. Before 0.19, patchelf makes no room itself where
#: the first section in the table has moved to the end of the file, and writes over whatever follows the headers.
_NEW_HEADERS = 2
#: The loader writes to the dynamic section.
_WRITABLE = elf.PF_R | elf.PF_W
_MAX_PADDING = 256 << 20
_COPIED_AT_ONCE = 1 << 20
#: Stands for the dynamic section among the tags of the tables that move.
_DYNAMIC = elf.DT_NULL


class DynamicTables:
    """Collects the new dynamic section, strings and other tables of a file, then appends them."""

    def __init__(self, editor: Editor) -> None:
        self._editor, self.image = editor, editor.image
        self.dynamic = list(self.image.dynamic)
        self.sections = list(self.image.sections)
        self._segments = list(self.image.segments)
        self._added_strings = b""
        self._moved: dict[int, tuple[bytes | UnreadBytes, int | None]] = {}
        self._names_row, self._names = self.image.shstrndx, self.image.section_names

    @property
    def _strings(self) -> UnreadBytes:
        """The new string table: the old one, which may be too large to hold, and then the additions."""
        old, added = self.image.string_table, self._added_strings

        def read_at(offset: int, size: int) -> bytes:
            return old[offset : offset + size] + added[max(0, offset - len(old)) : max(0, offset + size - len(old))]

        return UnreadBytes(read_at, len(old) + len(added))

    def string(self, text: str) -> int:
        """Return a string's offset in the new string table, adding it if needed."""
        wanted = text.encode("utf-8", "surrogateescape") + b"\0"
        old = self.image.string_table
        if (offset := old.find(wanted)) >= 0:
            return offset
        if wanted not in self._added_strings:
            self._added_strings += wanted
        return len(old) + self._added_strings.index(wanted)

    def string_at(self, offset: int) -> str:
        return self._strings[offset : self._strings.find(b"\0", offset)].decode("utf-8", "surrogateescape")

    def set(self, tag: int, value: int) -> None:
        """Set a dynamic entry, adding it if needed."""
        if any(entry[0] == tag for entry in self.dynamic):
            self.dynamic = [(old, value if old == tag else was) for old, was in self.dynamic]
        else:
            self.dynamic.append((tag, value))

    def drop(self, *tags: int) -> None:
        """Remove the dynamic entries with these tags."""
        self.dynamic = [entry for entry in self.dynamic if entry[0] not in tags]

    def section_at(self, address: int | None) -> int | None:
        """Return the index of the section at an address, skipping empty ones that share it."""
        rows = [row for row, s in enumerate(self.image.sections) if s.address == address and s.flags & elf.SHF_ALLOC]
        # .tbss takes no room, so it too starts where the next section does.
        return next((r for r in rows if self.sections[r].size and self.sections[r].type != elf.SHT_NOBITS), None)

    def section_named(self, name: bytes) -> int | None:
        """Return the index of the section of this name."""
        return next((row for row, s in enumerate(self.sections) if self._names.startswith(name + b"\0", s.name)), None)

    def rename(self, row: int, name: bytes) -> None:
        """Rename the section at this index."""
        if self._names:
            self.sections[row] = self.sections[row]._replace(name=len(self._names))
            self._names += name + b"\0"

    def move(self, tag: int, data: bytes | UnreadBytes, row: int | None = None, info: int | None = None) -> None:
        """Replace the table that this dynamic entry points at. Tables are laid out in the order of these calls."""
        row = self.section_at(self.image.tags.get(tag)) if row is None else row
        if row is not None and info is not None:
            self.sections[row] = self.sections[row]._replace(info=info)
        self._moved[tag] = data, row
        if tag != _DYNAMIC:
            self.set(tag, 0)

    def can_make_room(self) -> bool:
        """Tell whether only tables and notes are in the way of more program headers."""
        return self._in_the_way() is not None

    def append(self, is_program: bool) -> None:
        """Write the new segment, and update the headers to match."""
        image, editor = self.image, self._editor
        old_dynamic = image.segment(elf.PT_DYNAMIC)
        if old_dynamic is None:
            raise ElfError("has no dynamic section")
        self.move(elf.DT_STRTAB, self._strings)
        self.set(elf.DT_STRSZ, len(self._strings))
        self.move(_DYNAMIC, bytes(16 * (len(self.dynamic) + 1)), self.section_at(old_dynamic.address))

        in_the_way = self._spans_to_move()
        page = min(max(4096, *(load.align for load in image.loads)), LARGEST_PAGE)
        offset, address = self._position(page, congruent=is_program and in_the_way is None)
        size = (len(image.segments) + 1 + _SPARE_HEADERS) * _HEADER.size if in_the_way is None else 0
        for start, end in in_the_way or ():
            size += (start - size) % 8
            self._shift(start, end, offset + size, address + size)
            size += end - start
        for tag, (data, row) in self._moved.items():
            size = aligned(size, 8)
            if row is not None:
                section = self.sections[row]
                self.sections[row] = section._replace(address=address + size, offset=offset + size, size=len(data))
            if tag == _DYNAMIC:
                data = b"".join(struct.pack("<QQ", *entry) for entry in [*self.dynamic, (elf.DT_NULL, 0)])
                self._put(Segment(elf.PT_DYNAMIC, _WRITABLE, offset + size, address + size, len(data), len(data), 8))
            else:
                self.set(tag, address + size)
            self._write(offset + size, data)
            size += len(data)
        if self._names:
            # The names go last, since patchelf aborts on a program whose last section is one that it must replace.
            names = self.sections[self._names_row]
            self.sections[self._names_row] = names._replace(offset=offset + size, size=len(self._names))
            editor.write(offset + size, self._names)
        # Left as they are, the old strings would keep the build's RPATH in the file.
        self._blank(image.table(elf.DT_STRTAB, "string table"), len(image.string_table))
        self._write_headers(Segment(elf.PT_LOAD, _WRITABLE, offset, address, size, size, page), in_the_way is None)

    def _write(self, offset: int, data: bytes | UnreadBytes) -> None:
        for start in range(0, len(data), _COPIED_AT_ONCE):
            self._editor.write(offset + start, data[start : start + _COPIED_AT_ONCE])

    def _blank(self, offset: int, size: int) -> None:
        self._write(offset, UnreadBytes(lambda _, length: bytes(length), size))

    def _spans_to_move(self) -> list[tuple[int, int]] | None:
        """Return the spans that must move to fit more program headers, or None if the headers must move.

        They stay at the front if they can: strip ruins a file that has them anywhere else. But a file's own note must
        not move. Its code may read it by address, and Crashpad's and HWASan's hold distances from themselves.
        """
        spans = self._in_the_way()
        moving = (s for s in self.image.sections if any(start <= s.offset < end for start, end in spans or ()))
        return None if any(has_own_notes(self.image, section) for section in moving) else spans

    def _in_the_way(self) -> list[tuple[int, int]] | None:
        """Return the spans that more program headers would overwrite, or None unless all are tables or notes."""
        image = self.image
        start = image.phoff + len(image.segments) * _HEADER.size
        end, first = start + _NEW_HEADERS * _HEADER.size, image.loads[0]
        if (
            image.phoff != _FIRST_HEADER
            or not self.sections
            or image.shoff < end
            or first.offset
            or first.file_size < end
        ):
            return None
        moved = {row for _, row in self._moved.values()}
        pointed_at = {image.tags.get(tag) for tag in _MOVABLE}
        spans = set()
        for row, s in enumerate(image.sections):
            if row in moved or s.type == elf.SHT_NOBITS or not s.size or s.offset >= end:
                continue
            holders = [h for h in image.segments if h.type in _HOLDERS and 0 <= s.offset - h.offset < h.file_size]
            if not holders and s.address not in pointed_at:
                return None
            low, size = max([(s.offset, s.size), *((h.offset, h.file_size) for h in holders)], key=lambda span: span[1])
            spans.add((low, low + size))
        return sorted(spans) if self._stand_apart(sorted(spans)) else None

    def _stand_apart(self, spans: list[tuple[int, int]]) -> bool:
        """Tell whether no span overlaps another or cuts a section in two. The loader ignores a section's size."""
        sections = [s for s in self.image.sections if s.type != elf.SHT_NOBITS]
        return all(end <= start for (_, end), (start, _) in pairwise(spans)) and not any(
            start <= s.offset < end < s.offset + s.size for start, end in spans for s in sections
        )

    def _shift(self, start: int, end: int, offset: int, address: int) -> None:
        """Copy a span of the file, and point all that describes it at the copy."""
        self._editor.write(offset, self.image.read(start, end - start, "first sections"))
        for row, section in enumerate(self.image.sections):
            if start <= section.offset < end and section.size and section.type != elf.SHT_NOBITS:
                within = section.offset - start
                self.sections[row] = section._replace(offset=offset + within, address=address + within)
                for tag in (tag for tag in _MOVABLE if (tag, section.address) in self.dynamic):
                    self.set(tag, address + within)
                    # A hash table hardly compresses, so a second copy would add to the wheel's size.
                    self._blank(section.offset, section.size)
        for row, segment in enumerate(self.image.segments):
            if start <= segment.offset < end and segment.type in (*_HOLDERS, elf.PT_GNU_PROPERTY):
                within = segment.offset - start
                self._segments[row] = segment._replace(offset=offset + within, address=address + within)

    def _position(self, page: int, congruent: bool) -> tuple[int, int]:
        """Return the file offset and the address of the new segment."""
        image = self.image
        offset = aligned(image.size, page)
        address = aligned(max(load.address + load.memory_size for load in image.loads), page)
        if not congruent:
            return offset, address
        # Linux before 5.18 tells the loader that the headers are at the first segment's address plus e_phoff.
        base = image.loads[0].address - image.loads[0].offset
        offset = max(offset, aligned(address - base, page))
        if offset - image.size > _MAX_PADDING:
            raise ElfError(f"would grow by {size_text(offset - image.size)}, the size of its static arrays")
        return offset, base + offset

    def _put(self, new: Segment) -> None:
        self._segments = [new if segment.type == new.type else segment for segment in self._segments]

    def _write_headers(self, load: Segment, holds_headers: bool) -> None:
        image, editor = self.image, self._editor
        self._segments.insert(self._segments.index(image.loads[-1]) + 1, load)
        offset, address = (
            (load.offset, load.address) if holds_headers else (image.phoff, image.loads[0].address + image.phoff)
        )
        size = len(self._segments) * _HEADER.size
        self._put(Segment(elf.PT_PHDR, elf.PF_R, offset, address, size, size, 8))
        editor.write(offset, b"".join(_HEADER.pack(*s[:4], s.address, *s[4:]) for s in self._segments))
        editor.write(_E_PHOFF, struct.pack("<Q", offset))
        editor.write(_E_PHNUM, struct.pack("<H", len(self._segments)))
        editor.write(image.shoff, b"".join(map(self._pack, self.sections)))

    def _pack(self, section: Section) -> bytes:
        return struct.pack("<" + self.image.section_fields, *section)
