"""List what each shipped file needs from the system, and the oldest platform tag that provides it.

A need comes from a DT_NEEDED entry, a symbol version, a feature of the file's format, or an imported symbol whose
name is in the tables of system libraries.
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

#: manylinux1, the oldest tag, is glibc 2.5.
_OLDEST_GLIBC_MINOR = 5
#: Before glibc 2.30, a missing versioned symbol stops the load, even where both it and its version need are weak.
_WEAK_VERSIONS_SINCE = 30
#: Published wheels, mediapipe's for one, import this GLIBC_PRIVATE symbol weakly. That is safe: the glibcs that
#: would fail on its absence have it.
_SAFE_PRIVATE_SYMBOL = "_dl_get_tls_static_info"
STREAMS_MARKER = "_ZSt21ios_base_library_initv"
#: The library and the symbol version that define the marker.
_LIBSTDCXX, _STREAMS_VERSION = "libstdc++.so.6", "GLIBCXX_3.4.32"
_STREAMS = {f"_ZSt{len(name)}{name}" for name in ("cin", "cout", "cerr", "clog", "wcin", "wcout", "wcerr", "wclog")}
_INITIALISERS = {"_ZNSt8ios_base4InitC1Ev", "_ZNSt8ios_base4InitC2Ev"}
_ZLIB = "libz.so.1"
_NOT_IN_MUSL = "build it with a toolchain for musl, or link a library that defines them"
#: libtool names GLib 2.74.6's files libgio-2.0.so.0.7400.6.
_GLIB_FILE_VERSION = re.compile(r"\.so\.0\.(\d{2,3})\d\d\.\d+$")


class Need(NamedTuple):
    """One thing that a file needs from the system."""

    #: The file's key in the graph.
    key: str
    #: The code of the finding, if this need rules out a tag.
    code: Code
    #: The oldest libc minor version that meets it, or None where no tag does.
    minor: int | None
    #: Completes "FILE needs ...".
    what: str
    library: str | None = None
    version: str | None = None
    symbols: tuple[str, ...] = ()
    #: A remedy that is specific to this need.
    remedy: str | None = None

    def blocks(self, minor: int) -> bool:
        """Tell whether this need rules out the tag of that libc minor version."""
        return self.minor is None or self.minor > minor


def needs_of(graph: Graph) -> list[Need]:
    """List the needs of every shipped file, except those that every tag meets."""
    finder = _DeclaredNeeds(graph)
    floor = graph.libc.minors(graph.arch)[0]
    needs = [*(need for binary in graph.shipped() for need in finder.needs(binary)), *_needs_by_symbol_name(graph)]
    needs += _iostream_needs(graph) if graph.libc.has_symbol_versions else ()
    # A wheel may claim a tag older than any policy for its architecture. Only glibc's symbol versions can judge that.
    return [
        need
        for need in needs
        if need.blocks(_OLDEST_GLIBC_MINOR if (need.version or "").startswith("GLIBC_2") else floor)
    ]


def original_name(binary: Binary) -> str:
    """Return the SONAME that a library had before any tool vendored it."""
    name = unhashed(binary.elf.soname or "")
    stem, suffix, version = name.partition(".so.")
    return stem + suffix + version.partition(".")[0]


class _DeclaredNeeds:
    """Reads the needs that a file declares: system libraries, ELF features and symbol versions."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def needs(self, binary: Binary) -> Iterator[Need]:
        graph, key = self.graph, binary.key
        system = {edge.name: edge.library for edge in graph.edges[key] if edge.kind is LibrarySource.SYSTEM}
        for library in dict.fromkeys(system.values()):
            minor = graph.libc.first_allowing(graph.arch, library)
            yield Need(key, Code.LIBRARY_NOT_ALLOWED, minor, library, library)
        yield from self._elf_features(binary)
        if graph.libc.has_symbol_versions:
            yield from self._versions(binary, system)

    def _elf_features(self, binary: Binary) -> Iterator[Need]:
        """Yield the needs for ELF features that older loaders reject, or that --retarget can change."""
        is_marked = any(need.version == RELR_MARKER for need in binary.elf.version_needs)
        for code, what, remedy, _, minor in file_rejections(binary.elf, self.graph.libc):
            # GLIBC_ABI_DT_RELR is a symbol version, so `_versions` counts it.
            if code == Code.PACKED_RELOCATIONS and not is_marked:
                yield Need(binary.key, code, minor, what, remedy=None if minor else remedy)
            elif code != Code.PACKED_RELOCATIONS and minor:
                yield Need(binary.key, code, minor, f"a loader that accepts {what}", remedy=remedy)

    def _versions(self, binary: Binary, system: dict[str, str]) -> Iterator[Need]:
        by_version = defaultdict(list)
        for symbol in binary.elf.symbols.imports:
            if symbol.version:
                by_version[symbol.library, symbol.version].append(symbol)
        needed_names = {needed.name for needed in binary.elf.needed}
        for need in binary.elf.version_needs:
            # A version belongs to the library that defines it, whatever its prefix.
            library = system.get(need.library)
            if library is None and need.library not in needed_names and is_libc(need.library):
                library = need.library
            symbols = by_version[need.library, need.version]
            if library is None or (need.weak and not symbols):
                continue
            minor = tables.first_allowing_version(self.graph.arch, need.version)
            if need.weak and all(symbol.weak for symbol in symbols):
                if need.version != "GLIBC_PRIVATE":
                    minor = min(minor or _WEAK_VERSIONS_SINCE, _WEAK_VERSIONS_SINCE)
                elif {symbol.name for symbol in symbols} == {_SAFE_PRIVATE_SYMBOL}:
                    continue
            code, what = Code.TOO_NEW_VERSION if minor is not None else Code.UNKNOWN_VERSION, need.version
            if need.version == RELR_MARKER:
                code, what = Code.PACKED_RELOCATIONS, f"packed relocations ({RELR_MARKER})"
            elif need.version == "GLIBC_PRIVATE":
                code = Code.PRIVATE_VERSION
            names = tuple(sorted({symbol.name for symbol in symbols}))
            yield Need(binary.key, code, minor, what, library, need.version, names)


