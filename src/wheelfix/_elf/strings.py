"""Find the paths and library names that are compiled into a binary."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from wheelfix._elf import image as elf
from wheelfix._elf.image import Image
from wheelfix._runtime.files import reading

#: A path ends with its string, or at a colon in a list, a quote in a message, an XML tag or a format's conversion.
_REST_OF_PATH = rb"[^\x00-\x1f\x7f:;\"<%]{0,4000}"
#: After three such characters, a match is the tail of a URL, a relative path or a source file's name.
_INSIDE_A_PATH = re.compile(rb"[\w.+~/-]{3}")
_LIBRARY_SUFFIX = re.compile(rb"\.so(?:(?:\.\d+)*(?=\x00)|\.(?=[%{\x00]))")
_LIBRARY_STEM = re.compile(rb"(?<![\w.+-])lib[\w.+-]+\Z")
_UNPRINTABLE = re.compile(rb"[\x00-\x1f\x7f]")
_LONGEST_NAME = 255
_LONGEST_PART = 500
_READ_AT_ONCE = 4 << 20
_PROGRAM_DATA = (b".rodata", b".lrodata", b".data")


class Strings(NamedTuple):
    #: Absolute paths, normalised. Most of them do not exist.
    paths: tuple[str, ...] = ()
    #: File names such as libfoo.so.1. One whose version is added at run time ends in a dot.
    libraries: tuple[str, ...] = ()


def read_strings(file: str, tops: Iterable[str], *, libraries: bool) -> Strings:
    """Find the paths that start with one of the top-level folders `tops`, and library names if asked.

    Only constants and initialised variables are searched, which are a small part of most libraries.
    """
    folders = b"|".join(re.escape(os.fsencode(top)) for top in tops)
    paths: set[str] = set()
    names: set[str] = set()
    with reading(file) as opened:
        for data in _program_data(Image.of_file(opened)):
            paths.update(_paths(data, folders) if folders else ())
            names.update(_library_names(data) if libraries else ())
    return Strings(tuple(sorted(paths)), tuple(sorted(names)))


def strings_with(file: str, words: Iterable[str]) -> set[str]:
    """Find the strings that contain one of these words and may be a part of a path: short, and without spaces."""
    found = set()
    needles = [os.fsencode(word) for word in words]
    with reading(file) as opened:
        for data in _program_data(Image.of_file(opened)):
            for needle in needles:
                at = data.find(needle)
                while at >= 0:
                    before = data[max(0, at - _LONGEST_PART) : at]
                    after = data[at : at + _LONGEST_PART].partition(b"\0")[0]
                    if b" " not in (text := _UNPRINTABLE.split(before.rpartition(b"\0")[2])[-1] + after):
                        found.add(os.fsdecode(text))
                    at = data.find(needle, at + len(after))
    return found


def _program_data(image: Image) -> Iterator[bytes]:
    """Read the data sections in pieces that each end at a NUL, so that no string is cut in two."""
    for start, end in _data_ranges(image):
        end = min(end, image.size)
        while start < end:
            data = image.read(start, min(_READ_AT_ONCE, end - start), "data")
            if start + len(data) < end:
                data = data[: data.rfind(b"\0") + 1] or data
            yield data
            start += len(data)


def _data_ranges(image: Image) -> list[tuple[int, int]]:
    """Return the file ranges of .rodata and .data. Debug information, which is full of paths, is left out."""
    if not (names := image.section_names):
        return [(load.offset, load.offset + load.file_size) for load in image.loads]
    return [
        (section.offset, section.offset + section.size)
        for section in image.sections
        if section.type == elf.SHT_PROGBITS and names.startswith(_PROGRAM_DATA, section.name)
    ]


def _paths(data: bytes, folders: bytes) -> Iterator[str]:
    for match in re.finditer(rb"/(?:%s)/%s" % (folders, _REST_OF_PATH), data):
        if match.start() >= 3 and _INSIDE_A_PATH.match(data, match.start() - 3, match.start()):
            continue
        path = os.fsdecode(match[0])
        if data[match.end() : match.end() + 1] == b"%":
            # In /usr/share/foo/table-%d.dat only the folder is known.
            path = os.path.dirname(path)
        yield os.path.normpath(path)


def _library_names(data: bytes) -> Iterator[str]:
    for suffix in _LIBRARY_SUFFIX.finditer(data):
        before = data[max(0, suffix.start() - _LONGEST_NAME) : suffix.start()]
        if stem := _LIBRARY_STEM.search(before.rpartition(b"\0")[2]):
            yield (stem[0] + suffix[0]).decode()
