"""Let a wheel that links another wheel's private library share that library's C++ singletons.

A header's inline variable is defined in each file that uses it, and STB_GNU_UNIQUE has glibc join them. A private
library takes no part in that, so a file that links one gives up its own instance.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator

from wheelfix._elf.edit import Edit
from wheelfix._elf.facts import Elf
from wheelfix._elf.symbols import STB_GNU_UNIQUE, Import, SymbolNames
from wheelfix._loader.graph import Binary, Graph, Rewrite
from wheelfix._platforms.libraries import is_hashed
from wheelfix._private_symbols.names import VERSION_PREFIX
from wheelfix._stages.resolve.binding import ExternalFiles
from wheelfix._stages.rewrite.pending import PendingFile


def join_singletons(graph: Graph, external_files: ExternalFiles, can_edit: Callable[[PendingFile], bool]) -> Graph:
    """Return the graph with those edits added to the ones that are left to the write stage."""
    shipped = graph.shipped()
    taken = {binary.key: _offered_to(binary, graph, external_files) for binary in shipped}
    wanted = SymbolNames(name for offers in taken.values() for name in offers)
    definers: defaultdict[str, list[str]] = defaultdict(list)
    for binary in shipped if wanted else ():
        for symbol in binary.elf.symbols.exports(wanted):
            if symbol.binding == STB_GNU_UNIQUE:
                definers[symbol.name].append(binary.key)
    undefine: defaultdict[str, list[Import]] = defaultdict(list)
    for name, keys in definers.items():
        # Unless all can take the library's instance, the wheel's own files at least keep sharing theirs.
        if all(name in taken[key] for key in keys) and len({taken[key][name].version for key in keys}) == 1:
            for key in keys:
                undefine[key].append(taken[key][name])
    files = [_pending(graph, key, symbols) for key, symbols in undefine.items()]
    if not (files and all(map(can_edit, files))):
        return graph
    return graph.replaced(map(_postponed, files), {})


def _offered_to(binary: Binary, graph: Graph, external_files: ExternalFiles) -> dict[str, Import]:
    """Map each of a file's unique variables that a private dependency defines too to the import that replaces it."""
    libraries = dict(_private_dependencies(binary, graph, external_files))
    # A program addresses its own instance directly, and other files may ask for a definition's version.
    if not libraries or binary.elf.is_program:
        return {}
    unique = (one.name for one in binary.elf.symbols.exports() if one.binding == STB_GNU_UNIQUE and not one.version)
    names = SymbolNames(unique)
    offers: dict[str, Import] = {}
    for library, elf in libraries.items() if names else ():
        for one in elf.symbols.exports(names):
            if one.version and one.version.startswith(VERSION_PREFIX):
                offers.setdefault(one.name, Import(one.name, library, one.version, False))
    return offers


def _private_dependencies(binary: Binary, graph: Graph, external_files: ExternalFiles) -> Iterator[tuple[str, Elf]]:
    """Yield each library that a file links and an earlier repair made private, with its DT_NEEDED name."""
    for edge in (edge for edge in graph.edges[binary.key] if is_hashed(edge.library) and not edge.optional):
        files = [graph.binaries[edge.target].elf] if edge.target else external_files(binary, edge)
        if files and any(version.startswith(VERSION_PREFIX) for version in files[0].symbols.defined_versions.values()):
            yield edge.name, files[0]


def _pending(graph: Graph, key: str, symbols: list[Import]) -> PendingFile:
    file = PendingFile(graph.binaries[key], graph.edges[key])
    versions = frozenset(symbol.version for symbol in symbols if symbol.version)
    edit = Edit(undefine=tuple(symbols), demote=frozenset(symbol.name for symbol in symbols), hide=versions)
    file.add(Rewrite.PRIVATE_SYMBOLS, file.binary.table_edit.with_tables_of(edit))
    return file


def _postponed(file: PendingFile) -> Binary:
    rewrites = tuple(dict.fromkeys([*file.binary.rewrites, *file.rewrites]))
    return file.binary._replace(rewrites=rewrites, table_edit=file.edit)
