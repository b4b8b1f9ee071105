"""List what each shipped file needs from the system, and the oldest tag that provides it.

Up to GCC 12, <iostream> gives each file a std::ios_base::Init that constructs the standard streams. Since GCC 13,
libstdc++ constructs them, and the header only names a marker so that an older libstdc++ fails to load. No code refers
to the marker, so --gc-sections drops it. The file then loads on the older one, and crashes at its first output.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from wheelfix._loader.definitions import Definitions, is_python_symbol
from wheelfix._loader.graph import Binary, Graph, LibrarySource
from wheelfix._loader.rejections import RELR_MARKER, file_rejections
from wheelfix._model.codes import Code
from wheelfix._platforms import tables
from wheelfix._platforms.libc import GLIBC, MUSL
from wheelfix._platforms.libraries import GLIB, GLIB_EXTRAS, is_libc, unhashed
from wheelfix._platforms.symbols import PROJECTS, first_providing, symbol_releases, system_symbols
from wheelfix._wheel.contents import is_extension


class Need(NamedTuple):
    """One thing that a file needs from the system."""

    key: str
    #: The finding's code, should this need stand in a tag's way.
    code: Code
    #: The oldest libc minor version that meets it, or None where no tag does.
    minor: int | None
    #: Completes "FILE needs ...".
    what: str
    library: str | None = None
    version: str | None = None
    symbols: tuple[str, ...] = ()
    #: The way out, where the need has one of its own.
    remedy: str | None = None

    def blocks(self, minor: int) -> bool:
        """Tell whether this need rules out the tag of that libc minor version."""
        return self.minor is None or self.minor > minor


_OLDEST = 5
#: Before glibc 2.30, a versioned symbol that its library lacks stops the load, however weak it and its version are.
_WEAK_VERSIONS_WORK = 30
#: Published wheels, mediapipe's for one, probe for this weakly. Old glibcs have it, and later ones need not.
_LASTING_PRIVATE = "_dl_get_tls_static_info"


def needs_of(graph: Graph) -> list[Need]:
    """List the needs of every shipped file, except those that every tag meets."""
    finder = _NeedFinder(graph)
    floor = graph.libc.minors(graph.arch)[0]
    needs = [*(need for binary in graph.shipped() for need in finder.needs(binary)), *needs_by_name(graph)]
    needs += stream_needs(graph) if graph.libc.has_symbol_versions else ()
    # A wheel may claim a tag below the table's first row. There, glibc's own versions alone can judge it.
    return [need for need in needs if need.blocks(_OLDEST if (need.version or "").startswith("GLIBC_2") else floor)]


class _NeedFinder:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def needs(self, binary: Binary) -> Iterator[Need]:
        graph, key = self.graph, binary.key
        system = {edge.name: edge.library for edge in graph.edges[key] if edge.kind is LibrarySource.SYSTEM}
        for library in dict.fromkeys(system.values()):
            minor = graph.libc.first_allowing(graph.arch, library)
            yield Need(key, Code.LIBRARY_NOT_ALLOWED, minor, library, library)
        yield from self._formats(binary)
        if graph.libc.has_symbol_versions:
            yield from self._versions(binary, system)

    def _formats(self, binary: Binary) -> Iterator[Need]:
        """Yield the needs of a layout that older loaders refuse, or that --retarget can change."""
        is_marked = any(need.version == RELR_MARKER for need in binary.elf.version_needs)
        for code, what, remedy, _, minor in file_rejections(binary.elf, self.graph.libc):
            # A marker is a version like any other, and is counted with those.
            if code == Code.PACKED_RELOCATIONS and not is_marked:
                yield Need(binary.key, code, minor, what, remedy=None if minor else remedy)
            elif code != Code.PACKED_RELOCATIONS and minor:
                yield Need(binary.key, code, minor, f"a loader that accepts {what}", remedy=remedy)

    def _versions(self, binary: Binary, system: dict[str, str]) -> Iterator[Need]:
        dependents = defaultdict(list)
        for symbol in binary.elf.symbols.imports:
            if symbol.version:
                dependents[symbol.library, symbol.version].append(symbol)
        linked = {link.name for link in binary.elf.needed}
        for need in binary.elf.version_needs:
            # A version belongs to the library that defines it, whatever its prefix.
            library = system.get(need.library)
            if library is None and need.library not in linked and is_libc(need.library):
                library = need.library
            symbols = dependents[need.library, need.version]
            if library is None or (need.weak and not symbols):
                continue
            minor = tables.first_allowing_version(self.graph.arch, need.version)
            if need.weak and all(symbol.weak for symbol in symbols):
                if need.version != "GLIBC_PRIVATE":
                    minor = min(minor or _WEAK_VERSIONS_WORK, _WEAK_VERSIONS_WORK)
                elif {symbol.name for symbol in symbols} == {_LASTING_PRIVATE}:
                    continue
            code, what = Code.TOO_NEW_VERSION if minor is not None else Code.UNKNOWN_VERSION, need.version
            if need.version == RELR_MARKER:
                code, what = Code.PACKED_RELOCATIONS, f"packed relocations ({RELR_MARKER})"
            elif need.version == "GLIBC_PRIVATE":
                code = Code.PRIVATE_VERSION
            names = tuple(sorted({symbol.name for symbol in symbols}))
            yield Need(binary.key, code, minor, what, library, need.version, names)


STREAMS_MARKER = "_ZSt21ios_base_library_initv"
_LIBRARY, _VERSION = "libstdc++.so.6", "GLIBCXX_3.4.32"
_STREAMS = {f"_ZSt{len(name)}{name}" for name in ("cin", "cout", "cerr", "clog", "wcin", "wcout", "wcerr", "wclog")}
_INITIALISERS = {"_ZNSt8ios_base4InitC1Ev", "_ZNSt8ios_base4InitC2Ev"}


def stream_needs(graph: Graph) -> Iterator[Need]:
    """Yield a need for each file that uses the system's streams, and can be loaded with nothing to construct them."""
    shipped = graph.shipped()
    suspects = [binary.key for binary in shipped if _uses_streams_unmarked(binary, graph)]
    exposed = _loaded_without_initialiser(shipped, graph) if suspects else set()
    for key in (key for key in suspects if key in exposed):
        minor = tables.first_allowing_version(graph.arch, _VERSION)
        what = f"{_VERSION} (without saying so) to construct std::cout"
        yield Need(key, Code.UNVERSIONED_SYMBOL, minor, what, _LIBRARY, _VERSION, (STREAMS_MARKER,))


