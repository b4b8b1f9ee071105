"""Report the symbols that the output would leave unbound.

One that a file on the build machine defines is an error. Any other is a warning, since a host program, RTLD_GLOBAL
or a preloaded library may provide it.
"""

import os
from collections.abc import Iterator, Sequence

from wheelfix._elf.symbols import Import
from wheelfix._loader.definitions import Definitions
from wheelfix._loader.graph import Binary, Edge, Graph, LibrarySource
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error, warning
from wheelfix._model.text import abbreviate
from wheelfix._stages.resolve.binding import UnboundSymbols, strong_imports, unbound_symbols
from wheelfix._stages.resolve.build_machine import OtherCopy
from wheelfix._stages.resolve.resolver import Resolver

_UNBOUND_REMEDY = (
    "link the library that defines them; if a host program or RTLD_GLOBAL provides them, --ignore unbound-symbol"
)


def review_installed_symbols(graph: Graph, resolver: Resolver) -> list[Finding]:
    """Warn of the symbols that nothing defines in a wheel that `check` is given."""
    return list(_never_bound(graph, _without_missing_versions(graph, unbound_symbols(graph, resolver.external_files))))


def review_symbols(graph: Graph, resolver: Resolver) -> list[Finding]:
    """Refuse symbols that bind on the build machine but not in the output, and warn of those that never bind."""
    unbound = _without_missing_versions(graph, unbound_symbols(graph, resolver.external_files))
    definitions = Definitions(graph.libc, (symbol.name for item in unbound for symbol in item.symbols))
    findings: dict[Finding, None] = {}
    never = []
    for item in unbound:
        for dependent, edge in _first_edges(graph, item.entry_point):
            for copy in resolver.other_copies(dependent, edge) if item.symbols else ():
                theirs = [s for s in item.symbols if any(definitions.defines(elf, s) for elf in copy.files)]
                if theirs:
                    findings[_defined_elsewhere(graph, item.dependent, edge, copy, theirs)] = None
                    item = item._replace(symbols=tuple(s for s in item.symbols if s not in theirs))
        if item.symbols and (unrelated := _unrelated_library(graph, item)):
            findings[unrelated] = None
        # A plugin may take symbols from its host, and is no worse off than on the build machine.
        elif item.symbols and item.dependent.key not in graph.plugins:
            never.append(item)
    return [*findings, *_never_bound(graph, never)]


def _without_missing_versions(graph: Graph, unbound: list[UnboundSymbols]) -> list[UnboundSymbols]:
    """Drop the symbols whose version is missing altogether, which has an error of its own."""

    def lacks_version(dependent: Binary, symbol: Import) -> bool:
        target = next((edge.target for edge in graph.edges[dependent.key] if edge.name == symbol.library), None)
        defined = graph.binaries[target].elf.symbols.defined_versions.values() if target else ()
        return graph.libc.has_symbol_versions and bool(defined) and symbol.version not in defined

    kept = (
        item._replace(symbols=tuple(s for s in item.symbols if not lacks_version(item.dependent, s)))
        for item in unbound
    )
    return [item for item in kept if item.symbols]


def _first_edges(graph: Graph, entry_point: Binary) -> list[tuple[Binary, Edge]]:
    """List the first edge to each library in an entry point's process. The loader reuses its file for the rest."""
    first: dict[str, tuple[Binary, Edge]] = {}
    for key in graph.reach([entry_point.key]):
        for edge in graph.edges[key]:
            first.setdefault(edge.name, (graph.binaries[key], edge))
    return list(first.values())


def _names(symbols: Sequence[Import]) -> tuple[str, ...]:
    return tuple(sorted({symbol.name for symbol in symbols}))


def _defined_elsewhere(graph: Graph, dependent: Binary, edge: Edge, copy: OtherCopy, symbols: list[Import]) -> Finding:
    target = graph.binaries[edge.target] if edge.target else None
    chosen = f"the {edge.library} of {edge.provider or 'the systems that a tag covers'}"
    remedy = f"ship this machine's copy with --vendor {edge.library}"
    if target:
        chosen = f"{target.path} ({edge.step.reason})" if target.path and edge.step else f"the wheel's {target.label}"
        folder = os.path.dirname(copy.hit.candidate.path)
        remedy = "put the right build in the wheel" if target.place else f"take the right copy with --lib-dir {folder}"
    elif edge.kind is LibrarySource.SYSTEM and not copy.is_loaded_here:
        remedy += f" --lib-dir {os.path.dirname(copy.hit.candidate.path)}"
    role = "which the loader takes on this machine" if copy.is_loaded_here else "another copy on this machine"
    return error(
        Code.UNDEFINED_SYMBOL,
        f"{dependent.label} needs symbols that {chosen} lacks",
        file=dependent.label,
        library=edge.library,
        symbols=_names(symbols),
        chain=graph.chains()(dependent.key),
        details=(f"they come from {copy.hit.candidate.path} ({copy.hit.step.reason}), {role}",),
        remedy=remedy,
    )


def _unrelated_library(graph: Graph, item: UnboundSymbols) -> Finding | None:
    """Refuse a member that was chosen by its name alone, and defines nothing that its dependent imports."""
    imports = strong_imports(item.dependent)
    definitions = Definitions(graph.libc, (symbol.name for symbol in imports))
    for edge in graph.edges[item.dependent.key]:
        if edge.target and edge.is_unreachable:
            files = (graph.binaries[key].elf for key in graph.reach([edge.target]))
            if not any(map(definitions.of, files)):
                return error(
                    Code.MISSING_LIBRARY,
                    f"{edge.name} is missing; the wheel's {graph.binaries[edge.target].label} has that name, "
                    f"but nothing that {item.dependent.label} needs",
                    file=item.dependent.label,
                    library=edge.name,
                    symbols=_names(item.symbols),
                    remedy="give the real library's folder with --lib-dir",
                )
    return None


def _never_bound(graph: Graph, unbound: list[UnboundSymbols]) -> Iterator[Finding]:
    by_file: dict[str, list[Import]] = {}
    for item in unbound:
        by_file.setdefault(item.dependent.label, []).extend(item.symbols)
    if by_file:
        first = unbound[0]
        details = tuple(f"{label}: {abbreviate(_names(symbols))}" for label, symbols in by_file.items())
        yield warning(
            Code.UNBOUND_SYMBOL,
            f"no linked library defines some symbols of {abbreviate(list(by_file), 2)}",
            file=first.dependent.label,
            symbols=_names([symbol for symbols in by_file.values() for symbol in symbols]),
            chain=graph._replace(own=(first.entry_point.key,)).chains()(first.dependent.key),
            details=details if len(details) > 1 else (),
            remedy=_UNBOUND_REMEDY,
        )
