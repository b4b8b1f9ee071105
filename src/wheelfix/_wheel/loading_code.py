"""Search a wheel's Python files and scripts for dlopen calls, ctypes loads and LD_LIBRARY_PATH assignments."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from wheelfix._wheel.library_calls import LOADING_NAMES
from wheelfix._wheel.places import Place
from wheelfix._wheel.wheel import Wheel

_LOADS_LIBRARY = re.compile("|".join([*LOADING_NAMES, "RTLD_GLOBAL"]).encode())
_SETS_LD_LIBRARY_PATH = re.compile(rb"""LD_LIBRARY_PATH(?:=|["']\] *=(?!=)|["']:)""")
LARGEST_SOURCE = 4 << 20


class LoadingCode:
    """A text search of the wheel's sources. They are read on first use, since most repairs never need them."""

    def __init__(self, wheel: Wheel) -> None:
        self._wheel = wheel

    def openers(self, library: Place) -> Iterator[Place]:
        """Yield the sources that both load libraries at run time and mention this one."""
        stem = re.escape(_encode(re.sub(r"\.so(\.\d+)*$", "", library.name)))
        return (
            place for place, text in self._sources if _LOADS_LIBRARY.search(text) and re.search(stem + rb"\b", text)
        )

    @property
    def opens_globally(self) -> bool:
        """Whether some source uses RTLD_GLOBAL."""
        return any(b"RTLD_GLOBAL" in text for _, text in self._sources)

    def launcher(self, programs: Sequence[Place]) -> Place | None:
        """Find a source that mentions one of these programs and sets LD_LIBRARY_PATH."""
        setters = (
            (place, text) for place, text in (self._sources if programs else ()) if _SETS_LD_LIBRARY_PATH.search(text)
        )
        return next((place for place, text in setters if any(_encode(p.name) in text for p in programs)), None)

    @cached_property
    def _sources(self) -> list[tuple[Place, bytes]]:
        """The Python files and scripts that load libraries or set LD_LIBRARY_PATH."""
        sources = read_sources(self._wheel)
        return [
            (place, text)
            for place, text in sources
            if _LOADS_LIBRARY.search(text) or _SETS_LD_LIBRARY_PATH.search(text)
        ]


def read_sources(wheel: Wheel) -> Iterator[tuple[Place, bytes]]:
    """Yield the wheel's Python files and scripts."""
    for place, member in sorted(wheel.members.items()):
        entry = member.file.entry
        may_be_source = place.path.endswith((".py", ".sh")) or entry.mode & 0o111 or place.scheme == "scripts"
        if may_be_source and not member.elf and entry.size <= LARGEST_SOURCE:
            text = wheel.reader.read(entry)
            if place.path.endswith(".py") or text[:2] == b"#!":
                yield place, text


def _encode(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")
