"""Resolve each binary's libraries as the dynamic loader would, and note where every one comes from."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Hashable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from wheelfix._elf.facts import Elf, Link
from wheelfix._loader.graph import Binary, Edge, Graph, Kind
from wheelfix._loader.installed import InstalledTree
from wheelfix._loader.search import Scope, Search
from wheelfix._loader.steps import ALREADY_LOADED, UNREACHABLE_IN_WHEEL, SearchRule, Step
from wheelfix._loader.walk import LinkMap
from wheelfix._model.findings import Finding, error
from wheelfix._runtime.scratch import same_bytes
from wheelfix._stages.resolve.policy import Policy
from wheelfix._wheel.contents import Contents, content_of
from wheelfix._wheel.modules import is_extension
from wheelfix._wheel.places import Place


class _Load(NamedTuple):
    """A file in one process, with its search paths inside the wheel and on the host."""

    binary: Binary
    inside: Scope
    outside: Scope = Scope()
    #: Its $ORIGIN on the host.
    origin: str | None = None
    #: The edge that brought it into the process.
    cause: Edge | None = None

    @property
    def key(self) -> str:
        return self.binary.key

    @property
    def elf(self) -> Elf:
        return self.binary.elf


class _Found(NamedTuple):
    edge: Edge
    #: The $ORIGIN of the host's file that the edge leads to.
    origin: str | None = None


class WheelResolver:
    """Resolves a wheel as it stands: a library is the wheel's own, left out or shared, or else it is missing."""

    def __init__(self, wheel: Contents, policy: Policy) -> None:
        self._wheel, self._policy, self._libc = wheel, policy, policy.target.libc
        self._own = {
            place: Binary(f"{place.scheme}:{place.path}", str(place), elf, place)
            for place, elf in sorted(wheel.binaries.items())
            if elf.arch == policy.target.arch
        }
        libraries = {place: binary for place, binary in self._own.items() if not binary.elf.is_program}
        self._tree = InstalledTree(libraries, wheel.members, wheel.name.python_folder)
        self._by_name: defaultdict[str, list[Place]] = defaultdict(list)
        self._by_soname: defaultdict[str | None, list[Place]] = defaultdict(list)
        for place, binary in libraries.items():
            self._by_name[place.name].append(place)
            self._by_soname[binary.elf.soname].append(place)
        #: Members that have a library's name and would end the loader's search, such as a symlink saved as text.
        self._non_libraries: defaultdict[str, list[Place]] = defaultdict(list)
        for place in wheel.members:
            if ".so" in place.path and place not in wheel.binaries:
                self._non_libraries[place.name].append(place)
        self._binaries = {binary.key: binary for binary in self._own.values()}
        self._edges: dict[str, tuple[Edge, ...]] = {}
        #: The first process that each file was loaded into.
        self._processes: dict[str, LinkMap[_Load]] = {}
        self._conflicts: dict[tuple[str, str], Finding] = {}

    def resolve(self) -> tuple[Graph, list[Finding]]:
        """Return the graph, in which a miss is an edge too, and an error for each ambiguous library."""
        needed = {posixpath.basename(link.name) for b in self._own.values() for link in b.elf.links}
        order = sorted(self._own.items(), key=lambda item: bool({item[0].name, item[1].elf.soname} & needed))
        twins: dict[Hashable, str] = {}
        for place, binary in order:
            # A library is judged as its users load it, since their search paths are part of its own.
            if binary.key in self._edges and not is_extension(place, binary.elf):
                continue
            elf = binary.elf
            shape = (self._tree.origin(place), elf.links, elf.rpath, elf.runpath, elf.no_default_directories)
            if shape in twins and binary.key not in self._edges and not {place.name, elf.soname} & needed:
                self._edges[binary.key] = self._edges[twins[shape]]
            else:
                twins[shape] = binary.key
                self._walk(self._load(binary, None, None))
        included = self._include()
        own = tuple(binary.key for _, binary in order)
        graph = Graph(self._policy.target.arch, self._libc, self._binaries, self._edges, own, included)
        return graph, list(self._conflicts.values())

    def _include(self) -> tuple[Edge, ...]:
        return ()

    def _load(self, binary: Binary, origin: str | None, parent: _Load | None) -> _Load:
        folders = self._tree.directories(binary.elf.search_path, binary.place) if binary.place else []
        return _Load(binary, Scope.of(binary.elf, binary.label, folders, parent.inside if parent else None, self._libc))

    def _walk(self, root: _Load, process: LinkMap[_Load] | None = None) -> None:
        """Load one file into this process or an empty one, and record the edges of all that it brings."""
        process = process or LinkMap(self._libc)
        edges: defaultdict[str, list[Edge]] = defaultdict(list)

        def find(user: _Load, link: Link) -> _Load | None:
            edge, origin = self._decide(link.name, user, process.named(link.name))
            edges[user.key].append(edge._replace(optional=link.optional))
            if edge.target is None:
                return None
            known = process.files.get(edge.target)
            return known or self._load(self._binaries[edge.target], origin, user)._replace(cause=edge)

        for load in process.walk([root], find):
            self._record(load.binary, tuple(edges[load.key]))
            self._processes.setdefault(load.key, process)

    def _decide(self, name: str, user: _Load, loaded: _Load | None) -> _Found:
        """Choose the library for one link. `loaded` is the file of the process that already has that name."""
        base = name.rpartition("/")[2]
        if not self._libc.claims(base) and (reached := self._reach(name, user, loaded)):
            return _Found(reached)
        if edge := self._policy.left_out(base):
            return _Found(self._left_out(name, user, edge))
        if held := self._held(name, user):
            return _Found(held)
        if loaded:
            step = loaded.cause.step if loaded.cause else ALREADY_LOADED
            return _Found(Edge(name, Kind.WHEEL if loaded.binary.place else Kind.HOST, loaded.key, step))
        return self._outside(name, user)

    def _left_out(self, name: str, user: _Load, edge: Edge) -> Edge:
        return _as(name, edge)

    def _outside(self, name: str, user: _Load) -> _Found:
        edge = self._policy.shared(name.rpartition("/")[2], None, user.elf)
        return _Found(_as(name, edge) if edge else Edge(name, Kind.MISSING))

    def _reach(self, name: str, user: _Load, loaded: _Load | None) -> Edge | None:
        """Find the wheel's own copy, where the loader would with no help."""
        if "/" in name:
            place = user.binary.place
            path = self._tree.follow(name, place) if place else None
            found = self._tree.at(*posixpath.split(path)) if path else None
            return Edge(name, Kind.WHEEL, found.key, Step(SearchRule.PATH)) if found else None
        if name not in self._by_name and name not in self._by_soname and name not in self._non_libraries:
            return None
        for step in user.inside.own:
            if found := self._tree.at(step.directory, name):
                return Edge(name, Kind.WHEEL, found.key, step._replace(directory=""))
            for place in self._non_libraries.get(name, ()):
                if self._tree.origin(place) == step.directory and not loaded:
                    return self._blocked(name, user, place)
        if loaded and loaded.binary.place:
            return Edge(name, Kind.WHEEL, loaded.key, ALREADY_LOADED)
        for step in user.inside.inherited_rpath:
            if found := self._tree.at(step.directory, name):
                return Edge(name, Kind.WHEEL, found.key, step._replace(directory=""))
        return None

    def _blocked(self, name: str, user: _Load, member: Place) -> Edge:
        return Edge(name, Kind.MISSING, problem=f"{member}, in the wheel, is no library")

    def _held(self, name: str, user: _Load) -> Edge | None:
        """Find the wheel's own copy, where it takes a new search path to reach it."""
        base = posixpath.basename(name)
        places = self._by_name.get(base) or self._by_soname.get(base)
        if not places:
            return None
        tree = user.binary.place.tree if user.binary.place else "site"
        if len({content_of(self._wheel.members[place]) for place in places}) > 1:
            problem = f"the wheel holds copies that differ: {', '.join(map(str, places))}"
            return Edge(name, Kind.MISSING, step=UNREACHABLE_IN_WHEEL, problem=problem)
        nearest = min(places, key=lambda place: place.tree != tree)
        return Edge(name, Kind.WHEEL, self._own[nearest].key, UNREACHABLE_IN_WHEEL)

    def _record(self, binary: Binary, edges: tuple[Edge, ...]) -> None:
        """Store a file's edges. It is patched once, so every process that loads it must agree on them."""
        known = self._edges.setdefault(binary.key, edges)
        if known != edges:
            self._edges[binary.key] = tuple(self._merge(binary, *pair) for pair in zip(known, edges, strict=True))

    def _merge(self, binary: Binary, old: Edge, new: Edge) -> Edge:
        if old.target is None or new.target is None:
            return new if old.kind is Kind.MISSING and new.kind is not Kind.MISSING else old
        if old.target == new.target:
            # One user that leaves the library out of reach is enough to make it so.
            return new if new.is_unreachable else old
        one, other = self._binaries[old.target], self._binaries[new.target]
        if not self._identical(one, other):
            message = f"{binary.label} gets one {old.name} or another, by which file is loaded first"
            details = tuple(f"{b.path or b.label} ({e.step.reason})" for b, e in ((one, old), (other, new)) if e.step)
            remedy = "name the right one's folder with --lib-dir, or link everything against one copy"
            self._conflicts[binary.key, old.name] = error(
                "ambiguous-library", message, file=binary.label, library=old.name, details=details, remedy=remedy
            )
        return old

    def _identical(self, one: Binary, other: Binary) -> bool:
        if one.place and other.place:
            return content_of(self._wheel.members[one.place]) == content_of(self._wheel.members[other.place])
        return bool(one.path and other.path and same_bytes(one.path, other.path))


