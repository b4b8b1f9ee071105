"""Make a scratch copy of a binary unable to run, while it still links as the original does.

Asked only to list and bind, a loader skips constructors. But glibc 2.17 and 2.28 call IFUNC resolvers
all the same, and later ones run the auditors that DT_AUDIT names.
"""

import mmap
import struct
import sys
from array import array
from collections.abc import Callable, Container

from wheelfix._elf import image as elf
from wheelfix._elf.image import Image
from wheelfix._elf.symbols import symbol_count
from wheelfix._platforms.libc import GLIBC, Libc
from wheelfix._runtime.scratch import writing

_STT_FUNC, _STT_GNU_IFUNC = 2, 10
#: No loader acts on this tag.
_DT_CHECKSUM = 0x6FFFFDF8
#: The relocations that call a resolver, by ELF machine.
_CALLING = {3: (42,), 21: (247, 248), 22: (61,), 40: (160,), 62: (37,), 183: (1032,), 243: (58,), 258: (12,)}
_WITHOUT_IFUNC = bytes(info & 0xF0 | _STT_FUNC if info & 0xF == _STT_GNU_IFUNC else info for info in range(256))


def flattened(name: str) -> str:
    """Turn a library's path into a name without slashes, of the same length."""
    return name.replace("/", "%")


def disarm(path: str, libc: Libc, stays_inside: Callable[[str], bool], outside: Container[str]) -> None:
    """Edit a file in place so that none of its code can run.

    The search paths that leave the wheel, and the links in `outside`, are disabled too.
    """
    with writing(path), open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        image = Image(lambda offset, size: data[offset : offset + size], len(data))
        _forbid_execution(data, image)
        _drop_auditors(data, image)
        # musl has no IFUNC, so keep them for its loader to reject.
        if libc is GLIBC:
            _drop_resolvers(data, image)
        _confine(data, image, stays_inside, outside)


def _forbid_execution(data: mmap.mmap, image: Image) -> None:
    """Make every segment non-executable, so that a loader which still jumps into the file crashes."""
    for index, segment in enumerate(image.segments):
        if segment.type == elf.PT_LOAD:
            at = image.phoff + index * image.phentsize + (4 if image.bits == 64 else 24)
            struct.pack_into(image.order + "I", data, at, segment.flags & ~elf.PF_X | elf.PF_R)


def _drop_auditors(data: mmap.mmap, image: Image) -> None:
    for index, (tag, _) in enumerate(image.dynamic):
        if tag in (elf.DT_AUDIT, elf.DT_DEPAUDIT):
            at = (image.dynamic_offset or 0) + index * image.bits // 4
            struct.pack_into(image.order + image.word, data, at, _DT_CHECKSUM)


def _drop_resolvers(data: mmap.mmap, image: Image) -> None:
    if number := symbol_count(image):
        size, info_at = (24, 4) if image.bits == 64 else (16, 12)
        start = image.table(elf.DT_SYMTAB, "symbol table")
        infos = slice(start + info_at, start + number * size, size)
        data[infos] = data[infos].translate(_WITHOUT_IFUNC)
    word, plt_words = image.bits // 8, 3 if image.tags.get(elf.DT_PLTREL) == elf.DT_RELA else 2
    tables = (
        (elf.DT_RELA, elf.DT_RELASZ, 3),
        (elf.DT_REL, elf.DT_RELSZ, 2),
        (elf.DT_JMPREL, elf.DT_PLTRELSZ, plt_words),
    )
    kind_mask = 0xFFFFFFFF if image.bits == 64 else 0xFF
    calling = _CALLING[image.machine]
    for tag, size_tag, words in tables:
        if tag in image.tags and (size := image.tags.get(size_tag, 0) // word * word):
            start = image.table(tag, "relocation table")
            values = array(image.word, image.read(start, size, "relocation table"))
            if image.big_endian != (sys.byteorder == "big"):
                values.byteswap()
            for row, info in enumerate(values[1::words]):
                if info & kind_mask in calling:
                    # Type 0 does nothing, on every architecture.
                    struct.pack_into(image.word, data, start + (row * words + 1) * word, 0)


def _confine(data: mmap.mmap, image: Image, stays_inside: Callable[[str], bool], outside: Container[str]) -> None:
    """Disable the search paths and links that leave the wheel.

    Strings share their tails with others, so each keeps its place and its length.
    """
    if not image.strings:
        return
    strings = image.table(elf.DT_STRTAB, "string table")
    for tag in (elf.DT_RPATH, elf.DT_RUNPATH):
        if tag in image.tags:
            at = strings + image.tags[tag]
            for entry in image.string(image.tags[tag]).split(":"):
                if entry and not stays_inside(entry):
                    data[at] = ord("%")
                at += len(entry.encode("utf-8", "surrogateescape")) + 1
    names = [value for tag, value in image.dynamic if tag in elf.LINK_TAGS]
    for offset in [*names, *(record.strings[0] for record in image.need_records)]:
        if (name := image.string(offset)) in outside:
            text = flattened(name).encode("utf-8", "surrogateescape")
            data[strings + offset : strings + offset + len(text)] = text
