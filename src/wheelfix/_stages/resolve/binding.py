"""Find the imports that nothing defines: not the output, a system library, Python or a library left out."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from wheelfix._elf.facts import Elf
from wheelfix._elf.symbols import Import
from wheelfix._loader.definitions import Definitions, is_python_symbol
from wheelfix._loader.graph import Binary, Edge, Graph, LibrarySource
from wheelfix._platforms.libc import Libc
from wheelfix._platforms.symbols import system_symbols
from wheelfix._wheel.contents import is_extension

#: Gives an excluded, shared or driver library and its dependencies, or None if they are not all available.
ExternalFiles = Callable[[Binary, Edge], Sequence[Elf] | None]
#: The dependencies that a system library has on every Linux distribution.
_SYSTEM_NEEDS = {
    "libstdc++.so.6": ("libgcc_s.so.1",),
    "libgobject-2.0.so.0": ("libglib-2.0.so.0",),
    "libgthread-2.0.so.0": ("libglib-2.0.so.0",),
    "libGL.so.1": ("libX11.so.6",),
    "libSM.so.6": ("libICE.so.6",),
    "libXext.so.6": ("libX11.so.6",),
    "libXrender.so.1": ("libX11.so.6",),
}


class UnboundSymbols(NamedTuple):
    """The imports of one file that nothing defines when `entry_point` is imported, run or opened by itself."""

    dependent: Binary
    entry_point: Binary
    symbols: tuple[Import, ...]


class _LookupScope(NamedTuple):
    """The libraries that a process has loaded besides its entry point."""

    shipped: set[str]
    system: set[str]
    #: The libraries left out, with their dependencies. None if one is unavailable, and so may define anything.
    others: list[Elf] | None


def entry_points(graph: Graph) -> list[Binary]:
    """List the extension modules, the programs, and the libraries that none of those loads."""
    shipped = graph.shipped()
    starts = [binary for binary in shipped if binary.place and is_extension(binary.place, binary.elf)]
    starts += [binary for binary in shipped if binary.elf.is_program]
    covered = set(graph.reach(entry_point.key for entry_point in starts))
    for binary in shipped:
        if binary.key not in covered:
            starts.append(binary)
            covered.update(graph.reach([binary.key]))
    return list({entry_point.key: entry_point for entry_point in starts}.values())


def strong_imports(binary: Binary) -> list[Import]:
    """List the imports that must bind for the file to work, apart from the interpreter's."""
    return [symbol for symbol in binary.elf.symbols.imports if not symbol.weak and not is_python_symbol(symbol.name)]


def imports_defined_by(library: Binary, dependent: Binary, libc: Libc) -> frozenset[str]:
    """Name the dependent's strong imports that a library defines."""
    imports = strong_imports(dependent)
    definitions = Definitions(libc, (symbol.name for symbol in imports))
    return frozenset(symbol.name for symbol in imports if definitions.defines(library.elf, symbol))


def unbound_symbols(graph: Graph, external_files: ExternalFiles) -> list[UnboundSymbols]:
    """Bind the imports of each binary of the output in each process that loads it, and return the rest."""
    return _SymbolBinder(graph, external_files).bind()


