"""Find the needs that only a symbol's name shows, since the symbol has no version or its version tells too little."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from wheelfix._loader.definitions import Definitions, is_python_symbol
from wheelfix._loader.graph import Binary, Graph, Kind
from wheelfix._platforms import tables
from wheelfix._platforms.libc import GLIBC, MUSL
from wheelfix._platforms.libraries import is_libc
from wheelfix._platforms.sets import GLIB
from wheelfix._platforms.symbols import PROJECTS, first_providing, symbol_releases, system_symbols
from wheelfix._stages.judge.need import Need
from wheelfix._stages.judge.sets import glib_release

_ZLIB = "libz.so.1"
_NOT_IN_MUSL = "build it with a toolchain for musl, or link a library that defines them"


def needs_by_name(graph: Graph) -> Iterator[Need]:
    """Yield each file's needs of this kind, with their symbols."""
    finder = _NameFinder(graph)
    suspects = {binary.key: list(finder.suspects(binary)) for binary in graph.shipped()}
    names = {name for found in suspects.values() for name, is_versioned, _ in found if not is_versioned}
    shipped = _ShippedDefinitions(graph, names)
    for key, found in suspects.items():
        groups: defaultdict[Need, list[str]] = defaultdict(list)
        for name, is_versioned, need in found:
            if need.code == "glibc-symbol":
                is_met = shipped.may_provide(key, name)
            else:
                is_met = not is_versioned and shipped.defines(key, name)
            if not is_met:
                groups[need].append(name)
        yield from (need._replace(symbols=tuple(sorted(set(names)))) for need, names in groups.items())
        if GLIB.members[0] in finder.system and (release := glib_release(graph.binaries[key])):
            yield _release_need(key, GLIB.members[0], release, "library-set")._replace(
                what=f"GLib {_short('GLib', release)}, which it is part of"
            )


def _short(project: str, release: str) -> str:
    """Spell a release as users know it. GLib's odd series lead up to the next even one."""
    if project != "GLib":
        return release
    minor = tables.version_of(release)[1]
    return f"2.{minor + minor % 2}"


def _release_need(key: str, library: str, release: str, code: str = "unversioned-symbol") -> Need:
    project = PROJECTS[library]
    what, remedy = f"{project} {_short(project, release)}", f"ship a private copy with --vendor {library}"
    if library in GLIB.members:
        remedy = f"ship all of GLib with --vendor {GLIB.members[0]}"
    return Need(key, code, first_providing(project, release), what, library, remedy=remedy)