def _iostream_needs(graph: Graph) -> Iterator[Need]:
    """Yield a need for each file that uses the system's std::cout, and can be loaded with nothing to construct it.

    Up to GCC 12, <iostream> gives each file a std::ios_base::Init that constructs the standard streams. Since GCC 13,
    libstdc++ constructs them, and the header only names a marker symbol so that loading fails on an older libstdc++.
    No code refers to the marker, so --gc-sections drops it. The file then loads there, and crashes at its first output.
    """
    shipped = graph.shipped()
    candidates = [binary.key for binary in shipped if _uses_streams_unmarked(binary, graph)]
    exposed = _loaded_without_initialiser(shipped, graph) if candidates else set()
    for key in (key for key in candidates if key in exposed):
        minor = tables.first_allowing_version(graph.arch, _STREAMS_VERSION)
        what = f"{_STREAMS_VERSION} (without saying so) to construct std::cout"
        yield Need(key, Code.UNVERSIONED_SYMBOL, minor, what, _LIBSTDCXX, _STREAMS_VERSION, (STREAMS_MARKER,))


def _uses_streams_unmarked(binary: Binary, graph: Graph) -> bool:
    needed = {
        edge.name
        for edge in graph.edges[binary.key]
        if edge.kind is LibrarySource.SYSTEM and edge.library == _LIBSTDCXX
    }
    names = {s.name for s in binary.elf.symbols.imports if s.library in needed and not s.weak} if needed else set()
    return not names.isdisjoint(_STREAMS) and names.isdisjoint({STREAMS_MARKER, *_INITIALISERS})


def _loaded_without_initialiser(shipped: list[Binary], graph: Graph) -> set[str]:
    """Return the files that some entry point loads without also loading a std::ios_base::Init."""
    dependents = _dependents(graph, (binary.key for binary in shipped))
    safe = set(_with_dependents((binary.key for binary in shipped if _has_initialiser(binary, graph)), dependents))
    entry_points = (
        b for b in shipped if not dependents[b.key] or b.elf.is_program or (b.place and is_extension(b.place, b.elf))
    )
    return set(graph.reach(binary.key for binary in entry_points if binary.key not in safe))


