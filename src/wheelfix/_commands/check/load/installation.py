"""Install a wheel in a temporary folder, with only the files that a real loader would find on a user's machine."""

import itertools
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from wheelfix._commands.check.load.disarm import disarm, flattened
from wheelfix._commands.check.load.system import System
from wheelfix._commands.check.preloads import Preloads
from wheelfix._elf.arch import ARCHES
from wheelfix._elf.facts import NeededEntry
from wheelfix._elf.image import ElfError
from wheelfix._elf.stub import stub_library
from wheelfix._loader.graph import Binary, Graph, LibrarySource
from wheelfix._loader.host import on_disk
from wheelfix._loader.installed import InstalledTree
from wheelfix._loader.process import LinkMap, Loaded
from wheelfix._model.codes import Code
from wheelfix._model.errors import BadWheelError
from wheelfix._model.findings import error
from wheelfix._platforms.libc import GLIBC, MUSL
from wheelfix._platforms.libraries import LOADED_BY_PYTHON, is_libc
from wheelfix._runtime.scratch import writing
from wheelfix._runtime.workers import Workers
from wheelfix._wheel.layout import folders_of
from wheelfix._wheel.places import Place
from wheelfix._wheel.wheel import Wheel


class Installation:
    """A temporary installation of a wheel's binaries, none of which can run.

    Paths are relative to `folder`, so that a colon or a dollar sign in TMPDIR means nothing to a loader.
    """

    def __init__(self, wheel: Wheel, graph: Graph, workers: Workers) -> None:
        self._wheel, self._graph, self._numbers = wheel, graph, itertools.count()
        self._installed: InstalledTree[None] = InstalledTree({}, wheel.members, wheel.name.python_folder)
        self.folder = os.path.realpath(wheel.scratch.path())
        files = {self.path(binary.place): binary for binary in graph.shipped() if binary.place}
        self._binaries = {self.real(path): binary for path, binary in files.items()}
        needed = {entry.name for binary in files.values() for entry in binary.elf.needed}
        with writing(self.folder):
            # `..` in a search path passes only through folders that exist.
            for folder in folders_of(map(self.path, wheel.members)):
                os.makedirs(os.path.join(self.folder, folder), exist_ok=True)
        for place in wheel.members.keys() - wheel.binaries.keys():
            if place.name in needed:
                # A linker script or a flattened symlink stops the loader's search, whatever it holds.
                self._write(self.path(place), b"This member of the wheel is no shared library.\n" * 4)
        workers.map(self._install, list(files.values()), lambda binary: binary.elf.size)

    def path(self, place: Place) -> str:
        """Return a member's installed path, relative to `folder`."""
        return on_disk(f"./prefix{place.in_venv(self._wheel.name.python_folder)}")

    def real(self, path: str) -> str:
        """Resolve a path that is relative to `folder`."""
        return os.path.realpath(os.path.join(self.folder, path))

    def binary(self, path: str) -> Binary | None:
        """Return the wheel's binary at a path that the loader printed."""
        return self._binaries.get(self.real(path))

    def libraries(self, files: Mapping[str, str | None]) -> str:
        """Create a folder with a symlink to each of these files, and an empty library for each None."""
        folder = f"./system{next(self._numbers)}"
        with writing(self.folder):
            os.mkdir(os.path.join(self.folder, folder))
            for name, file in files.items():
                if file:
                    os.symlink(file, os.path.join(self.folder, folder, on_disk(name)))
                else:
                    self._write(f"{folder}/{flattened(name)}", stub_library(ARCHES[self._graph.arch]))
        return folder

    def opener(self, names: Sequence[str]) -> str:
        """Create a stub that takes the interpreter's place, with these DT_NEEDED entries."""
        path = f"./python{next(self._numbers)}"
        self._write(path, stub_library(ARCHES[self._graph.arch], names))
        return path

    def _write(self, path: str, data: bytes) -> None:
        with writing(self.folder), open(os.path.join(self.folder, on_disk(path)), "wb") as file:
            file.write(data)

    def _install(self, binary: Binary) -> None:
        place = binary.place
        assert place is not None
        path = self._wheel.extract(self._wheel.members[place], os.path.join(self.folder, self.path(place)))

        def stays_inside(entry: str) -> bool:
            return self._installed.follow(entry, place) is not None

        outside = {entry.name for entry in binary.elf.needed if "/" in entry.name and not stays_inside(entry.name)}
        try:
            disarm(path, self._graph.libc, stays_inside, outside)
        except ElfError as cause:
            finding = error(Code.BROKEN_ELF, f"{place} {cause}", file=str(place), remedy="rebuild the wheel")
            raise BadWheelError(finding) from cause


