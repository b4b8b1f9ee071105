"""Find evidence in a wheel that a library which no search path reaches is loaded by other means.

Such a wheel works for its users and cannot be proved to, so `check` warns rather than fails.
"""

from collections import defaultdict
from functools import cached_property

from packaging.utils import canonicalize_name

from wheelfix._loader.dlopen import opens_libraries
from wheelfix._loader.graph import Binary, Edge, Graph, LibrarySource
from wheelfix._loader.installed import InstalledTree
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, warning
from wheelfix._model.text import abbreviate
from wheelfix._platforms.libraries import is_hashed
from wheelfix._wheel.contents import is_extension
from wheelfix._wheel.loading_code import LoadingCode
from wheelfix._wheel.places import Place
from wheelfix._wheel.requirements import Markers
from wheelfix._wheel.wheel import Wheel
from wheelfix._wheel.zipread import Unpacker


class Preloads:
    """Evidence that the wheel's code opens a library by its path first, which the loader then reuses."""

    def __init__(self, wheel: Wheel, graph: Graph) -> None:
        self._wheel, self._graph = wheel, graph
        self._code = LoadingCode(wheel)
        self._openers: dict[str, str | None] = {}
        modules = [b.key for b in graph.shipped() if b.place and is_extension(b.place, b.elf)]
        self._imported = set(graph.reach(modules))
        self._in_programs = set(graph.reach(binary.key for binary in graph.shipped() if binary.elf.is_program))

    def evidence(self, dependent: Binary, edge: Edge) -> str | None:
        """Explain how an unreachable library gets loaded, as the end of "it loads only ...", or return None."""
        target = self._graph.binaries[edge.target or ""]
        if dependent.key not in self._imported and self._launcher and target.place and target.place.name == edge.name:
            return f"under the LD_LIBRARY_PATH that {self._launcher} sets"
        opener = self._opener(dependent, edge, target)
        return f"once {opener} has opened that" if opener else None

    def _opener(self, dependent: Binary, edge: Edge, target: Binary) -> str | None:
        if dependent.key in self._in_programs or edge.name != target.elf.soname or target.place is None:
            return None
        if not self._graph.libc.matches_sonames:
            # musl reuses only a library that it has found by a search, never one that was opened by its path.
            is_plugin = dependent.key not in self._imported and target.place.name == edge.name
            return "an extension module" if is_plugin and target.key in self._imported else None
        if script := next(self._code.openers(target.place), None):
            return str(script)
        if dependent.key in self._imported:
            return None
        # A plugin is opened by code that is already running.
        if target.key in self._imported:
            return "an extension module"
        if target.key not in self._openers:
            self._openers[target.key] = self._binary_naming(target.place.name, edge.name)
        return self._openers[target.key]

    def may_bind_late(self, key: str) -> bool:
        """Tell whether a file may bind to a library that is not its dependency: as a plugin, or by RTLD_GLOBAL."""
        if key in self._imported:
            return self._code.opens_globally
        return not self._graph.binaries[key].elf.is_program

    @cached_property
    def _launcher(self) -> str | None:
        """A script that names one of the wheel's programs, and sets LD_LIBRARY_PATH."""
        script = self._code.launcher([place for place, elf in self._wheel.binaries.items() if elf.is_program])
        return str(script) if script else None

    def _binary_naming(self, filename: str, soname: str) -> str | None:
        """Find a binary that calls dlopen and contains the library's name, but has no DT_NEEDED entry for it."""
        wanted = filename.encode("utf-8", "surrogateescape") + b"\0"
        for binary in sorted(self._graph.shipped(), key=lambda binary: binary.elf.size):
            elf = binary.elf
            is_needed = soname == elf.soname or any(entry.name in (soname, filename) for entry in elf.needed)
            if binary.place and not is_needed and opens_libraries(elf):
                tail = b""
                for piece in Unpacker(self._wheel.reader, self._wheel.members[binary.place].file.entry):
                    tail = tail[-len(wanted) :] + piece
                    if wanted in tail:
                        return binary.label
        return None


def supplied_by_others(wheel: Wheel, graph: Graph) -> tuple[Graph, list[Finding]]:
    """Mark as excluded, with a warning, the missing libraries that a required distribution seems to install."""
    if not any(map(_is_unreached, (edge for edges in graph.edges.values() for edge in edges))):
        return graph, []
    required = _RequiredDistributions(wheel, graph.arch)
    changed: dict[str, tuple[Edge, ...]] = {}
    dependents: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for binary in graph.shipped():
        edges = list(graph.edges[binary.key])
        for index, edge in enumerate(edges):
            if _is_unreached(edge) and (reason := required.reason(binary, edge)):
                edges[index] = Edge(edge.name, LibrarySource.EXCLUDED)
                dependents[edge.name, reason].append(binary.label)
                changed[binary.key] = tuple(edges)
    findings = [
        warning(
            Code.UNPROVEN_LIBRARY,
            f"{name}, needed by {abbreviate(labels)}, is taken to come {reason}",
            file=labels[0],
            library=name,
            remedy="if it does, say so with --provided-by or --exclude",
        )
        for (name, reason), labels in dependents.items()
    ]
    return graph.replaced((), changed), findings


def _is_unreached(edge: Edge) -> bool:
    return "/" not in edge.name and not edge.optional and (edge.kind is LibrarySource.MISSING or edge.is_unreachable)


class _RequiredDistributions:
    """Guesses which requirement installs a folder that a search path names, but that the wheel does not fill."""

    def __init__(self, wheel: Wheel, arch: str) -> None:
        python = wheel.name.python_folder
        self._installed: InstalledTree[None] = InstalledTree({}, wheel.members, python)
        self._site = Place("platlib", "").in_venv(python)
        self._own_folders = {self._installed.origin(place) for place in wheel.members}
        requirements = Markers(wheel.name, wheel.metadata, arch).requirements(wheel.metadata, extras=())
        names = (requirement.name for requirement in requirements)
        self._required = [name for name in dict.fromkeys(names) if name != canonicalize_name(wheel.name.distribution)]

    def reason(self, binary: Binary, edge: Edge) -> str | None:
        # A hashed name means a vendored library that is missing from the wheel.
        if binary.place is None or edge.is_unreachable or is_hashed(edge.name):
            return None
        for folder in self._installed.directories(binary.elf.search_path, binary.place):
            if folder in self._own_folders or not (folder == "/lib" or folder.startswith(self._site)):
                continue
            # All distributions share the environment's lib/, so there only the library's name tells.
            where = "the environment's lib" if folder == "/lib" else folder.removeprefix(self._site)
            clue = edge.name.removeprefix("lib") if folder == "/lib" else where.partition("/")[0]
            first_word = canonicalize_name(clue).partition("-")[0]
            if owners := [name for name in self._required if name.partition("-")[0] == first_word]:
                return f"from {where}/, which may belong to {abbreviate(owners)}"
        return None
