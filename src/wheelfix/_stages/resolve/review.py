"""Report on a resolved graph: the libraries that are missing, left out or denied."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator

from wheelfix._loader.graph import Binary, Chains, Edge, Graph, LibrarySource
from wheelfix._loader.search import SearchScope
from wheelfix._loader.steps import RECORDED
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error, note, warning
from wheelfix._model.options import matches
from wheelfix._model.text import abbreviate
from wheelfix._platforms import tables
from wheelfix._platforms.libraries import driver_reason, unhashed
from wheelfix._stages.resolve.policy import Policy, review_patterns
from wheelfix._stages.resolve.resolver import Resolver
from wheelfix._stages.resolve.unbound import review_symbols
from wheelfix._wheel.names import WheelName

_MISSING_REMEDY = "give its folder with --lib-dir, or leave it out with --exclude if users have it"
#: Package managers themselves need these.
_ALWAYS_INSTALLED = ("libstdc++.so.6", "libgcc_s.so.1", "libz.so.1")


def review_graph(name: WheelName, graph: Graph, resolver: Resolver) -> Iterator[Finding]:
    """Report what is missing, unbound, denied or left out, once the graph has every binary of the output."""
    policy = resolver.policy
    if not graph.shipped():
        message = f"{name} has no binaries, and --include finds no {graph.arch} library that may be copied"
        remedy = "give the library's path, or its folder with --lib-dir; --plat names another platform"
        yield error(Code.PURE_WHEEL, message, remedy=remedy)
    yield from review_missing(graph, policy.sharing.remedy_for_missing)
    yield from review_symbols(graph, resolver)
    yield from _review_libpython(graph)
    yield from review_libraries(graph, policy)
    nearby = resolver.search.names(SearchScope()) if resolver.search and policy.options.include else ()
    yield from review_patterns(graph, policy, nearby)


def review_missing(graph: Graph, remedy_for: Callable[[str], str | None]) -> Iterator[Finding]:
    """Yield an error for each missing library or symbol version. `remedy_for` may give a better hint for a name."""
    chains = graph.chains()
    misses: defaultdict[tuple[str, str | None], list[tuple[Binary, Edge]]] = defaultdict(list)
    for binary in graph.shipped():
        for edge in graph.edges[binary.key]:
            if edge.kind is LibrarySource.MISSING and not edge.optional:
                misses[edge.name, edge.problem].append((binary, edge))
        yield from _absent_versions(graph, binary, chains)
    for (name, problem), dependents in misses.items():
        binary, edge = dependents[0]
        labels = abbreviate(list(dict.fromkeys(dependent.label for dependent, _ in dependents)))
        evidence = {"file": binary.label, "library": name, "chain": chains(binary.key)}
        if edge.is_unreachable:
            remedy = "give the file an $ORIGIN search path to the right copy, or drop the others"
            message = f"{name}, needed by {labels}, is out of its reach, and {problem}"
            yield error(Code.AMBIGUOUS_LIBRARY, message, remedy=remedy, **evidence)
        elif problem:
            remedy = "remove that file, or give the real library's folder with --lib-dir"
            message = f"{name}, needed by {labels}, cannot be loaded: {problem}"
            yield error(Code.UNUSABLE_LIBRARY, message, remedy=remedy, **evidence)
        else:
            tried = tuple(f"tried {step}" for step in dict.fromkeys(s for _, e in dependents for s in e.tried))
            message = f"{name} is missing; it is needed by {labels}"
            yield error(
                Code.MISSING_LIBRARY, message, details=tried, remedy=remedy_for(name) or _MISSING_REMEDY, **evidence
            )
    for edge in graph.included:
        if edge.kind is LibrarySource.MISSING:
            yield error(Code.UNUSABLE_LIBRARY, f"{edge.name} cannot be included: {edge.problem}", library=edge.name)


def review_libraries(graph: Graph, policy: Policy) -> Iterator[Finding]:
    """Report each library that is not simply vendored, and apply --deny."""
    chains = graph.chains()
    first_uses: dict[str, tuple[Binary, Edge]] = {}
    for binary in graph.shipped():
        for edge in graph.edges[binary.key]:
            first_uses.setdefault(edge.library.rpartition("/")[2], (binary, edge))
    yield from _denied(graph, first_uses, policy)
    shared = []
    for name, (dependent, edge) in first_uses.items():
        label = dependent.label
        if edge.kind is LibrarySource.DRIVER:
            message = f"{name} is left to the user's machine: it is {driver_reason(name)}"
            yield note(Code.DRIVER_LEFT_OUT, message, file=label, library=name)
        elif edge.kind is LibrarySource.WHEEL and (reason := driver_reason(unhashed(name))):
            message = f"{label} loads the wheel's own copy of {unhashed(name)}, {reason}"
            remedy = "take that file out of the build, or repair the wheel as it was before another tool copied it"
            yield warning(Code.DRIVER_IN_WHEEL, message, file=label, library=name, remedy=remedy)
        elif edge.kind is LibrarySource.WHEEL and name in tables.system_libraries():
            message = f"{label} uses the wheel's own {name}, unless the process has already loaded the system's"
            remedy = f"take that file out of the build, and ship it under a private name with --vendor {name}"
            yield warning(Code.SYSTEM_NAME, message, file=label, library=name, remedy=remedy)
        elif edge.step == RECORDED and policy.history.left_out.get(name) == LibrarySource.SHARED.value:
            shared.append(name)
        elif edge.kind is LibrarySource.EXCLUDED:
            reason = "as the wheel's own record says" if edge.step == RECORDED else "by --exclude"
            yield note(Code.LIBRARY_EXCLUDED, f"{name} is left out {reason}", file=label, library=name)
        elif edge.kind is LibrarySource.HOST and edge.step and edge.step.last_resort:
            message = f"{name} was found in {edge.step}, where the loader itself would not look"
            yield note(Code.LAST_RESORT, message, file=label, library=name, chain=chains(dependent.key))
    if shared:
        message = f"the wheel's own record says that it shares {abbreviate(shared)} with another distribution"
        yield note(Code.LIBRARY_SHARED, message, library=shared[0])
    yield from _system_libraries_note(graph, first_uses)
    yield from policy.sharing.review(graph)
    if not shared:
        # Where an earlier repair did the sharing, --provided-by rightly has nothing to do.
        yield from policy.sharing.unused_options(graph)


def _absent_versions(graph: Graph, binary: Binary, chains: Chains) -> Iterator[Finding]:
    targets = {edge.name: graph.binaries[edge.target] for edge in graph.edges[binary.key] if edge.target}
    for need in binary.elf.version_needs if graph.libc.has_symbol_versions else ():
        library = targets.get(need.library)
        defined = library.elf.symbols.defined_versions if library else None
        # The loader accepts a library without version definitions for any version.
        if library and defined and not need.weak and need.version not in defined.values():
            imports = binary.elf.symbols.imports
            yield error(
                Code.MISSING_VERSION,
                f"{binary.label} needs {need.version}, which {library.path or library.label} does not define",
                file=binary.label,
                library=need.library,
                version=need.version,
                symbols=tuple(s.name for s in imports if (s.library, s.version) == need[:2]),
                chain=chains(binary.key),
                remedy="use the copy that it was built against; --lib-dir names its folder",
            )


def _system_libraries_note(graph: Graph, first_uses: dict[str, tuple[Binary, Edge]]) -> Iterator[Finding]:
    """Name the libraries that the tag allows, but that a minimal system such as a slim container lacks."""
    system = (name for name, (_, edge) in first_uses.items() if edge.kind is LibrarySource.SYSTEM)
    if names := sorted(name for name in system if name not in _ALWAYS_INSTALLED and not graph.libc.claims(name)):
        message = f"users must have {', '.join(names)} installed, which slim containers and servers may not"
        yield note(Code.SYSTEM_LIBRARIES, message, file=first_uses[names[0]][0].label, library=names[0])


def _denied(graph: Graph, first_uses: dict[str, tuple[Binary, Edge]], policy: Policy) -> Iterator[Finding]:
    if not policy.options.deny:
        return

    def is_denied(name: str) -> bool:
        return matches(name, policy.options.deny) or matches(unhashed(name), policy.options.deny)

    chains = graph.chains()
    for name, (dependent, edge) in first_uses.items():
        soname = graph.binaries[edge.target].elf.soname if edge.target else None
        if is_denied(name) or (soname and is_denied(soname)):
            yield error(
                Code.DENIED_LIBRARY,
                f"{name} is denied, but {dependent.label} needs it",
                file=dependent.label,
                library=name,
                chain=(*chains(dependent.key), name),
                remedy="build without it, or drop it from --deny",
            )
    needed = {*first_uses, *map(unhashed, first_uses)}
    included = [edge.name for edge in graph.included]
    for names, cause in ((included, "--include brings it"), (policy.history.vendored, "the wheel has a copy")):
        for name in names:
            if name not in needed and is_denied(name.rpartition("/")[2]):
                yield error(Code.DENIED_LIBRARY, f"{name} is denied, but {cause}", library=name)


def _review_libpython(graph: Graph) -> Iterator[Finding]:
    """Note the DT_NEEDED entries for libpython that a repair drops, and refuse a program, which needs its entry."""
    needed = {
        binary.key: edge.name
        for binary in graph.shipped()
        for edge in graph.edges[binary.key]
        if edge.kind is LibrarySource.PYTHON
    }
    if not needed:
        return
    for key in (*graph.own, *graph.plugins):
        program = graph.binaries[key]
        dependent = program.elf.is_program and next((k for k in graph.reach([key]) if k in needed), None)
        if dependent:
            remedy = "make it an extension with a console script"
            if program.path:
                remedy = f"leave it out with --exclude-data {shlex.quote(program.path)}"
            yield error(
                Code.EMBEDS_PYTHON,
                f"the program {program.label} embeds Python through {needed[dependent]}, which is never vendored: "
                "a copy would lack its standard library, and many Pythons have no such file",
                file=program.label,
                library=needed[dependent],
                chain=graph._replace(own=(key,)).chains()(dependent),
                remedy=f"{remedy}, or pass --exclude 'libpython*'",
            )
    labels = [graph.binaries[key].label for key in needed]
    message = f"libpython is unlinked from {abbreviate(labels)}; the interpreter provides its symbols"
    yield note(Code.LIBPYTHON_UNLINKED, message, file=labels[0], library=next(iter(needed.values())))
