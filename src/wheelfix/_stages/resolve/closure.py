"""Resolve a wheel for its repair: the library for each link is the one that the build machine's loader takes.

A file of the wheel stands in for that one only where there is evidence for it, never by its name alone.
"""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from wheelfix._elf.facts import Elf
from wheelfix._loader.definitions import Definitions
from wheelfix._loader.graph import Binary, Edge, Graph, LibrarySource
from wheelfix._loader.process import Process, lookup_scope
from wheelfix._loader.search import Search, SearchDirectory, SearchResult, SearchScope
from wheelfix._loader.steps import SearchRule, Step
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, warning
from wheelfix._stages.resolve.binding import strong_imports, unbound_symbols
from wheelfix._stages.resolve.builds import merge_instances
from wheelfix._stages.resolve.inside import Load, Resolution, WheelResolver, as_linked, unreachable
from wheelfix._stages.resolve.policy import Policy
from wheelfix._wheel.loading_code import LoadingCode
from wheelfix._wheel.wheel import Wheel


class OtherCopy(NamedTuple):
    """A file on the host that has the name of a link, and that the output does not use for it."""

    hit: SearchResult
    #: Its facts, and those of the libraries that only it brings.
    files: Sequence[Elf]
    #: Whether it is the one that the loader takes on the build machine.
    is_loaded_here: bool


