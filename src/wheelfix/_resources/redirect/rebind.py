"""Bind the shipped binaries' imports of the file functions to the redirector."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import partial

from wheelfix._elf.edit import Edit
from wheelfix._elf.symbols import Import
from wheelfix._loader.graph import Binary, Edge, Graph, LibrarySource, Rewrite
from wheelfix._loader.steps import SearchRule, Step
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error, warning
from wheelfix._model.text import abbreviate
from wheelfix._platforms.libc import GLIBC
from wheelfix._provenance.history import REDIRECTOR
from wheelfix._resources.records import Resources, Shipment
from wheelfix._resources.redirect.build import Wrapper, build_redirector, stand_in_redirector
from wheelfix._resources.redirect.signatures import Signature, library_that_opens, signature_of
from wheelfix._resources.redirect.table import table_size
from wheelfix._stages.rewrite.compiler import CompileError, Compiler
from wheelfix._stages.rewrite.pending import PendingFiles, Refusal, Rewriter
from wheelfix._wheel.wheel import Wheel

#: The imports of one binary that get a wrapper, each with the libraries that may define it.
_Imports = Mapping[Import, list[Edge]]
#: The redirector needs each library whose functions it wraps. So it wraps any other than these only for a binary that
#: is known to open a shipped path, and an optional module's GLib does not become a need of the whole wheel.
_ALWAYS_WRAPPED = (None, "libz.", "libstdc++.")

_REFUSAL = Refusal(
    Code.CANNOT_REDIRECT, "if the wheel works without its libraries' data and plugins, pass --include-data none"
)


def redirect(
    graph: Graph, data: Resources, wheel: Wheel, rewriter: Rewriter, compiler: Compiler, compile: bool = True
) -> tuple[Graph, list[Finding]]:
    """Add the redirector to the graph, and rebind each file that opens anything.

    Without `compile`, the graph gets an empty library in its place and no file is rewritten.
    """
    if not data.needs_redirection:
        return graph, []
    dependents = _dependents(graph, data)
    findings = list(_unredirected(graph, data, dependents))
    if not dependents:
        return graph, findings
    # The wrappers' names are unique, so that under RTLD_GLOBAL another wheel's binaries do not bind to them.
    identity = "\0".join([wheel.name.distribution, *(shipment.path for shipment in data.shipments), *data.certificates])
    prefix = f"wheelfix_{hashlib.sha256(identity.encode(errors='surrogateescape')).hexdigest()[:12]}"
    wrappers, size = _wrappers(prefix, dependents), table_size(graph, data)
    needs = [(symbol, [(edge.name, edge.kind) for edge in wrapper.libraries]) for symbol, wrapper in wrappers.items()]
    key = f"redirect:{prefix}:{hashlib.sha256(repr((graph.arch, graph.libc, size, needs)).encode()).hexdigest()}"

    # The stand-in also lets the files be rewritten while the compiler runs.
    stand_in = stand_in_redirector(key, graph.arch, wheel.scratch)
    pending = PendingFiles(graph.replaced([stand_in], {key: ()})._replace(data_reader=key))
    for dependent, found in dependents.items():
        pending[dependent].link(Edge(REDIRECTOR, LibrarySource.HOST, key, Step(SearchRule.REDIRECT)))
        rebind = tuple((symbol, Import(wrappers[symbol].name, None, None, symbol.weak)) for symbol in found)
        pending[dependent].add(Rewrite.REDIRECT, Edit(rebind=rebind))
    if not compile:
        predicted, refusals = rewriter.predict(pending, _REFUSAL)
        return predicted, [*refusals, *findings]
    build = partial(build_redirector, key, wrappers, size, graph, compiler, rewriter)
    try:
        built, staged = rewriter.runtime.workers.both(
            lambda: compiler.once(key, build), lambda: rewriter.stage(pending, wheel, _REFUSAL)
        )
    except CompileError as cause:
        return graph, [_cannot_compile(graph, data, cause)]
    redirected, staging = staged
    return redirected.replaced([built.binary], {key: tuple(built.edges)}), [*staging, *findings]


def _dependents(graph: Graph, data: Resources) -> dict[str, _Imports]:
    """Choose the binaries to rebind, and their imports."""
    known = {shipment.opener.key for shipment in data.shipments if shipment.opener}
    shipped = {binary.key: binary for binary in graph.shipped()}

    def imports_of(keys: Collection[str]) -> dict[str, _Imports]:
        chosen = (binary for key, binary in shipped.items() if key in keys)
        return {b.key: found for b in chosen if (found := dict(_imports_to_wrap(graph, b, b.key in known)))}

    dependents = imports_of(shipped if data.openers is None else data.openers)
    # A library that names a path and opens nothing hands it to a library that it needs, or to one that needs it.
    if idle := (known & shipped.keys()) - dependents.keys():
        callers = (key for key in shipped if not idle.isdisjoint(graph.reach([key])))
        dependents |= imports_of({*graph.reach(idle), *callers})
    return dependents


def _wrappers(prefix: str, dependents: Mapping[str, _Imports]) -> dict[Import, Wrapper]:
    libraries: defaultdict[Import, dict[str, Edge]] = defaultdict(dict)
    for found in dependents.values():
        for symbol, edges in found.items():
            libraries[symbol] |= {edge.library: Edge(edge.library, edge.kind, provider=edge.provider) for edge in edges}
    return {
        symbol: Wrapper(
            f"{prefix}_{number}_{symbol.name}", _signature(symbol), tuple(edges[name] for name in sorted(edges))
        )
        for number, (symbol, edges) in enumerate(sorted(libraries.items(), key=lambda item: str(item[0])))
    }


def _signature(symbol: Import) -> Signature:
    found = signature_of(symbol.name)
    assert found is not None
    return found[1]._replace(macro="WRAP_WEAK_STATX") if symbol.weak and symbol.name == "statx" else found[1]


def _imports_to_wrap(graph: Graph, binary: Binary, is_opener: bool) -> Iterator[tuple[Import, list[Edge]]]:
    """Yield each path-taking function that a binary takes from outside the wheel, with its likely libraries."""
    outside = [edge for edge in graph.edges[binary.key] if _redirector_finds(binary, edge)]
    reach = graph.reach([binary.key])
    for symbol in binary.elf.symbols.imports:
        found = signature_of(symbol.name)
        # Code tests a weak symbol to learn whether the C library has it. A versioned one is always there.
        if found is None or (symbol.weak and not symbol.version and symbol.name != "statx"):
            continue
        stem, signature = found
        # musl has no fts. The library that adds it calls the other functions.
        if not (is_opener or stem in _ALWAYS_WRAPPED) or (signature.part == "fts" and graph.libc is not GLIBC):
            continue
        if symbol.library:
            if edges := [edge for edge in outside if edge.name == symbol.library]:
                yield symbol, edges
        elif any(graph.binaries[key].elf.symbols.defines(symbol.name) for key in reach):
            continue
        elif stem is None:
            # musl's loader provides libc's symbols whatever the DT_NEEDED entries are.
            yield symbol, [edge for edge in outside if graph.libc is GLIBC and GLIBC.claims(edge.library)]
        elif edges := [edge for edge in outside if edge.library.startswith(stem)]:
            yield symbol, edges


def _redirector_finds(binary: Binary, edge: Edge) -> bool:
    """Tell whether a library is outside the wheel, and the redirector can find it as this binary does."""
    if edge.kind is LibrarySource.EXCLUDED and not edge.optional:
        return not (binary.place and binary.elf.search_path)
    return edge.kind in (LibrarySource.SYSTEM, LibrarySource.SHARED) and not edge.optional


def _cannot_compile(graph: Graph, data: Resources, cause: CompileError) -> Finding:
    paths = [*(shipment.path for shipment in data.shipments), *data.certificates]
    remedy = f"install a C compiler for {graph.arch} with {graph.libc}'s headers, or name one in CC; "
    if not paths:
        # An included library keeps its name, so dlopen finds it without help.
        remedy += "or pass --include with each library's name; "
    return error(
        Code.CANNOT_REDIRECT,
        f"{cause}; a small library is compiled so that the wheel finds {abbreviate([*paths, *data.opened_by_name])}",
        remedy=f"{remedy}if the wheel works without these paths, pass --include-data none",
    )


def _unredirected(graph: Graph, data: Resources, dependents: Mapping[str, _Imports]) -> Iterator[Finding]:
    """Report each binary that is known to open a shipped path, and does so in a way that no wrapper sees."""
    first = {shipment.opener.key: shipment for shipment in reversed(data.shipments) if shipment.opener}
    for key, shipment in reversed(first.items()):
        binary = graph.binaries[key]
        if libraries := _unfollowed_libraries(graph, binary, dependents.get(key, {})):
            how = f"through {abbreviate(libraries)}, which does not ship and so is not redirected"
            yield _cannot_follow(binary, shipment, how, f"pass {' '.join(f'--vendor {name}' for name in libraries)}")
        elif key in dependents:
            continue
        elif _makes_system_calls(binary):
            remedy = "ship the files inside the package, and tell the library where they are at import"
            yield _cannot_follow(binary, shipment, "by system calls of its own, which cannot be redirected", remedy)
        elif not any(key in graph.reach([other]) or other in graph.reach([key]) for other in dependents):
            message = f"{binary.label} names {shipment.path}, but no binary that has to do with it opens files"
            remedy = "if Python code opens that path, ship the files inside the package; else pass --exclude-data"
            yield warning(Code.NOT_REDIRECTED, message, file=shipment.path, library=binary.label, remedy=remedy)


def _unfollowed_libraries(graph: Graph, binary: Binary, wrapped: _Imports) -> list[str]:
    """List the libraries outside the wheel that open paths for this binary, in a call that has no wrapper."""
    stems = set()
    for symbol in binary.elf.symbols.imports:
        if symbol not in wrapped and not symbol.weak:
            found = signature_of(symbol.name)
            stems.add(found[0] if found else library_that_opens(symbol.name))
    starts = tuple(filter(None, stems))
    return sorted(
        {edge.library for edge in graph.edges[binary.key] if not edge.target and edge.library.startswith(starts)}
    )


def _makes_system_calls(binary: Binary) -> bool:
    """Tell whether a binary that imports no file function is static, is Go's, or calls syscall."""
    symbols = binary.elf.symbols
    is_static = binary.elf.is_program and not binary.elf.needed
    return is_static or symbols.defines("crosscall2") or any(symbol.name == "syscall" for symbol in symbols.imports)


def _cannot_follow(binary: Binary, shipment: Shipment, how: str, remedy: str) -> Finding:
    remedy += f"; if it never opens that path, pass --exclude-data {shipment.path}"
    message = f"{binary.label} opens {shipment.path} {how}"
    return error(Code.CANNOT_REDIRECT, message, file=shipment.path, library=binary.label, remedy=remedy)
