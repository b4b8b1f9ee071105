"""The appender: write dynamic tables that have grown to the end of the file. Code and data keep their addresses.

patchelf holds twice a file's size in memory and writes all of it out again, which for a very large library takes
longer than the rest of the repair. Appending touches only the headers and the loader's tables.

The tables get a new PT_LOAD where there is room for its header, and otherwise extend the last one. The program headers
never move: strip corrupts a file that has them anywhere but at the front.
"""

import struct
from itertools import pairwise

from wheelfix._elf import image as elf
from wheelfix._elf.edit import Edit
from wheelfix._elf.facts import Elf
from wheelfix._elf.image import LARGEST_PAGE, SHT_NOTE, ElfError, Image, LazyBytes, Section, Segment, aligned
from wheelfix._elf.inplace import Editor, fit_dynamic, holds_headers, sections_in
from wheelfix._elf.notes import has_custom_notes
from wheelfix._model.text import size_text

_HEADER = struct.Struct("<II6Q")
_E_SHOFF, _E_PHNUM, _E_SHNUM = 40, 56, 60
_FIRST_HEADER = 64
#: The offset of vn_file in a Verneed entry.
_VN_FILE = 4
#: Only headers point at these tables and segments, so they can move to make room.
_MOVABLE = (elf.DT_HASH, elf.DT_GNU_HASH, elf.DT_SYMTAB, elf.DT_VERSYM, elf.DT_VERDEF)
_MOVABLE_SEGMENTS = (elf.PT_INTERP, elf.PT_NOTE)
#: patchelf may add a segment each for the SONAME, the RPATH and the DT_NEEDED names, and a header for each note.
_PATCHELF_SEGMENTS = 3
#: Room is made for our header and for one from a later patchelf. Before 0.19, patchelf makes no room itself where
#: the first section in the table has moved to the end of the file, and writes over whatever follows the headers.
_NEW_HEADERS = 2
#: The loader writes to the dynamic section.
_WRITABLE = elf.PF_R | elf.PF_W
#: Extending a segment that has a .bss adds its whole size to the file. That is avoided above the first of these
#: sizes, and not done for a .bss above the second.
_SMALL_GROWTH, _MAX_PADDING = 1 << 20, 256 << 20
#: The p_align that old linkers use on x86-64.
_LARGEST_ALIGNMENT = 2 << 20
_COPIED_AT_ONCE = 1 << 20
#: The key of the dynamic section itself among the tables that move.
_DYNAMIC = elf.DT_NULL


def edit_names(editor: Editor, before: Elf, edit: Edit) -> None:
    """Apply an edit of names, search path and flags, in place if nothing grows.

    Raises ElfError, with the file half edited, where only patchelf can do it.
    """
    editor.place_sections()
    editor.remove_needed(edit.unlink)
    if edit.clear_execstack:
        if editor.image.segment(elf.PT_GNU_STACK) is None:
            raise ElfError("has no header for its stack")
        editor.clear_stack_flag()
    if edit.adds_names:
        _append_names(editor, edit)
        editor.repeat_payload(before)
    elif edit.search_path == ():
        editor.drop_tags({elf.DT_RPATH, elf.DT_RUNPATH})
    editor.erase_strings(edit.stale_paths(before))


def has_no_header_room(image: Image) -> bool:
    """Tell whether patchelf's new program headers could reach a custom note, code or data.

    patchelf would move the note, or move the headers away from the front of the file.
    """
    number = image.phnum + sum(section.type == SHT_NOTE for section in image.sections) + _PATCHELF_SEGMENTS
    interpreter = image.segment(elf.PT_INTERP)
    end = _FIRST_HEADER + number * _HEADER.size
    return any(
        has_custom_notes(image, s)
        or (s.type == elf.SHT_PROGBITS and not (interpreter and s.offset == interpreter.offset))
        for s in image.sections
        if s.offset <= end
    )


