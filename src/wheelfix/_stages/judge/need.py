"""The record of one need. needs.py and unversioned.py find them."""

from typing import NamedTuple


class Need(NamedTuple):
    """One thing that a file needs from the system."""

    key: str
    #: The finding's code, should this need stand in a tag's way.
    code: str
    #: The oldest libc minor version that meets it, or None where no tag does.
    minor: int | None
    #: Completes "FILE needs ...".
    what: str
    library: str | None = None
    version: str | None = None
    symbols: tuple[str, ...] = ()
    #: The way out, where the need has one of its own.
    remedy: str | None = None

    def blocks(self, minor: int) -> bool:
        """Tell whether this need rules out the tag of that libc minor version."""
        return self.minor is None or self.minor > minor
