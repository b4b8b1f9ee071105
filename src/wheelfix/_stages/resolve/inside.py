"""Resolve each binary's libraries as the dynamic loader would, in a wheel as it stands."""

import posixpath
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from wheelfix._elf.facts import Elf, NeededEntry
from wheelfix._loader.graph import Binary, Edge, Graph, LibrarySource
from wheelfix._loader.process import LinkMap
from wheelfix._loader.search import SearchDirectory, SearchScope
from wheelfix._loader.steps import ALREADY_LOADED, UNREACHABLE_IN_WHEEL, SearchRule, Step
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error
from wheelfix._stages.resolve.builds import Builds
from wheelfix._stages.resolve.members import OwnBinaries
from wheelfix._stages.resolve.policy import Policy
from wheelfix._wheel.contents import is_extension
from wheelfix._wheel.wheel import Wheel


class Load(NamedTuple):
    """A file in one process, with its search paths."""

    binary: Binary
    scope: SearchScope
    #: Its $ORIGIN on the host.
    origin: str | None = None
    #: The edge that brought it into the process.
    cause: Edge | None = None
    #: Whether the process is one of the wheel's programs, and not Python.
    in_program: bool = False

    @property
    def key(self) -> str:
        return self.binary.key

    @property
    def elf(self) -> Elf:
        return self.binary.elf


class Resolution(NamedTuple):
    """The library for one link."""

    edge: Edge
    #: The host's file that the edge leads to or, for one of the wheel's, stands in for; and that file's $ORIGIN.
    on_host: tuple[Elf, str] | None = None


