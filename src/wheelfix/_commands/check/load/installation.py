"""Install a wheel in a temporary folder, where a loader finds only what a user's machine is sure to have."""

import itertools
import os
from collections.abc import Mapping, Sequence

from wheelfix._commands.check.load.disarm import disarm, flattened
from wheelfix._elf.arch import ARCHES
from wheelfix._elf.image import ElfError
from wheelfix._elf.stub import stub_library
from wheelfix._loader.graph import Binary, Graph
from wheelfix._loader.host import on_disk
from wheelfix._loader.installed import InstalledTree
from wheelfix._model.errors import BadWheelError
from wheelfix._model.findings import error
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
        needed = {link.name for binary in files.values() for link in binary.elf.links}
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
        """Create a stub that stands in for the interpreter and loads these libraries."""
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

        outside = {link.name for link in binary.elf.links if "/" in link.name and not stays_inside(link.name)}
        try:
            disarm(path, self._graph.libc, stays_inside, outside)
        except ElfError as cause:
            finding = error("broken-elf", f"{place} {cause}", file=str(place), remedy="rebuild the wheel")
            raise BadWheelError(finding) from cause
