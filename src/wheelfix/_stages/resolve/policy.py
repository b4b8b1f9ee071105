"""Decide by the tag and the user's patterns which libraries are not vendored, and check those patterns."""

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from wheelfix._elf.facts import Elf
from wheelfix._loader.graph import Edge, Graph, LibrarySource
from wheelfix._loader.search import SearchScope
from wheelfix._loader.steps import RECORDED
from wheelfix._model.codes import Code
from wheelfix._model.errors import OptionError
from wheelfix._model.findings import Finding, warning
from wheelfix._model.options import Options, flag, matches, nearest
from wheelfix._model.text import abbreviate
from wheelfix._platforms.libraries import (
    GLVND,
    driver_reason,
    is_libc,
    is_libc_stem,
    is_libpython,
    is_vendored_on_request,
    unhashed,
)
from wheelfix._provenance.history import History
from wheelfix._stages.resolve.sharing import Sharing
from wheelfix._stages.resolve.target import Target


class Policy:
    """Classifies each library of one wheel for the resolver, by the tag, the options and any earlier repair."""

    def __init__(self, target: Target, options: Options, history: History, sharing: Sharing) -> None:
        self.target, self.options, self.history, self.sharing = target, options, history, sharing
        #: The files that an --exclude pattern matched by their paths.
        self.excluded_paths: set[str] = set()
        self._known: dict[str, Edge | None] = {}

    def left_out(self, name: str, path: str | None = None) -> Edge | None:
        """Return the edge for a library that is never vendored. `path` is its real path, once it has been found."""
        if name not in self._known:
            self._known[name] = self._classify(name)
        if path and not self._known[name] and matches(path, (p for p in self.options.exclude if "/" in p)):
            self.excluded_paths.add(path)
            return Edge(name, LibrarySource.EXCLUDED)
        return self._known[name]

    def shared(self, name: str, found: str | None, dependent: Elf, scope: SearchScope | None = None) -> Edge | None:
        """Return the edge for a library that another distribution installs.

        `found` is the build machine's copy. `scope` is the dependent's, where its search path counts as evidence.
        """
        if matches(name, self.options.vendor):
            return None
        provider = self.sharing.provider(name, found) or self.sharing.torchs_openmp(name, dependent)
        if provider is None and scope:
            provider = self.sharing.on_search_path(name, found, scope)
        if provider and found and self.sharing.lacks_symbols(provider, name, found, dependent):
            return None
        return Edge(name, LibrarySource.SHARED, provider=provider) if provider else None

    def _classify(self, name: str) -> Edge | None:
        libc, wanted = self.target.libc, self.target.wanted
        first = libc.first_allowing(self.target.arch, name)
        allowed = first is not None and not (wanted and wanted.libc and first > wanted.minor)
        forced = is_vendored_on_request(name, self.options.vendor)
        if name in GLVND.members[1:] and matches(name, self.options.exclude):
            # No tag names these, so projects have long excluded them.
            return Edge(name, LibrarySource.EXCLUDED)
        # Excluding a system library changes nothing: what is needed of it still counts towards the tag.
        if first is not None and (libc.claims(name) or (allowed and not forced)):
            return Edge(name, LibrarySource.SYSTEM)
        if matches(name, self.options.exclude):
            return Edge(name, LibrarySource.EXCLUDED)
        if driver_reason(name):
            return Edge(name, LibrarySource.DRIVER)
        if name in self.history.left_out and not forced:
            return Edge(name, LibrarySource.EXCLUDED, step=RECORDED)
        if libc.claims(name):
            return Edge(name, LibrarySource.SYSTEM)
        return Edge(name, LibrarySource.PYTHON) if is_libpython(name) else None


class InstalledPolicy(Policy):
    """The policy for `check`, which assumes that the required distributions are imported before the wheel."""

    def _classify(self, name: str) -> Edge | None:
        if edge := super()._classify(name):
            return edge
        # The provider's copy is loaded first, so it is used even where the wheel has an unreachable one.
        provider = self.sharing.loading_provider(name)
        return Edge(name, LibrarySource.SHARED, provider=provider) if provider else None


def check_patterns(options: Options) -> None:
    """Raise a usage error for naming a library that can never be vendored. A wildcard just skips it."""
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
    needed = dict.fromkeys(edge.library.rpartition("/")[2] for edge in edges)
    known = [*needed, *included, *policy.history.left_out, *policy.history.vendored]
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
    """Warn of patterns that match only libraries which are never vendored, and so change nothing."""
    for pattern in options.exclude:
        hits = [edge for edge in edges if fnmatchcase(edge.library, pattern)]
        if hits and all(edge.kind is LibrarySource.SYSTEM for edge in hits):
            message = f"--exclude {pattern} does nothing: {hits[0].library} is the system's, and counts for the tag"
            yield warning(Code.UNMATCHED_PATTERN, message, library=hits[0].library)
    for option in ("vendor", "keep_name", "include"):
        for pattern in getattr(options, option):
            among = graph.included if option == "include" else [*edges, *graph.included]
            wanted = pattern.rpartition("/")[2]
            hits = [edge for edge in among if fnmatchcase(edge.library.rpartition("/")[2], wanted)]
            if hits and not any(edge.target or edge.kind is LibrarySource.MISSING for edge in hits):
                names = list(dict.fromkeys(edge.library for edge in hits))
                message = f"{flag(option)} {pattern} does nothing: it matches only {abbreviate(names)}, not copied"
                possible = [e.library for e in hits if e.kind in (LibrarySource.SYSTEM, LibrarySource.SHARED)]
                name = next((name for name in possible if not is_libc(name)), None)
                yield warning(Code.UNMATCHED_PATTERN, message, remedy=f"add --vendor {name}" if name else None)


def unmatched_pattern(option: str, pattern: str, names: Iterable[str]) -> Finding:
    """Warn that a pattern matches none of these names, and suggest the nearest."""
    name = nearest(pattern, names, cutoff=0.3)
    remedy = f"the nearest name is {name}" if name else None
    return warning(Code.UNMATCHED_PATTERN, f"{flag(option)} {pattern} matches nothing", remedy=remedy)
