"""Load each of a wheel's binaries in thought, and note where every library comes from."""

import os
import posixpath
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, Protocol

from wheelfix._elf.facts import Elf
from wheelfix._loader.graph import HELD, Binary, Edge, Graph, Kind, Step
from wheelfix._loader.installed import Installed
from wheelfix._loader.search import Hit, Scope, Search
from wheelfix._model.findings import Finding, error
from wheelfix._runtime.scratch import same_bytes
from wheelfix._wheel.places import Place
from wheelfix._wheel.wheel import Wheel, content_of


class Rules(Protocol):
    """Which libraries may be copied. The loader's model knows no policy of its own."""

    def is_libc(self, name: str) -> bool: ...
    def left_out(self, name: str, path: str | None = None) -> Edge | None: ...
    def shared(self, name: str, found: str | None, user: Elf) -> Edge | None: ...


class _Load(NamedTuple):
    """A file in one imagined process, with its search paths on the host and inside the wheel."""

    binary: Binary
    origin: str | None
    outside: Scope
    inside: Scope


def resolve(
    wheel: Wheel, arch: str, libc: str, rules: Rules, search: Search | None, include: Sequence[str] = ()
) -> tuple[Graph, list[Finding]]:
    """Without `search`, nothing on this machine counts. Misses are edges; only ambiguities are findings."""
    return _Resolver(wheel, arch, libc, rules, search).run(include)


