"""Simulate a process: the dynamic loader's breadth-first walk, with the reason for every choice.

Resolving a wheel, diagnosing a file and planning a load check all go through it. They differ only in how they
find the file for a link.
"""

import os
import re
import stat
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from wheelfix._elf.facts import Elf, NeededEntry, read_elf
from wheelfix._elf.image import MAGIC, ElfError
from wheelfix._loader.search import Search, SearchResult, SearchScope
from wheelfix._loader.steps import ALREADY_LOADED, SearchRule, Step
from wheelfix._model.codes import Code
from wheelfix._model.errors import RefusedError
from wheelfix._model.findings import error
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

    def walk(self, starts: Iterable[Mapped], find: Callable[[Mapped, NeededEntry], Mapped | None]) -> list[Mapped]:
        """Load all that these files need, and list them with the files that this added.

        `find` is called once for each link of each of those files. It returns the file to load, if any.
        """
        queue = list(starts)
        for file in queue:
            self.add(file)
        for dependent in queue:
            for link in dependent.elf.needed:
                found = find(dependent, link)
                if found is not None and self.add(found, link.name):
                    queue.append(found)
        return queue


@dataclass(eq=False)
class Loaded:
    """A file in the process."""

    #: As the loader spells it.
    path: str
    real: str
    elf: Elf
    scope: SearchScope
    origin: str | None
    #: The link that first brought it in. None for the program, the loader and a file opened by its path.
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
    """One link of a loaded file, and how it was resolved."""

    dependent: Loaded
    name: str
    optional: bool = False
    target: Loaded | None = None
    step: Step | None = None
    #: Why the file that the search came to could not be loaded.
    problem: str | None = None


class Process:
    """A process on a host, with the reason for each file in it."""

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
                # The loader passes over one that it cannot load.
                dependency = Dependency(program, name, optional=True)
                if (found := self._resolve(dependency)) and self._map.add(found, name):
                    dependency.step = Step(rule, dependency.step.directory if dependency.step else "")
                    program.needed.append(dependency)
                    preloaded.append(found)
        self._map.walk([program, *preloaded], self._find)
        return program

    def copies(self, link: Dependency) -> list[SearchResult]:
        """List every file of that name on the user's search path, in the loader's order."""
        return list(self.search.hits(link.name, link.dependent.scope, link.dependent.origin))

    def _find(self, dependent: Loaded, link: NeededEntry) -> Loaded | None:
        dependent.needed.append(Dependency(dependent, link.name, link.optional))
        return self._resolve(dependent.needed[-1])

    def _resolve(self, link: Dependency) -> Loaded | None:
        """Fill the dependency in, and return its file."""
        is_loader = self.search.libc is MUSL and link.name != "libc.so.6" and is_libc(link.name)
        if known := self.loader if is_loader else self._map.named(link.name):
            link.target, link.step = known, Step(SearchRule.LOADER) if known is self.loader else ALREADY_LOADED
        elif hit := self.search.find(link.name, link.dependent.scope, link.dependent.origin):
            (path, real, elf, problem), link.step = hit
            if elf is None:
                link.problem = f"{path} {problem}"
            elif real in self._map.files:
                link.target = self._map.files[real]
            else:
                link.target = self._file(path, real, elf, os.path.dirname(path), link.dependent)
                link.target.cause = link
        return link.target

    def _file(self, path: str, real: str, elf: Elf, origin: str | None, parent: Loaded | None) -> Loaded:
        return Loaded(path, real, elf, self.search.scope(elf, path, origin, parent.scope if parent else None), origin)


def lookup_scope(*starts: Loaded) -> list[Loaded]:
    """List these files and all that they need, breadth-first: the order in which symbols are looked up."""
    order = list(starts)
    seen = set(order)
    for file in order:
        for link in file.needed:
            if link.target and link.target not in seen:
                seen.add(link.target)
                order.append(link.target)
    return order


def read_binary(path: str, real: str) -> Elf:
    """Read the binary that the user calls `path`, or raise a refusal that says what the file is instead."""
    remedy = "give a shared library or a program"
    try:
        if not stat.S_ISREG(os.stat(real).st_mode):
            raise RefusedError(error(Code.NOT_A_BINARY, f"{path} is not a regular file", file=path, remedy=remedy))
        with open(real, "rb") as file:
            start = file.read(len(MAGIC))
        elf = read_elf(real) if start == MAGIC else None
    except OSError as cause:
        message = f"cannot read {path}: {cause.strerror}"
        raise RefusedError(error(Code.UNREADABLE, message, file=path, remedy="check the path")) from cause
    except ElfError as cause:
        raise RefusedError(error(Code.BROKEN_ELF, f"{path} {cause}", file=path, remedy="install it again")) from cause
    if elf is None:
        what = "ELF, but neither a shared library nor a program" if start == MAGIC else "not an ELF file"
        remedy = "`wheelfix check` and `wheelfix show` take wheels" if path.endswith(".whl") else remedy
        raise RefusedError(error(Code.NOT_A_BINARY, f"{path} is {what}", file=path, remedy=remedy))
    return elf