class DynamicTables:
    """Collects the new dynamic section, strings and other tables of a file, then appends them."""

    def __init__(self, editor: Editor) -> None:
        self._editor, self.image = editor, editor.image
        self.dynamic = list(self.image.dynamic)
        self.sections = list(self.image.sections)
        self._segments = list(self.image.segments)
        self._added_strings = b""
        self._moved: dict[int, tuple[bytes | LazyBytes, int | None]] = {}
        self._names_index, self._names = self.image.shstrndx, self.image.section_names

    @property
    def _strings(self) -> LazyBytes:
        """The new string table: the old one, which may be too large to hold, and then the additions."""
        old, added = self.image.string_table, self._added_strings

        def read_at(offset: int, size: int) -> bytes:
            return old[offset : offset + size] + added[max(0, offset - len(old)) : max(0, offset + size - len(old))]

        return LazyBytes(read_at, len(old) + len(added))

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
        self.dynamic = [entry for entry in self.dynamic if entry[0] not in tags]

    def section_at(self, address: int | None) -> int | None:
        """Return the index of the section at an address, skipping empty ones that share it."""
        indexes = [
            index for index, s in enumerate(self.image.sections) if s.address == address and s.flags & elf.SHF_ALLOC
        ]
        # .tbss takes no space, so it has the same address as the next section.
        return next((n for n in indexes if self.sections[n].size and self.sections[n].type != elf.SHT_NOBITS), None)

    def section_named(self, name: bytes) -> int | None:
        return next(
            (index for index, s in enumerate(self.sections) if self._names.startswith(name + b"\0", s.name)), None
        )

    def rename(self, index: int, name: bytes) -> None:
        if self._names:
            self.sections[index] = self.sections[index]._replace(name=len(self._names))
            self._names += name + b"\0"

    def add_section(self, name: bytes, kind: int, linked_tag: int, entry_size: int = 0) -> int:
        """Add the header of a table that the file lacks, and return its index. Linkers and strip go by sections."""
        link = self.section_at(self.image.tags.get(linked_tag))
        if link is None or not self._names:
            raise ElfError("lacks the section headers that the edit needs")
        self.sections.append(Section(0, kind, elf.SHF_ALLOC, 0, 0, 0, link, 0, entry_size or 8, entry_size))
        self.rename(len(self.sections) - 1, name)
        return len(self.sections) - 1

    def move(self, tag: int, data: bytes | LazyBytes, index: int | None = None, info: int | None = None) -> None:
        """Replace the table that this dynamic entry points at. Tables are laid out in the order of these calls."""
        index = self.section_at(self.image.tags.get(tag)) if index is None else index
        if index is not None and info is not None:
            self.sections[index] = self.sections[index]._replace(info=info)
        self._moved[tag] = data, index
        if tag != _DYNAMIC:
            self.set(tag, 0)

    def append(self) -> None:
        """Write the tables, and update the headers to match."""
        image, editor = self.image, self._editor
        old_dynamic = image.segment(elf.PT_DYNAMIC)
        if old_dynamic is None:
            raise ElfError("has no dynamic section")
        self.move(elf.DT_STRTAB, self._strings)
        self.set(elf.DT_STRSZ, len(self._strings))
        if (fitted := fit_dynamic(image, self.dynamic, old_dynamic)) is None:
            self.move(_DYNAMIC, bytes(16 * (len(self.dynamic) + 1)), self.section_at(old_dynamic.address))
        else:
            self.dynamic = fitted

        self._drop_emptied_segments()
        page = min(max(elf.SMALLEST_PAGE, *(load.align for load in image.loads)), LARGEST_PAGE)
        last = next(segment for segment in reversed(self._segments) if segment.type == elf.PT_LOAD)
        address = aligned(max(load.address + load.memory_size for load in image.loads), page)
        displaced = self._make_header_room(last)
        if displaced is None:
            if address - (last.address + last.memory_size) > _MAX_PADDING:
                raise ElfError("has a segment that reaches far past its last one")
            load = self._extensible_segment(last, page)
            offset = max(load.offset + address - load.address, aligned(image.size, 8))
        else:
            offset = aligned(image.size, page)
            load = Segment(elf.PT_LOAD, _WRITABLE, offset, address, 0, 0, page)
        end = self._write_tables(offset, load.address - load.offset, displaced or [])
        if self._names:
            # The names go last, since patchelf aborts on a program whose last section is one that it must replace.
            names = self.sections[self._names_index]
            self.sections[self._names_index] = names._replace(offset=end, size=len(self._names))
            editor.write(end, self._names)
        # Left as they are, the old strings would keep the build's RPATH in the file.
        self._zero(image.table(elf.DT_STRTAB, "string table"), len(image.string_table))

        index, load = (
            self._segments.index(last),
            load._replace(file_size=end - load.offset, memory_size=end - load.offset),
        )
        if displaced is None:
            self._move_segment(last, load.offset)
            self._segments[index] = load
        else:
            self._segments.insert(index + 1, load)
        self._write_headers(aligned(end + len(self._names), 8))
        if fitted is None:
            editor.restore_dynamic(old_dynamic)
        else:
            editor.write_dynamic(old_dynamic, self.dynamic)

    def _write_tables(self, offset: int, bias: int, displaced: list[tuple[int, int]]) -> int:
        """Write all that moves from this offset on, and return its end. `bias` is address minus offset."""
        # A table goes first. strip misplaces a segment that starts where a note or the dynamic section does.
        for tag, (data, index) in self._moved.items():
            if tag != _DYNAMIC:
                self.set(tag, offset + bias)
                offset = self._write_table(offset, bias, data, index)
        for start, end in displaced:
            offset += (start - offset) % 8
            self._relocate_span(start, end, offset, offset + bias)
            offset = aligned(offset + end - start, 8)
        if _DYNAMIC in self._moved:
            data = b"".join(struct.pack("<QQ", *entry) for entry in [*self.dynamic, (elf.DT_NULL, 0)])
            self._replace_segment(Segment(elf.PT_DYNAMIC, _WRITABLE, offset, offset + bias, len(data), len(data), 8))
            offset = self._write_table(offset, bias, data, self._moved[_DYNAMIC][1])
        return offset

    def _write_table(self, offset: int, bias: int, data: bytes | LazyBytes, index: int | None) -> int:
        if index is not None:
            self.sections[index] = self.sections[index]._replace(address=offset + bias, offset=offset, size=len(data))
        self._write(offset, data)
        self._zero(offset + len(data), -len(data) % 8)
        return aligned(offset + len(data), 8)

    def _write(self, offset: int, data: bytes | LazyBytes) -> None:
        for start in range(0, len(data), _COPIED_AT_ONCE):
            self._editor.write(offset + start, data[start : start + _COPIED_AT_ONCE])

    def _zero(self, offset: int, size: int) -> None:
        self._write(offset, LazyBytes(lambda _, length: bytes(length), size))

    def _drop_emptied_segments(self) -> None:
        """Remove each PT_LOAD that held only tables which now move. GNU strip corrupts a file with an empty one."""
        image, moved = self.image, {index for _, index in self._moved.values()}
        for load in image.loads[1:]:
            if (held := sections_in(image, load)) and held <= moved and not holds_headers(image, load):
                self._segments.remove(load)

    def _make_header_room(self, last: Segment) -> list[tuple[int, int]] | None:
        """Return the file ranges that must move for another PT_LOAD header, or None to extend the last segment.

        A custom note stays if it can: code may read it by address, and Crashpad's holds an offset from itself.
        """
        if len(self._segments) < len(self.image.segments):
            return []
        spans = self._spans_behind_headers()
        moving = (s for s in self.image.sections if any(start <= s.offset < end for start, end in spans or ()))
        if spans is not None and not any(has_custom_notes(self.image, section) for section in moving):
            return spans
        bss, headers = last.memory_size - last.file_size, self.image.segment(elf.PT_PHDR)
        if bss and last.memory_size > _SMALL_GROWTH and headers and not self.image.segment(elf.PT_INTERP):
            # Only a program needs PT_PHDR. GNU ld gives a library none, and the other linkers' can make way.
            self._segments.remove(headers)
            return []
        return None if bss <= _MAX_PADDING else spans

    def _spans_behind_headers(self) -> list[tuple[int, int]] | None:
        """Return the file ranges that more program headers would overwrite, or None unless all of them can move."""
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
        moved = {index for _, index in self._moved.values()}
        pointed_at = {image.tags.get(tag) for tag in _MOVABLE}
        spans = set()
        for index, s in enumerate(image.sections):
            if index in moved or s.type == elf.SHT_NOBITS or not s.size or s.offset >= end:
                continue
            holders = [
                h for h in image.segments if h.type in _MOVABLE_SEGMENTS and 0 <= s.offset - h.offset < h.file_size
            ]
            if not holders and s.address not in pointed_at:
                return None
            low, size = max([(s.offset, s.size), *((h.offset, h.file_size) for h in holders)], key=lambda span: span[1])
            spans.add((low, low + size))
        return sorted(spans) if self._are_disjoint(sorted(spans)) else None

    def _are_disjoint(self, spans: list[tuple[int, int]]) -> bool:
        """Tell whether no span overlaps another or cuts a section in two. The loader ignores a section's size."""
        sections = [s for s in self.image.sections if s.type != elf.SHT_NOBITS]
        return all(end <= start for (_, end), (start, _) in pairwise(spans)) and not any(
            start <= s.offset < end < s.offset + s.size for start, end in spans for s in sections
        )

    def _relocate_span(self, start: int, end: int, offset: int, address: int) -> None:
        """Copy a range of the file, and point its section headers, segments and dynamic entries at the copy."""
        self._editor.write(offset, self.image.read(start, end - start, "first sections"))
        for index, section in enumerate(self.image.sections):
            if start <= section.offset < end and section.size and section.type != elf.SHT_NOBITS:
                within = section.offset - start
                self.sections[index] = section._replace(offset=offset + within, address=address + within)
                for tag in (tag for tag in _MOVABLE if (tag, section.address) in self.dynamic):
                    self.set(tag, address + within)
                    # A hash table hardly compresses, so a second copy would add to the wheel's size.
                    self._zero(section.offset, section.size)
        for index, segment in enumerate(self.image.segments):
            if start <= segment.offset < end and segment.type in (*_MOVABLE_SEGMENTS, elf.PT_GNU_PROPERTY):
                within = segment.offset - start
                self._segments[index] = segment._replace(offset=offset + within, address=address + within)

    def _extensible_segment(self, last: Segment, page: int) -> Segment:
        """Return the last segment at an offset from which it can grow to the end of the file and beyond."""
        if last.flags & elf.PF_X and not last.flags & elf.PF_W:
            raise ElfError("has no room for another program header, and ends with its code")
        zeros, last = last.memory_size - last.file_size, last._replace(flags=last.flags | _WRITABLE)
        if zeros > _MAX_PADDING:
            raise ElfError(f"would grow by {size_text(zeros)}, the size of its static arrays")
        if not zeros:
            return last
        # Its .bss must now be stored in the file, but other sections follow the segment there, so it moves to the end.
        page = max(page, min(last.align, _LARGEST_ALIGNMENT))
        return last._replace(offset=self.image.size + (last.address - self.image.size) % page)

    def _move_segment(self, load: Segment, offset: int) -> None:
        """Move a segment to this file offset, and turn its SHT_NOBITS sections into SHT_PROGBITS."""
        if offset == load.offset:
            return
        if holds_headers(self.image, load):
            raise ElfError("has its program headers among its data")
        self._editor.copy(load.offset, load.file_size, offset)
        self._zero(load.offset, load.file_size)
        bias = load.address - offset
        for index, section in enumerate(self.sections):
            if section.flags & elf.SHF_ALLOC and _holds(load, section.address):
                is_zeroed = section.type == elf.SHT_NOBITS and not section.flags & elf.SHF_TLS
                kind = elf.SHT_PROGBITS if is_zeroed else section.type
                self.sections[index] = section._replace(offset=section.address - bias, type=kind)
        for index, segment in enumerate(self._segments):
            if segment.memory_size and _holds(load, segment.address):
                self._segments[index] = segment._replace(offset=segment.address - bias)

    def _replace_segment(self, new: Segment) -> None:
        self._segments = [new if segment.type == new.type else segment for segment in self._segments]

    def _write_headers(self, end: int) -> None:
        """Write the program and section headers. If there are more sections than before, theirs move to `end`."""
        image, editor = self.image, self._editor
        if headers := image.segment(elf.PT_PHDR):
            size = len(self._segments) * _HEADER.size
            self._replace_segment(headers._replace(file_size=size, memory_size=size))
        editor.write(image.phoff, b"".join(_HEADER.pack(*s[:4], s.address, *s[4:]) for s in self._segments))
        editor.write(_E_PHNUM, struct.pack("<H", len(self._segments)))
        offset = image.shoff
        if len(self.sections) > len(image.sections):
            self._zero(offset, len(image.sections) * image.shentsize)
            editor.write(_E_SHOFF, struct.pack("<Q", offset := end))
            editor.write(_E_SHNUM, struct.pack("<H", len(self.sections)))
        editor.write(offset, b"".join(map(self._pack, self.sections)))

    def _pack(self, section: Section) -> bytes:
        return struct.pack("<" + self.image.section_fields, *section)


