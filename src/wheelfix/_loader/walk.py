"""The dynamic loader's walk: breadth-first, loading each file once and reusing a library by its name.

Resolving a wheel, diagnosing a file and planning a load check all go through it. They differ only in how they
find the file for a link.
"""

from collections.abc import Callable, Iterable
from typing import Generic, Protocol, TypeVar

from wheelfix._elf.facts import Elf, Link
from wheelfix._platforms.libc import Libc


class Loadable(Protocol):
    """A file that can be in a process."""

    @property
    def key(self) -> str:
        """Its identity. A file that is found under a second name is not loaded again."""

    @property
    def elf(self) -> Elf: ...


Mapped = TypeVar("Mapped", bound=Loadable)


class LinkMap(Generic[Mapped]):
    """The files of one process in the order of their loading, and the names that they answer to."""

    def __init__(self, libc: Libc) -> None:
        self._libc = libc
        self.files: dict[str, Mapped] = {}
        self._by_name: dict[str, Mapped] = {}

    def copy(self) -> "LinkMap[Mapped]":
        """Return a process with the same files, to which more can be added without changing this one."""
        other: LinkMap[Mapped] = LinkMap(self._libc)
        other.files, other._by_name = dict(self.files), dict(self._by_name)
        return other

    def named(self, name: str) -> Mapped | None:
        """Return the loaded file that the loader would reuse for this name, without a search."""
        return self._by_name.get(name)

    def add(self, file: Mapped, name: str | None = None) -> bool:
        """Enter a file that was asked for by `name`, or by its path. Return whether it is new to the process."""
        is_new = file.key not in self.files
        file = self.files.setdefault(file.key, file)
        # A name with $ORIGIN in it means another file for each user.
        if name and "$" not in name:
            self._by_name.setdefault(name, file)
        if is_new and file.elf.soname and self._libc.matches_sonames:
            self._by_name.setdefault(file.elf.soname, file)
        return is_new

    def walk(self, starts: Iterable[Mapped], find: Callable[[Mapped, Link], Mapped | None]) -> list[Mapped]:
        """Load all that these files need, and list them with the files that this added.

        `find` is called once for each link of each of those files. It returns the file to load, if any.
        """
        queue = list(starts)
        for file in queue:
            self.add(file)
        for user in queue:
            for link in user.elf.links:
                found = find(user, link)
                if found is not None and self.add(found, link.name):
                    queue.append(found)
        return queue