def _has_initialiser(binary: Binary, graph: Graph) -> bool:
    """Tell whether the file has a std::ios_base::Init, or calls a C++ library that can be expected to have one.

    Red Hat's GCC toolsets keep the initialiser in the library that defines the marker, which is how a torch extension
    comes to have none. A C++ library outside the wheel that lacked one would not work on the older system itself.
    """
    imports = binary.elf.symbols.imports
    if any(s.name in _INITIALISERS or (s.name == STREAMS_MARKER and not s.version) for s in imports):
        return True
    needs_external = any(
        edge.kind in (LibrarySource.EXCLUDED, LibrarySource.SHARED, LibrarySource.MISSING)
        for edge in graph.edges[binary.key]
    )
    return needs_external and any(s.name.startswith("_Z") and not (s.version or s.weak) for s in imports)


def _needs_by_symbol_name(graph: Graph) -> Iterator[Need]:
    """Yield the needs that show only in the names of imported symbols, where no symbol version declares them."""
    finder = _SymbolLookup(graph)
    candidates = {binary.key: list(finder.candidates(binary)) for binary in graph.shipped()}
    names = {name for found in candidates.values() for name, is_versioned, _ in found if not is_versioned}
    shipped = _ShippedDefinitions(graph, names)
    for key, found in candidates.items():
        groups: defaultdict[Need, list[str]] = defaultdict(list)
        for name, is_versioned, need in found:
            if need.code == Code.GLIBC_SYMBOL:
                is_met = shipped.may_provide(key, name)
            else:
                is_met = not is_versioned and shipped.defines(key, name)
            if not is_met:
                groups[need].append(name)
        yield from (need._replace(symbols=tuple(sorted(set(names)))) for need, names in groups.items())
        if GLIB.members[0] in finder.system and (release := _glib_release(graph.binaries[key])):
            yield _release_need(key, GLIB.members[0], release, Code.LIBRARY_SET)._replace(
                what=f"GLib {_release_label('GLib', release)}, which it is part of"
            )


def _release_label(project: str, release: str) -> str:
    """Spell a release as users know it. GLib's odd series lead up to the next even one."""
    if project != "GLib":
        return release
    minor = tables.version_of(release)[1]
    return f"2.{minor + minor % 2}"


def _release_need(key: str, library: str, release: str, code: Code = Code.UNVERSIONED_SYMBOL) -> Need:
    project = PROJECTS[library]
    what, remedy = f"{project} {_release_label(project, release)}", f"ship a private copy with --vendor {library}"
    if library in GLIB.members:
        remedy = f"ship all of GLib with --vendor {GLIB.members[0]}"
    return Need(key, code, first_providing(project, release), what, library, remedy=remedy)