def _append_names(editor: Editor, edit: Edit) -> None:
    tables = DynamicTables(editor)
    _rename_needed(editor, tables, dict(edit.renames))
    if edit.auxiliary:
        tables.dynamic.insert(0, (elf.DT_AUXILIARY, tables.string(edit.auxiliary)))
    if edit.soname:
        tables.set(elf.DT_SONAME, tables.string(edit.soname))
    if edit.search_path is not None:
        tables.drop(elf.DT_RPATH, elf.DT_RUNPATH)
    if edit.search_path:
        tables.set(elf.DT_RUNPATH if edit.as_runpath else elf.DT_RPATH, tables.string(":".join(edit.search_path)))
    try:
        tables.append()
    except (struct.error, OverflowError) as cause:
        raise ElfError("has addresses too large to add to") from cause


def _rename_needed(editor: Editor, tables: DynamicTables, renames: dict[str, str]) -> None:
    image = tables.image
    for index, (tag, value) in enumerate(image.dynamic):
        if tag in elf.DEPENDENCY_TAGS and (name := renames.get(image.string(value))):
            tables.dynamic[index] = tag, tables.string(name)
    for record in image.need_records:
        if name := renames.get(record.library):
            editor.write(record.offset + _VN_FILE, struct.pack("<I", tables.string(name)))


def _holds(load: Segment, address: int) -> bool:
    return 0 <= address - load.address < load.memory_size
