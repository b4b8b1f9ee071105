"""Look up the libraries of well-known distributions, which need not be installed."""

from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from wheelfix._platforms.tables import rows


class Known(NamedTuple):
    """A row of providers.tsv: a well-known distribution that ships a library."""

    #: Patterns for the names under which it is published.
    distributions: list[str]
    #: The library's folder under site-packages.
    folder: str
    #: Whether a second copy in one process is fatal.
    must_share: bool

    def is_called(self, distribution: str) -> bool:
        """Tell whether this row is for the distribution of that name."""
        return any(fnmatchcase(distribution, pattern) for pattern in self.distributions)


def _among(library: str, patterns: str) -> bool:
    # The literal start spares compiling most patterns.
    return any(library.startswith(p.partition("*")[0]) and fnmatchcase(library, p) for p in patterns.split())


def known(library: str) -> Iterator[Known]:
    """Yield the well-known distributions that ship this library."""
    for distributions, patterns, folder, must_share in rows("providers")[1:]:
        if _among(library, patterns):
            yield Known(distributions.split(), folder, must_share == "yes")


def must_share(library: str) -> bool:
    """Tell whether a second copy of this library in one process is fatal."""
    return any(row.must_share for row in known(library))


def loader_of(library: str, linked: Collection[str]) -> str | None:
    """Return the distribution that depends on this library, in the build that the `linked` libraries identify."""
    for distribution, signs, patterns in rows("companions")[1:]:
        if any(sign in linked for sign in signs.split()) and _among(library, patterns):
            return distribution
    return None
