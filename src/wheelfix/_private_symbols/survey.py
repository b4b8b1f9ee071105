"""Find who defines each of the vendored libraries' names, and which files are loaded together."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from itertools import compress, count
from typing import NamedTuple

from wheelfix._elf.facts import Elf
from wheelfix._elf.image import VERSYM_HIDDEN
from wheelfix._elf.symbols import Import, SymbolNames
from wheelfix._loader.graph import Binary, Edge, Graph, LibrarySource
from wheelfix._platforms.libraries import unhashed
from wheelfix._platforms.symbols import system_symbols
from wheelfix._stages.resolve.binding import ExternalFiles, entry_points
from wheelfix._wheel.wheel import Wheel


class DefinedSymbol(NamedTuple):
    """One entry of one file's symbol table."""

    key: str
    row: int
    binding: int
    version: str | None
    #: The entry's value in the symbol version table.
    number: int

    @property
    def is_default(self) -> bool:
        return not self.number & VERSYM_HIDDEN


class DefinitionsByName:
    """Every definition of a name in the wheel. Most names are never asked for, so a list is made on first use."""

    def __init__(self, graph: Graph, names: Mapping[str, list[str]], rows: Mapping[str, list[int]]) -> None:
        self._graph = graph
        self._keys = [key for key in rows for _ in rows[key]]
        self._rows = [row for key in rows for row in rows[key]]
        every = [name for key in rows for name in names[key]]
        self._positions = dict(zip(every, count()))
        #: All the names, and those that have several definitions.
        self.names = self._positions.keys()
        self.repeated = {name for name, number in Counter(every).items() if number > 1}
        self._found: dict[str, list[DefinedSymbol]] = {}
        for position in compress(count(), map(self.repeated.__contains__, every)):
            self._found.setdefault(every[position], []).append(self._at(position))

    def __getitem__(self, name: str) -> list[DefinedSymbol]:
        return self._found.get(name) or self._found.setdefault(name, [self._at(self._positions[name])])

    def _at(self, position: int) -> DefinedSymbol:
        key, row = self._keys[position], self._rows[position]
        symbols = self._graph.binaries[key].elf.symbols
        return DefinedSymbol(key, row, symbols.infos[row] >> 4, symbols.version(row), symbols.version_numbers[row])


class Survey:
    """What the shipped files, and the libraries outside the wheel, do with the names that `libraries` define."""

    def __init__(self, graph: Graph, libraries: Sequence[Binary], external_files: ExternalFiles) -> None:
        self.graph, self.shipped, self.external_files = graph, graph.shipped(), external_files
        tables = {binary.key: binary.elf.symbols.definitions() for binary in libraries}
        self._wanted = SymbolNames(name for names, _ in tables.values() for name in names)
        self._stems = {_stem(binary.elf.soname or binary.label) for binary in libraries}
        #: For each file, those of the names that it defines, and their indexes in its symbol table.
        self.names: dict[str, list[str]] = {}
        self.rows: dict[str, list[int]] = {}
        for binary in self.shipped:
            table = tables.get(binary.key) or binary.elf.symbols.definitions(self._wanted)
            self.names[binary.key], self.rows[binary.key] = table
        self.definitions = DefinitionsByName(graph, self.names, self.rows)
        self.defined = defined = self.definitions.names
        #: Each file's references to those names.
        self.imports: dict[str, list[Import]] = {
            binary.key: [symbol for symbol in binary.elf.symbols.imports if symbol.name in defined]
            for binary in self.shipped
        }
        #: The files that the loader searches for each entry point, in order.
        self.scopes = [graph.reach([binary.key]) for binary in entry_points(graph)]
        self.scopes_with: dict[str, list[list[str]]] = {binary.key: [] for binary in self.shipped}
        for scope in self.scopes:
            for key in scope:
                self.scopes_with[key].append(scope)
        self._outside: dict[str, frozenset[str] | None] = {}

    @cached_property
    def scope_kinds(self) -> dict[str, int]:
        """Number the entry points, alike where they link the same files, search the same, and are plugins or not."""
        graph, numbers, kinds = self.graph, dict[object, int](), {}
        for start, *rest in self.scopes:
            is_opened = start in graph.plugins or start in graph.siblings
            linked = tuple(edge.target for edge in graph.edges[start])
            kinds[start] = numbers.setdefault((is_opened, linked, *rest), len(numbers))
        return kinds

    def defined_outside(self, dependent: Binary, edge: Edge) -> frozenset[str] | None:
        """Return the names that a library outside the wheel, or one that it needs, defines. None if it is not here."""
        if edge.library not in self._outside:
            self._outside[edge.library] = self._read_outside(dependent, edge)
        return self._outside[edge.library]

    def looked_up_by(self, files: Sequence[Elf]) -> Iterator[tuple[str, str | None]]:
        """Yield the names that these files may look up, each with its version. That includes their own definitions."""
        for symbols in (elf.symbols for elf in files):
            yield from ((one.name, one.version) for one in symbols.imports if one.name in self.defined)
            yield from ((one.name, one.version) for one in symbols.exports(self._wanted))

    def needs_unknown(self, key: str) -> bool:
        """Tell whether a file needs a library that could not be read, and so may define anything."""
        binary = self.graph.binaries[key]
        return any(self.defined_outside(binary, edge) is None for edge in self.graph.edges[key] if not edge.target)

    def outside_edges(self) -> Iterator[tuple[Binary, Edge]]:
        return ((binary, edge) for binary in self.shipped for edge in self.graph.edges[binary.key] if not edge.target)

    def _read_outside(self, dependent: Binary, edge: Edge) -> frozenset[str] | None:
        if edge.kind is LibrarySource.SYSTEM:
            return frozenset(self.defined & system_symbols(self.graph.libc, self.graph.arch, edge.library))
        if edge.kind in (LibrarySource.PYTHON, LibrarySource.MISSING):
            return frozenset()
        if (files := self.external_files(dependent, edge)) is None:
            # A driver has a C interface of its own.
            return frozenset() if edge.kind is LibrarySource.DRIVER else None
        # Another build of a vendored library is what that library must be kept apart from.
        others = (elf for elf in files if elf is files[0] or _stem(elf.soname or "") not in self._stems)
        return frozenset(name for elf in others for name in elf.symbols.definitions(self._wanted)[0])


def on_disk(binary: Binary, wheel: Wheel) -> AbstractContextManager[str]:
    """Give the path of a file with a binary's current bytes, to be read only."""
    if binary.staged or binary.place is None:
        return nullcontext(binary.staged or binary.path or "")
    return wheel.on_disk(wheel.members[binary.place])


def _stem(soname: str) -> str:
    return unhashed(soname).partition(".so")[0]
