"""Bind the shipped binaries' imports of the file functions to the redirector."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator

from wheelfix._elf.edit import Edit
from wheelfix._elf.symbols import Import
from wheelfix._loader.graph import Binary, Edge, Graph, LibrarySource, Rewrite
from wheelfix._loader.steps import SearchRule, Step
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error, warning
from wheelfix._model.text import abbreviate
from wheelfix._platforms.libc import GLIBC
from wheelfix._provenance.history import REDIRECTOR
from wheelfix._resources.records import Resources
from wheelfix._resources.redirect.build import Signature, Wrapper, build_redirector, library_that_opens, signature_of
from wheelfix._stages.rewrite.compiler import CompileError, Compiler
from wheelfix._stages.rewrite.pending import PendingFiles, Rewriter
from wheelfix._wheel.wheel import Wheel

_ARCHES = ("x86_64", "aarch64")
_MANUAL_REMEDY = "ship the files inside the package, and tell the library where they are at import"


def redirect(
    graph: Graph, data: Resources, wheel: Wheel, stager: Rewriter, compiler: Compiler
) -> tuple[Graph, list[Finding]]:
    """Add the redirector to the graph, and rebind each file that opens anything."""
    if not data.needs_redirection:
        return graph, []
    pending = PendingFiles(graph)
    if graph.arch not in _ARCHES:
        message = f"--include-data redirects paths on {' and '.join(_ARCHES)}, not on {graph.arch}"
        return graph, [error(Code.CANNOT_REDIRECT, message, remedy=_MANUAL_REMEDY)]
    # The wrappers' names are unique, so that under RTLD_GLOBAL another wheel's binaries do not bind to them.
    identity = "\0".join([wheel.name.distribution, *(shipment.path for shipment in data.shipments), *data.certificates])
    prefix = f"wheelfix_{hashlib.sha256(identity.encode(errors='surrogateescape')).hexdigest()[:12]}"
    dependents = {binary.key: found for binary in graph.shipped() if (found := dict(_imports_to_wrap(graph, binary)))}
    libraries: defaultdict[Import, set[str]] = defaultdict(set)
    for found in dependents.values():
        for symbol, names in found.items():
            libraries[symbol].update(names)
    wrappers = {
        symbol: Wrapper(f"{prefix}_{number}_{symbol.name}", _signature(symbol), tuple(sorted(libraries[symbol])))
        for number, symbol in enumerate(sorted(libraries, key=str))
    }
    if wrappers:
        key = f"redirect:{prefix}:{hashlib.sha256(repr((graph.arch, graph.libc, wrappers)).encode()).hexdigest()}"
        try:
            built = compiler.once(key, lambda: build_redirector(key, wrappers, graph.arch, graph.libc, compiler))
        except CompileError as cause:
            remedy = f"install a C compiler for {graph.arch} with {graph.libc}'s headers, or name one in CC"
            return graph, [
                error(Code.CANNOT_REDIRECT, f"{cause}; --include-data compiles a small library", remedy=remedy)
            ]
        pending.graph = graph.replaced([built.binary], {key: tuple(built.edges)})._replace(data_reader=key)
        for dependent, found in dependents.items():
            pending[dependent].link(Edge(REDIRECTOR, LibrarySource.HOST, key, Step(SearchRule.REDIRECT)))
            rebind = tuple((symbol, Import(wrappers[symbol].name, None, None, symbol.weak)) for symbol in found)
            pending[dependent].add(Rewrite.REDIRECT, Edit(rebind=rebind))
    redirected, findings = stager.stage(pending, wheel)
    return redirected, [*findings, *_unredirected_warnings(graph, data, set(dependents))]


def _signature(symbol: Import) -> Signature:
    signature = signature_of(symbol.name)
    assert signature is not None
    return signature._replace(macro="WRAP_WEAK_STATX") if symbol.weak and symbol.name == "statx" else signature


def _imports_to_wrap(graph: Graph, binary: Binary) -> Iterator[tuple[Import, list[str]]]:
    """Yield each path-taking function that a binary imports from the system, and the libraries that may define it."""
    system = {edge.name: edge.library for edge in graph.edges[binary.key] if edge.kind is LibrarySource.SYSTEM}
    for symbol in binary.elf.symbols.imports:
        signature = signature_of(symbol.name)
        # Code tests a weak symbol to learn whether the C library has it. A versioned one is always there.
        if signature is None or (symbol.weak and not symbol.version and symbol.name != "statx"):
            continue
        if signature.macro == "WRAP_GLOB" and graph.libc is not GLIBC:
            continue
        if symbol.library:
            if symbol.library in system:
                yield symbol, [system[symbol.library]]
        elif not any(graph.binaries[key].elf.symbols.defines(symbol.name) for key in graph.reach([binary.key])):
            provider = {"gz": "libz.so.1", "_Z": "libstdc++.so.6"}.get(symbol.name[:2])
            if provider is None:
                # musl's loader provides libc's symbols whatever the DT_NEEDED entries are.
                yield symbol, [name for name in system.values() if graph.libc is GLIBC and GLIBC.claims(name)]
            elif provider in system.values():
                yield symbol, [provider]


def _unredirected_warnings(graph: Graph, data: Resources, redirected: set[str]) -> Iterator[Finding]:
    """Warn where the binary that is known to open a shipped path may do so in a way that no wrapper sees."""
    seen = set()
    for shipment in data.shipments:
        if shipment.opener is None or shipment.opener.key in seen:
            continue
        binary = graph.binaries[shipment.opener.key]
        seen.add(binary.key)
        not_vendored = [edge.library for edge in graph.edges[binary.key] if not edge.target]
        through = {
            symbol.name: library
            for symbol in binary.elf.symbols.imports
            if (stem := library_that_opens(symbol.name))
            for library in not_vendored
            if library.startswith(stem)
        }
        if through:
            libraries = sorted(set(through.values()))
            how = f"through {abbreviate(libraries)}, which does not ship and so is not redirected"
            remedy = f"if it fails, pass {' '.join(f'--vendor {name}' for name in libraries)}"
        elif redirected.isdisjoint(graph.reach([binary.key])):
            how, remedy = "with no call that can be redirected, as by a system call of its own", _MANUAL_REMEDY
        else:
            continue
        message = f"{binary.label} may open {shipment.path} {how}"
        yield warning(Code.NOT_REDIRECTED, message, file=shipment.path, library=binary.label, remedy=remedy)
    own = (graph.binaries[key] for key in graph.own)
    if outside := [b.label for b in own if b.place and b.place.tree != "site" and b.place.scheme != "scripts"]:
        message = f"no fixed path leads from {abbreviate(outside)}, outside site-packages, to the shipped data"
        yield warning(
            Code.NOT_REDIRECTED, message, file=outside[0], remedy="if it opens that data, move it into the package"
        )
