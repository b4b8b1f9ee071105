"""Check the user's library patterns for those that ask for the impossible, and those that do nothing."""

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from wheelfix._loader.graph import Edge, Graph, Kind
from wheelfix._model.errors import OptionError
from wheelfix._model.findings import Finding, warning
from wheelfix._model.options import Options, flag, matches, nearest
from wheelfix._model.text import abbreviate
from wheelfix._platforms.libraries import driver_reason, is_libc, is_libc_stem, is_libpython, unhashed
from wheelfix._stages.resolve.policy import Policy


def check_patterns(options: Options) -> None:
    """Raise a usage error for naming a library that can never be copied. A wildcard just passes over it."""
    for option in ("vendor", "include", "keep_name"):
        for pattern in getattr(options, option):
            name = pattern.rpartition("/")[2].rstrip("*").rstrip(".")
            if "/" in pattern and matches(name, options.exclude):
                message = f"{flag(option)} {pattern} contradicts --exclude"
                raise OptionError(message, "drop one of them", options=[option, "exclude"])
            reason, remedy = driver_reason(name), "drop the option"
            if is_libc(name) or (pattern.endswith("*") and is_libc_stem(name)):
                reason = "part of the C library, which only works with the system's own loader"
                remedy = "to reach an older glibc, use --retarget"
            elif is_libpython(name):
                reason = "Python's own library, and a second copy would be a second interpreter"
            if reason:
                raise OptionError(f"{flag(option)} {pattern} is not possible: it is {reason}", remedy, options=[option])


def review_patterns(graph: Graph, policy: Policy, nearby: Sequence[str] = ()) -> Iterator[Finding]:
    """Warn of each pattern that did nothing. `nearby` are the libraries that --include might have meant."""
    edges = [edge for binary in graph.shipped() for edge in graph.edges[binary.key]]
    included = [edge.name.rpartition("/")[2] for edge in graph.included]
    linked = dict.fromkeys(edge.library.rpartition("/")[2] for edge in edges)
    known = [*linked, *included, *policy.history.left_out, *policy.history.vendored]
    for option in ("exclude", "vendor", "keep_name", "deny"):
        for pattern in getattr(policy.options, option):
            names = [*known, *policy.excluded_paths, *(map(unhashed, known) if option == "deny" else ())]
            if not any(fnmatchcase(name, pattern) for name in names):
                yield unmatched_pattern(option, pattern, known)
    for pattern in policy.options.include:
        if not any(fnmatchcase(name, pattern.rpartition("/")[2]) for name in included):
            yield unmatched_pattern("include", pattern, [*known, *nearby])
    yield from _ineffective_patterns(graph, edges, policy.options)


def _ineffective_patterns(graph: Graph, edges: list[Edge], options: Options) -> Iterator[Finding]:
    """Find patterns that ask for a copy and match only what is not copied, or exclude what is left out anyway."""
    for pattern in options.exclude:
        hits = [edge for edge in edges if fnmatchcase(edge.library, pattern)]
        if hits and all(edge.kind is Kind.SYSTEM for edge in hits):
            message = f"--exclude {pattern} does nothing: {hits[0].library} is the system's, and counts for the tag"
            yield warning("unmatched-pattern", message, library=hits[0].library)
    for option in ("vendor", "keep_name", "include"):
        for pattern in getattr(options, option):
            among = graph.included if option == "include" else [*edges, *graph.included]
            wanted = pattern.rpartition("/")[2]
            hits = [edge for edge in among if fnmatchcase(edge.library.rpartition("/")[2], wanted)]
            if hits and not any(edge.target or edge.kind is Kind.MISSING for edge in hits):
                names = list(dict.fromkeys(edge.library for edge in hits))
                message = f"{flag(option)} {pattern} does nothing: it matches only {abbreviate(names)}, not copied"
                possible = [e.library for e in hits if e.kind in (Kind.SYSTEM, Kind.SHARED)]
                name = next((name for name in possible if not is_libc(name)), None)
                yield warning("unmatched-pattern", message, remedy=f"add --vendor {name}" if name else None)


def unmatched_pattern(option: str, pattern: str, names: Iterable[str]) -> Finding:
    """Warn that a pattern matches none of these names, and suggest the nearest."""
    name = nearest(pattern, names, cutoff=0.3)
    remedy = f"the nearest name is {name}" if name else None
    return warning("unmatched-pattern", f"{flag(option)} {pattern} matches nothing", remedy=remedy)
