"""Simulate a process: the dynamic loader's breadth-first walk, with the reason for every choice.

Resolving a wheel, diagnosing a file and planning a load check all use `LinkMap.walk`. They differ only in how they
find the file for a DT_NEEDED entry.
"""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from wheelfix._elf.facts import Elf, NeededEntry
from wheelfix._loader.search import Search, SearchResult, SearchScope
from wheelfix._loader.steps import ALREADY_LOADED, SearchRule, Step
from wheelfix._platforms.libc import MUSL, Libc
from wheelfix._platforms.libraries import is_libc


class Loadable(Protocol):
    """A file that can be in a process."""

    @property
    def key(self) -> str:
        """Its identity. A file that is found under a second name is not loaded again."""

    @property
    def elf(self) -> Elf: ...


Mapped = TypeVar("Mapped", bound=Loadable)


class LinkMap(Generic[Mapped]):
    """The files of one process in load order, and the names by which the loader reuses them."""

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
        """Add a file that was requested as `name`, or by its path. Return whether it is new to the process."""
        is_new = file.key not in self.files
        file = self.files.setdefault(file.key, file)
        # A name with $ORIGIN in it means a different file for each dependent.
        if name and "$" not in name:
            self._by_name.setdefault(name, file)
        if is_new and file.elf.soname and self._libc.matches_sonames:
            self._by_name.setdefault(file.elf.soname, file)
        return is_new

    def walk(self, starts: Iterable[Mapped], find: Callable[[Mapped, NeededEntry], Mapped | None]) -> list[Mapped]:
        """Load these files and their dependencies, breadth-first. Return them and the files that this added.

        `find` is called once for each DT_NEEDED entry of each of those files. It returns the file to load, if any.
        """
        queue = list(starts)
        for file in queue:
            self.add(file)
        for dependent in queue:
            for entry in dependent.elf.needed:
                found = find(dependent, entry)
                if found is not None and self.add(found, entry.name):
                    queue.append(found)
        return queue


@dataclass(eq=False)
class Loaded:
    """A file of this machine or a sysroot, in a process."""

    #: The path at which the loader found it.
    path: str
    #: On our disk, with symlinks resolved.
    real: str
    elf: Elf
    scope: SearchScope
    origin: str | None
    #: The DT_NEEDED entry that first loaded it. None for the program, the loader and a file opened by its path.
    cause: "Dependency | None" = None
    needed: "list[Dependency]" = field(default_factory=list)

    @property
    def key(self) -> str:
        return self.real

    @property
    def chain(self) -> tuple[str, ...]:
        """The files through which it was loaded, ending with its own path."""
        chain, file = [self.path], self
        while file.cause:
            file = file.cause.dependent
            chain.append(file.path)
        return tuple(reversed(chain))


@dataclass(eq=False)
class Dependency:
    """One DT_NEEDED entry of a loaded file, and how it was resolved."""

    dependent: Loaded
    name: str
    optional: bool = False
    target: Loaded | None = None
    step: Step | None = None
    #: Why the file that the search found could not be loaded.
    problem: str | None = None


class Process:
    """A simulated process on this machine or in a sysroot, with the reason for each file in it."""

    def __init__(self, search: Search, program: Elf) -> None:
        self.search = search
        self._map: LinkMap[Loaded] = LinkMap(search.libc)
        self.loader_path = program.interpreter or search.libc.loaders.get(search.arch, "")
        found = search.host.library(self.loader_path, search.arch) if self.loader_path else None
        self.loader = Loaded(found.path, found.real, found.elf, SearchScope(), None) if found and found.elf else None
        if self.loader:
            self._map.add(self.loader)

    @property
    def files(self) -> list[Loaded]:
        return list(self._map.files.values())

    def open(self, path: str, real: str, elf: Elf, origin: str | None, program: Loaded | None = None) -> Loaded:
        """Load a program or, given the `program`, dlopen a file, which inherits only the program's RPATH."""
        file = self._file(path, real, elf, origin, program)
        self._map.walk([file], self._find)
        return file

    def start(self, real: str, elf: Elf, preload: str) -> Loaded:
        """Load a program with the libraries in LD_PRELOAD and /etc/ld.so.preload."""
        program = self._file(real, real, elf, os.path.dirname(real), None)
        self._map.add(program)
        listed = ""
        if self.search.libc.has_cache:
            listed = os.fsdecode(self.search.host.read("/etc/ld.so.preload", skip_forbidden=True))
        preloaded = []
        for rule, names in ((SearchRule.LD_PRELOAD, preload), (SearchRule.PRELOAD_FILE, listed)):
            for name in filter(None, re.split(r"[:\s]", names)):
                # The loader skips a preload that it cannot load.
                dependency = Dependency(program, name, optional=True)
                if (found := self._resolve(dependency)) and self._map.add(found, name):
                    dependency.step = Step(rule, dependency.step.directory if dependency.step else "")
                    program.needed.append(dependency)
                    preloaded.append(found)
        self._map.walk([program, *preloaded], self._find)
        return program

    def copies(self, needed: Dependency) -> list[SearchResult]:
        """List every file of that name on the dependent's search path, in the loader's order."""
        return list(self.search.hits(needed.name, needed.dependent.scope, needed.dependent.origin))

    def _find(self, dependent: Loaded, entry: NeededEntry) -> Loaded | None:
        dependent.needed.append(Dependency(dependent, entry.name, entry.optional))
        return self._resolve(dependent.needed[-1])

    def _resolve(self, needed: Dependency) -> Loaded | None:
        """Fill the dependency in, and return its file."""
        is_loader = self.search.libc is MUSL and needed.name != "libc.so.6" and is_libc(needed.name)
        if known := self.loader if is_loader else self._map.named(needed.name):
            needed.target, needed.step = known, Step(SearchRule.LOADER) if known is self.loader else ALREADY_LOADED
        elif hit := self.search.find(needed.name, needed.dependent.scope, needed.dependent.origin):
            (path, real, elf, problem), needed.step = hit
            if elf is None:
                needed.problem = f"{path} {problem}"
            elif real in self._map.files:
                needed.target = self._map.files[real]
            else:
                needed.target = self._file(path, real, elf, os.path.dirname(path), needed.dependent)
                needed.target.cause = needed
        return needed.target

    def _file(self, path: str, real: str, elf: Elf, origin: str | None, parent: Loaded | None) -> Loaded:
        return Loaded(path, real, elf, self.search.scope(elf, path, origin, parent.scope if parent else None), origin)


def lookup_scope(*starts: Loaded) -> list[Loaded]:
    """List these files and their dependencies, breadth-first: the order in which symbols are looked up."""
    order = list(starts)
    seen = set(order)
    for file in order:
        for needed in file.needed:
            if needed.target and needed.target not in seen:
                seen.add(needed.target)
                order.append(needed.target)
    return order