class WheelResolver:
    """Resolves a wheel as it stands: a library is the wheel's own, left out or shared, or else it is missing."""

    def __init__(self, wheel: Wheel, policy: Policy) -> None:
        self.policy, self._libc, self._builds = policy, policy.target.libc, Builds(wheel)
        self._own = OwnBinaries(
            wheel, ((p, elf) for p, elf in sorted(wheel.binaries.items()) if policy.target.covers(p, elf))
        )
        self._reset()

    def _reset(self) -> None:
        self._binaries = {binary.key: binary for binary in self._own.all.values()}
        self._edges: dict[str, tuple[Edge, ...]] = {}
        #: The first process that each file was loaded into.
        self._processes: dict[str, LinkMap[Load]] = {}
        #: What the extension modules load, once they have all been walked.
        self._imported: set[str] = set()
        #: The links of a file that led to one library in one process, and to another in the next.
        self._rivals: dict[tuple[str, Edge, Edge], None] = {}
        self._findings: dict[Hashable, Finding] = {}

    def resolve(self) -> tuple[Graph, list[Finding]]:
        """Return the graph, in which a miss is an edge too, and the findings on libraries that share a name."""
        # A library is judged as its users load it, since their search paths are part of its own.
        order = [self._own.all[place] for place in sorted(self._own.all, key=self._own.is_needed)]
        alike: dict[Hashable, str] = {}
        for binary in order:
            if binary.place and is_extension(binary.place, binary.elf):
                self._open(binary, alike)
        self._imported = set(self._edges)
        for binary in order:
            if binary.key not in self._edges:
                self._open(binary, alike)
        own = tuple(binary.key for binary in order)
        graph = Graph(self.policy.target.arch, self._libc, self._binaries, self._edges, own, self._include())
        return graph, [*self._ambiguities(graph).values(), *self.findings]

    @property
    def findings(self) -> list[Finding]:
        """The warnings about namesakes, which may grow as libraries are added after `resolve`."""
        return list(self._findings.values())

    def files_behind(self, dependent: Binary, edge: Edge) -> Sequence[Elf] | None:
        """List the files of a library that does not ship, and of all that it loads, if they are at hand."""
        return None

    def _include(self) -> tuple[Edge, ...]:
        return ()

    def _open(self, binary: Binary, alike: dict[Hashable, str]) -> None:
        """Load a file into an empty process. Files with the same links and search results share one walk."""
        assert binary.place is not None
        root = self._load(binary, None, None)
        folders = self._own.folders_with_libraries
        steps = (*root.scope.own, *root.scope.inherited)
        searched = tuple(s._replace(subject="") for s in steps if not s.in_wheel or s.directory in folders)
        by_path = any("/" in link.name for link in binary.elf.needed) and self._own.tree.origin(binary.place)
        shape = (
            binary.elf.needed,
            searched,
            root.scope.has_runpath,
            root.scope.no_defaults,
            by_path,
            binary.place.tree,
        )
        if binary.key in self._edges or self._own.is_needed(binary.place):
            self._walk(root)
        elif shape in alike:
            self._edges[binary.key] = self._edges[alike[shape]]
        else:
            alike[shape] = binary.key
            self._walk(root)

    def _load(self, binary: Binary, on_host: tuple[Elf, str] | None, parent: Load | None) -> Load:
        folders = self._folders(binary)
        return Load(
            binary, SearchScope.of(binary.elf, binary.label, folders, parent.scope if parent else None, self._libc)
        )

    def _folders(self, binary: Binary) -> Iterator[SearchDirectory]:
        for entry in binary.elf.search_path:
            if folder := self._folder(entry, binary):
                yield folder

    def _folder(self, entry: str, binary: Binary) -> SearchDirectory | None:
        path = self._own.tree.follow(entry, binary.place) if binary.place else None
        return None if path is None else SearchDirectory(path, in_wheel=True)

    def _walk(self, root: Load, process: LinkMap[Load] | None = None) -> None:
        """Load one file into this process or an empty one, and record the edges of all that it brings."""
        process = process or LinkMap(self._libc)
        edges: defaultdict[str, list[Edge]] = defaultdict(list)

        def find(dependent: Load, link: NeededEntry) -> Load | None:
            loaded = process.named(link.name)
            edge, on_host = self._choose(link.name, dependent, loaded)
            edges[dependent.key].append(edge._replace(optional=link.optional))
            if edge.target is None:
                return None
            known = loaded or process.files.get(edge.target)
            return known or self._load(self._binaries[edge.target], on_host, dependent)._replace(cause=edge)

        for load in process.walk([root], find):
            self._record(load.binary, tuple(edges[load.key]))
            self._processes.setdefault(load.key, process)

    def _choose(self, name: str, dependent: Load, loaded: Load | None) -> Resolution:
        """Choose the library for one link. `loaded` is the file of the process that already has that name."""
        base = name.rpartition("/")[2]
        left_out = self.policy.left_out(base)
        if left_out and self._libc.claims(base):
            return Resolution(as_linked(name, left_out))
        if loaded and not loaded.binary.place:
            return Resolution(
                Edge(name, LibrarySource.HOST, loaded.key, loaded.cause.step if loaded.cause else ALREADY_LOADED)
            )
        if reached := self._reach(name, dependent, loaded):
            return reached
        return self._left_out(name, dependent, left_out) if left_out else self._out_of_reach(name, dependent)

    def _reach(self, name: str, dependent: Load, loaded: Load | None) -> Resolution | None:
        """Find the wheel's own copy, where the loader would with no help."""
        tree = self._own.tree
        if "/" in name:
            place = dependent.binary.place
            path = tree.follow(name, place) if place else None
            found = tree.at(*posixpath.split(path)) if path else None
            step = Step(SearchRule.PATH) if self._libc.expands_all_tokens else UNREACHABLE_IN_WHEEL
            return Resolution(Edge(name, LibrarySource.WHEEL, found.key, step)) if found else None
        if not self._own.has(name):
            return None
        # A file whose own entry leads to a copy needs no new entry, whichever of the wheel's copies is loaded.
        for step in (*dependent.scope.own, *(() if loaded else dependent.scope.inherited_rpath)):
            if step.in_wheel and (found := tree.at(step.directory, name)):
                edge = Edge(name, LibrarySource.WHEEL, found.key, Step(step.rule, subject=step.subject))
                return Resolution(edge) if loaded else self._in_reach(edge, dependent, step)
            if step.in_wheel and not loaded and (member := self._own.non_library_at(step.directory, name)):
                return self._blocked(
                    Edge(name, LibrarySource.MISSING, problem=f"{member}, in the wheel, is no library"), dependent
                )
        return Resolution(Edge(name, LibrarySource.WHEEL, loaded.key, ALREADY_LOADED)) if loaded else None

    def _in_reach(self, edge: Edge, dependent: Load, step: Step) -> Resolution:
        """Choose, where `step` of the user's search path leads to the wheel's own copy."""
        return Resolution(edge)

    def _blocked(self, miss: Edge, dependent: Load) -> Resolution:
        """Choose, where the user's search path leads to a member that is no library."""
        return Resolution(miss)

    def _left_out(self, name: str, dependent: Load, edge: Edge) -> Resolution:
        """Choose, where the library is one that is never copied."""
        return Resolution(as_linked(name, edge))

    def _out_of_reach(self, name: str, dependent: Load) -> Resolution:
        """Choose, where the user's search path leads to nothing in the wheel."""
        if copies := self._own.copies(name.rpartition("/")[2], dependent.binary):
            return Resolution(unreachable(name, copies))
        shared = self.policy.shared(name.rpartition("/")[2], None, dependent.elf)
        return Resolution(as_linked(name, shared) if shared else Edge(name, LibrarySource.MISSING))

    def _record(self, binary: Binary, edges: tuple[Edge, ...]) -> None:
        """Store a file's edges. It is patched once, so every process that loads it must agree on them."""
        known = self._edges.setdefault(binary.key, edges)
        if known != edges:
            self._edges[binary.key] = tuple(self._merge(binary, *pair) for pair in zip(known, edges, strict=True))

    def _merge(self, binary: Binary, old: Edge, new: Edge) -> Edge:
        if old.target is None or new.target is None:
            return new if old.kind is LibrarySource.MISSING and new.kind is not LibrarySource.MISSING else old
        if old.target == new.target:
            # One user that leaves the library out of reach is enough to make it so.
            return new if new.is_unreachable else old
        self._rivals[binary.key, old, new] = None
        return old

    def _ambiguities(self, graph: Graph) -> dict[Hashable, Finding]:
        """Refuse each file whose library, or what that loads, depends on which file is loaded first."""
        findings: dict[Hashable, Finding] = {}
        for key, old, new in self._rivals:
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
        return findings


def unreachable(name: str, copies: Sequence[Binary]) -> Edge:
    """Make the edge to the wheel's only copy of a library, which it takes a new search path to reach."""
    if len(copies) > 1:
        problem = f"the wheel holds copies that differ: {', '.join(copy.label for copy in copies)}"
        return Edge(name, LibrarySource.MISSING, step=UNREACHABLE_IN_WHEEL, problem=problem)
    return Edge(name, LibrarySource.WHEEL, copies[0].key, UNREACHABLE_IN_WHEEL)


def as_linked(name: str, edge: Edge) -> Edge:
    """Adapt an edge to a link that calls the library by a path or an alias."""
    return edge if edge.name == name else edge._replace(name=name, rename=edge.name)
