"""Parse an ELF file into `Elf`, the record that the rest of wheelfix uses."""

import os
import struct
from typing import NamedTuple

from wheelfix._elf import image as elf
from wheelfix._elf.arch import ARCHES, arch_name
from wheelfix._elf.image import ElfError, Image, VersionNeed
from wheelfix._elf.requirements import NO_REQUIREMENTS, LoaderRequirements, flushes_subnormals, read_requirements
from wheelfix._elf.strippable import Strippable, find_strippable
from wheelfix._elf.symbols import Symbols
from wheelfix._model.options import StrPath

_DT_DEBUG = 21
_DF_1_NODEFLIB, _DF_1_PIE = 0x800, 0x8000000
_NT_GNU_PROPERTY_TYPE_0, _GNU_PROPERTY_X86_ISA_1_NEEDED = 5, 0xC0008002


class NeededEntry(NamedTuple):
    """A dependency in the dynamic section: DT_NEEDED, or the rarer DT_FILTER or DT_AUXILIARY."""

    name: str
    tag: int = elf.DT_NEEDED

    @property
    def optional(self) -> bool:
        return self.tag == elf.DT_AUXILIARY


class Elf(NamedTuple):
    """What is known about one program or shared library."""

    arch: str
    is_program: bool
    size: int
    interpreter: str | None
    soname: str | None
    needed: tuple[NeededEntry, ...]
    rpath: tuple[str, ...] | None
    runpath: tuple[str, ...] | None
    no_default_directories: bool
    version_needs: tuple[VersionNeed, ...]
    symbols: Symbols
    packed_relocations: bool
    #: The x86 ISA level in its GNU property note: 1 is the baseline, 4 is x86-64-v4.
    isa_level: int
    executable_stack: bool
    #: The largest page size under which every segment can be mapped.
    alignment: int
    has_sections: bool
    strippable: Strippable = Strippable()
    #: The number of bytes appended after everything that the headers describe, unless they are only padding.
    payload: int = 0
    demands: LoaderRequirements = NO_REQUIREMENTS
    #: Whether loading it makes the whole process flush subnormal numbers to zero.
    flushes_subnormals: bool = False

    @property
    def search_path(self) -> tuple[str, ...]:
        """The entries that the loader uses: a RUNPATH hides an RPATH."""
        return self.runpath if self.runpath is not None else self.rpath or ()


def read_elf(path: str) -> Elf | None:
    """Parse the file at a path, as `parse` does. Raises ElfError if it is not ELF."""
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return parse(Image.of_descriptor(fd))
    finally:
        os.close(fd)


def read_if_elf(path: StrPath) -> Elf | None:
    """Parse a file that may be of any kind. Return None unless it is an ELF program or shared library."""
    with open(path, "rb", buffering=0) as file:
        return parse(Image.of_descriptor(file.fileno())) if file.read(len(elf.MAGIC)) == elf.MAGIC else None


