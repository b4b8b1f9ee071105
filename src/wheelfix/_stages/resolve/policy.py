"""Which libraries are never copied, and the user's patterns that change that."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache

from wheelfix._elf.facts import Elf
from wheelfix._loader.graph import RECORDED, Edge, Graph, Kind
from wheelfix._model.errors import usage
from wheelfix._model.findings import Finding, error, note, some, warning
from wheelfix._model.options import Options, flag, nearest
from wheelfix._platforms import tables
from wheelfix._provenance.history import History
from wheelfix._stages.resolve.sharing import Sharing
from wheelfix._stages.resolve.target import Target

_LIBPYTHON = re.compile(r"lib(?:python\d(?:\.\d+)?[a-z]*(?:-[0-9a-f]{8,})?|pypy[\d.]*-c)\.so(?:\..+)?")
_HASH = re.compile(r"[-.][0-9a-f]{8,}(?=[-.])")


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def unhashed(name: str) -> str:
    """The name that a library had before wheelfix, auditwheel or PyTorch's tools vendored it."""
    return _HASH.sub("", name)


@cache
def _drivers() -> list[tuple[str, str, str]]:
    """Each row with its literal start, which spares compiling thirty patterns on every run."""
    return [(re.split(r"[*?[]", pattern)[0], pattern, reason) for pattern, reason in tables.rows("drivers")[1:]]


def driver_reason(name: str) -> str | None:
    for start, pattern, reason in _drivers():
        if name.startswith(start) and fnmatchcase(name, pattern):
            return reason
    return None


def check_patterns(options: Options) -> None:
    """Naming a library that can never be copied is wrong usage. A wildcard just passes over it."""
    for option in ("vendor", "include", "keep_name"):
        for pattern in getattr(options, option):
            name = pattern.rpartition("/")[2].rstrip("*").rstrip(".")
            reason = driver_reason(name)
            is_libc = tables.is_libc(name) or (pattern.endswith("*") and tables.is_libc_stem(name))
            if is_libc:
                reason = "part of the C library, which only works with the system's own loader"
            elif _LIBPYTHON.fullmatch(name):
                reason = "Python's own library, and a second copy would be a second interpreter"
            if "/" in pattern and matches(name, options.exclude):
                raise usage(f"{flag(option)} {pattern} contradicts --exclude", "drop one of them")
            if reason:
                remedy = "to reach an older glibc, use --retarget" if is_libc else "drop the option"
                raise usage(f"{flag(option)} {pattern} is not possible: it is {reason}", remedy)


