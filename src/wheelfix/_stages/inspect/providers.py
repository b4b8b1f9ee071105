"""Find the libraries of providers that each binary loads, and the Python files that run before it."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from wheelfix._elf.facts import Elf
from wheelfix._loader.graph import Binary, Graph, Provider
from wheelfix._loader.host import Host
from wheelfix._loader.search import after_origin
from wheelfix._provenance.environment import Distributions
from wheelfix._stages.resolve.binding import entry_points
from wheelfix._stages.resolve.known_providers import known_providers
from wheelfix._wheel.contents import is_extension
from wheelfix._wheel.loading_code import LARGEST_SOURCE, read_sources
from wheelfix._wheel.places import Place
from wheelfix._wheel.provider_loading import SharedLibrary
from wheelfix._wheel.python_source import PythonSource, parse_source
from wheelfix._wheel.wheel import Wheel

#: Every distribution of an old-style namespace package installs the same __init__.py, so an edit would not last.
_DECLARES_NAMESPACE = re.compile(rb"extend_path|declare_namespace")


class SharingBinary(NamedTuple):
    """An extension module, or a library that Python code opens, which needs providers' libraries."""

    binary: Binary
    #: Each comes after those that it is known to need.
    libraries: tuple[SharedLibrary, ...]
    #: The Python files that run before it is loaded. One that cannot be parsed has None.
    loaders: Mapping[Place, PythonSource | None]
    #: Whether it is an extension module that users can import without running any of those.
    is_imported_directly: bool
    #: The .pyi file beside such a module, if it has one.
    type_stub: bytes | None


def find_sharing_binaries(wheel: Wheel, graph: Graph) -> list[SharingBinary]:
    """List the binaries that Python loads, and that need a provider's library. No source is read unless one does."""
    if not any(edge.provider for binary in graph.shipped() for edge in graph.edges[binary.key]):
        return []
    closure, files, found = _ProviderClosure(graph), _LoadingFiles(wheel), []
    for binary in (one for one in entry_points(graph) if not one.elf.is_program):
        edges = [edge for key in graph.reach([binary.key]) for edge in graph.edges[key]]
        # Linkers want a library before those that it needs, so the reverse is the best guess at an order.
        shared = [one for edge in edges[::-1] if edge.provider for one in closure.of(edge.library, edge.provider)]
        if shared:
            places, is_direct = files.before(binary)
            loaders = {place: files.parsed(place) for place in places}
            stub = _type_stub(wheel, binary.place) if is_direct and binary.place else None
            found.append(SharingBinary(binary, distinct(shared), loaders, is_direct, stub))
    return found


def _type_stub(wheel: Wheel, module: Place) -> bytes | None:
    path = f"{module.path.removesuffix(module.name)}{module.name.partition('.')[0]}.pyi"
    member = wheel.members.get(module._replace(path=path))
    return wheel.reader.read(member.file.entry) if member and member.file.entry.size <= LARGEST_SOURCE else None


def distinct(libraries: Sequence[SharedLibrary]) -> tuple[SharedLibrary, ...]:
    """Keep the first library of each name."""
    first: dict[str, SharedLibrary] = {}
    for library in libraries:
        first.setdefault(library.name, library)
    return tuple(first.values())


