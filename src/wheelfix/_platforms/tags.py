"""Platform tags: their spellings, and the Linux distributions that accept them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from wheelfix._platforms.libc import GLIBC, MUSL, Libc
from wheelfix._platforms.tables import rows, version_of

_LEGACY = {"manylinux1": 5, "manylinux2010": 12, "manylinux2014": 17}
_TAG = re.compile(r"(?:(manylinux_2|musllinux_1)_(\d{1,4})|(manylinux(?:1|2010|2014))|linux)_([a-z]\w*)")
_WELL_KNOWN_DISTRIBUTIONS = ("RHEL", "Ubuntu", "Debian")


class Tag(NamedTuple):
    """A Linux platform tag."""

    #: None for linux_ARCH, which promises nothing.
    libc: Libc | None
    minor: int
    arch: str

    def __str__(self) -> str:
        prefix = f"{self.libc.tag_family}_{self.libc.major}_{self.minor}" if self.libc else "linux"
        return f"{prefix}_{self.arch}"

    @property
    def spellings(self) -> list[str]:
        """The PEP 600 spelling, and the alias that pip before 20.3 needs."""
        had_alias = self.libc is GLIBC and self.minor in GLIBC.minors(self.arch)
        aliases = [f"{name}_{self.arch}" for name, minor in _LEGACY.items() if had_alias and minor == self.minor]
        return [str(self), *aliases]

    def distributions(self, everything: bool = False) -> tuple[str, ...]:
        """List the oldest release of each well-known distribution that accepts this tag."""
        if self.libc is not GLIBC:
            return (f"systems with {self.libc.release(self.minor)}",) if self.libc else ()
        oldest: dict[str, str] = {}
        for name, release, glibc in rows("distributions")[1:]:
            if version_of(glibc) >= (2, self.minor):
                oldest.setdefault(name, f"{name} {release}")
        names = [
            *_WELL_KNOWN_DISTRIBUTIONS,
            *(name for name in oldest if everything and name not in _WELL_KNOWN_DISTRIBUTIONS),
        ]
        return tuple(oldest[name] for name in names if name in oldest)


def parse_tag(text: str) -> Tag | None:
    """Parse a Linux platform tag or its legacy alias. Return None for any other text."""
    match = _TAG.fullmatch(text)
    if match is None:
        return None
    if match[1]:
        return Tag(GLIBC if match[1] == "manylinux_2" else MUSL, int(match[2]), match[4])
    return Tag(GLIBC, _LEGACY[match[3]], match[4]) if match[3] else Tag(None, 0, match[4])


def linux_tags(platforms: Iterable[str]) -> list[Tag]:
    """Parse the Linux tags among a wheel's platforms. A tag and its legacy alias count once."""
    return [tag for tag in dict.fromkeys(map(parse_tag, platforms)) if tag]


def best_tag(platforms: Iterable[str]) -> Tag | None:
    """Return the tag with the oldest libc, preferring glibc to musl and either to linux_ARCH."""
    return min(linux_tags(platforms), key=lambda tag: ((GLIBC, MUSL, None).index(tag.libc), tag.minor), default=None)