class _SymbolLookup:
    """Looks each import up in the tables, as if no shipped file defined it."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._floor = graph, graph.libc.minors(graph.arch)[0]
        edges = (edge for binary in graph.shipped() for edge in graph.edges[binary.key])
        #: The system libraries that any shipped file needs. A file may use one that only its dependent names.
        self.system = {edge.library for edge in edges if edge.kind is LibrarySource.SYSTEM}
        if self.system.intersection(GLIB.members):
            self.system.add(GLIB.members[0])
        if self.system & {"libXext.so.6", "libXrender.so.1"}:
            self.system.add("libX11.so.6")
        self._introduced_in = {
            name: (library, release)
            for library in sorted(self.system & PROJECTS.keys())
            for name, release in symbol_releases(graph.arch, library).items()
        }

    @cached_property
    def _in_glibc_tables(self) -> set[str]:
        """The few symbol names that can rule out a manylinux tag."""
        first_versions = (name for column in (self._graph.arch, "zlib") for name in tables.first_versions(column))
        return {*tables.unreliable_symbols(), *first_versions, *self._introduced_in}

    def candidates(self, binary: Binary) -> Iterator[tuple[str, bool, Need]]:
        """Yield each import's name, whether it is versioned, and its need if it binds to a system library."""
        key, unreliable, has_versions = binary.key, tables.unreliable_symbols(), self._graph.libc.has_symbol_versions
        system_needed = {
            edge.name: edge.library for edge in self._graph.edges[key] if edge.kind is LibrarySource.SYSTEM
        }
        for name, library, version, weak in binary.elf.symbols.imports:
            if has_versions and name not in self._in_glibc_tables:
                continue
            is_versioned = version is not None and has_versions
            # Code tests a weak, unversioned symbol before it calls it. Rust's output is full of them.
            if not is_versioned and (weak or is_python_symbol(name)):
                continue
            if name in unreliable:
                owners = [system_needed.get(library or "")] if is_versioned else self._possible_owners(unreliable[name])
                for need in self._unreliable(key, unreliable[name], owners):
                    yield name, is_versioned, need
            if not is_versioned:
                for need in self._glibc(key, name) if has_versions else self._musl(key, name):
                    yield name, False, need

    def _possible_owners(self, libraries: Iterable[str]) -> list[str | None]:
        return [name for name in libraries if name in self.system or (is_libc(name) and self._graph.libc is GLIBC)]

    def _unreliable(self, key: str, minors: Mapping[str, int | None], owners: list[str | None]) -> Iterator[Need]:
        owner = next((name for name in owners if name in minors), None)
        # Only the symbols that no manylinux tag allows, zlib's internals, matter on musl. They are absent there too.
        if owner and (self._graph.libc is GLIBC or minors[owner] is None):
            what = f"symbols that some distributions' {owner} lacks"
            yield Need(key, Code.UNRELIABLE_SYMBOL, minors[owner], what, owner)

    def _glibc(self, key: str, name: str) -> Iterator[Need]:
        arch = self._graph.arch
        for column, owner in ((arch, "libc.so.6"), ("zlib", _ZLIB)):
            if (owner != _ZLIB or owner in self.system) and (since := tables.first_versions(column).get(name)):
                minor, what = tables.first_allowing_version(arch, since), f"{since} (without saying so)"
                yield Need(key, Code.UNVERSIONED_SYMBOL, minor, what, owner, since)
        if name in self._introduced_in and (need := _release_need(key, *self._introduced_in[name])).blocks(self._floor):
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
        #: For each name, the shipped files that define it, or that need another distribution's library which does.
        self._definers: defaultdict[str, set[str]] = defaultdict(set)
        self._loaded_with_cache: dict[str, set[str]] = {}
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
        is_direct = any(edge.target in definers for edge in self._graph.edges[key])
        return is_direct or not definers.isdisjoint(self._loaded_with(key))

    def may_provide(self, key: str, name: str) -> bool:
        """Tell whether any shipped file defines the symbol, or a library outside the wheel might."""
        return name in self._definers or key in self._loaded_with_external

    def _loaded_with(self, key: str) -> set[str]:
        """Return a file, its dependents, and all the dependencies of those."""
        if key not in self._loaded_with_cache:
            self._loaded_with_cache[key] = set(self._graph.reach(_with_dependents([key], self._dependents)))
        return self._loaded_with_cache[key]

    @cached_property
    def _loaded_with_external(self) -> set[str]:
        """The files that can share a process with a library that is neither shipped nor a system library."""
        unknown = (LibrarySource.EXCLUDED, LibrarySource.SHARED, LibrarySource.DRIVER, LibrarySource.MISSING)
        graph = self._graph
        keys = (b.key for b in graph.shipped() if any(edge.kind in unknown for edge in graph.edges[b.key]))
        return set(graph.reach(_with_dependents(keys, self._dependents)))

    @cached_property
    def _dependents(self) -> defaultdict[str, set[str]]:
        return _dependents(self._graph, self._graph.edges)


def _dependents(graph: Graph, keys: Iterable[str]) -> defaultdict[str, set[str]]:
    """Map each library to those of these files that have a DT_NEEDED entry for it."""
    dependents = defaultdict(set)
    for key in keys:
        for edge in graph.edges[key]:
            if edge.target:
                dependents[edge.target].add(key)
    return dependents


def _with_dependents(keys: Iterable[str], dependents: defaultdict[str, set[str]]) -> list[str]:
    """List these files and all that depend on them, directly or not."""
    found = list(keys)
    seen = set(found)
    for key in found:
        fresh = dependents[key] - seen
        seen |= fresh
        found += fresh
    return found


def _glib_release(binary: Binary) -> str | None:
    """Return the release of a GIO or GModule, as far as its file name and its functions tell.

    They reach into GLib through a private table of functions, so their imports do not show all that they need.
    """
    name = original_name(binary)
    if name not in GLIB_EXTRAS:
        return None
    dates = symbol_releases(binary.elf.arch, name)
    releases = {dates[export.name] for export in binary.elf.symbols.exports() if export.name in dates}
    if match := _GLIB_FILE_VERSION.search(binary.path or binary.label):
        releases.add(f"2.{match[1]}")
    return max(releases, key=tables.version_of, default=None)
