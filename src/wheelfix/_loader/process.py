"""One process, built up file by file as the loader would, with the reason for every choice."""

import os
import re
import stat
from dataclasses import dataclass, field

from wheelfix._elf.arch import ARCHES
from wheelfix._elf.facts import Elf, read_elf
from wheelfix._elf.image import MAGIC, ElfError
from wheelfix._loader.graph import Step
from wheelfix._loader.search import Hit, Scope, Search
from wheelfix._model.errors import RefusedError
from wheelfix._model.findings import error
from wheelfix._platforms.tables import is_libc

ALREADY_LOADED, LOADER = Step("already loaded"), Step("the loader itself")


@dataclass(eq=False)
class Loaded:
    """A file in the process."""

    #: As the loader spells it.
    path: str
    real: str
    elf: Elf
    scope: Scope
    origin: str | None
    #: The link that first brought it in. None for the program, the loader and a file opened by its path.
    cause: "Link | None" = None
    links: "list[Link]" = field(default_factory=list)

    @property
    def chain(self) -> tuple[str, ...]:
        """The files through which it was loaded, ending with its own path."""
        chain, file = [self.path], self
        while file.cause:
            file = file.cause.user
            chain.append(file.path)
        return tuple(reversed(chain))


@dataclass(eq=False)
class Link:
    """One file's need of one library."""

    user: Loaded
    name: str
    optional: bool = False
    target: Loaded | None = None
    step: Step | None = None
    #: Why the file that the search came to could not be loaded.
    problem: str | None = None


class Process:
    def __init__(self, search: Search, program: Elf) -> None:
        self.search, self.files = search, list[Loaded]()
        self._by_name: dict[str, Loaded] = {}
        known = ARCHES.get(search.arch)
        self.loader_path = program.interpreter or (known.loader(search.libc) if known else "")
        found = search.host.library(self.loader_path, search.arch) if self.loader_path else None
        self.loader = Loaded(found.path, found.real, found.elf, Scope(), None) if found and found.elf else None
        if self.loader:
            self._register(self.loader)

    def open(self, path: str, real: str, elf: Elf, origin: str | None, program: Loaded | None = None) -> Loaded:
        """Start a program or, given the `program`, dlopen a file. That inherits no RPATH but the program's."""
        file = self._place(path, real, elf, origin, program)
        self._walk([file])
        return file

    def start(self, real: str, elf: Elf, preload: str) -> Loaded:
        """Run a program on this machine, after the libraries in LD_PRELOAD and in /etc/ld.so.preload."""
        program = self._place(real, real, elf, os.path.dirname(real), None)
        listed = os.fsdecode(self.search.host.read("/etc/ld.so.preload")) if self.search.libc == "glibc" else ""
        for rule, names in (("LD_PRELOAD", preload), ("/etc/ld.so.preload", listed)):
            for name in filter(None, re.split(r"[:\s]", names)):
                # The loader passes over one that it cannot load.
                link = Link(program, name, optional=True)
                if self._resolve(link):
                    link.step = Step(rule, link.step.directory if link.step else "")
                    program.links.append(link)
        self._walk([program, *(link.target for link in program.links if link.target)])
        return program

    def copies(self, link: Link) -> list[Hit]:
        """Every file of that name on the user's search path, in the loader's order."""
        return list(self.search.hits(link.name, link.user.scope, link.user.origin))

    def _walk(self, queue: list[Loaded]) -> None:
        for file in queue:
            for needed in file.elf.links:
                link = Link(file, needed.name, needed.optional)
                file.links.append(link)
                if fresh := self._resolve(link):
                    queue.append(fresh)

    def _resolve(self, link: Link) -> Loaded | None:
        """Fill the link in. Returns its file, if that is new to the process."""
        is_musl = self.search.libc == "musl" and link.name != "libc.so.6" and is_libc(link.name)
        known = self.loader if is_musl else self._by_name.get(link.name)
        if known:
            link.target, link.step = known, LOADER if known is self.loader else ALREADY_LOADED
            return None
        hit = self.search.find(link.name, link.user.scope, link.user.origin)
        if hit is None:
            return None
        (path, real, elf, problem), link.step = hit
        if elf is None:
            link.problem = f"{path} {problem}"
            return None
        known = next((file for file in self.files if file.real == real), None)
        link.target = known or self._place(path, real, elf, os.path.dirname(path), link.user)
        if "$" not in link.name:
            self._by_name[link.name] = link.target
        if known:
            return None
        link.target.cause = link
        return link.target

    def _place(self, path: str, real: str, elf: Elf, origin: str | None, parent: Loaded | None) -> Loaded:
        file = Loaded(path, real, elf, self.search.scope(elf, path, origin, parent.scope if parent else None), origin)
        self._register(file)
        return file

    def _register(self, file: Loaded) -> None:
        self.files.append(file)
        # musl knows a library only by the name that it was searched for.
        if file.elf.soname and self.search.libc == "glibc":
            self._by_name.setdefault(file.elf.soname, file)


def family(*starts: Loaded) -> list[Loaded]:
    """These files and all that they need, breadth-first: the order in which symbols are looked up."""
    order = list(starts)
    seen = set(order)
    for file in order:
        for link in file.links:
            if link.target and link.target not in seen:
                seen.add(link.target)
                order.append(link.target)
    return order


def read_binary(path: str, real: str) -> Elf:
    """The facts of the file that the user calls `path`, or a refusal that says what it is instead."""
    remedy = "give a shared library or a program"
    try:
        if not stat.S_ISREG(os.stat(real).st_mode):
            raise RefusedError(error("not-a-binary", f"{path} is not a regular file", file=path, remedy=remedy))
        with open(real, "rb") as file:
            start = file.read(len(MAGIC))
        elf = read_elf(real) if start == MAGIC else None
    except OSError as cause:
        message = f"cannot read {path}: {cause.strerror}"
        raise RefusedError(error("unreadable", message, file=path, remedy="check the path")) from cause
    except ElfError as cause:
        raise RefusedError(error("broken-elf", f"{path} {cause}", file=path, remedy="install it again")) from cause
    if elf is None:
        what = "ELF, but neither a shared library nor a program" if start == MAGIC else "not an ELF file"
        remedy = "`wheelfix check` and `wheelfix show` take wheels" if path.endswith(".whl") else remedy
        raise RefusedError(error("not-a-binary", f"{path} is {what}", file=path, remedy=remedy))
    return elf
