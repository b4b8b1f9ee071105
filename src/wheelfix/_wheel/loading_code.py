"""What a wheel's Python files and scripts do to load its libraries, as far as their text shows."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from wheelfix._wheel.places import Place
from wheelfix._wheel.wheel import Wheel

_OPENS = re.compile(rb"CDLL|LoadLibrary|dlopen|RTLD_GLOBAL")
_SETS_PATH = re.compile(rb"""LD_LIBRARY_PATH(?:=|["']\] *=(?!=)|["']:)""")
_LARGEST_SOURCE = 4 << 20


def _bytes(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


class LoadingCode:
    """Reads the sources when it is first asked something, since few wheels give cause to."""

    def __init__(self, wheel: Wheel) -> None:
        self._wheel = wheel

    def openers(self, library: Place) -> Iterator[Place]:
        """Yield the sources that open libraries, and name this one."""
        stem = re.escape(_bytes(re.sub(r"\.so(\.\d+)*$", "", library.name)))
        return (place for place, text in self._sources if _OPENS.search(text) and re.search(stem + rb"\b", text))

    @property
    def opens_globally(self) -> bool:
        """Whether some source uses RTLD_GLOBAL."""
        return any(b"RTLD_GLOBAL" in text for _, text in self._sources)

    def launcher(self, programs: Sequence[Place]) -> Place | None:
        """Find a source that names one of these programs, and sets LD_LIBRARY_PATH."""
        setters = ((place, text) for place, text in (self._sources if programs else ()) if _SETS_PATH.search(text))
        return next((place for place, text in setters if any(_bytes(p.name) in text for p in programs)), None)

    @cached_property
    def _sources(self) -> list[tuple[Place, bytes]]:
        """The Python files and scripts that open libraries or set LD_LIBRARY_PATH."""
        sources = []
        for place, member in sorted(self._wheel.members.items()):
            entry = member.file.entry
            may_be_source = place.path.endswith((".py", ".sh")) or entry.mode & 0o111 or place.scheme == "scripts"
            if may_be_source and not member.elf and entry.size <= _LARGEST_SOURCE:
                text = self._wheel.reader.read(entry)
                is_source = place.path.endswith(".py") or text[:2] == b"#!"
                if is_source and (_OPENS.search(text) or _SETS_PATH.search(text)):
                    sources.append((place, text))
        return sources
