"""Build a shared library with no code and no symbols, for any architecture and without a compiler."""

import struct
from collections.abc import Sequence

from wheelfix._elf import image as elf
from wheelfix._elf.arch import Arch
from wheelfix._elf.image import Section, Segment

DT_SYMENT = 11
#: The e_flags that each loader requires: hard-float EABI 5, ELFv1 and ELFv2, double-float.
_FLAGS = {"armv7l": 0x5000400, "ppc64": 1, "ppc64le": 2, "riscv64": 0x5, "loongarch64": 0x43}
#: The loader needs no sections, but strip, patchelf and linkers refuse a file without them.
_SECTIONS = (b"", b".dynamic", b".hash", b".dynsym", b".dynstr", b".shstrtab")
_SEGMENTS = 3


def alias_library(arch: Arch, name: str, target: str) -> bytes:
    """Return a library that replaces a symlink to a file in the same folder. dlsym also searches its DT_NEEDED."""
    return stub_library(arch, [target], soname=name, rpath="$ORIGIN")


def stub_library(arch: Arch, needed: Sequence[str] = (), soname: str | None = None, rpath: str | None = None) -> bytes:
    """Return a library that does nothing but load the `needed` ones."""
    order, word_size = ">" if arch.big_endian else "<", arch.bits // 8
    word, header_size, segment_size, symbol_size = ("Q", 64, 56, 24) if arch.bits == 64 else ("I", 52, 32, 16)
    strings, entries = b"\0", []
    for tag, text in (*((elf.DT_NEEDED, name) for name in needed), (elf.DT_SONAME, soname), (elf.DT_RPATH, rpath)):
        if text is not None:
            entries.append((tag, len(strings)))
            strings += text.encode("utf-8", "surrogateescape") + b"\0"
    # One empty bucket and the null symbol. s390x alone has hash words of 64 bits.
    hashes = struct.pack(order + ("4Q" if arch.name == "s390x" else "4I"), 1, 1, 0, 0)
    names = b"".join(name + b"\0" for name in _SECTIONS)

    dynamic_at, dynamic_size = header_size + _SEGMENTS * segment_size, (len(entries) + 6) * 2 * word_size
    hashes_at = dynamic_at + dynamic_size
    symbols_at = hashes_at + len(hashes)
    strings_at = symbols_at + symbol_size
    names_at = strings_at + len(strings)
    padding = bytes(-(names_at + len(names)) % word_size)
    sections_at = names_at + len(names) + len(padding)
    entries += [(elf.DT_HASH, hashes_at), (elf.DT_SYMTAB, symbols_at), (DT_SYMENT, symbol_size)]
    entries += [(elf.DT_STRTAB, strings_at), (elf.DT_STRSZ, len(strings)), (elf.DT_NULL, 0)]

    def segment(kind: int, at: int, size: int, align: int) -> bytes:
        return program_header(arch, Segment(kind, elf.PF_R | elf.PF_W, at, at, size, size, align))

    def loaded(name: bytes, kind: int, at: int, size: int, link: bytes = b"", entry_size: int = 0) -> Section:
        flags, align = elf.SHF_ALLOC | elf.SHF_WRITE * (kind == elf.SHT_DYNAMIC), word_size if entry_size else 1
        first_global = int(kind == elf.SHT_DYNSYM)
        return Section(
            names.index(name), kind, flags, at, at, size, _SECTIONS.index(link), first_global, align, entry_size
        )

    sections = [
        Section(0, 0, 0, 0, 0, 0, 0, 0, 0, 0),
        loaded(b".dynamic", elf.SHT_DYNAMIC, dynamic_at, dynamic_size, b".dynstr", 2 * word_size),
        loaded(b".hash", elf.SHT_HASH, hashes_at, len(hashes), b".dynsym", len(hashes) // 4),
        loaded(b".dynsym", elf.SHT_DYNSYM, symbols_at, symbol_size, b".dynstr", symbol_size),
        loaded(b".dynstr", elf.SHT_STRTAB, strings_at, len(strings)),
        Section(names.index(b".shstrtab"), elf.SHT_STRTAB, 0, 0, names_at, len(names), 0, 0, 1, 0),
    ]
    section_layout = struct.Struct(f"{order}II4{word}II2{word}")
    parts = [
        file_header(arch, _SEGMENTS, sections_at, len(sections)),
        segment(elf.PT_LOAD, 0, names_at, arch.largest_page),
        segment(elf.PT_DYNAMIC, dynamic_at, dynamic_size, word_size),
        segment(elf.PT_GNU_STACK, 0, 0, 16),
        *(struct.pack(order + word * 2, *entry) for entry in entries),
        hashes + bytes(symbol_size) + strings + names + padding,
        *(section_layout.pack(*section) for section in sections),
    ]
    return b"".join(parts)


def file_header(arch: Arch, segments: int, sections_at: int = 0, sections: int = 0) -> bytes:
    """Return a shared library's ELF header. The program headers follow it, and the last section has the names."""
    word, header_size, segment_size, section_size = ("Q", 64, 56, 64) if arch.bits == 64 else ("I", 52, 32, 40)
    ident = elf.MAGIC + bytes([arch.bits // 32, 2 if arch.big_endian else 1, 1])
    header = (elf.ET_DYN, arch.machine, 1, 0, header_size, sections_at, _FLAGS.get(arch.name, 0), header_size)
    tables = (segment_size, segments, section_size, sections, max(sections - 1, 0))
    return struct.pack(f"{'>' if arch.big_endian else '<'}16sHHI3{word}I6H", ident, *header, *tables)


def program_header(arch: Arch, segment: Segment) -> bytes:
    order = ">" if arch.big_endian else "<"
    extent = (segment.offset, segment.address, segment.address, segment.file_size, segment.memory_size)
    if arch.bits == 64:
        return struct.pack(order + "II6Q", segment.type, segment.flags, *extent, segment.align)
    return struct.pack(order + "8I", segment.type, *extent, segment.flags, segment.align)