class HostResolver(WheelResolver):
    """Resolves a wheel for its repair: libraries are also taken from the host, and links may be rewritten."""

    def __init__(self, wheel: Contents, policy: Policy, search: Search) -> None:
        super().__init__(wheel, policy)
        self._search = search
        #: Every directory that some file's own search path names.
        self._directories: dict[str, Step] = {}

    def _load(self, binary: Binary, origin: str | None, parent: _Load | None) -> _Load:
        outside = self._search.scope(binary.elf, binary.label, origin, parent.outside if parent else None)
        self._directories.update((step.directory, step) for step in outside.passed_on)
        return super()._load(binary, origin, parent)._replace(outside=outside, origin=origin)

    def _left_out(self, name: str, user: _Load, edge: Edge) -> Edge:
        if edge.kind is Kind.SYSTEM and (held := self._own_build(name, user)):
            return held
        if edge.kind is Kind.EXCLUDED and not edge.step and (hit := self._search.find(name, user.outside, user.origin)):
            edge = edge._replace(step=hit.step)
        return _as(name, edge)

    def _own_build(self, name: str, user: _Load) -> Edge | None:
        """Find the wheel's own build of a system library. A file that merely has the name is passed over."""
        held = None if self._libc.claims(posixpath.basename(name)) else self._held(name, user)
        if held is None or held.target is None:
            return None
        defined = {symbol.name for symbol in self._binaries[held.target].elf.symbols.exports()}
        return held if any(symbol.name in defined for symbol in user.elf.symbols.imports) else None

    def _blocked(self, name: str, user: _Load, member: Place) -> Edge:
        # Where the library has another file name, linking to that gets round the member.
        held = None if name in self._by_name else self._held(name, user)
        return held or super()._blocked(name, user, member)

    def _outside(self, name: str, user: _Load) -> _Found:
        base, hit = name.rpartition("/")[2], self._search.find(name, user.outside, user.origin)
        if edge := self._policy.shared(base, hit.candidate.real if hit else None, user.elf):
            return _Found(_as(name, edge))
        if hit is None or hit.candidate.elf is None:
            problem = f"{hit.candidate.path} ({hit.step.reason}) {hit.candidate.problem}" if hit else None
            return _Found(Edge(name, Kind.MISSING, tried=self._search.tried(name, user.outside), problem=problem))
        path, real, elf = hit.candidate.path, hit.candidate.real, hit.candidate.elf
        # The file may turn out to be a system library under another name, such as libz.so.
        if edge := self._policy.left_out(posixpath.basename(elf.soname or base), real):
            return _Found(_as(name, edge._replace(step=hit.step)))
        self._binaries.setdefault(real, Binary(real, base, elf, path=real))
        return _Found(Edge(name, Kind.HOST, real, hit.step), posixpath.dirname(path))

    def _include(self) -> tuple[Edge, ...]:
        """Look for each library that is opened by name wherever any shipped file would look."""
        scope = Scope(inherited=tuple(step._replace(last_resort=False) for step in self._directories.values()))
        opener = _Load(next(iter(self._own.values()))._replace(place=None), Scope(), scope)
        edges: dict[str, Edge] = {}
        for pattern in self._policy.patterns.include:
            is_glob = bool(set(pattern) & set("*?["))
            for name in self._expand(pattern, scope) if is_glob or "/" in pattern else [pattern]:
                edge, origin = self._decide(name, opener, None)
                # A pattern may match a linker script; a name that is not there gets a warning later.
                if edge.kind is Kind.MISSING and (is_glob or not edge.problem):
                    continue
                own = self._binaries[edge.target].place if edge.target else None
                if own and own.name != posixpath.basename(name):
                    edge = Edge(name, Kind.MISSING, problem=f"the wheel holds it as {own}; open it by that name")
                edges.setdefault(posixpath.basename(name), edge)
                if edge.target and edge.target not in self._edges:
                    self._walk(self._load(self._binaries[edge.target], origin, opener)._replace(cause=edge))
        return tuple(edges.values())

    def dlopen(self, opener: str, name: str) -> Edge:
        """Resolve a library that a shipped file opens at run time, by a name or a path on the host.

        Call it after `resolve`, whose graph gains the library and its closure. They reuse what the opener's
        process has loaded.
        """
        if opener not in self._processes:
            self._walk(self._load(self._binaries[opener], None, None))
        process = self._processes[opener].copy()
        user = process.files[opener]
        edge, origin = self._decide(name, user, process.named(name))
        if edge.target and edge.target not in self._edges:
            self._walk(self._load(self._binaries[edge.target], origin, user)._replace(cause=edge), process)
        return edge

    def _expand(self, pattern: str, scope: Scope) -> Sequence[str]:
        host = self._search.host
        if "/" in pattern:
            return host.glob(host.inside(os.path.expanduser(pattern)))
        return [name for name in (*self._by_name, *self._search.names(scope)) if fnmatchcase(name, pattern)]


def _as(name: str, edge: Edge) -> Edge:
    """Adapt an edge to a link that calls the library by a path or an alias."""
    return edge if edge.name == name else edge._replace(name=name, rename=edge.name)
