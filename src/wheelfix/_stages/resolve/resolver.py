"""Build a wheel's dependency graph, by loading each of its binaries as the dynamic loader would."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from wheelfix._elf.facts import Elf, NeededEntry
from wheelfix._loader.definitions import Definitions
from wheelfix._loader.graph import Binary, Edge, Graph, LibrarySource
from wheelfix._loader.process import LinkMap
from wheelfix._loader.search import Search, SearchDirectory, SearchScope
from wheelfix._loader.steps import ALREADY_LOADED, Step
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error
from wheelfix._platforms.libraries import is_copy_of
from wheelfix._stages.resolve.binding import imports_defined_by, unbound_symbols
from wheelfix._stages.resolve.build_machine import BuildMachine, OtherCopy
from wheelfix._stages.resolve.builds import Builds, merge_same_builds
from wheelfix._stages.resolve.members import OwnBinaries
from wheelfix._stages.resolve.neighbours import mark_shared_dependencies
from wheelfix._stages.resolve.policy import Policy
from wheelfix._stages.resolve.resolution import MappedBinary, Original, Resolution, needed_as, unreachable_edge
from wheelfix._wheel.contents import is_extension
from wheelfix._wheel.loading_code import LoadingCode
from wheelfix._wheel.wheel import Wheel

#: The sources for which it matters that the build machine has another copy of the library.
_REPLACEABLE = (LibrarySource.HOST, LibrarySource.WHEEL, LibrarySource.SYSTEM, LibrarySource.SHARED)


class Resolver:
    """Resolves every DT_NEEDED entry of a wheel.

    A repair passes the `search` that finds libraries on the build machine. `check` passes None, and then a library
    is in the wheel, left out or shared, or else it is missing.
    """

    def __init__(self, wheel: Wheel, policy: Policy, search: Search | None) -> None:
        self.policy, self.search, self._libc, self._builds = policy, search, policy.target.libc, Builds(wheel)
        native = ((place, elf) for place, elf in sorted(wheel.binaries.items()) if policy.target.covers(place, elf))
        self._own = OwnBinaries(wheel, native, self._libc)
        self._machine = BuildMachine(search, policy, self._own, self._builds, LoadingCode(wheel)) if search else None
        self._reset()

    def _reset(self) -> None:
        self._binaries = {binary.key: binary for binary in self._own.all.values()}
        self._edges: dict[str, tuple[Edge, ...]] = {}
        #: The first process that each file was loaded into.
        self._processes: dict[str, LinkMap[MappedBinary]] = {}
        #: A dependent's key, and the two edges that one of its DT_NEEDED entries got in different processes.
        self._conflicts: dict[tuple[str, Edge, Edge], None] = {}
        #: Every directory of the build machine that some file's RPATH or RUNPATH names.
        self._directories: dict[str, Step] = {}

    def resolve(self) -> tuple[Graph, list[Finding]]:
        """Return the graph, where a missing library is an edge too, and findings on libraries that share a name."""
        graph, findings = self._resolve_once()
        if self._machine is None:
            return graph, findings
        if self._machine.skipped and (needed := self._wrongly_skipped(graph, self._machine.skipped)):
            self._machine.prefer(needed)
            self._reset()
            graph, findings = self._resolve_once()
        graph, split = merge_same_builds(graph, self._builds)
        self._edges.update(graph.edges)
        self._edges.update(mark_shared_dependencies(graph, self.external_files))
        return graph._replace(binaries=self._binaries, edges=self._edges), [*findings, *split]

    @property
    def findings(self) -> list[Finding]:
        """The warnings about different builds with one name. `dlopen` and `execute` may add to them."""
        return list(self._machine.warnings.values()) if self._machine else []

    def dlopen(self, opener: str, name: str) -> Edge:
        """Resolve a library that the file with the key `opener` opens at run time, by name or by path.

        Call it after `resolve`, whose graph gains the library and its dependencies. They reuse what the opener's
        process has loaded.
        """
        dependent = self._mapped(opener)
        process = self._processes[opener].copy()
        resolution = self._choose(name, dependent, process.named(name))
        self._add(resolution, dependent, process)
        return resolution.edge

    def execute(self, program: Binary, origin: str) -> None:
        """Add a program of the build machine, which starts a process of its own. `origin` is its $ORIGIN."""
        if program.key not in self._edges:
            self._walk(self._map(self._binaries.setdefault(program.key, program), Original(program.elf, origin)))

    def is_same_build(self, binary: Binary, path: str) -> bool:
        """Tell whether the build machine's library at this path is another copy of `binary`."""
        if self._machine is None:
            return False
        other = self._machine.search.host.library(path, binary.elf.arch)
        return other is not None and self._machine.is_same_build(binary, other)

    def external_files(self, dependent: Binary, edge: Edge) -> Sequence[Elf] | None:
        """List a library that is not vendored and all its dependencies, if the build machine has them."""
        if self._machine is None:
            return None
        if edge.provider:
            return self._machine.closure(edge.provider.path, edge.provider.elf) if edge.provider.path else None
        hit = None if edge.kind is LibrarySource.MISSING else self._machine.find(edge.name, self._mapped(dependent.key))
        return self._machine.closure(hit.candidate.path, hit.candidate.elf) if hit else None

    def other_copies(self, dependent: Binary, edge: Edge) -> Iterator[OtherCopy]:
        """Yield the build machine's files that match this edge's DT_NEEDED entry, but that the output does not use."""
        if self._machine and edge.kind in _REPLACEABLE and not self._libc.claims(edge.library):
            yield from self._machine.other_copies(self._mapped(dependent.key), edge)

    def _resolve_once(self) -> tuple[Graph, list[Finding]]:
        # Dependents come first, since a library inherits their RPATH.
        order = [self._own.all[place] for place in sorted(self._own.all, key=self._own.is_needed)]
        walked: dict[Hashable, str] = {}
        for binary in order:
            if binary.place and is_extension(binary.place, binary.elf):
                self._load_alone(binary, walked)
        if self._machine:
            self._machine.imported = set(self._edges)
        for binary in order:
            if binary.key not in self._edges:
                self._load_alone(binary, walked)
        own = tuple(binary.key for binary in order)
        included = self._include(self.search) if self.search else ()
        graph = Graph(self.policy.target.arch, self._libc, self._binaries, self._edges, own, included)
        return graph, [*self._ambiguities(graph), *self.findings]

    def _load_alone(self, binary: Binary, walked: dict[Hashable, str]) -> None:
        """Load a member into an empty process. Members with the same DT_NEEDED and search path share one walk."""
        assert binary.place is not None
        start = self._map(binary)
        scope, folders = start.scope, self._own.folders_with_libraries
        steps = (*scope.own, *scope.inherited)
        searched = tuple(s._replace(subject="") for s in steps if not s.in_wheel or s.directory in folders)
        origin = any("/" in entry.name for entry in binary.elf.needed) and self._own.tree.origin(binary.place)
        signature = (binary.elf.needed, searched, scope.has_runpath, scope.no_defaults, origin, binary.place.tree)
        if binary.key in self._edges or self._own.is_needed(binary.place):
            self._walk(start)
        elif signature in walked:
            self._edges[binary.key] = self._edges[walked[signature]]
        else:
            walked[signature] = binary.key
            self._walk(start)

    def _mapped(self, key: str) -> MappedBinary:
        """Return a file as its first process has it. A member that shared another's walk gets its own now."""
        if key not in self._processes:
            self._walk(self._map(self._binaries[key]))
        return self._processes[key].files[key]

    def _map(
        self, binary: Binary, original: Original | None = None, parent: MappedBinary | None = None
    ) -> MappedBinary:
        """Work out the search path of a file that `parent` loads."""
        inherited = parent.scope if parent else None
        if original and self.search:
            scope = self.search.scope(original.elf, binary.label, original.origin, inherited)
        else:
            scope = SearchScope.of(binary.elf, binary.label, self._search_path(binary), inherited, self._libc)
        self._directories.update((step.directory, step) for step in scope.passed_on if not step.in_wheel)
        in_program = parent.in_program if parent else binary.elf.is_program
        return MappedBinary(binary, scope, original.origin if original else None, in_program=in_program)

    def _search_path(self, binary: Binary) -> Iterator[SearchDirectory]:
        for entry in binary.elf.search_path:
            if self.search and (path := self.search.expand(entry, None)):
                yield SearchDirectory(path)
            elif binary.place and (path := self._own.tree.follow(entry, binary.place)) is not None:
                yield SearchDirectory(path, in_wheel=True)

    def _walk(self, start: MappedBinary, process: LinkMap[MappedBinary] | None = None) -> None:
        """Load a file into this process or an empty one, and record the edges of every file that this adds."""
        process = process or LinkMap(self._libc)
        edges: defaultdict[str, list[Edge]] = defaultdict(list)

        def find(dependent: MappedBinary, entry: NeededEntry) -> MappedBinary | None:
            if entry.optional and is_copy_of(dependent.elf.soname or "", entry.name):
                # An earlier repair made this copy defer to the user's library, which counts for nothing.
                edges[dependent.key].append(Edge(entry.name, LibrarySource.MISSING, optional=True))
                return None
            loaded = process.named(entry.name)
            edge, original, _ = self._choose(entry.name, dependent, loaded)
            edges[dependent.key].append(edge._replace(optional=entry.optional))
            if edge.target is None:
                return None
            known = loaded or process.files.get(edge.target)
            return known or self._map(self._binaries[edge.target], original, dependent)._replace(cause=edge)

        for file in process.walk([start], find):
            self._record(file.key, tuple(edges[file.key]))
            self._processes.setdefault(file.key, process)

    def _add(self, resolution: Resolution, opener: MappedBinary, process: LinkMap[MappedBinary] | None = None) -> None:
        """Resolve the dependencies of a library that is opened at run time, unless the graph has them."""
        edge, original, _ = resolution
        if edge.target and edge.target not in self._edges:
            self._walk(self._map(self._binaries[edge.target], original, opener)._replace(cause=edge), process)

    def _choose(self, name: str, dependent: MappedBinary, loaded: MappedBinary | None) -> Resolution:
        """Resolve one DT_NEEDED entry. `loaded` is the file that the process already has under that name."""
        base = posixpath.basename(name)
        left_out = self.policy.left_out(base)
        if left_out and self._libc.claims(base):
            return Resolution(needed_as(name, left_out))
        if loaded and not loaded.binary.place:
            step = loaded.cause.step if loaded.cause else ALREADY_LOADED
            return Resolution(Edge(name, LibrarySource.HOST, loaded.key, step))
        match = self._own.search(name, dependent, loaded)
        if self._machine:
            resolution = self._machine.choose(name, dependent, match, left_out)
            if resolution.vendored:
                self._binaries.setdefault(resolution.vendored.key, resolution.vendored)
            return resolution
        if match:
            return Resolution(match.edge)
        if not left_out and (copies := self._own.copies(base, dependent.binary)):
            return Resolution(unreachable_edge(name, copies))
        external = left_out or self.policy.shared(base, None, dependent.elf)
        return Resolution(needed_as(name, external) if external else Edge(name, LibrarySource.MISSING))

    def _record(self, key: str, edges: tuple[Edge, ...]) -> None:
        """Store a file's edges. It is patched once, so every process that loads it must agree on them."""
        known = self._edges.setdefault(key, edges)
        if known != edges:
            self._edges[key] = tuple(self._merge(key, *pair) for pair in zip(known, edges, strict=True))

    def _merge(self, key: str, old: Edge, new: Edge) -> Edge:
        if old.target is None or new.target is None:
            return new if old.kind is LibrarySource.MISSING and new.kind is not LibrarySource.MISSING else old
        if old.target == new.target:
            # The library is unreachable if the search path misses it in even one process.
            return new if new.is_unreachable else old
        self._conflicts[key, old, new] = None
        return old

    def _ambiguities(self, graph: Graph) -> list[Finding]:
        """Refuse each file that gets a different build of a dependency, depending on what is loaded first."""
        findings: dict[tuple[str, str], Finding] = {}
        for key, old, new in self._conflicts:
            label = self._binaries[key].label
            one, other = self._binaries[old.target or ""], self._binaries[new.target or ""]
            if not self._builds.same_closure(graph, one, other):
                findings[key, old.name] = error(
                    Code.AMBIGUOUS_LIBRARY,
                    f"{label} gets one {old.name} or another, by which file is loaded first",
                    file=label,
                    library=old.name,
                    details=tuple(
                        f"{b.path or b.label} ({e.step.reason})" for b, e in ((one, old), (other, new)) if e.step
                    ),
                    remedy="name the right one's folder with --lib-dir, or link everything against one copy",
                )
        return list(findings.values())

    def _wrongly_skipped(self, graph: Graph, skipped: Mapping[str, set[tuple[str, str]]]) -> set[str]:
        """Find the wheel's libraries that lost to one which lacks their symbols, or has a missing dependency."""
        items = unbound_symbols(graph, self.external_files)
        processes = [(set(graph.reach([item.entry_point.key])), item.symbols) for item in items]
        definitions = Definitions(graph.libc, (symbol.name for item in items for symbol in item.symbols))
        needed = set()
        for key, entries in skipped.items():
            copy, dependents = graph.binaries[key], {dependent for dependent, _ in entries}
            assert copy.place is not None
            uses = [(graph.binaries[k], edge) for k, name in entries for edge in graph.edges[k] if edge.name == name]
            # Where the build machine has a private build of a system library, that is the one which was meant.
            others = (other for use in uses for other in self.other_copies(*use) if other.is_loaded_here)
            meant = [elf for other in others for elf in other.files]
            unbound = (symbol for keys, symbols in processes if not keys.isdisjoint(dependents) for symbol in symbols)
            lacking = (symbol for symbol in unbound if not any(definitions.defines(elf, symbol) for elf in meant))
            taken = graph.reach(edge.target for _, edge in uses if edge.target)
            is_broken = any(e.kind is LibrarySource.MISSING and not e.optional for k in taken for e in graph.edges[k])
            is_usable = not copy.place.is_test_data and any(
                imports_defined_by(copy, dependent, self._libc) for dependent, _ in uses
            )
            if (is_broken and is_usable) or any(definitions.defines(copy.elf, symbol) for symbol in lacking):
                needed.add(key)
        return needed

    def _include(self, search: Search) -> tuple[Edge, ...]:
        """Resolve the libraries of --include, on the search paths of all the files in the graph."""
        scope = SearchScope(inherited=tuple(step._replace(last_resort=False) for step in self._directories.values()))
        edges: dict[str, Edge] = {}
        for pattern in self.policy.options.include:
            is_glob = bool(set(pattern) & set("*?["))
            names = [pattern]
            if "/" in pattern:
                names = search.host.glob(search.host.inside(os.path.expanduser(pattern)))
            elif is_glob:
                names = [name for name in (*self._own.by_name, *search.names(scope)) if fnmatchcase(name, pattern)]
            for name in names:
                opener = self._assumed_opener(name, search, scope)
                if opener and (edge := self._include_one(name, opener, is_glob)):
                    edges.setdefault(posixpath.basename(name), edge)
        return tuple(edges.values())

    def _include_one(self, name: str, opener: MappedBinary, is_glob: bool) -> Edge | None:
        base = posixpath.basename(name)
        # It would be vendored under its own name, so a copy in the wheel leaves no room for another.
        copies = self._own.copies(base, opener.binary)
        resolution = Resolution(unreachable_edge(name, copies)) if copies else self._choose(name, opener, None)
        edge = resolution.edge
        # A wildcard may match a linker script. A name that is not there gets a warning later.
        if edge.kind is LibrarySource.MISSING and (is_glob or not edge.problem):
            return None
        place = self._binaries[edge.target].place if edge.target else None
        if place and place.name != base:
            return Edge(name, LibrarySource.MISSING, problem=f"the wheel holds it as {place}; open it by that name")
        self._add(resolution, opener)
        return edge

    def _assumed_opener(self, name: str, search: Search, scope: SearchScope) -> MappedBinary | None:
        """Make up the file that opens an included library. In a pure wheel, that is the library itself."""
        if self._own.all:
            return MappedBinary(next(iter(self._own.all.values()))._replace(place=None), scope)
        hit = search.find(name, scope, None)
        return MappedBinary(Binary("", name, hit.candidate.elf), scope) if hit and hit.candidate.elf else None