def _uses_streams_unmarked(binary: Binary, graph: Graph) -> bool:
    links = {
        edge.name for edge in graph.edges[binary.key] if edge.kind is LibrarySource.SYSTEM and edge.library == _LIBRARY
    }
    names = {s.name for s in binary.elf.symbols.imports if s.library in links and not s.weak} if links else set()
    return not names.isdisjoint(_STREAMS) and names.isdisjoint({STREAMS_MARKER, *_INITIALISERS})


def _loaded_without_initialiser(shipped: list[Binary], graph: Graph) -> set[str]:
    """Return the files that some way into the wheel loads, while it loads none with the older header's initialiser."""
    dependents = defaultdict(list)
    for binary in shipped:
        for edge in graph.edges[binary.key]:
            dependents[edge.target].append(binary.key)
    safe = {binary.key for binary in shipped if _has_initialiser(binary, graph)}
    for key in (queue := list(safe)):
        queue += [dependent for dependent in dependents[key] if dependent not in safe]
        safe.update(dependents[key])
    entries = (
        b for b in shipped if not dependents[b.key] or b.elf.is_program or (b.place and is_extension(b.place, b.elf))
    )
    return set(graph.reach(binary.key for binary in entries if binary.key not in safe))


def _has_initialiser(binary: Binary, graph: Graph) -> bool:
    """Tell whether the file has one, or calls a C++ library that can be expected to.

    Red Hat's GCC toolsets keep the initialiser in the library that defines the marker, which is how a torch extension
    comes to have none. A C++ library outside the wheel that lacked one would not work on the older system itself.
    """
    imports = binary.elf.symbols.imports
    if any(s.name in _INITIALISERS or (s.name == STREAMS_MARKER and not s.version) for s in imports):
        return True
    links_outside = any(
        edge.kind in (LibrarySource.EXCLUDED, LibrarySource.SHARED, LibrarySource.MISSING)
        for edge in graph.edges[binary.key]
    )
    return links_outside and any(s.name.startswith("_Z") and not (s.version or s.weak) for s in imports)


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
            if need.code == Code.GLIBC_SYMBOL:
                is_met = shipped.may_provide(key, name)
            else:
                is_met = not is_versioned and shipped.defines(key, name)
            if not is_met:
                groups[need].append(name)
        yield from (need._replace(symbols=tuple(sorted(set(names)))) for need, names in groups.items())
        if GLIB.members[0] in finder.system and (release := glib_release(graph.binaries[key])):
            yield _release_need(key, GLIB.members[0], release, Code.LIBRARY_SET)._replace(
                what=f"GLib {_short('GLib', release)}, which it is part of"
            )