class Choices:
    """The rules that `resolve` asks, for one wheel."""

    def __init__(self, target: Target, options: Options, history: History, sharing: Sharing) -> None:
        self._target, self._options, self._history, self.sharing = target, options, history, sharing
        self._known: dict[str, Edge | None] = {}
        self._excluded_paths: set[str] = set()

    def is_libc(self, name: str) -> bool:
        return tables.is_libc(name, self._target.libc)

    def left_out(self, name: str, path: str | None = None) -> Edge | None:
        if name not in self._known:
            self._known[name] = self._classify(name)
        if path and not self._known[name] and matches(path, (p for p in self._options.exclude if "/" in p)):
            self._excluded_paths.add(path)
            return Edge(name, Kind.EXCLUDED)
        return self._known[name]

    def shared(self, name: str, found: str | None, user: Elf) -> Edge | None:
        if matches(name, self._options.vendor):
            return None
        provider = self.sharing.provider(name, found)
        if provider and found and self.sharing.is_namesake(provider, name, found, user):
            return None
        return Edge(name, Kind.SHARED, provider=provider) if provider else None

    def _classify(self, name: str) -> Edge | None:
        arch, libc, wanted, _ = self._target
        first = tables.first_allowing_library(arch, libc, name)
        allowed = first is not None and not (wanted and wanted.libc and first > wanted.minor)
        forced = matches(name, self._options.vendor)
        # Excluding a system library changes nothing: what is needed of it still counts towards the tag.
        if first is not None and (self.is_libc(name) or (allowed and not forced)):
            return Edge(name, Kind.SYSTEM)
        if matches(name, self._options.exclude):
            return Edge(name, Kind.EXCLUDED)
        if driver_reason(name):
            return Edge(name, Kind.DRIVER)
        if name in self._history.left_out and not forced:
            return Edge(name, Kind.EXCLUDED, step=RECORDED)
        if self.is_libc(name):
            return Edge(name, Kind.SYSTEM)
        if provider := self.sharing.already_loaded(name):
            return Edge(name, Kind.SHARED, provider=provider)
        return Edge(name, Kind.PYTHON) if _LIBPYTHON.fullmatch(name) else None

    def review(self, graph: Graph, nearby: Sequence[str] = ()) -> Iterator[Finding]:
        """Say what was left out and why, apply --deny, and point out patterns that did nothing."""
        chains = graph.chains()
        users: defaultdict[str, list[tuple[str, Edge]]] = defaultdict(list)
        for binary in graph.shipped():
            for edge in graph.edges[binary.key]:
                users[edge.library.rpartition("/")[2]].append((binary.key, edge))
        shared = []
        for name, uses in users.items():
            key, edge = uses[0]
            label = graph.binaries[key].label
            soname = graph.binaries[edge.target].elf.soname if edge.target else None
            if self._is_denied(name) or (soname and self._is_denied(soname)):
                yield error(
                    "denied-library", f"{name} is denied, but {label} needs it", file=label, library=name,
                    chain=(*chains(key), name), remedy="build without it, or drop it from --deny",
                )  # fmt: skip
            if edge.kind is Kind.DRIVER:
                message = f"{name} is left to the user's machine: it is {driver_reason(name)}"
                yield note("driver-left-out", message, file=label, library=name)
            elif edge.kind is Kind.WHEEL and (reason := driver_reason(unhashed(name))):
                message = f"{label} loads the wheel's own copy of {unhashed(name)}, {reason}"
                remedy = "take that file out of the build, or repair the wheel as it was before another tool copied it"
                yield warning("driver-in-wheel", message, file=label, library=name, remedy=remedy)
            elif edge.kind is Kind.WHEEL and name in tables.system_libraries():
                message = f"{label} uses the wheel's own {name}, unless the process has already loaded the system's"
                remedy = f"take that file out of the build, and ship it under a private name with --vendor {name}"
                yield warning("system-name", message, file=label, library=name, remedy=remedy)
            elif edge.step == RECORDED and self._history.left_out.get(name) == Kind.SHARED.value:
                shared.append(name)
            elif edge.kind is Kind.EXCLUDED:
                reason = "as the wheel's own record says" if edge.step == RECORDED else "by --exclude"
                yield note("library-excluded", f"{name} is left out {reason}", file=label, library=name)
            elif edge.kind is Kind.HOST and edge.step and edge.step.last_resort:
                message = f"{name} was found in {edge.step}, where the loader itself would not look"
                yield note("last-resort", message, file=label, library=name, chain=chains(key))
        if shared:
            message = f"the wheel's own record says that it shares {some(shared)} with another distribution"
            yield note("library-shared", message, library=shared[0])
        yield from self.sharing.review(graph, bool(shared))
        included = [edge.name for edge in graph.included]
        linked = {*users, *map(unhashed, users)} if self._options.deny else set()
        for names, cause in ((included, "--include brings it"), (self._history.vendored, "the wheel has a copy")):
            for name in names:
                if name not in linked and self._is_denied(name.rpartition("/")[2]):
                    yield error("denied-library", f"{name} is denied, but {cause}", library=name)
        earlier = [*self._history.left_out, *self._history.vendored]
        known = [*users, *(name.rpartition("/")[2] for name in included), *earlier]
        yield from self._idle_patterns(known, included, nearby)
        yield from self._powerless_patterns(graph, [edge for uses in users.values() for _, edge in uses])

    def _is_denied(self, name: str) -> bool:
        """A hash in its name does not hide a library."""
        deny = self._options.deny
        return bool(deny) and (matches(name, deny) or matches(unhashed(name), deny))

    def _powerless_patterns(self, graph: Graph, edges: list[Edge]) -> Iterator[Finding]:
        """Patterns that ask for a copy and match only what is not copied, or exclude what is left out anyway."""
        for pattern in self._options.exclude:
            hits = [edge for edge in edges if fnmatchcase(edge.library, pattern)]
            if hits and all(edge.kind is Kind.SYSTEM for edge in hits):
                message = f"--exclude {pattern} does nothing: {hits[0].library} is the system's, and counts for the tag"
                yield warning("unmatched-pattern", message, library=hits[0].library)
        for option in ("vendor", "keep_name", "include"):
            for pattern in getattr(self._options, option):
                among = graph.included if option == "include" else [*edges, *graph.included]
                wanted = pattern.rpartition("/")[2]
                hits = [edge for edge in among if fnmatchcase(edge.library.rpartition("/")[2], wanted)]
                if hits and not any(edge.target or edge.kind is Kind.MISSING for edge in hits):
                    names = list(dict.fromkeys(edge.library for edge in hits))
                    message = f"{flag(option)} {pattern} does nothing: it matches only {some(names)}, not copied"
                    possible = [e.library for e in hits if e.kind in (Kind.SYSTEM, Kind.SHARED)]
                    name = next((name for name in possible if not tables.is_libc(name)), None)
                    yield warning("unmatched-pattern", message, remedy=f"add --vendor {name}" if name else None)

    def _idle_patterns(self, known: list[str], included: list[str], nearby: Sequence[str]) -> Iterator[Finding]:
        for option in ("exclude", "vendor", "keep_name", "deny", "include"):
            for pattern in getattr(self._options, option):
                names = [*known, *self._excluded_paths]
                if option == "include":
                    names = [name.rpartition("/")[2] for name in included]
                wanted = pattern.rpartition("/")[2] if option == "include" else pattern
                if option == "deny":
                    names += map(unhashed, known)
                if not any(fnmatchcase(name, wanted) for name in names):
                    yield idle_pattern(option, pattern, [*known, *nearby] if option == "include" else known)