class _SymbolBinder:
    def __init__(self, graph: Graph, external_files: ExternalFiles) -> None:
        self._graph, self._external_files = graph, external_files
        self._shipped = graph.shipped()
        wanted = {binary.key: self._wanted(binary) for binary in self._shipped}
        self._definitions = Definitions(graph.libc, (s.name for symbols in wanted.values() for s in symbols))
        #: The imports that are known to be defined by one of these libraries.
        self._bound_by: dict[tuple[str, ...], set[Import]] = {}
        #: The imports that no direct dependency defines. Few files have any, and only those need a process.
        self._unresolved = {
            key: rest for key, symbols in wanted.items() if (rest := self._not_in_direct_dependencies(key, symbols))
        }
        names = {symbol.name for symbols in self._unresolved.values() for symbol in symbols}
        self._definers: defaultdict[str, list[Binary]] = defaultdict(list)
        for binary in self._shipped if names else ():
            for name in self._definitions.of(binary.elf).keys() & names:
                self._definers[name].append(binary)

    def bind(self) -> list[UnboundSymbols]:
        found: dict[tuple[str, tuple[Import, ...]], UnboundSymbols] = {}
        # Modules often have the same dependencies, and then their processes differ only in the module.
        processes: dict[Hashable, tuple[_LookupScope, dict[str, list[Import]]]] = {}
        # A dlopened file joins a process, where RTLD_GLOBAL may expose any binary of the output to it, as in MKL.
        opened = {*self._graph.plugins, *(edge.target for edge in self._graph.included)}
        # So does a library that an earlier repair vendored, and that no DT_NEEDED entry names.
        opened |= {b.key for b in self._shipped if b.place and b.place.path.partition("/")[0].endswith(".libs")}
        for entry_point in entry_points(self._graph) if self._unresolved else ():
            signature = tuple((edge.library, edge.kind, edge.target) for edge in self._graph.edges[entry_point.key])
            if signature not in processes:
                libraries = self._lookup_scope(entry_point)
                keys = sorted(libraries.shipped & self._unresolved.keys())
                lacking = {key: self._lacking(key, libraries) for key in keys}
                processes[signature] = libraries, {key: symbols for key, symbols in lacking.items() if symbols}
            libraries, lacking = processes[signature]
            for key, symbols in {entry_point.key: self._lacking(entry_point.key, libraries), **lacking}.items():
                if entry_point.key in opened:
                    symbols = [symbol for symbol in symbols if symbol.name not in self._definers]
                if rest := tuple(s for s in symbols if not self._definitions.defines(entry_point.elf, s)):
                    found.setdefault((key, rest), UnboundSymbols(self._graph.binaries[key], entry_point, rest))
        return list(found.values())

    def _wanted(self, binary: Binary) -> list[Import]:
        """List the imports to bind. A versioned import from a system library counts towards the tag instead."""
        symbols = strong_imports(binary)
        if not self._graph.libc.has_symbol_versions:
            return symbols
        others = {edge.name for edge in self._graph.edges[binary.key] if edge.kind is not LibrarySource.SYSTEM}
        return [symbol for symbol in symbols if symbol.library is None or symbol.library in others]

    def _not_in_direct_dependencies(self, key: str, symbols: list[Import]) -> list[Import]:
        edges = self._graph.edges[key]
        dependencies = tuple(edge.target for edge in edges if edge.target)
        # Modules that link the same libraries mostly take the same symbols from them.
        bound = self._bound_by.setdefault(dependencies, set())
        unknown = set(symbols) - bound
        rest = set(unknown)
        by_name: defaultdict[str, list[Import]] = defaultdict(list)
        for symbol in rest:
            by_name[symbol.name].append(symbol)
        for elf in (self._graph.binaries[target].elf for target in dependencies):
            if not rest:
                break
            named = (symbol for name in self._definitions.of(elf).keys() & by_name.keys() for symbol in by_name[name])
            rest.difference_update(symbol for symbol in named if self._definitions.defines(elf, symbol))
        bound |= unknown - rest
        system = {edge.library for edge in edges if edge.kind is LibrarySource.SYSTEM}
        return self._not_in_system([symbol for symbol in symbols if symbol in rest], system)

    def _not_in_system(self, symbols: list[Import], libraries: Iterable[str]) -> list[Import]:
        libc, arch = self._graph.libc, self._graph.arch
        # Every process has the C library, and its loader's name stands for all of it.
        for library in (libc.loaders[arch].rpartition("/")[2], *sorted(libraries)):
            if symbols:
                table = system_symbols(libc, arch, library)
                symbols = [symbol for symbol in symbols if symbol.name not in table]
        return symbols

    def _lookup_scope(self, entry_point: Binary) -> _LookupScope:
        graph = self._graph
        keys = graph.reach(edge.target for edge in graph.edges[entry_point.key] if edge.target)
        system: set[str] = set()
        outside: dict[str, tuple[Binary, Edge]] = {}
        for dependent in (entry_point, *(graph.binaries[key] for key in keys)):
            for edge in graph.edges[dependent.key]:
                if edge.kind is LibrarySource.SYSTEM:
                    system.update((edge.library, *_SYSTEM_NEEDS.get(edge.library, ())))
                elif not (edge.target or edge.optional or edge.kind is LibrarySource.PYTHON):
                    outside.setdefault(edge.library, (dependent, edge))
        others: list[Elf] = []
        for dependent, edge in outside.values():
            if (files := self._external_files(dependent, edge)) is None:
                return _LookupScope(set(keys), system, None)
            others += files
        return _LookupScope(set(keys), system, others)

    def _lacking(self, key: str, libraries: _LookupScope) -> list[Import]:
        if libraries.others is None:
            return []

        def is_defined(symbol: Import) -> bool:
            shipped = (other.elf for other in self._definers.get(symbol.name, ()) if other.key in libraries.shipped)
            return any(self._definitions.defines(elf, symbol) for elf in chain(shipped, libraries.others or ()))

        return self._not_in_system([s for s in self._unresolved.get(key, ()) if not is_defined(s)], libraries.system)
