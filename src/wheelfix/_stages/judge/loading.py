"""Find the shipped files that no release of the loader accepts, in the way that each of them is loaded."""

from collections.abc import Hashable, Iterator
from enum import Enum
from functools import cached_property

from wheelfix._loader.graph import Binary, Graph, LibrarySource
from wheelfix._loader.rejections import Rejection, dlopen_rejections, file_rejections
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error, warning
from wheelfix._model.text import abbreviate
from wheelfix._platforms import tables
from wheelfix._platforms.libc import GLIBC
from wheelfix._platforms.libraries import WITH_PYTHON, is_libc
from wheelfix._wheel.contents import is_extension


class Start(Enum):
    """How a file that no other one links gets into a process."""

    IMPORTED = "imported, or known to be opened by name"
    RUN = "run"
    #: An allocator or a sanitiser replaces malloc, which only LD_PRELOAD can do.
    PRELOADED = "preloaded"
    UNKNOWN = "opened as a plugin, preloaded, linked by another program, or not used at all"


class Processes:
    """The files that are loaded for their own sake, and how."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @cached_property
    def roots(self) -> dict[str, Start]:
        """The keys of those files, modules first. Every shipped file is loaded by at least one."""
        graph, shipped = self.graph, self.graph.shipped()
        roots = {b.key: Start.IMPORTED for b in shipped if b.place and is_extension(b.place, b.elf)}
        opened = (*graph.opened, *(edge.target for edge in graph.included if edge.target))
        roots |= {key: self._unless_allocator(key, Start.IMPORTED) for key in opened if key not in roots}
        roots |= {b.key: Start.RUN for b in shipped if b.elf.is_program and b.key not in roots}
        covered = set(graph.reach(roots))
        for binary in shipped:
            if binary.key not in covered:
                roots[binary.key] = self._unless_allocator(binary.key, Start.UNKNOWN)
                covered.update(graph.reach([binary.key]))
        return roots

    def _unless_allocator(self, key: str, start: Start) -> Start:
        return Start.PRELOADED if self.graph.binaries[key].elf.symbols.defines("malloc") else start

    def loaded(self, *starts: Start) -> set[str]:
        """Return the keys of all that these kinds of root load."""
        return set(self.graph.reach(key for key, start in self.roots.items() if start in starts))


def loading_faults(processes: Processes) -> Iterator[Finding]:
    """Yield an error for each file that cannot load, or a warning where the wheel may never load it so."""
    graph = processes.graph
    certain: dict[tuple[str, str, str], tuple[bool, Rejection]] = {}
    for key, rejection, is_certain in (*_by_file(processes), *_by_process(processes)):
        identity = key, rejection.code, rejection.remedy
        if is_certain or identity not in certain:
            certain[identity] = is_certain, rejection
    chains = graph.chains() if certain else None
    for (key, _, _), (is_certain, rejection) in certain.items():
        label, verb = graph.binaries[key].label, "dlopen" if rejection.only_in_dlopen else "load"
        message = f"{label} has {rejection.what}, so {graph.libc} will not {verb} it"
        evidence = {"file": label, "chain": chains(key) if chains else ()}
        if is_certain:
            yield error(rejection.code, message, remedy=rejection.remedy, **evidence)
        else:
            yield warning(rejection.code, message, remedy=f"if it is to be opened, {rejection.remedy}", **evidence)


def _by_file(processes: Processes) -> Iterator[tuple[str, Rejection, bool]]:
    graph = processes.graph
    found = [
        (binary.key, rejection)
        for binary in graph.shipped()
        for rejection in file_rejections(binary.elf, graph.libc)
        # What a later release accepts, or --retarget mends, is a need of the tag.
        if rejection.accepted_from is None and rejection.code != Code.PACKED_RELOCATIONS
    ]
    if not found:
        return
    imported, unknown = processes.loaded(Start.IMPORTED), processes.loaded(Start.UNKNOWN)
    started = processes.loaded(Start.RUN, Start.PRELOADED)
    for key, rejection in found:
        if key in imported or (key in started and not rejection.only_in_dlopen):
            yield key, rejection, True
        elif key in unknown:
            yield key, rejection, False


def _by_process(processes: Processes) -> Iterator[tuple[str, Rejection, bool]]:
    graph = processes.graph
    unusual = {binary.key for binary in graph.shipped() if _depends_on_process(graph, binary)}
    seen: set[Hashable] = set()
    for root, start in processes.roots.items() if unusual else ():
        # Modules often have the same links, and then an ordinary one adds nothing to what is known.
        shape = (root in unusual and root, start, tuple((edge.name, edge.target) for edge in graph.edges[root]))
        if shape in seen:
            continue
        seen.add(shape)
        files = [graph.binaries[key] for key in graph.reach([root])]
        found = list(_libraries_out_of_sight(graph, files, start)) if graph.libc is GLIBC else []
        if start in (Start.IMPORTED, Start.UNKNOWN):
            found += dlopen_rejections({binary.key: binary.elf for binary in files}, graph.libc)
        yield from ((key, rejection, start is not Start.UNKNOWN) for key, rejection in found)


def _depends_on_process(graph: Graph, binary: Binary) -> bool:
    elf = binary.elf
    has_static_tls = elf.demands.initial_exec or bool(elf.demands.initial_exec_imports)
    return has_static_tls or elf.is_program or elf.no_default_directories or bool(_unlinked_versions(graph, binary))


def _unlinked_versions(graph: Graph, binary: Binary) -> set[str]:
    """Name the libraries that a file needs versions of, and does not link."""
    return {need.library for need in binary.elf.version_needs} - {edge.name for edge in graph.edges[binary.key]}


def _libraries_out_of_sight(graph: Graph, files: list[Binary], start: Start) -> Iterator[tuple[str, Rejection]]:
    """Find the libraries that glibc will not look for. `files` is one process, in the order of loading."""
    names = {graph.libc.loaders[graph.arch].rpartition("/")[2], *(() if start is Start.RUN else WITH_PYTHON)}
    for binary in files:
        edges = graph.edges[binary.key]
        system = [edge.library for edge in edges if edge.kind is LibrarySource.SYSTEM and edge.library not in names]
        if binary.elf.no_default_directories and system:
            what = f"the mark of -z nodefaultlib, which hides the system's {abbreviate(system)}"
            yield binary.key, Rejection(Code.NO_DEFAULT_LIBRARIES, what, "link it without that option")
        names.update(name for edge in edges for name in (edge.name, edge.library))
        names.add(binary.elf.soname or "")
    # A library from outside may bring any other with it, and the system's bring each other.
    if all(edge.target or edge.kind is LibrarySource.SYSTEM for binary in files for edge in graph.edges[binary.key]):
        for binary in files:
            absent = _unlinked_versions(graph, binary) - names - tables.system_libraries().keys()
            if absent := {name for name in absent if not is_libc(name)}:
                what = f"symbol versions of {abbreviate(sorted(absent))}, which nothing links"
                yield binary.key, Rejection(Code.UNLOADABLE_FILE, what, "link it with that library again")