class LoadPlan(NamedTuple):
    """One process of the load check."""

    entry_point: Binary
    #: What the interpreter's stub loads, ending with the entry point. Empty for a program.
    opened: list[str]
    #: The wheel's folders that its own code takes libraries from, although no search path leads there.
    folders: list[str]
    #: The file for each library from outside the wheel, or None where an empty stub replaces it.
    outside: dict[str, str | None]
    #: The system libraries that this system lacks.
    lacking: list[str]
    #: The optional libraries that are stubbed, and so must not excuse an unbound symbol.
    optional: list[str]


def plan_load(
    entry_point: Binary, graph: Graph, preloads: Preloads, system: System, installation: Installation
) -> LoadPlan:
    """Collect the files for one entry point's process.

    The walk follows the loader's order, since the first file to ask for a name decides where it comes from.
    """
    plan = LoadPlan(entry_point, [], [], {}, [], [])
    process: LinkMap[Binary | Loaded] = LinkMap(graph.libc)

    def from_system(name: str, dependent: Loaded | None) -> Loaded | None:
        if name == os.path.basename(system.loader.path) or (graph.libc is MUSL and is_libc(name)):
            return None
        found = system.library(name, dependent)
        plan.outside[name] = found.real if found else None
        if found is None:
            plan.lacking.append(name)
        return found

    def find(dependent: Binary | Loaded, entry: NeededEntry) -> Binary | Loaded | None:
        if isinstance(dependent, Loaded) and entry.name in plan.optional:
            # A system library needs the real one, as libX11 does libxcb.
            plan.optional.remove(entry.name)
        elif process.named(entry.name) or entry.name in plan.outside:
            return None
        if isinstance(dependent, Loaded):
            return from_system(entry.name, dependent)
        edge = next(edge for edge in graph.edges[dependent.key] if edge.name == entry.name)
        if edge.kind is LibrarySource.SYSTEM and "/" not in edge.name:
            return from_system(edge.name, None)
        target = graph.binaries[edge.target] if edge.target else None
        if target and not edge.is_unreachable:
            return target
        if target and target.place and preloads.evidence(dependent, edge):
            plan.folders.append(os.path.dirname(installation.path(target.place)))
            return target
        plan.outside[edge.name] = None
        if edge.optional:
            plan.optional.append(edge.name)
        return None

    starts: list[Binary | Loaded] = [entry_point]
    if not entry_point.elf.is_program:
        plan.opened.extend(name for name in LOADED_BY_PYTHON if graph.libc is GLIBC and system.library(name))
        own = [*_opened_first(entry_point, graph, preloads), entry_point]
        starts = [*filter(None, (from_system(name, None) for name in plan.opened)), *own]
        plan.opened.extend(installation.path(binary.place) for binary in own if binary.place)
    process.walk(starts, find)
    return plan


def _opened_first(entry_point: Binary, graph: Graph, preloads: Preloads) -> list[Binary]:
    """List the libraries that the wheel's code opens beforehand, under a file name that no search would find."""
    edges = (
        (graph.binaries[key], edge) for key in reversed(graph.reach([entry_point.key])) for edge in graph.edges[key]
    )
    unreachable = (
        (dependent, edge, graph.binaries[edge.target])
        for dependent, edge in edges
        if edge.target and edge.is_unreachable
    )
    return [
        target
        for dependent, edge, target in unreachable
        if target.place and target.place.name != edge.name and preloads.evidence(dependent, edge)
    ]