class _Resolver:
    def __init__(self, wheel: Wheel, arch: str, libc: str, rules: Rules, search: Search | None) -> None:
        self.wheel, self.arch, self.libc, self.rules, self.search = wheel, arch, libc, rules, search
        self.own = {
            place: Binary(f"{place.scheme}:{place.path}", str(place), elf, place)
            for place, elf in sorted(wheel.binaries.items())
            if elf.arch == arch
        }
        libraries = {place: binary for place, binary in self.own.items() if not binary.elf.is_program}
        self.installed = Installed(libraries, wheel.members, wheel.name.python_folder)
        self.by_name: defaultdict[str, list[Place]] = defaultdict(list)
        self.by_soname: defaultdict[str | None, list[Place]] = defaultdict(list)
        for place, binary in libraries.items():
            self.by_name[place.name].append(place)
            self.by_soname[binary.elf.soname].append(place)
        #: Members that have a library's name and would end the loader's search, such as a symlink saved as text.
        self.impostors: defaultdict[str, list[Place]] = defaultdict(list)
        for place in wheel.members:
            if ".so" in place.path and place not in wheel.binaries:
                self.impostors[place.name].append(place)
        #: Every directory that some file's own search path names.
        self.directories: dict[str, Step] = {}
        self.binaries = {binary.key: binary for binary in self.own.values()}
        self.edges: dict[str, tuple[Edge, ...]] = {}
        self.conflicts: dict[tuple[str, str], Finding] = {}

    def run(self, include: Sequence[str]) -> tuple[Graph, list[Finding]]:
        needed = {posixpath.basename(link.name) for b in self.own.values() for link in b.elf.links}
        order = sorted(self.own.items(), key=lambda item: bool({item[0].name, item[1].elf.soname} & needed))
        twins: dict[Hashable, str] = {}
        for place, binary in order:
            # A library is judged as its users load it, since their search paths are part of its own.
            if binary.key in self.edges and not is_extension(place, binary.elf):
                continue
            elf = binary.elf
            shape = (self.installed.origin(place), elf.links, elf.rpath, elf.runpath, elf.no_default_directories)
            if shape in twins and binary.key not in self.edges and not {place.name, elf.soname} & needed:
                self.edges[binary.key] = self.edges[twins[shape]]
            else:
                twins[shape] = binary.key
                self.walk(self.load(binary, None, None))
        included = self.include(include) if include else ()
        own = tuple(binary.key for _, binary in order)
        graph = Graph(self.arch, self.libc, self.binaries, self.edges, own, included)
        return graph, list(self.conflicts.values())

    def load(self, binary: Binary, origin: str | None, parent: _Load | None) -> _Load:
        elf, label = binary.elf, binary.label
        folders = self.installed.directories(elf.search_path, binary.place) if binary.place else []
        inside = Scope.of(elf, label, folders, parent.inside if parent else None, self.libc)
        outside = Scope()
        if self.search:
            outside = self.search.scope(elf, label, origin, parent.outside if parent else None)
            self.directories.update((step.directory, step) for step in outside.bequest)
        return _Load(binary, origin, outside, inside)

    def walk(self, root: _Load) -> None:
        """Breadth-first, reusing a name or SONAME that is already loaded."""
        loaded: dict[str, Edge] = {}
        if soname := root.binary.elf.soname:
            kind = Kind.WHEEL if root.binary.place else Kind.HOST
            loaded[soname] = Edge(soname, kind, root.binary.key, Step("already loaded"))
        queue, seen = deque([root]), {root.binary.key}
        while queue:
            load = queue.popleft()
            edges = []
            for link in load.binary.elf.links:
                edge, origin = self.decide(link.name, load, loaded)
                edges.append(edge._replace(optional=True) if link.optional else edge)
                if edge.target is None:
                    continue
                target = self.binaries[edge.target]
                loaded.setdefault(link.name, edge)
                if edge.target not in seen:
                    seen.add(edge.target)
                    queue.append(self.load(target, origin, load))
                    if target.elf.soname:
                        loaded.setdefault(target.elf.soname, edge)
            self.record(load.binary, tuple(edges))

    def decide(self, name: str, load: _Load, loaded: dict[str, Edge]) -> tuple[Edge, str | None]:
        """The edge for one link, and the $ORIGIN of the host file that it leads to."""
        base = name.rpartition("/")[2]
        if not self.rules.is_libc(base) and (reached := self.reach(name, load, loaded)):
            return reached, None
        if edge := self.rules.left_out(base):
            if edge.kind is Kind.SYSTEM and self.search and (held := self.held_instead(name, load)):
                return held, None
            if edge.kind is Kind.EXCLUDED and not edge.step and (hit := self.find(name, load)):
                edge = edge._replace(step=hit.step)
            return _as(name, edge), None
        if held := self.held(name, load):
            return held, None
        if name in loaded:
            return loaded[name] if loaded[name].name == name else loaded[name]._replace(name=name), None
        hit = self.find(name, load)
        if edge := self.rules.shared(base, hit.candidate.real if hit else None, load.binary.elf):
            return _as(name, edge), None
        if hit is None or hit.candidate.elf is None:
            tried = self.search.tried(name, load.outside) if self.search else ()
            problem = f"{hit.candidate.path} ({hit.step.rule}) {hit.candidate.problem}" if hit else None
            return Edge(name, Kind.MISSING, tried=tried, problem=problem), None
        path, real, elf = hit.candidate.path, hit.candidate.real, hit.candidate.elf
        # The file may turn out to be a system library under another name, such as libz.so.
        if edge := self.rules.left_out(posixpath.basename(elf.soname or base), real):
            return _as(name, edge._replace(step=hit.step)), None
        self.binaries.setdefault(real, Binary(real, base, elf, path=real))
        return Edge(name, Kind.HOST, real, hit.step), posixpath.dirname(path)

    def find(self, name: str, load: _Load) -> Hit | None:
        return self.search.find(name, load.outside, load.origin) if self.search else None

    def reach(self, name: str, load: _Load, loaded: dict[str, Edge]) -> Edge | None:
        """The wheel's own copy, where the loader would find it with no help."""
        if "/" in name:
            place = load.binary.place
            path = self.installed.follow(name, place) if place else None
            found = self.installed.at(*posixpath.split(path)) if path else None
            return Edge(name, Kind.WHEEL, found.key, Step("its path")) if found else None
        if name not in self.by_name and name not in self.by_soname and name not in self.impostors:
            return None
        for step in load.inside.own:
            if found := self.installed.at(step.directory, name):
                return Edge(name, Kind.WHEEL, found.key, Step(step.rule))
            for place in self.impostors.get(name, ()):
                if self.installed.origin(place) == step.directory and name not in loaded:
                    # A repair gets round it where the library has another file name, by linking to that.
                    if self.search and name not in self.by_name and (held := self.held(name, load)):
                        return held
                    return Edge(name, Kind.MISSING, problem=f"{place}, in the wheel, is no library")
        if name in loaded and loaded[name].kind is Kind.WHEEL:
            return Edge(name, Kind.WHEEL, loaded[name].target, Step("already loaded"))
        for step in load.inside.heeded_inheritance:
            if found := self.installed.at(step.directory, name):
                return Edge(name, Kind.WHEEL, found.key, Step(step.rule))
        return None

    def held(self, name: str, load: _Load) -> Edge | None:
        """The wheel's own copy, where it takes a new search path to reach it."""
        base = posixpath.basename(name)
        places = self.by_name.get(base) or self.by_soname.get(base)
        if not places:
            return None
        tree = load.binary.place.tree if load.binary.place else "site"
        if len({content_of(self.wheel.members[place]) for place in places}) > 1:
            problem = f"the wheel holds copies that differ: {', '.join(map(str, places))}"
            return Edge(name, Kind.MISSING, step=HELD, problem=problem)
        return Edge(name, Kind.WHEEL, self.own[min(places, key=lambda place: place.tree != tree)].key, HELD)

    def held_instead(self, name: str, load: _Load) -> Edge | None:
        """The wheel's own build of a system library. A file that merely has the name is passed over."""
        held = None if self.rules.is_libc(posixpath.basename(name)) else self.held(name, load)
        if held is None or held.target is None:
            return None
        defined = {symbol.name for symbol in self.binaries[held.target].elf.symbols.exports()}
        return held if any(symbol.name in defined for symbol in load.binary.elf.symbols.imports) else None

    def record(self, binary: Binary, edges: tuple[Edge, ...]) -> None:
        """A file is patched once, so every process that loads it must agree on its libraries."""
        known = self.edges.setdefault(binary.key, edges)
        if known != edges:
            self.edges[binary.key] = tuple(self.merge(binary, *pair) for pair in zip(known, edges, strict=True))

    def merge(self, binary: Binary, old: Edge, new: Edge) -> Edge:
        if old.target is None or new.target is None:
            return new if old.kind is Kind.MISSING and new.kind is not Kind.MISSING else old
        if old.target == new.target:
            # `check` must learn that one of the users leaves the library out of reach.
            return new if new.step == HELD else old
        one, other = self.binaries[old.target], self.binaries[new.target]
        if not self.identical(one, other):
            message = f"{binary.label} gets one {old.name} or another, by which file is loaded first"
            details = tuple(f"{b.path or b.label} ({e.step.rule})" for b, e in ((one, old), (other, new)) if e.step)
            remedy = "name the right one's folder with --lib-dir, or link everything against one copy"
            self.conflicts[binary.key, old.name] = error(
                "ambiguous-library", message, file=binary.label, library=old.name, details=details, remedy=remedy
            )
        return old

    def identical(self, one: Binary, other: Binary) -> bool:
        if one.place and other.place:
            return content_of(self.wheel.members[one.place]) == content_of(self.wheel.members[other.place])
        return bool(one.path and other.path and same_bytes(one.path, other.path))

    def include(self, patterns: Sequence[str]) -> tuple[Edge, ...]:
        """Look for a library that is opened by name wherever any shipped file would look."""
        if self.search is None:
            return ()
        scope = Scope(inherited=tuple(step._replace(last_resort=False) for step in self.directories.values()))
        opener = _Load(next(iter(self.own.values()))._replace(place=None), None, scope, Scope())
        edges: dict[str, Edge] = {}
        for pattern in patterns:
            is_glob = bool(set(pattern) & set("*?["))
            if "/" in pattern:
                names = self.search.host.glob(self.search.host.inside(os.path.expanduser(pattern)))
            elif is_glob:
                names = [n for n in (*self.by_name, *self.search.names(scope)) if fnmatchcase(n, pattern)]
            else:
                names = [pattern]
            for name in names:
                edge, origin = self.decide(name, opener, {})
                # A pattern may match a linker script; a name that is not there gets a warning later.
                if edge.kind is Kind.MISSING and (is_glob or not edge.problem):
                    continue
                own = self.binaries[edge.target].place if edge.target else None
                if own and own.name != posixpath.basename(name):
                    edge = Edge(name, Kind.MISSING, problem=f"the wheel holds it as {own}; open it by that name")
                edges.setdefault(posixpath.basename(name), edge)
                if edge.target and edge.target not in self.edges:
                    self.walk(self.load(self.binaries[edge.target], origin, opener))
        return tuple(edges.values())


def _as(name: str, edge: Edge) -> Edge:
    """The edge for a link that calls the library by a path or an alias."""
    return edge if edge.name == name else edge._replace(name=name, rename=edge.name)


def is_extension(place: Place, elf: Elf) -> bool:
    """Whether Python can import this file as a module."""
    stem = place.name.partition(".")[0]
    stem = posixpath.basename(posixpath.dirname(place.path)) if stem == "__init__" else stem
    entry_points = (f"PyInit_{stem}", f"PyModExport_{stem}", f"init{stem}")
    return place.in_site and place.path.endswith(".so") and any(map(elf.symbols.defines, entry_points))
