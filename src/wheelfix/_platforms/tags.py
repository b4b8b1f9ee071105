"""Platform tags: their spellings, and the distributions that they reach."""

import re
from typing import NamedTuple

from wheelfix._platforms.tables import ceilings, rows, version_of

_LEGACY = {"manylinux1": 5, "manylinux2010": 12, "manylinux2014": 17}
_TAG = re.compile(r"(?:(manylinux_2|musllinux_1)_(\d{1,4})|(manylinux(?:1|2010|2014))|linux)_([a-z]\w*)")
_HEADLINE = ("RHEL", "Ubuntu", "Debian")


class Tag(NamedTuple):
    #: "glibc" or "musl", or None for linux_ARCH, which promises nothing.
    libc: str | None
    minor: int
    arch: str

    def __str__(self) -> str:
        prefix = {"glibc": f"manylinux_2_{self.minor}", "musl": f"musllinux_1_{self.minor}", None: "linux"}
        return f"{prefix[self.libc]}_{self.arch}"

    @property
    def spellings(self) -> list[str]:
        """The PEP 600 spelling, and the alias that pip before 20.3 needs."""
        had_alias = self.libc == "glibc" and any(tag.minor == self.minor for tag in ceilings(self.arch))
        aliases = [f"{name}_{self.arch}" for name, minor in _LEGACY.items() if had_alias and minor == self.minor]
        return [str(self), *aliases]

    def distributions(self, everything: bool = False) -> tuple[str, ...]:
        """The oldest release of each well-known distribution that takes this tag."""
        if self.libc != "glibc":
            return (f"systems with musl 1.{self.minor}",) if self.libc else ()
        oldest: dict[str, str] = {}
        for name, release, glibc in rows("distributions")[1:]:
            if version_of(glibc) >= (2, self.minor):
                oldest.setdefault(name, f"{name} {release}")
        names = [*_HEADLINE, *(name for name in oldest if everything and name not in _HEADLINE)]
        return tuple(oldest[name] for name in names if name in oldest)


def parse_tag(text: str) -> Tag | None:
    match = _TAG.fullmatch(text)
    if match is None:
        return None
    if match[1]:
        return Tag("glibc" if match[1] == "manylinux_2" else "musl", int(match[2]), match[4])
    return Tag("glibc", _LEGACY[match[3]], match[4]) if match[3] else Tag(None, 0, match[4])
