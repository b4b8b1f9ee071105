"""List what each shipped file needs from the system, and the oldest tag that provides it."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from wheelfix._elf.symbols import Symbols
from wheelfix._loader.graph import Binary, Graph, Kind
from wheelfix._platforms import tables
from wheelfix._platforms.libc import GLIBC, MUSL
from wheelfix._platforms.libraries import is_libc

_OLDEST = 5
#: Before glibc 2.30, a versioned symbol that its library lacks stops the load, however weak it and its version are.
_WEAK_VERSIONS_WORK = 30
#: Published wheels, mediapipe's for one, probe for this weakly. Old glibcs have it, and later ones need not.
_LASTING_PRIVATE = "_dl_get_tls_static_info"
_RELR = "GLIBC_ABI_DT_RELR"
_MUSL_1_2 = {"_Fork", "gettid", "preadv2", "pthread_getname_np", "pwritev2", "qsort_r", "reallocarray", "statx"}
_MUSL_1_2 |= {"tcgetwinsize", "tcsetwinsize"}


class Need(NamedTuple):
    """One thing that a file needs from the system."""

    key: str
    #: The finding's code, should this need stand in a tag's way.
    code: str
    #: The oldest libc minor version that meets it, or None where no tag does.
    minor: int | None
    #: Completes "FILE needs ...".
    what: str
    library: str | None = None
    version: str | None = None
    symbols: tuple[str, ...] = ()

    def blocks(self, minor: int) -> bool:
        """Tell whether this need rules out the tag of that libc minor version."""
        return self.minor is None or self.minor > minor


def needs_of(graph: Graph) -> list[Need]:
    """List the needs of every shipped file, except those that every tag meets."""
    finder = _NeedFinder(graph)
    floor = graph.libc.minors(graph.arch)[0]
    needs = (need for binary in graph.shipped() for need in finder.needs(binary))
    # A wheel may claim a tag below the table's first row. There, glibc's own versions alone can judge it.
    return [need for need in needs if need.blocks(_OLDEST if (need.version or "").startswith("GLIBC_2") else floor)]


class _NeedFinder:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def needs(self, binary: Binary) -> Iterator[Need]:
        graph, key = self.graph, binary.key
        system = {edge.name: edge.library for edge in graph.edges[key] if edge.kind is Kind.SYSTEM}
        for library in dict.fromkeys(system.values()):
            minor = graph.libc.first_allowing(graph.arch, library)
            yield Need(key, "library-not-allowed", minor, library, library)
        marked = any(need.version == _RELR for need in binary.elf.version_needs)
        if binary.elf.packed_relocations and not marked:
            # On glibc 2.35 and before, such a file loads without its relocations and crashes.
            minor = tables.first_allowing_version(graph.arch, _RELR) if graph.libc is GLIBC else 2
            yield Need(key, "packed-relocations", minor, "packed relocations (DT_RELR)")
        if graph.libc is MUSL:
            yield from self._musl(binary)
        else:
            yield from self._versions(binary, system)
            yield from self._by_name(binary)

    def _versions(self, binary: Binary, system: dict[str, str]) -> Iterator[Need]:
        users = defaultdict(list)
        for symbol in binary.elf.symbols.imports:
            if symbol.version:
                users[symbol.library, symbol.version].append(symbol)
        linked = {link.name for link in binary.elf.links}
        for need in binary.elf.version_needs:
            # A version belongs to the library that defines it, whatever its prefix.
            library = system.get(need.library)
            if library is None and need.library not in linked and is_libc(need.library):
                library = need.library
            symbols = users[need.library, need.version]
            if library is None or (need.weak and not symbols):
                continue
            minor = tables.first_allowing_version(self.graph.arch, need.version)
            if need.weak and all(symbol.weak for symbol in symbols):
                if need.version != "GLIBC_PRIVATE":
                    minor = min(minor or _WEAK_VERSIONS_WORK, _WEAK_VERSIONS_WORK)
                elif {symbol.name for symbol in symbols} == {_LASTING_PRIVATE}:
                    continue
            code, what = "too-new-version" if minor is not None else "unknown-version", need.version
            if need.version == _RELR:
                code, what = "packed-relocations", f"packed relocations ({_RELR})"
            elif need.version == "GLIBC_PRIVATE":
                code = "private-version"
            names = tuple(sorted({symbol.name for symbol in symbols}))
            yield Need(binary.key, code, minor, what, library, need.version, names)

    def _by_name(self, binary: Binary) -> Iterator[Need]:
        """Yield the needs that only a symbol's name shows: unreliable and unversioned symbols."""
        arch, unreliable = self.graph.arch, tables.unreliable_symbols()
        groups: defaultdict[Need, list[str]] = defaultdict(list)
        for name, library, version, weak in binary.elf.symbols.imports:
            # Code tests a weak, unversioned symbol before it calls it. Rust's output is full of them.
            if version is None and (weak or name.startswith(("Py", "_Py"))):
                continue
            found = []
            if name in unreliable:
                for owner, minor in unreliable[name].items():
                    if self._takes_from(binary, owner, library):
                        what = f"symbols that some distributions' {owner} lacks"
                        found.append(Need(binary.key, "unreliable-symbol", minor, what, owner))
                        break
            if version is None:
                for column, owner in ((arch, "libc.so.6"), ("zlib", "libz.so.1")):
                    since = tables.first_versions(column).get(name)
                    if since and self._takes_from(binary, owner, None):
                        minor, what = (tables.first_allowing_version(arch, since), f"{since} (without saying so)")
                        found.append(Need(binary.key, "unversioned-symbol", minor, what, owner, since))
            if found and (version or not self._defined_nearby(binary, name)):
                for need in found:
                    groups[need].append(name)
        return (need._replace(symbols=tuple(sorted(names))) for need, names in groups.items())

    def _musl(self, binary: Binary) -> Iterator[Need]:
        strong = [symbol.name for symbol in binary.elf.symbols.imports if not symbol.weak]
        # zlib's internals are as absent on musl as under every manylinux tag.
        unreliable = tables.unreliable_symbols()
        hidden = [name for name in strong if unreliable.get(name, {}).get("libz.so.1", 0) is None]
        if hidden and self._takes_from(binary, "libz.so.1", None):
            what = "symbols that some distributions' libz.so.1 lacks"
            if names := sorted(name for name in hidden if not self._defined_nearby(binary, name)):
                yield Need(binary.key, "unreliable-symbol", None, what, "libz.so.1", None, tuple(names))
        newer = (name for name in strong if name in _MUSL_1_2 or (name[:2] == "__" and name.endswith("time64")))
        if names := sorted(name for name in newer if not self._defined_nearby(binary, name)):
            yield Need(binary.key, "unversioned-symbol", 2, "musl 1.2", "libc.so", None, tuple(names))

    def _takes_from(self, binary: Binary, owner: str, library: str | None) -> bool:
        """Tell whether a reference, versioned against `library` or not at all, may bind to the system's `owner`."""
        edges = self.graph.edges
        if library is not None:
            return any(e.name == library and e.kind is Kind.SYSTEM and e.library == owner for e in edges[binary.key])
        if is_libc(owner):
            return True
        keys = self.graph.reach([binary.key])
        return any(edge.kind is Kind.SYSTEM and edge.library == owner for key in keys for edge in edges[key])

    def _defined_nearby(self, binary: Binary, name: str) -> bool:
        """Tell whether a file that is loaded along with this one defines the symbol."""
        family = [binary.key]
        seen = set(family)
        for key in family:
            fresh = self._users[key] - seen
            seen |= fresh
            family += fresh
        return any(table.defines(name) for key in self.graph.reach(family) for table in self._tables(key))

    def _tables(self, key: str) -> Iterator[Symbols]:
        yield self.graph.binaries[key].elf.symbols
        yield from (edge.provider.elf.symbols for edge in self.graph.edges[key] if edge.provider and edge.provider.elf)

    @cached_property
    def _users(self) -> defaultdict[str, set[str]]:
        users = defaultdict(set)
        for key, edges in self.graph.edges.items():
            for edge in edges:
                if edge.target:
                    users[edge.target].add(key)
        return users