class HostResolver(WheelResolver):
    """Also takes libraries from the host, and counts on the repair to rewrite links and search paths."""

    def __init__(self, wheel: Wheel, policy: Policy, search: Search) -> None:
        super().__init__(wheel, policy)
        self.search, self._code = search, LoadingCode(wheel)
        #: The wheel's own libraries that have turned out to be needed in place of the host's.
        self._preferred: set[str] = set()
        #: The host's files by the name that each was linked as.
        self._found: defaultdict[str, dict[str, SearchResult]] = defaultdict(dict)
        self._closures: dict[str, list[Elf] | None] = {}

    def _reset(self) -> None:
        super()._reset()
        #: Every directory of the host that some file's own search path names.
        self._directories: dict[str, Step] = {}
        #: For each of the wheel's libraries that gave way to one from outside: the users, with the link's name.
        self._passed_over: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)

    def resolve(self) -> tuple[Graph, list[Finding]]:
        graph, findings = super().resolve()
        if self._passed_over and (needed := self._needed_after_all(graph)):
            self._preferred |= needed
            self._reset()
            graph, findings = super().resolve()
        graph, split = merge_instances(graph, self._builds)
        self._edges.update(graph.edges)
        return graph._replace(binaries=self._binaries, edges=self._edges), [*findings, *split]

    def dlopen(self, opener: str, name: str) -> Edge:
        """Resolve a library that a shipped file opens at run time, by a name or a path on the host.

        Call it after `resolve`, whose graph gains the library and its closure. They reuse what the opener's
        process has loaded.
        """
        dependent = self._loaded(opener)
        process = self._processes[opener].copy()
        edge, on_host = self._choose(name, dependent, process.named(name))
        if edge.target and edge.target not in self._edges:
            self._walk(self._load(self._binaries[edge.target], on_host, dependent)._replace(cause=edge), process)
        return edge

    def execute(self, program: Binary, origin: str) -> None:
        """Resolve a program of the host, which starts a process of its own in the folder `origin`."""
        if program.key not in self._edges:
            self._walk(self._load(self._binaries.setdefault(program.key, program), (program.elf, origin), None))

    def is_same_build(self, binary: Binary, path: str) -> bool:
        """Tell whether the host's library at this path is another copy of a shipped one."""
        other = self.search.host.library(path, binary.elf.arch)
        if other is None or other.elf is None:
            return False
        return self._builds.same(binary, Binary(other.real, other.real, other.elf, path=other.real))

    def files_behind(self, dependent: Binary, edge: Edge) -> Sequence[Elf] | None:
        if edge.provider:
            return self._closure(edge.provider.path, edge.provider.elf) if edge.provider.path else None
        hit = None if edge.kind is LibrarySource.MISSING else self._find(edge.name, self._loaded(dependent.key))
        return self._closure(hit.candidate.path, hit.candidate.elf) if hit else None

    def other_copies(self, dependent: Binary, edge: Edge) -> Iterator[OtherCopy]:
        """Yield the host's files that the output does not use for this link."""
        if edge.kind not in (
            LibrarySource.HOST,
            LibrarySource.WHEEL,
            LibrarySource.SYSTEM,
            LibrarySource.SHARED,
        ) or self._libc.claims(edge.library):
            return
        load = self._loaded(dependent.key)
        seen = {edge.target, edge.provider.path if edge.provider else None}
        # The file of another module counts too, since that module may be imported first.
        hits = (*self.search.hits(edge.name, load.scope, load.origin), *self._found[edge.name].values())
        first = self._find(edge.name, load)
        for hit in hits:
            path, real, elf, _ = hit.candidate
            if elf and real not in seen:
                seen.add(real)
                # What a distribution's own build of a library loads, users' builds may load as well.
                is_private = hit.step.rule not in (SearchRule.CACHE, SearchRule.DEFAULT)
                files = self._closure(path, elf) if is_private else None
                yield OtherCopy(hit, files or [elf], hit == first and not hit.step.last_resort)

    def _loaded(self, key: str) -> Load:
        if key not in self._processes:
            self._walk(self._load(self._binaries[key], None, None))
        return self._processes[key].files[key]

    def _closure(self, path: str, elf: Elf | None) -> list[Elf] | None:
        """List a file of the host and all that it loads, or return None where any of that is missing."""
        if elf and path not in self._closures:
            files = lookup_scope(Process(self.search, elf).open(path, path, elf, posixpath.dirname(path)))
            is_whole = all(link.target or link.optional for file in files for link in file.needed)
            self._closures[path] = [file.elf for file in files] if is_whole else None
        return self._closures.get(path)

    def _find(self, name: str, dependent: Load) -> SearchResult | None:
        return self.search.find(name, dependent.scope, dependent.origin)

    def _load(self, binary: Binary, on_host: tuple[Elf, str] | None, parent: Load | None) -> Load:
        elf, origin = on_host or (binary.elf, None)
        if on_host:
            # A file of the wheel that stands in for one of the host finds its libraries where that one did.
            scope = self.search.scope(elf, binary.label, origin, parent.scope if parent else None)
        else:
            scope = super()._load(binary, None, parent).scope
        self._directories.update((step.directory, step) for step in scope.passed_on if not step.in_wheel)
        return Load(binary, scope, origin, in_program=parent.in_program if parent else binary.elf.is_program)

    def _folder(self, entry: str, binary: Binary) -> SearchDirectory | None:
        path = self.search.expand(entry, None)
        return SearchDirectory(path) if path else super()._folder(entry, binary)

    def _in_reach(self, edge: Edge, dependent: Load, step: Step) -> Resolution:
        own = self._binaries[edge.target or ""]
        earlier = list(self.search.hits_before(edge.name, dependent.scope, step))
        if not earlier or (hit := earlier[0]).candidate.elf is None:
            return Resolution(edge)
        if all(one.step.rule is SearchRule.LD_LIBRARY_PATH for one in earlier):
            # The variable is no part of the wheel: without it, the input too loads its own copy.
            if not self._is_build_of(own, hit):
                self._warn_of_namesake(dependent, edge.name, own.label, f"{hit.candidate.path} ({hit.step.reason})")
            return Resolution(edge)
        if self._stand_in(edge.name, dependent, [own], hit):
            return self._standing_in(edge, hit)
        left_out = self.policy.left_out(edge.name)
        return (
            self._left_out(edge.name, dependent, left_out)
            if left_out
            else self._from_host(edge.name, dependent, [own], hit)
        )

    def _blocked(self, miss: Edge, dependent: Load) -> Resolution:
        # Where the library has another file name, linking to that gets round the member.
        copies = [] if miss.name in self._own.by_name else self._own.copies(miss.name, dependent.binary)
        return Resolution(unreachable(miss.name, copies) if copies else miss)

    def _left_out(self, name: str, dependent: Load, edge: Edge) -> Resolution:
        copies = (
            self._own.copies(name.rpartition("/")[2], dependent.binary) if edge.kind is LibrarySource.SYSTEM else []
        )
        hit = self._find(name, dependent) if copies or (edge.kind is LibrarySource.EXCLUDED and not edge.step) else None
        if own := self._stand_in(name, dependent, copies, hit):
            return self._standing_in(unreachable(name, [own]), hit)
        self._pass_over(name, dependent, copies, f"the system's {edge.name}")
        return Resolution(
            as_linked(name, edge._replace(step=hit.step) if hit and edge.kind is LibrarySource.EXCLUDED else edge)
        )

    def _out_of_reach(self, name: str, dependent: Load) -> Resolution:
        copies, hit = self._own.copies(name.rpartition("/")[2], dependent.binary), self._find(name, dependent)
        if copies and not (hit and hit.candidate.elf):
            return Resolution(unreachable(name, _defining_most(dependent.binary, copies, self.policy)))
        if own := self._stand_in(name, dependent, copies, hit):
            return self._standing_in(unreachable(name, [own]), hit)
        return self._from_host(name, dependent, copies, hit)

    def _stand_in(self, name: str, dependent: Load, copies: list[Binary], hit: SearchResult | None) -> Binary | None:
        """Find the copy in the wheel that is known to serve this link, although the loader's search ends at `hit`."""
        for copy in copies:
            if copy.key in self._preferred or (hit and self._is_build_of(copy, hit)):
                return copy
        return next((copy for copy in copies if self._is_loaded_first(name, dependent, copy)), None)

    def _is_build_of(self, copy: Binary, hit: SearchResult) -> bool:
        real, elf = hit.candidate.real, hit.candidate.elf
        return elf is not None and self._builds.same(copy, Binary(real, real, elf, path=real))

    def _is_loaded_first(self, name: str, dependent: Load, copy: Binary) -> bool:
        """Tell whether the process has the wheel's copy before it gets to this link, and so needs no search."""
        assert copy.place is not None
        if dependent.in_program or copy.place.is_test_data:
            return False
        # A library that no module loads is opened by code that is already running.
        if copy.key in self._imported and name in (copy.place.name, copy.elf.soname):
            return True
        answers = self._libc.matches_sonames and name == copy.elf.soname
        return answers and any(not source.is_test_data for source in self._code.openers(copy.place))

    def _standing_in(self, edge: Edge, hit: SearchResult | None) -> Resolution:
        if hit and hit.candidate.elf and self._is_build_of(self._binaries[edge.target or ""], hit):
            return Resolution(edge, (hit.candidate.elf, posixpath.dirname(hit.candidate.path)))
        return Resolution(edge)

    def _from_host(self, name: str, dependent: Load, namesakes: list[Binary], hit: SearchResult | None) -> Resolution:
        base = name.rpartition("/")[2]
        if hit:
            self._pass_over(name, dependent, namesakes, f"{hit.candidate.path} ({hit.step.reason})")
        if edge := self.policy.shared(base, hit.candidate.real if hit else None, dependent.elf):
            return Resolution(as_linked(name, edge))
        if hit is None or hit.candidate.elf is None:
            problem = f"{hit.candidate.path} ({hit.step.reason}) {hit.candidate.problem}" if hit else None
            return Resolution(
                Edge(name, LibrarySource.MISSING, tried=self.search.tried(name, dependent.scope), problem=problem)
            )
        path, real, elf = hit.candidate.path, hit.candidate.real, hit.candidate.elf
        # The file may turn out to be a system library under another name, such as libz.so.
        if edge := self.policy.left_out(posixpath.basename(elf.soname or base), real):
            return Resolution(as_linked(name, edge._replace(step=hit.step)))
        self._binaries.setdefault(real, Binary(real, base, elf, path=real))
        self._found[name].setdefault(real, hit)
        return Resolution(Edge(name, LibrarySource.HOST, real, hit.step), (elf, posixpath.dirname(path)))

    def _pass_over(self, name: str, dependent: Load, copies: list[Binary], taken: str) -> None:
        for copy in copies:
            self._passed_over[copy.key].add((dependent.key, name))
        for copy in copies:
            if _taken_from(copy, dependent.binary, self.policy):
                self._warn_of_namesake(dependent, name, taken, f"the wheel's {copy.label}")

    def _warn_of_namesake(self, dependent: Load, name: str, taken: str, other: str) -> None:
        finding = warning(
            Code.NAMESAKE,
            f"{dependent.binary.label} gets {taken}, not {other}, which is another build of {name}",
            file=dependent.binary.label,
            library=name,
            remedy="if that is the wrong one, build with an $ORIGIN search path and no other; or else remove the spare",
        )
        self._findings.setdefault((Code.NAMESAKE, name), finding)

    def _needed_after_all(self, graph: Graph) -> set[str]:
        """Find the wheel's libraries that were passed over for one that lacks their symbols, or a library."""
        items = unbound_symbols(graph, self.files_behind)
        processes = [(set(graph.reach([item.root.key])), item.symbols) for item in items]
        definitions = Definitions(graph.libc, (symbol.name for item in items for symbol in item.symbols))
        needed = set()
        for key, links in self._passed_over.items():
            copy = graph.binaries[key]
            assert copy.place is not None
            edges = [
                (graph.binaries[dependent], e)
                for dependent, name in links
                for e in graph.edges[dependent]
                if e.name == name
            ]
            # Where the build machine has a private build of a system library, that is the one which was meant.
            others = (other for link in edges for other in self.other_copies(*link) if other.is_loaded_here)
            meant = [elf for other in others for elf in other.files]
            unbound = (
                s for files, symbols in processes if any(dependent in files for dependent, _ in links) for s in symbols
            )
            lacking = (symbol for symbol in unbound if not any(definitions.defines(elf, symbol) for elf in meant))
            below = graph.reach(edge.target for _, edge in edges if edge.target)
            is_broken = any(
                e.kind is LibrarySource.MISSING and not e.optional for other in below for e in graph.edges[other]
            )
            serves = not copy.place.is_test_data and any(
                _taken_from(copy, dependent, self.policy) for dependent, _ in edges
            )
            if (is_broken and serves) or any(definitions.defines(copy.elf, symbol) for symbol in lacking):
                needed.add(key)
        return needed

    def _include(self) -> tuple[Edge, ...]:
        """Look for each library that is opened by name wherever any shipped file would look."""
        scope = SearchScope(inherited=tuple(step._replace(last_resort=False) for step in self._directories.values()))
        edges: dict[str, Edge] = {}
        for pattern in self.policy.options.include:
            is_glob = bool(set(pattern) & set("*?["))
            for name in self._expand(pattern, scope) if is_glob or "/" in pattern else [pattern]:
                if (opener := self._opener(name, scope)) is None:
                    continue
                # It would ship under its own name, so a copy in the wheel leaves no room for another.
                copies = self._own.copies(posixpath.basename(name), opener.binary)
                edge, on_host = Resolution(unreachable(name, copies)) if copies else self._choose(name, opener, None)
                # A pattern may match a linker script; a name that is not there gets a warning later.
                if edge.kind is LibrarySource.MISSING and (is_glob or not edge.problem):
                    continue
                own = self._binaries[edge.target].place if edge.target else None
                if own and own.name != posixpath.basename(name):
                    edge = Edge(
                        name, LibrarySource.MISSING, problem=f"the wheel holds it as {own}; open it by that name"
                    )
                edges.setdefault(posixpath.basename(name), edge)
                if edge.target and edge.target not in self._edges:
                    self._walk(self._load(self._binaries[edge.target], on_host, opener)._replace(cause=edge))
        return tuple(edges.values())

    def _opener(self, name: str, scope: SearchScope) -> Load | None:
        """Make up the file that opens an included library. In a pure wheel, the library itself stands for it."""
        if self._own.all:
            return Load(next(iter(self._own.all.values()))._replace(place=None), scope)
        hit = self.search.find(name, scope, None)
        return Load(Binary("", name, hit.candidate.elf), scope) if hit and hit.candidate.elf else None

    def _expand(self, pattern: str, scope: SearchScope) -> Sequence[str]:
        host = self.search.host
        if "/" in pattern:
            return host.glob(host.inside(os.path.expanduser(pattern)))
        return [name for name in (*self._own.by_name, *self.search.names(scope)) if fnmatchcase(name, pattern)]


def _taken_from(library: Binary, dependent: Binary, policy: Policy) -> frozenset[str]:
    """Name the user's imports that a library defines."""
    imports = strong_imports(dependent)
    definitions = Definitions(policy.target.libc, (symbol.name for symbol in imports))
    return frozenset(symbol.name for symbol in imports if definitions.defines(library.elf, symbol))


def _defining_most(dependent: Binary, copies: list[Binary], policy: Policy) -> list[Binary]:
    """Drop the copies that define only a part of what another defines for this user."""
    taken = [_taken_from(copy, dependent, policy) for copy in copies] if len(copies) > 1 else [frozenset()]
    return [copy for copy, names in zip(copies, taken, strict=True) if not any(names < other for other in taken)]
