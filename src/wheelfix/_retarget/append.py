"""Tables that outgrow their place move to one new segment at the end of the file. Code and data stay put."""

import struct

from wheelfix._elf import image as elf
from wheelfix._elf.edit import LARGEST_PAGE
from wheelfix._elf.image import ElfError, Section, Segment
from wheelfix._elf.inplace import Editor
from wheelfix._findings import size_text

_HEADER = struct.Struct("<II6Q")
_E_PHOFF, _E_PHNUM, _E_SHSTRNDX = 32, 56, 62
#: patchelf adds its own headers to the table where it stands.
_SPARE_HEADERS = 6
#: The loader writes to the dynamic section.
_WRITABLE = elf.PF_R | elf.PF_W
_MOST_PADDING = 256 << 20
#: Stands for the dynamic section among the tags of the tables that move.
_DYNAMIC = elf.DT_NULL


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step


class Tables:
    """Collects the new dynamic section, strings and other tables of a file, then appends them."""

    def __init__(self, editor: Editor) -> None:
        self._editor, self.image = editor, editor.image
        self.dynamic = list(self.image.dynamic)
        self.sections = list(self.image.sections)
        self._strings = bytearray(self.image.strings)
        self._moved: dict[int, tuple[bytes, int | None]] = {}
        (self._names_row,) = self.image.unpack("H", _E_SHSTRNDX, "header")
        self._names = b""
        if 0 < self._names_row < len(self.sections):
            names = self.sections[self._names_row]
            self._names = self.image.read(names.offset, names.size, "table of section names")

    def string(self, text: str) -> int:
        wanted = text.encode("utf-8", "surrogateescape") + b"\0"
        offset = self._strings.find(wanted)
        if offset < 0:
            offset = len(self._strings)
            self._strings += wanted
        return offset

    def set(self, tag: int, value: int) -> None:
        if any(entry[0] == tag for entry in self.dynamic):
            self.dynamic = [(old, value if old == tag else was) for old, was in self.dynamic]
        else:
            self.dynamic.append((tag, value))

    def drop(self, *tags: int) -> None:
        self.dynamic = [entry for entry in self.dynamic if entry[0] not in tags]

    def section_at(self, address: int | None) -> int | None:
        """The row of the section that starts there. An empty one may share its neighbour's address."""
        rows = [row for row, s in enumerate(self.image.sections) if s.address == address and s.flags & elf.SHF_ALLOC]
        # .tbss takes no room, so it too starts where the next section does.
        return next((r for r in rows if self.sections[r].size and self.sections[r].type != elf.SHT_NOBITS), None)

    def section_named(self, name: bytes) -> int | None:
        return next((row for row, s in enumerate(self.sections) if self._names.startswith(name + b"\0", s.name)), None)

    def rename(self, row: int, name: bytes) -> None:
        if self._names:
            self.sections[row] = self.sections[row]._replace(name=len(self._names))
            self._names += name + b"\0"

    def move(self, tag: int, data: bytes, row: int | None = None, info: int | None = None) -> None:
        """Give the table that this dynamic entry points at new contents. Tables lie in the order of these calls."""
        row = self.section_at(self.image.tags.get(tag)) if row is None else row
        if row is not None and info is not None:
            self.sections[row] = self.sections[row]._replace(info=info)
        self._moved[tag] = data, row
        if tag != _DYNAMIC:
            self.set(tag, 0)

    def append(self, is_program: bool) -> None:
        image, editor = self.image, self._editor
        old_dynamic = image.segment(elf.PT_DYNAMIC)
        assert old_dynamic is not None
        self.move(elf.DT_STRTAB, bytes(self._strings))
        self.set(elf.DT_STRSZ, len(self._strings))
        self.move(_DYNAMIC, bytes(16 * (len(self.dynamic) + 1)), self.section_at(old_dynamic.address))

        page = min(max(4096, *(load.align for load in image.loads)), LARGEST_PAGE)
        offset, address = self._position(page, is_program)
        size = (len(image.segments) + 1 + _SPARE_HEADERS) * _HEADER.size
        for tag, (data, row) in self._moved.items():
            size = _round_up(size, 8)
            if row is not None:
                section = self.sections[row]
                self.sections[row] = section._replace(address=address + size, offset=offset + size, size=len(data))
            if tag == _DYNAMIC:
                data = b"".join(struct.pack("<QQ", *entry) for entry in [*self.dynamic, (elf.DT_NULL, 0)])
                dynamic = Segment(elf.PT_DYNAMIC, _WRITABLE, offset + size, address + size, len(data), len(data), 8)
            else:
                self.set(tag, address + size)
            editor.write(offset + size, data)
            size += len(data)

        if self._names:
            # The names go last, since patchelf aborts on a program whose last section is one that it must replace.
            names = self.sections[self._names_row]
            self.sections[self._names_row] = names._replace(offset=offset + size, size=len(self._names))
            editor.write(offset + size, self._names)
        load = Segment(elf.PT_LOAD, _WRITABLE, offset, address, size, size, page)
        self._write_headers(load, dynamic)
        # Left as they are, the old strings would keep the build's RPATH in the file.
        editor.write(image.table(elf.DT_STRTAB, "string table"), bytes(len(image.strings)))

    def _position(self, page: int, is_program: bool) -> tuple[int, int]:
        """The file offset and the address of the new segment."""
        image = self.image
        offset = _round_up(image.size, page)
        address = _round_up(max(load.address + load.memory_size for load in image.loads), page)
        if not is_program:
            return offset, address
        # Linux before 5.18 tells the loader that the headers are at the first segment's address plus e_phoff.
        base = image.loads[0].address - image.loads[0].offset
        offset = max(offset, _round_up(address - base, page))
        if offset - image.size > _MOST_PADDING:
            raise ElfError(f"would grow by {size_text(offset - image.size)}, the size of its static arrays")
        return offset, base + offset

    def _write_headers(self, load: Segment, dynamic: Segment) -> None:
        image, editor = self.image, self._editor
        size = (len(image.segments) + 1) * _HEADER.size
        own = Segment(elf.PT_PHDR, elf.PF_R, load.offset, load.address, size, size, 8)
        segments = [{elf.PT_DYNAMIC: dynamic, elf.PT_PHDR: own}.get(s.type, s) for s in image.segments]
        segments.insert(segments.index(image.loads[-1]) + 1, load)
        editor.write(load.offset, b"".join(_HEADER.pack(*s[:4], s.address, *s[4:]) for s in segments))
        editor.write(_E_PHOFF, struct.pack("<Q", load.offset))
        editor.write(_E_PHNUM, struct.pack("<H", len(segments)))
        editor.write(image.shoff, b"".join(map(self._pack, self.sections)))

    def _pack(self, section: Section) -> bytes:
        return struct.pack("<" + self.image.section_fields, *section)
