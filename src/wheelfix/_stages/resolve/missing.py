"""Report libraries that are missing, unusable, or lack a needed symbol version."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from wheelfix._loader.graph import Binary, Chains, Edge, Graph, Kind
from wheelfix._model.findings import Finding, error
from wheelfix._model.text import abbreviate

_MISSING = "give its folder with --lib-dir, or leave it out with --exclude if users have it"


def review_missing(graph: Graph, remedy_for: Callable[[str], str | None]) -> Iterator[Finding]:
    """Yield an error for each such library. `remedy_for` may give a better hint for a missing one."""
    chains = graph.chains()
    misses: defaultdict[tuple[str, str | None], list[tuple[Binary, Edge]]] = defaultdict(list)
    for binary in graph.shipped():
        for edge in graph.edges[binary.key]:
            if edge.kind is Kind.MISSING and not edge.optional:
                misses[edge.name, edge.problem].append((binary, edge))
        yield from _absent_versions(graph, binary, chains)
    for (name, problem), users in misses.items():
        binary, edge = users[0]
        needers = abbreviate(list(dict.fromkeys(user.label for user, _ in users)))
        evidence = {"file": binary.label, "library": name, "chain": chains(binary.key)}
        if edge.is_unreachable:
            remedy = "give the file an $ORIGIN search path to the right copy, or drop the others"
            message = f"{name}, needed by {needers}, is out of its reach, and {problem}"
            yield error("ambiguous-library", message, remedy=remedy, **evidence)
        elif problem:
            remedy = "remove that file, or give the real library's folder with --lib-dir"
            message = f"{name}, needed by {needers}, cannot be loaded: {problem}"
            yield error("unusable-library", message, remedy=remedy, **evidence)
        else:
            tried = tuple(f"tried {step}" for step in dict.fromkeys(s for _, e in users for s in e.tried))
            message = f"{name} is missing; it is needed by {needers}"
            yield error("missing-library", message, details=tried, remedy=remedy_for(name) or _MISSING, **evidence)
    for edge in graph.included:
        if edge.kind is Kind.MISSING:
            yield error("unusable-library", f"{edge.name} cannot be included: {edge.problem}", library=edge.name)


def _absent_versions(graph: Graph, binary: Binary, chains: Chains) -> Iterator[Finding]:
    targets = {edge.name: graph.binaries[edge.target] for edge in graph.edges[binary.key] if edge.target}
    for need in binary.elf.version_needs if graph.libc.has_symbol_versions else ():
        library = targets.get(need.library)
        defined = library.elf.symbols.defined_versions if library else None
        # The loader lets a library that defines no version at all stand for any.
        if library and defined and not need.weak and need.version not in defined.values():
            imports = binary.elf.symbols.imports
            yield error(
                "missing-version",
                f"{binary.label} needs {need.version}, which {library.path or library.label} does not define",
                file=binary.label,
                library=need.library,
                version=need.version,
                symbols=tuple(s.name for s in imports if (s.library, s.version) == need[:2]),
                chain=chains(binary.key),
                remedy="use the copy that it was built against; --lib-dir names its folder",
            )
