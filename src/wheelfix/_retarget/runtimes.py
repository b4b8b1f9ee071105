"""Make vendored copies of GCC's runtime libraries safe in a process that also holds the system's.

A new SONAME is not enough for either. libstdc++ has STB_GNU_UNIQUE symbols, which bind across the whole process,
and glibc opens the system's libgcc_s by name to unwind a thread.
"""

import hashlib
from collections.abc import Collection, Iterator, Sequence

from wheelfix._elf.edit import NO_EDIT, Edit, LibraryVersion
from wheelfix._elf.symbols import STB_GNU_UNIQUE, STB_WEAK, Import
from wheelfix._loader.graph import Binary, Edge, Graph, LibrarySource, Rewrite
from wheelfix._model.codes import Code
from wheelfix._model.errors import doing
from wheelfix._model.findings import Finding, error, note
from wheelfix._model.options import matches
from wheelfix._model.text import abbreviate
from wheelfix._platforms import tables
from wheelfix._platforms.libraries import FIRST_VERSION, unhashed
from wheelfix._retarget.rules import OLDEST
from wheelfix._stages.rewrite.pending import PendingFiles

LIBSTDCXX, LIBGCC = "libstdc++.so.6", "libgcc_s.so.1"
#: The system libraries that --retarget vendors by itself, where a wheel needs a newer one than the tag allows.
RUNTIMES = (LIBSTDCXX, LIBGCC, "libz.so.1")
_OUTSIDE_THE_WHEEL = (LibrarySource.EXCLUDED, LibrarySource.SHARED, LibrarySource.DRIVER)


def make_private(pending: PendingFiles, distribution: str, keep_name: Sequence[str]) -> list[Finding]:
    """Add the edits that keep a vendored libstdc++ or libgcc_s apart from the system's, or refuse it."""
    graph = pending.graph
    copies = [b for b in graph.shipped() if b.path and b.elf.soname in (LIBSTDCXX, LIBGCC)]
    findings = [finding for copy in copies for finding in _refusals(graph, copy, copies, keep_name)]
    if findings:
        return findings
    for copy in copies:
        if copy.elf.soname == LIBGCC:
            findings += _isolate_libgcc(pending, copy)
        else:
            _isolate_libstdcxx(pending, copy, distribution)
            message = (
                f"{LIBSTDCXX} ships as a private runtime; as with static linking, it shares no locale, stream or "
                "error category with C++ code outside the wheel"
            )
            findings.append(note(Code.PRIVATE_RUNTIME, message, library=LIBSTDCXX))
    return findings


def possible_runtimes(graph: Graph, libraries: Collection[str | None]) -> list[str]:
    """List the runtimes among these libraries of which the wheel could have a private copy."""
    runtimes = (name for name in RUNTIMES if name in libraries)
    return [name for name in runtimes if name != LIBSTDCXX or not any(_outside_cxx_calls(graph))]


def _refusal(message: str, library: str, remedy: str, **evidence: object) -> Finding:
    return error(Code.CANNOT_RETARGET, message, library=library, remedy=remedy, **evidence)


def _refusals(graph: Graph, copy: Binary, copies: list[Binary], keep_name: Sequence[str]) -> Iterator[Finding]:
    name = copy.elf.soname or ""
    first_copy = next(other for other in copies if other.elf.soname == name)
    if graph.arch not in FIRST_VERSION:
        message = f"a private {name} can be made for {' and '.join(FIRST_VERSION)}, not for {graph.arch}"
        yield _refusal(message, name, "link with -static-libstdc++ -static-libgcc instead")
    elif matches(name, keep_name) or any(edge.target == copy.key for edge in graph.included):
        message = f"{name} cannot ship under its own name: whichever copy loads first would serve the whole process"
        yield _refusal(message, name, f"use --vendor {name} without --keep-name or --include")
    elif first_copy is not copy:
        message = f"the wheel's files load two different copies of {name}: {first_copy.path} and {copy.path}"
        yield _refusal(message, name, "name the newer one's folder with --lib-dir")
    elif name == LIBSTDCXX and not copy.elf.symbols.defined_versions:
        message = f"{copy.path} has no symbol versions, so it cannot be kept apart from the system's copy"
        yield _refusal(message, name, "link with -static-libstdc++ instead")
    elif name == LIBSTDCXX:
        yield from _outside_cxx_calls(graph)


def _outside_cxx_calls(graph: Graph) -> Iterator[Finding]:
    """Refuse each file that calls C++ code outside the wheel, since that code runs on the system's runtime."""
    shipped, chains = graph.shipped(), graph.chains()
    defined: set[str] | None = None
    for binary in shipped:
        edges = graph.edges[binary.key]
        inside = {edge.name for edge in edges if edge.kind not in _OUTSIDE_THE_WHEEL}
        mangled = [s for s in binary.elf.symbols.imports if s.name.startswith("_Z") and s.library not in inside]
        if not mangled:
            continue
        if defined is None:
            defined = {symbol.name for other in shipped for symbol in other.elf.symbols.exports()}
        # An unversioned weak reference is a hook that need not exist, such as a thread_local's initialiser.
        foreign = sorted(s.name for s in mangled if s.library or not (s.weak or s.name in defined))
        if foreign:
            outside = [edge.library for edge in edges if edge.kind in _OUTSIDE_THE_WHEEL]
            yield _refusal(
                f"{binary.label} cannot have a private {LIBSTDCXX}, since it passes C++ objects to "
                f"{abbreviate(outside) or 'code'} outside the wheel",
                LIBSTDCXX,
                "vendor that library too, or keep the system's runtime and build with an older compiler",
                file=binary.label,
                symbols=tuple(foreign),
                chain=chains(binary.key),
            )