def parse(image: Image, in_full: bool = True) -> Elf | None:
    """Parse a program or shared library. Return None for GPU code, an object file, a core dump or a debug file.

    Without `in_full`, the imports and the fields from `strippable` on are left out, which is enough to verify an edit.
    """
    arch = arch_name(image.machine, image.bits, image.big_endian, image.flags)
    if arch is None or image.type not in (elf.ET_EXEC, elf.ET_DYN) or _is_debug_file(image):
        return None
    if not image.loads:
        raise ElfError("has no loadable segment")
    end = max(load.offset + load.file_size for load in image.loads)
    image.read(end, 0, "last segment")
    if image.segment(elf.PT_DYNAMIC) and not image.dynamic:
        # An interrupted copy can leave a file of full length that ends in zeros.
        raise ElfError("has an empty dynamic section")

    interpreter, flags = _interpreter(image), image.tags.get(elf.DT_FLAGS_1, 0)
    soname = next(reversed(image.names(elf.DT_SONAME)), None)
    # libc.so.6 and libcap.so.2 can be run, so an interpreter alone does not make a program.
    # Old linkers set no PIE flag, but give only programs a DT_DEBUG.
    is_old_pie = interpreter and not soname and _DT_DEBUG in image.tags
    is_program = image.type == elf.ET_EXEC or bool(flags & _DF_1_PIE or is_old_pie)
    symbols = Symbols(image, is_program, with_imports=in_full)
    stack = image.segment(elf.PT_GNU_STACK)
    by_default = arch in ARCHES and ARCHES[arch].stack_executable_by_default
    facts = Elf(
        arch=arch,
        is_program=is_program,
        size=image.size,
        interpreter=interpreter,
        soname=soname,
        needed=tuple(
            NeededEntry(image.string(value), tag) for tag, value in image.dynamic if tag in elf.DEPENDENCY_TAGS
        ),
        rpath=_search_path(image, elf.DT_RPATH),
        runpath=_search_path(image, elf.DT_RUNPATH),
        no_default_directories=bool(flags & _DF_1_NODEFLIB),
        version_needs=tuple(need for record in image.need_records for need in record.needs),
        symbols=symbols,
        packed_relocations=elf.DT_RELR in image.tags,
        isa_level=_isa_level(image) if arch in ("x86_64", "i686") else 1,
        executable_stack=bool(stack.flags & elf.PF_X) if stack else by_default,
        alignment=min(map(_alignment, image.loads)),
        has_sections=bool(image.sections),
    )
    if not in_full:
        return facts
    return facts._replace(
        strippable=find_strippable(image),
        payload=_payload_size(image, end),
        demands=read_requirements(image, symbols),
        flushes_subnormals=flushes_subnormals(image, arch),
    )


def _is_debug_file(image: Image) -> bool:
    """Recognise a split debug file: it has headers for the code and dynamic section, but not their bytes."""
    dynamic = image.segment(elf.PT_DYNAMIC)
    if dynamic and not dynamic.file_size:
        return True
    # eu-strip leaves the program headers as they were.
    nobits = (s.address for s in image.sections if s.type == elf.SHT_NOBITS and s.size and not s.flags & elf.SHF_TLS)
    if dynamic and dynamic.address in nobits:
        return True
    code = [section for section in image.sections if section.flags & elf.SHF_EXECINSTR]
    return bool(code) and all(section.type == elf.SHT_NOBITS for section in code)


def _interpreter(image: Image) -> str | None:
    segment = image.segment(elf.PT_INTERP)
    if segment is None:
        return None
    text = image.read(segment.offset, min(segment.file_size, 4096), "interpreter name")
    return text.partition(b"\0")[0].decode("utf-8", "surrogateescape")


def _search_path(image: Image, tag: int) -> tuple[str, ...] | None:
    if tag not in image.tags:
        return None
    text = image.string(image.tags[tag])
    return tuple(text.split(":")) if text else ()


def _alignment(load: elf.Segment) -> int:
    shift = load.address - load.offset
    return min(max(load.align, 1), shift & -shift) if shift else max(load.align, 1)


def _isa_level(image: Image) -> int:
    properties = image.segment(elf.PT_GNU_PROPERTY)
    notes = [properties] if properties else [s for s in image.segments if s.type == elf.PT_NOTE][:16]
    step = image.bits // 8
    for segment in notes:
        data = image.read(segment.offset, min(segment.file_size, 1 << 16), "note")
        start = data.find(struct.pack("<I4s", _NT_GNU_PROPERTY_TYPE_0, b"GNU"))
        if start < 8:
            continue
        at = start + 8
        end = min(len(data), at + struct.unpack_from("<I", data, start - 4)[0])
        while at + 12 <= end:
            kind, size, value = struct.unpack_from("<III", data, at)
            if kind == _GNU_PROPERTY_X86_ISA_1_NEEDED:
                return max(1, (value & 0xF).bit_length())
            at += 8 + (size + step - 1) // step * step
    return 1


def _payload_size(image: Image, segments_end: int) -> int:
    """Count the bytes appended after everything that the headers describe, unless they are only padding."""
    ends = [section.offset + section.size for section in image.sections if section.type != elf.SHT_NOBITS]
    table_end = image.shoff + len(image.sections) * image.shentsize if image.sections else 0
    end = max(segments_end, table_end, image.phoff + image.phnum * image.phentsize, *ends)
    extra = max(0, image.size - end)
    is_padding = extra <= 1 << 16 and not image.read(image.size - extra, extra, "end").strip(b"\0")
    return 0 if is_padding else extra
