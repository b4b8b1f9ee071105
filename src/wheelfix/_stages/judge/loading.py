"""Find the shipped files that every release of the loader rejects, given how each one gets loaded."""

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
from wheelfix._platforms.libraries import LOADED_BY_PYTHON, is_libc
from wheelfix._wheel.contents import is_extension


class LoadMode(Enum):
    """How an entry point of the graph gets into a process."""

    IMPORTED = "imported, or known to be opened by name"
    RUN = "run"
    #: An allocator or a sanitiser replaces malloc, which only LD_PRELOAD can do.
    PRELOADED = "preloaded"
    UNKNOWN = "opened as a plugin, preloaded, linked by another program, or not used at all"


class EntryPoints:
    """The graph's entry points: the files that are imported, run or opened, not only loaded as dependencies."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @cached_property
    def modes(self) -> dict[str, LoadMode]:
        """How each entry point is loaded, by its key, modules first. Together they load every shipped file."""
        graph, shipped = self.graph, self.graph.shipped()
        modes = {b.key: LoadMode.IMPORTED for b in shipped if b.place and is_extension(b.place, b.elf)}
        opened = (*graph.opened, *(edge.target for edge in graph.included if edge.target))
        modes |= {key: self._unless_allocator(key, LoadMode.IMPORTED) for key in opened if key not in modes}
        modes |= {b.key: LoadMode.RUN for b in shipped if b.elf.is_program and b.key not in modes}
        covered = set(graph.reach(modes))
        for binary in shipped:
            if binary.key not in covered:
                modes[binary.key] = self._unless_allocator(binary.key, LoadMode.UNKNOWN)
                covered.update(graph.reach([binary.key]))
        return modes

    def _unless_allocator(self, key: str, mode: LoadMode) -> LoadMode:
        return LoadMode.PRELOADED if self.graph.binaries[key].elf.symbols.defines("malloc") else mode

    def loaded(self, *wanted: LoadMode) -> set[str]:
        """Return the keys of the entry points with these modes, and of their dependencies."""
        return set(self.graph.reach(key for key, mode in self.modes.items() if mode in wanted))


def loading_faults(entry_points: EntryPoints) -> Iterator[Finding]:
    """Yield an error for each file that cannot load, or a warning where it may never be loaded that way."""
    graph = entry_points.graph
    certain: dict[tuple[str, str, str], tuple[bool, Rejection]] = {}
    for key, rejection, is_certain in (*_rejected_alone(entry_points), *_rejected_in_process(entry_points)):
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


def _rejected_alone(entry_points: EntryPoints) -> Iterator[tuple[str, Rejection, bool]]:
    """Yield each file that is rejected on its own: its key, the reason, and whether it is sure to be loaded so."""
    graph = entry_points.graph
    found = [
        (binary.key, rejection)
        for binary in graph.shipped()
        for rejection in file_rejections(binary.elf, graph.libc)
        # What a later loader accepts, or --retarget can convert, only limits the tag. See _loader/needs.py.
        if rejection.accepted_from is None and rejection.code != Code.PACKED_RELOCATIONS
    ]
    if not found:
        return
    imported, unknown = entry_points.loaded(LoadMode.IMPORTED), entry_points.loaded(LoadMode.UNKNOWN)
    started = entry_points.loaded(LoadMode.RUN, LoadMode.PRELOADED)
    for key, rejection in found:
        if key in imported or (key in started and not rejection.only_in_dlopen):
            yield key, rejection, True
        elif key in unknown:
            yield key, rejection, False


def _rejected_in_process(entry_points: EntryPoints) -> Iterator[tuple[str, Rejection, bool]]:
    """Yield the same for the rejections that depend on the other files of the process."""
    graph = entry_points.graph
    unusual = {binary.key for binary in graph.shipped() if _depends_on_process(graph, binary)}
    seen: set[Hashable] = set()
    for entry_point, mode in entry_points.modes.items() if unusual else ():
        # Modules often have the same DT_NEEDED entries. Unless one is unusual itself, checking the first is enough.
        shape = (
            entry_point in unusual and entry_point,
            mode,
            tuple((edge.name, edge.target) for edge in graph.edges[entry_point]),
        )
        if shape in seen:
            continue
        seen.add(shape)
        files = [graph.binaries[key] for key in graph.reach([entry_point])]
        found = list(_unfindable_libraries(graph, files, mode)) if graph.libc is GLIBC else []
        if mode in (LoadMode.IMPORTED, LoadMode.UNKNOWN):
            found += dlopen_rejections({binary.key: binary.elf for binary in files}, graph.libc)
        yield from ((key, rejection, mode is not LoadMode.UNKNOWN) for key, rejection in found)


def _depends_on_process(graph: Graph, binary: Binary) -> bool:
    """Tell whether the loader's verdict on a file can depend on what else is loaded, or on how."""
    elf = binary.elf
    has_static_tls = elf.demands.initial_exec or bool(elf.demands.initial_exec_imports)
    return (
        has_static_tls or elf.is_program or elf.no_default_directories or bool(_verneed_without_needed(graph, binary))
    )


def _verneed_without_needed(graph: Graph, binary: Binary) -> set[str]:
    """Name the libraries that are in a file's DT_VERNEED but not among its DT_NEEDED entries."""
    return {need.library for need in binary.elf.version_needs} - {edge.name for edge in graph.edges[binary.key]}


def _unfindable_libraries(graph: Graph, files: list[Binary], mode: LoadMode) -> Iterator[tuple[str, Rejection]]:
    """Find the libraries that glibc will not look for. `files` are those of one process, in load order."""
    names = {graph.libc.loaders[graph.arch].rpartition("/")[2], *(() if mode is LoadMode.RUN else LOADED_BY_PYTHON)}
    for binary in files:
        edges = graph.edges[binary.key]
        system = [edge.library for edge in edges if edge.kind is LibrarySource.SYSTEM and edge.library not in names]
        if binary.elf.no_default_directories and system:
            what = f"the mark of -z nodefaultlib, which hides the system's {abbreviate(system)}"
            yield binary.key, Rejection(Code.NO_DEFAULT_LIBRARIES, what, "link it without that option")
        names.update(name for edge in edges for name in (edge.name, edge.library))
        names.add(binary.elf.soname or "")
    # An excluded, shared or driver library may load any other, and system libraries load each other.
    if all(edge.target or edge.kind is LibrarySource.SYSTEM for binary in files for edge in graph.edges[binary.key]):
        for binary in files:
            absent = _verneed_without_needed(graph, binary) - names - tables.system_libraries().keys()
            if absent := {name for name in absent if not is_libc(name)}:
                what = f"symbol versions of {abbreviate(sorted(absent))}, which nothing links"
                yield binary.key, Rejection(Code.UNLOADABLE_FILE, what, "link it with that library again")