class _NameFinder:
    """Looks each import up in the tables, as if no shipped file defined it."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._floor = graph, graph.libc.minors(graph.arch)[0]
        edges = (edge for binary in graph.shipped() for edge in graph.edges[binary.key])
        #: What any shipped file leaves to the system. A file may use a library that only its user links.
        self.system = {edge.library for edge in edges if edge.kind is Kind.SYSTEM}
        if self.system.intersection(GLIB.members):
            self.system.add(GLIB.members[0])
        if self.system & {"libXext.so.6", "libXrender.so.1"}:
            self.system.add("libX11.so.6")
        self._dated = {
            name: (library, release)
            for library in sorted(self.system & PROJECTS.keys())
            for name, release in symbol_releases(graph.arch, library).items()
        }

    @cached_property
    def _in_glibc_tables(self) -> set[str]:
        """The few names that can be a need under glibc."""
        first_versions = (name for column in (self._graph.arch, "zlib") for name in tables.first_versions(column))
        return {*tables.unreliable_symbols(), *first_versions, *self._dated}

    def suspects(self, binary: Binary) -> Iterator[tuple[str, bool, Need]]:
        """Yield each symbol's name, whether it has a version, and a need that it has if it binds to the system."""
        key, unreliable, has_versions = binary.key, tables.unreliable_symbols(), self._graph.libc.has_symbol_versions
        linked = {edge.name: edge.library for edge in self._graph.edges[key] if edge.kind is Kind.SYSTEM}
        for name, library, version, weak in binary.elf.symbols.imports:
            if has_versions and name not in self._in_glibc_tables:
                continue
            is_versioned = version is not None and has_versions
            # Code tests a weak, unversioned symbol before it calls it. Rust's output is full of them.
            if not is_versioned and (weak or is_python_symbol(name)):
                continue
            if name in unreliable:
                owners = [linked.get(library or "")] if is_versioned else self._possible_owners(unreliable[name])
                for need in self._unreliable(key, unreliable[name], owners):
                    yield name, is_versioned, need
            if not is_versioned:
                for need in self._glibc(key, name) if has_versions else self._musl(key, name):
                    yield name, False, need

    def _possible_owners(self, libraries: Iterable[str]) -> list[str | None]:
        return [name for name in libraries if name in self.system or (is_libc(name) and self._graph.libc is GLIBC)]

    def _unreliable(self, key: str, minors: Mapping[str, int | None], owners: list[str | None]) -> Iterator[Need]:
        owner = next((name for name in owners if name in minors), None)
        # Of the table, only zlib's internals bear on musl: they are as absent there as under every manylinux tag.
        if owner and (self._graph.libc is GLIBC or minors[owner] is None):
            what = f"symbols that some distributions' {owner} lacks"
            yield Need(key, "unreliable-symbol", minors[owner], what, owner)

    def _glibc(self, key: str, name: str) -> Iterator[Need]:
        arch = self._graph.arch
        for column, owner in ((arch, "libc.so.6"), ("zlib", _ZLIB)):
            if (owner != _ZLIB or owner in self.system) and (since := tables.first_versions(column).get(name)):
                minor, what = tables.first_allowing_version(arch, since), f"{since} (without saying so)"
                yield Need(key, "unversioned-symbol", minor, what, owner, since)
        if name in self._dated and (need := _release_need(key, *self._dated[name])).blocks(self._floor):
            yield need

    def _musl(self, key: str, name: str) -> Iterator[Need]:
        arch = self._graph.arch
        musl = system_symbols(MUSL, arch, "libc.so")
        if minor := musl.get(name):
            yield Need(key, "unversioned-symbol", minor, MUSL.release(minor), "libc.so")
        elif name not in musl and name in system_symbols(GLIBC, arch, "libc.so.6"):
            yield Need(
                key, "glibc-symbol", None, "symbols that glibc has and musl lacks", "libc.so", remedy=_NOT_IN_MUSL
            )


class _ShippedDefinitions:
    """Tells whether a file that is loaded along with another defines one of these names."""

    def __init__(self, graph: Graph, names: set[str]) -> None:
        self._graph = graph
        #: For each name, the shipped files that define it, or that link a provider's library which does.
        self._definers: defaultdict[str, set[str]] = defaultdict(set)
        self._families: dict[str, set[str]] = {}
        definitions = Definitions(graph.libc, names)
        for binary in graph.shipped() if names else ():
            shared = (edge.provider.elf for edge in graph.edges[binary.key] if edge.provider and edge.provider.elf)
            for elf in (binary.elf, *shared):
                for name in definitions.of(elf):
                    self._definers[name].add(binary.key)

    def defines(self, key: str, name: str) -> bool:
        """Tell whether the symbol is defined in some process that loads the file."""
        definers = self._definers.get(name)
        if not definers:
            return False
        is_linked = any(edge.target in definers for edge in self._graph.edges[key])
        return is_linked or not definers.isdisjoint(self._family(key))

    def may_provide(self, key: str, name: str) -> bool:
        """Tell whether any shipped file defines the symbol, or a library that is not at hand might."""
        return name in self._definers or key in self._beside_unknown

    def _family(self, key: str) -> set[str]:
        if key not in self._families:
            self._families[key] = set(self._graph.reach(self._with_users([key])))
        return self._families[key]

    def _with_users(self, keys: Iterable[str]) -> list[str]:
        found = list(keys)
        seen = set(found)
        for key in found:
            fresh = self._users[key] - seen
            seen |= fresh
            found += fresh
        return found

    @cached_property
    def _beside_unknown(self) -> set[str]:
        """The files whose processes hold a library that is neither shipped nor the system's."""
        unknown = (Kind.EXCLUDED, Kind.SHARED, Kind.DRIVER, Kind.MISSING)
        graph = self._graph
        keys = (b.key for b in graph.shipped() if any(edge.kind in unknown for edge in graph.edges[b.key]))
        return set(graph.reach(self._with_users(keys)))

    @cached_property
    def _users(self) -> defaultdict[str, set[str]]:
        users = defaultdict(set)
        for key, edges in self._graph.edges.items():
            for edge in edges:
                if edge.target:
                    users[edge.target].add(key)
        return users