def idle_pattern(option: str, pattern: str, names: Iterable[str]) -> Finding:
    name = nearest(pattern, names, cutoff=0.3)
    remedy = f"the nearest name is {name}" if name else None
    return warning("unmatched-pattern", f"{flag(option)} {pattern} matches nothing", remedy=remedy)


def libpython_users(graph: Graph) -> Iterator[Finding]:
    """An extension gets Python's symbols from the interpreter. A program has no such source."""
    linked = {
        binary.key: edge.name
        for binary in graph.shipped()
        for edge in graph.edges[binary.key]
        if edge.kind is Kind.PYTHON
    }
    if not linked:
        return
    for key in graph.own:
        program = graph.binaries[key]
        user = program.elf.is_program and next((k for k in graph.reach([key]) if k in linked), None)
        if user:
            yield error(
                "embeds-python",
                f"the program {program.label} embeds Python through {linked[user]}, which is never vendored: "
                "a copy would lack its standard library, and many Pythons have no such file",
                file=program.label,
                library=linked[user],
                chain=graph._replace(own=(key,)).chains()(user),
                remedy="make it an extension with a console script, or pass --exclude 'libpython*'",
            )
    labels = [graph.binaries[key].label for key in linked]
    message = f"libpython is unlinked from {some(labels)}; the interpreter provides its symbols"
    yield note("libpython-unlinked", message, file=labels[0], library=next(iter(linked.values())))
