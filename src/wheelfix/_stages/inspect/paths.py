"""Find paths of the build machine that are compiled into a library."""

import mmap
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from wheelfix._elf.image import ElfError, Image
from wheelfix._loader.graph import Binary
from wheelfix._loader.host import Host
from wheelfix._platforms.hazards import Hazard, general_hazards, hazards_of
from wheelfix._runtime.workers import Memo

#: A library that the table does not name is searched only if it is no larger, and is not the system's.
_SMALL = 2 << 20
_SYSTEM_FOLDERS = ("/usr/lib/", "/usr/lib64/", "/lib/", "/lib64/")
_NOT_A_PLUGIN_FOLDER = r"^/(?:proc|sys|dev|etc|(?:usr/)?lib/modules)\b|^/\w+/?$|\.(?:[ch](?:c|pp|xx)?|rs|go|f90|conf)$"


class FixedPath(NamedTuple):
    """A compiled-in path, and the row of the hazards table that it matches."""

    path: str
    hazard: Hazard


class PathScanner:
    """Searches each of a host's libraries once for the paths of plugins and certificates."""

    def __init__(self, host: Host) -> None:
        self._root = host.root
        self._found: Memo[str, list[FixedPath]] = Memo()

    def scan(self, binary: Binary, path: str) -> list[FixedPath]:
        """Search the file at `path`, which `binary` is copied from."""
        wanted = [row for row in hazards_of(binary.label) if row.kind in ("plugins", "certificates")]
        if not wanted and binary.elf.size <= _SMALL and not path.startswith(_SYSTEM_FOLDERS, len(self._root)):
            opens = any(symbol.name in ("dlopen", "lt_dlopen") for symbol in binary.elf.symbols.imports)
            wanted = [row for row in general_hazards() if opens or row.kind != "plugins"]
        return self._found.get(path, lambda: _search(path, wanted)) if wanted else []


def _search(path: str, wanted: list[Hazard]) -> list[FixedPath]:
    """Find, for each row, the first absolute path in the file that holds one of its markers."""
    found = []
    # A warning is not worth a failure: a file that cannot be read is reported when it is copied.
    with suppress(OSError, ValueError, ElfError), open(path, "rb") as file:
        # Debug information is full of the build's paths, and lies after the segments.
        end = max(load.offset + load.file_size for load in Image.of_descriptor(file.fileno()).loads)
        with mmap.mmap(file.fileno(), end, access=mmap.ACCESS_READ) as data:
            for row in wanted:
                for text in (text for marker in row.markers for text in _paths_holding(data, marker.encode())):
                    if row.kind != "plugins" or not re.search(_NOT_A_PLUGIN_FOLDER, text):
                        found.append(FixedPath(text, row))
                        break
    return found


def _paths_holding(data: mmap.mmap, marker: bytes) -> Iterator[str]:
    at = data.find(marker)
    while at >= 0:
        start, end = data.rfind(b"\0", 0, at) + 1, data.find(b"\0", at)
        if end < 0:
            return
        if end - start < 4096:
            # Some are lists, joined by colons. What follows the colon of a URL is no path.
            for entry in data[start:end].split(b":"):
                text = os.fsdecode(entry)
                if text[:1] == "/" and text[:2] != "//" and marker in entry[1:] and text.isprintable():
                    yield text
        at = data.find(marker, end)