def _isolate_libstdcxx(pending: PendingFiles, runtime: Binary, distribution: str) -> None:
    """Give a vendored libstdc++ its own symbol versions, and bind the wheel's files to them.

    That keeps the two copies' symbols apart, even where one was loaded with RTLD_GLOBAL.
    """
    graph, symbols = pending.graph, runtime.elf.symbols
    with doing("read", runtime.path or ""), open(runtime.path or "", "rb") as file:
        prefix = f"WHEELFIX{hashlib.sha256(distribution.encode() + file.read()).hexdigest()[:8]}_"
    exports = list(symbols.exports())
    unique = frozenset(symbol.name for symbol in exports if symbol.binding == STB_GNU_UNIQUE)
    instances = {s.name: prefix + s.version for s in exports if s.default and s.version and _is_instance(s.name)}
    pending[runtime.key].add(Rewrite.PRIVATE_RUNTIME, Edit(demote=unique, version_prefix=prefix))

    for binary in (binary for binary in graph.shipped() if binary is not runtime):
        elf, edges = binary.elf, graph.edges[binary.key]
        runtime_name = next((edge.name for edge in edges if edge.target == runtime.key and elf.version_needs), None)
        own = [symbol for symbol in elf.symbols.exports() if symbol.name in instances or symbol.name in unique]
        others = {None, *(edge.name for edge in edges if edge.target not in (None, runtime.key))}
        edit = Edit(
            versions=tuple(
                (n[:2], (n.library, prefix + n.version)) for n in elf.version_needs if n.library == runtime_name
            ),
            # Only what the runtime defines is touched, so the wheel's own singletons stay unique.
            demote=frozenset(symbol.name for symbol in own if symbol.binding == STB_GNU_UNIQUE),
            # A file's own instance of one of the runtime's templates would bind to the system's copy, or stay one
            # for each module. A program comes first in every search and addresses its copies directly.
            undefine=tuple(
                Import(symbol.name, runtime_name, instances[symbol.name], False)
                for symbol in (own if runtime_name and not elf.is_program else ())
                if symbol.binding in (STB_GNU_UNIQUE, STB_WEAK) and symbol.name in instances
            ),
            # The linker may have taken such an instance from another library, which now imports it too.
            rebind=tuple(
                (
                    symbol,
                    symbol._replace(library=runtime_name, version=instances[symbol.name] if runtime_name else None),
                )
                for symbol in elf.symbols.imports
                if symbol.library in others and symbol.name in instances and (runtime_name or symbol.library)
            ),
        )
        if edit != NO_EDIT:
            pending[binary.key].add(Rewrite.PRIVATE_RUNTIME, edit)


def _is_instance(name: str) -> bool:
    """Tell whether a symbol may be a template instance. A file's own operator new or delete is a replacement."""
    return name.startswith("_Z") and not name.startswith(("_Znw", "_Zna", "_Zdl", "_Zda"))


def _isolate_libgcc(pending: PendingFiles, copy: Binary) -> Iterator[Finding]:
    """List a vendored libgcc_s after the system's in DT_NEEDED, and use it for newer symbol versions only.

    A process must have one unwinder, so each version that every tag allows stays bound to the system's copy.
    """
    graph, private, used = pending.graph, "libgcc_s-private.so.1", False

    def is_new(version: str) -> bool:
        return (tables.first_allowing_version(graph.arch, version) or OLDEST + 1) > OLDEST

    for binary in graph.shipped():
        edges = graph.edges[binary.key]
        edge = next((edge for edge in edges if edge.target == copy.key), None)
        if edge is None:
            continue
        file, needs = pending[binary.key], [n for n in binary.elf.version_needs if n.library == edge.name]
        at = file.edges.index(edge)
        if any(other.kind is LibrarySource.WHEEL and other.name != LIBGCC == unhashed(other.name) for other in edges):
            # An earlier repair added this pair of DT_NEEDED entries.
            file.edges[at] = Edge(edge.name, LibrarySource.SYSTEM)
            continue
        file.edges[at : at + 1] = [Edge(LIBGCC, LibrarySource.SYSTEM), edge._replace(name=private)]
        moves: list[tuple[LibraryVersion, LibraryVersion]] = [
            (need[:2], (private if is_new(need.version) else LIBGCC, need.version)) for need in needs
        ]
        file.add(Rewrite.PRIVATE_RUNTIME, Edit(versions=tuple(moves)))
        used = True
    if used:
        message = f"{LIBGCC} ships for its newer helpers only; exceptions still unwind through the system's copy"
        yield note(Code.PRIVATE_RUNTIME, message, library=LIBGCC)
