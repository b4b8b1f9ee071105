"""The paths and library names that are compiled into a binary."""

import mmap
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from wheelfix._elf import image as elf
from wheelfix._elf.image import ElfError, Image

#: A path ends with its string, or at a colon in a list, a quote in a message or a conversion in a format.
_REST_OF_PATH = rb"[^\x00-\x1f\x7f:;\"%]{0,4000}"
#: One of these before it makes it the tail of something else: a URL, a relative path, a source file's name.
_INSIDE_A_PATH = re.compile(rb"[\w.+~/-]{3}")
_LIBRARY_SUFFIX = re.compile(rb"\.so(?:\.\d+)*(?=\x00)")
_LIBRARY_STEM = re.compile(rb"(?<![\w.+-])lib[\w.+-]+\Z")
_LONGEST_NAME = 255
_PROGRAM_DATA = (b".rodata", b".lrodata", b".data")


class Strings(NamedTuple):
    #: Absolute paths, normalised. Most of them do not exist.
    paths: tuple[str, ...] = ()
    #: File names such as libfoo.so.1.
    libraries: tuple[str, ...] = ()


def read_strings(file: str, tops: Iterable[str], *, libraries: bool) -> Strings:
    """Find the paths that start with one of the top-level folders `tops`, and library names if asked.

    Only constants and initialised variables are searched, which are a small part of most libraries.
    """
    # A file that cannot be read is reported when it is copied.
    with suppress(OSError, ValueError, ElfError), open(file, "rb") as opened:
        ranges = _data_ranges(Image.of_descriptor(opened.fileno()))
        with mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
            pattern = re.compile(rb"/(?:%s)/%s" % (b"|".join(re.escape(os.fsencode(t)) for t in tops), _REST_OF_PATH))
            paths = {path for start, end in ranges for path in _paths(data, pattern, start, end)}
            names = {name for start, end in ranges for name in _library_names(data, start, end)} if libraries else ()
        return Strings(tuple(sorted(paths)), tuple(sorted(names)))
    return Strings()


def _data_ranges(image: Image) -> list[tuple[int, int]]:
    """Return the file offsets of a program's data. Debug information, which is full of paths, is not among them."""
    if not image.sections:
        return [(load.offset, load.offset + load.file_size) for load in image.loads]
    (index,) = image.unpack("H", 62 if image.bits == 64 else 50, "header")
    table = image.sections[index if index < len(image.sections) else 0]
    names = image.read(table.offset, table.size, "section names")
    return [
        (section.offset, section.offset + section.size)
        for section in image.sections
        if section.type == elf.SHT_PROGBITS and names.startswith(_PROGRAM_DATA, section.name)
    ]


def _paths(data: mmap.mmap, pattern: re.Pattern[bytes], start: int, end: int) -> Iterator[str]:
    for match in pattern.finditer(data, start, end):
        if match.start() - 3 >= start and _INSIDE_A_PATH.match(data, match.start() - 3, match.start()):
            continue
        path = os.fsdecode(match[0])
        if data[match.end() : match.end() + 1] == b"%":
            # In /usr/share/foo/table-%d.dat only the folder is known.
            path = os.path.dirname(path)
        yield os.path.normpath(path)


def _library_names(data: mmap.mmap, start: int, end: int) -> Iterator[str]:
    for suffix in _LIBRARY_SUFFIX.finditer(data, start, end):
        before = data[max(start, suffix.start() - _LONGEST_NAME) : suffix.start()]
        if stem := _LIBRARY_STEM.search(before.rpartition(b"\0")[2]):
            yield (stem[0] + suffix[0]).decode()