class _ProviderClosure:
    """Follows a provider's library to those that it needs of further distributions, which may be elsewhere again."""

    def __init__(self, graph: Graph) -> None:
        self._arch, self._libc, self._machine, self._installed = graph.arch, graph.libc, Host(), Distributions(list)
        self._known: dict[tuple[str, str | None], list[SharedLibrary]] = {}

    def of(self, name: str, provider: Provider) -> list[SharedLibrary]:
        """List what must be loaded for this library, ending with itself."""
        if (name, provider.path) not in self._known:
            folders = tuple(posixpath.normpath(folder.strip("/")) for folder in provider.directories)
            library = SharedLibrary(name, folders, str(provider))
            if provider.path and provider.elf:
                site = os.path.dirname(provider.path).removesuffix(f"/{folders[0]}")
                further = self._needed_by(library, provider.path, provider.elf, site, {name})
            else:
                further = _needed_by_table(library)
            self._known[name, provider.path] = [*further, library]
        return self._known[name, provider.path]

    def _needed_by(self, top: SharedLibrary, path: str, elf: Elf, site: str, seen: set[str]) -> Iterator[SharedLibrary]:
        """Yield the dependencies of the file at `path`, apart from those that it reaches in its own distribution."""
        folder = os.path.relpath(os.path.dirname(path), site)
        own = [posixpath.normpath(folder + rest) for rest in map(after_origin, elf.search_path) if rest is not None]
        for name in (entry.name for entry in elf.needed if "/" not in entry.name and not entry.optional):
            if name in seen or self._libc.claims(name) or self._libc.first_allowing(self._arch, name) is not None:
                continue
            seen.add(name)
            # A file without a search path inherits the RPATH that the repair gives to the wheel's.
            for where in (*own, *top.folders):
                file = os.path.join(site, where, name)
                if (candidate := self._machine.library(file, self._arch)) and candidate.elf:
                    yield from self._needed_by(top, file, candidate.elf, site, seen)
                    owner = self._owner(file)
                    if where not in own or owner != self._owner(path):
                        yield SharedLibrary(name, (where,), owner or top.provider)
                    break
            else:
                # The build's environment may be split too.
                outside = [where for where in own if not os.path.isdir(os.path.join(site, where))]
                if folders := (*outside, *(row.folder for row in known_providers(name))):
                    yield SharedLibrary(name, tuple(dict.fromkeys(folders)), f"the dependencies of {top.provider}")

    def _owner(self, path: str) -> str | None:
        owner = self._installed.owner_of(path)
        return owner.name if owner else None


def _needed_by_table(library: SharedLibrary) -> Iterator[SharedLibrary]:
    for row in (row for row in known_providers(library.name) if row.folder in library.folders):
        for name in row.needs:
            folders = tuple(dict.fromkeys(other.folder for other in known_providers(name)))
            yield SharedLibrary(name, folders, f"the dependencies of {library.provider}")


class _LoadingFiles:
    """Chooses among the wheel's Python files, and parses each at most once."""

    def __init__(self, wheel: Wheel) -> None:
        self._wheel = wheel
        self._parsed: dict[Place, PythonSource | None] = {}

    def before(self, binary: Binary) -> tuple[list[Place], bool]:
        """Return the files that run before a binary is loaded, and whether an import can pass them by."""
        place = binary.place if binary.place and binary.place.in_site_packages else None
        stem = (place.name if place else binary.label).partition(".")[0]
        is_module = place is not None and is_extension(place, binary.elf)
        folders = place.path.split("/")[:-1] if place else []
        parents = ["/".join(folders[:length]) for length in range(1, len(folders) + 1)]
        # A module waits for the nearest package. A library may be in one that is never imported.
        for package in [*parents[::-1], "/".join([*folders, stem])] if is_module else parents:
            if init := self._init_of(package):
                return [init], False
        word = re.compile(rb"(?<!\w)(?:lib)?%s(?!\w)" % re.escape(os.fsencode(stem.removeprefix("lib"))))
        naming = [file for file, text in self._sources.values() if word.search(text) and not file.is_test_data]
        # A private module, as SWIG and cffi make them, is imported through the Python file that wraps it.
        if is_module and not (naming and stem.startswith("_") and stem != "__init__"):
            return [], True
        return naming, False

    def parsed(self, place: Place) -> PythonSource | None:
        if place not in self._parsed:
            self._parsed[place] = parse_source(self._sources[place.path][1])
        return self._parsed[place]

    def _init_of(self, package: str) -> Place | None:
        """Return the package's __init__.py, if that is what Python runs, and it is this wheel's alone."""
        place, text = self._sources.get(f"{package}/__init__.py", (None, b""))
        is_compiled = any(other.path.startswith(f"{package}/__init__.") for other in self._wheel.binaries)
        return None if is_compiled or _DECLARES_NAMESPACE.search(text) else place

    @cached_property
    def _sources(self) -> dict[str, tuple[Place, bytes]]:
        sources = read_sources(self._wheel)
        return {p.path: (p, text) for p, text in sources if p.in_site_packages and p.path.endswith(".py")}