def _short(project: str, release: str) -> str:
    """Spell a release as users know it. GLib's odd series lead up to the next even one."""
    if project != "GLib":
        return release
    minor = tables.version_of(release)[1]
    return f"2.{minor + minor % 2}"


def _release_need(key: str, library: str, release: str, code: Code = Code.UNVERSIONED_SYMBOL) -> Need:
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
        self.system = {edge.library for edge in edges if edge.kind is LibrarySource.SYSTEM}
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
        linked = {edge.name: edge.library for edge in self._graph.edges[key] if edge.kind is LibrarySource.SYSTEM}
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
            yield Need(key, Code.UNRELIABLE_SYMBOL, minors[owner], what, owner)

    def _glibc(self, key: str, name: str) -> Iterator[Need]:
        arch = self._graph.arch
        for column, owner in ((arch, "libc.so.6"), ("zlib", _ZLIB)):
            if (owner != _ZLIB or owner in self.system) and (since := tables.first_versions(column).get(name)):
                minor, what = tables.first_allowing_version(arch, since), f"{since} (without saying so)"
                yield Need(key, Code.UNVERSIONED_SYMBOL, minor, what, owner, since)
        if name in self._dated and (need := _release_need(key, *self._dated[name])).blocks(self._floor):
            yield need

    def _musl(self, key: str, name: str) -> Iterator[Need]:
        arch = self._graph.arch
        musl = system_symbols(MUSL, arch, "libc.so")
        if minor := musl.get(name):
            yield Need(key, Code.UNVERSIONED_SYMBOL, minor, MUSL.release(minor), "libc.so")
        elif name not in musl and name in system_symbols(GLIBC, arch, "libc.so.6"):
            yield Need(
                key, Code.GLIBC_SYMBOL, None, "symbols that glibc has and musl lacks", "libc.so", remedy=_NOT_IN_MUSL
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
        unknown = (LibrarySource.EXCLUDED, LibrarySource.SHARED, LibrarySource.DRIVER, LibrarySource.MISSING)
        graph = self._graph
        keys = (b.key for b in graph.shipped() if any(edge.kind in unknown for edge in graph.edges[b.key]))
        return set(graph.reach(self._with_users(keys)))

    @cached_property
    def _users(self) -> defaultdict[str, set[str]]:
        dependents = defaultdict(set)
        for key, edges in self._graph.edges.items():
            for edge in edges:
                if edge.target:
                    dependents[edge.target].add(key)
        return dependents


#: libtool names GLib 2.74.6's files libgio-2.0.so.0.7400.6.
_FILE_VERSION = re.compile(r"\.so\.0\.(\d{2,3})\d\d\.\d+$")


def original_name(binary: Binary) -> str:
    """Return the SONAME that a library had before any tool vendored it."""
    name = unhashed(binary.elf.soname or "")
    stem, suffix, version = name.partition(".so.")
    return stem + suffix + version.partition(".")[0]


def glib_release(binary: Binary) -> str | None:
    """Return the release of a GIO or GModule, as far as its file's name and its functions tell.

    They reach into GLib through a private table of functions, so their imports do not show all that they need.
    """
    name = original_name(binary)
    if name not in GLIB_EXTRAS:
        return None
    dates = symbol_releases(binary.elf.arch, name)
    releases = {dates[export.name] for export in binary.elf.symbols.exports() if export.name in dates}
    if match := _FILE_VERSION.search(binary.path or binary.label):
        releases.add(f"2.{match[1]}")
    return max(releases, key=tables.version_of, default=None)
