"""Apply --include-data: choose the paths to ship, and add the plugins and the libraries they need to the graph."""

import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from wheelfix._elf.facts import read_elf
from wheelfix._elf.strings import Strings
from wheelfix._loader.graph import Binary, Graph, LibrarySource
from wheelfix._loader.host import Host
from wheelfix._model.codes import Code
from wheelfix._model.errors import OptionError, RefusedError
from wheelfix._model.findings import Finding, error, note, warning
from wheelfix._model.options import Options
from wheelfix._model.results import DataPath
from wheelfix._model.text import abbreviate
from wheelfix._provenance.history import History
from wheelfix._provenance.privacy import SkippedPath, is_under
from wheelfix._resources.files import resolved_path
from wheelfix._resources.gather import Gatherer, lay_out
from wheelfix._resources.ownership import rules_for
from wheelfix._resources.records import AUTO, Resource, ResourceKind, Resources, Shipment, ShipmentFile, is_excluded
from wheelfix._resources.rules import Rules
from wheelfix._resources.scan import PathScanner
from wheelfix._stages.resolve.resolver import Resolver
from wheelfix._wheel.contents import Contents
from wheelfix._wheel.wheel import Wheel


def select_resources(
    wheel: Wheel, graph: Graph, resolver: Resolver, scanner: PathScanner
) -> tuple[tuple[Graph, Resources], list[Finding]]:
    """Add to the graph the data and plugins that the options ask for."""
    options = resolver.policy.options
    if not options.include_data:
        return (graph, Resources(excluded=_excluded_patterns(options, scanner.host))), []
    selection = Selection(wheel, graph, resolver, scanner)
    data, findings = selection.select()
    return (selection.graph._replace(data=data.files()), data), findings


def data_paths(data: Resources) -> tuple[DataPath, ...]:
    """List the shipped and the redirected paths for the result of a repair."""
    paths = [
        DataPath(
            path=shipment.path,
            kind="plugins" if any(file.is_plugin for file in shipment.files) else "data",
            library=shipment.opener.label if shipment.opener else None,
            files=len(shipment.files),
            size=shipment.size,
        )
        for shipment in data.shipments
    ]
    for sibling, binary in data.siblings:
        size = binary.elf.size
        paths.append(DataPath(path=sibling.path, kind="sibling", library=sibling.opener.label, files=1, size=size))
    paths += (DataPath(path=path, kind="certificates", library=None, files=0, size=0) for path in data.certificates)
    return tuple(paths)


def review_skipped(data: Resources, passed_over: Iterable[SkippedPath]) -> Iterator[Finding]:
    """Note the paths that were skipped, apart from those that the user excluded."""
    reasons = _still_missing(data, passed_over)
    if reasons:
        # What is missing from a shipped folder matters most.
        folders = tuple(f"{shipment.path}/" for shipment in data.shipments)
        paths = sorted(reasons, key=lambda path: (not path.startswith(folders), path))
        yield note(
            Code.DATA_PASSED_OVER,
            f"passed over {abbreviate(paths)}",
            file=paths[0],
            details=tuple(f"{path} is {reasons[path]}" for path in paths),
        )


class Selection:
    """The resources chosen for one wheel so far.

    A plugin may need further libraries, which have resources of their own, so the choice repeats until nothing is new.
    """

    def __init__(self, wheel: Wheel, graph: Graph, resolver: Resolver, scanner: PathScanner) -> None:
        self._wheel, self.graph, self.resolver, self._scanner = wheel, graph, resolver, scanner
        self._finder, self._host = scanner.finder, scanner.host
        self._policy = policy = resolver.policy
        self._requests = _new_requests(_included_paths(policy.options, self._host), wheel, policy.history)
        self._excluded = _excluded_patterns(policy.options, self._host)
        self._gatherer = Gatherer(self._finder, policy, self._excluded)
        self.passed_over = self._gatherer.passed_over
        self._shipments: list[Shipment] = []
        self._siblings: list[tuple[Resource, Binary]] = []
        self._certificates: dict[str, Sequence[str]] = {}
        self._member_strings = cache(self._read_member_strings)

    def select(self) -> tuple[Resources, list[Finding]]:
        """Choose and lay out what the options ask for. Afterwards `graph` includes the plugins and siblings."""
        if not self.graph.shipped():
            return Resources(), []
        reported = self.resolver.findings
        for path in sorted(set(self._requests) - {AUTO}):
            self._add_named(path)
        searched: set[str] = set()
        while AUTO in self._requests and (new := [b for b in self.graph.shipped() if b.key not in searched]):
            searched.update(binary.key for binary in new)
            found = [verdict for binary in new for verdict in self.resources(binary)]
            self.passed_over += (verdict for verdict in found if isinstance(verdict, SkippedPath))
            for resource in sorted((r for r in found if isinstance(r, Resource)), key=lambda r: r.resolved):
                self.add_found(resource)
        data = self.data()
        if self._requests:
            shipped = self.graph.shipped()
            libraries = [location for binary in shipped if (location := self._finder.location(binary))]
            named = (path for binary in shipped for path in self.strings(binary).paths)
            shipments = lay_out(self._shipments, libraries, named, self._host)
            data = data._replace(shipments=shipments, opened_by_name=dict(self._opened_by_name(shipped)))
        return data, [
            *(finding for finding in self.resolver.findings if finding not in reported),
            *review_skipped(data, self.passed_over),
            *_review_private(data, self._gatherer.private),
        ]

    def data(self) -> Resources:
        """Return what has been chosen so far, not yet laid out."""
        shipments, siblings = tuple(self._shipments), tuple(self._siblings)
        return Resources(self._requests, tuple(self._excluded), shipments, siblings, dict(self._certificates))

    def exclude(self, paths: Iterable[str]) -> None:
        self._excluded += paths

    def strings(self, binary: Binary, tops: Iterable[str] = ()) -> Strings:
        """Return a binary's strings. A wheel's own binary has no prefix, so `tops` adds folders to look for."""
        if binary.path:
            return self._scanner.library_strings(binary, binary.path)
        named = (path.split("/")[1] for path in self._requests if path != AUTO)
        return self._member_strings(binary.key, frozenset({*named, *tops}))

    def _read_member_strings(self, key: str, tops: frozenset[str]) -> Strings:
        binary = self.graph.binaries[key]
        assert binary.place is not None
        with self._wheel.on_disk(self._wheel.members[binary.place]) as file:
            return self._scanner.strings(binary, file, tops)

    def resources(self, binary: Binary) -> list[Resource | SkippedPath]:
        """List a shipped binary's own resources, and each other existing path that it names as skipped."""
        if binary.path:
            return self._scanner.resources(binary, binary.path)
        return list(self._finder.resources(binary, self.strings(binary)))

    def _is_shipped(self, resolved: str) -> bool:
        return any(is_under(resolved, shipment.resolved) for shipment in self._shipments)

    def _add_named(self, path: str) -> None:
        """Add a path that the user named. One that holds the system's certificates is redirected instead."""
        shipped = self.graph.shipped()
        readers = [rules_for(binary) for binary in shipped if path in self.strings(binary).paths]
        replacements = (self._finder.system_certificates_for(rules, path) for rules in (*readers, Rules("")))
        if places := next(filter(None, replacements), None):
            self._redirect_certificates(path, places)
        else:
            self._add(self._gatherer.named(path, self._opener_of(path, shipped)), strict=True)

    def _opener_of(self, path: str, shipped: list[Binary]) -> Binary | None:
        """Find the binary that names a path or something in it."""
        resolved = resolved_path(self._host, path) or path
        for binary in shipped:
            opened = (resource.resolved for resource in self.resources(binary) if isinstance(resource, Resource))
            if any(is_under(p, path) or is_under(p, resolved) for p in (*self.strings(binary).paths, *opened)):
                return binary
        return None

    def add_found(self, resource: Resource) -> None:
        """Add a resource that wheelfix found by itself, unless it is excluded, private or unusable."""
        if is_excluded(resource.path, self._excluded):
            return
        if resource.kind is ResourceKind.CERTIFICATES:
            self._redirect_certificates(resource.path, rules_for(resource.opener).certificates_for(resource.path))
        elif resource.kind is ResourceKind.PRIVATE_CA:
            self.passed_over.append(SkippedPath(resource.path, "a private choice of CA certificates"))
        elif resource.kind is ResourceKind.SIBLING:
            self._add_sibling(resource)
        elif not self._is_shipped(resource.resolved) and (shipment := self._gatherer.found(resource)):
            self._add(shipment, strict=False)

    def _redirect_certificates(self, path: str, places: Sequence[str]) -> None:
        # The original path is tried first only under /etc and /usr. Any user could create a build's folder.
        first = [path] if path.startswith(("/etc/", "/usr/")) else []
        self._certificates[path] = tuple(dict.fromkeys([*first, *places]))

    def _add_sibling(self, resource: Resource) -> None:
        if self._host.root + resource.resolved in {binary.key for binary in self.graph.shipped()}:
            return
        edge = self.resolver.dlopen(resource.opener.key, resource.path)
        if edge.kind is not LibrarySource.HOST or edge.target is None:
            return
        if reason := self._why_private(edge.target, resource.opener) or self._why_unloadable(edge.target):
            self.passed_over.append(SkippedPath(resource.path, reason))
        else:
            self.graph = self.graph._replace(included=(*self.graph.included, edge))
            self._siblings.append((resource, self.graph.binaries[edge.target]))

    def _why_private(self, key: str, opener: Binary) -> str | None:
        """Say why a sibling is too private to ship unasked. In its opener's folder, only permissions count."""
        library, other = self._finder.location(self.graph.binaries[key]), self._finder.location(opener)
        if library is None:
            return None
        privacy, installation = self._finder.privacy, self._finder.installation(opener, library.file)
        if other and other.folder == library.folder:
            return privacy.by_permissions(library.file, installation)
        # It has a prefix of its own, but its permissions are compared with its opener's.
        built_in = installation.built_in or installation.prefix
        installation = installation._replace(prefix=library.prefix, built_in=built_in)
        return privacy.why_private(library.file, library.file, installation)

    def _add(self, shipment: Shipment, *, strict: bool) -> None:
        """Add a shipment and its plugins.

        A plugin that needs a missing library is skipped. With `strict` it stays, and the wheel is refused later.
        """
        opener = shipment.opener or self.graph.shipped()[0]
        files = []
        for file in shipment.files:
            reason = self._resolve_plugin(file, shipment.path + file.suffix, opener) if file.is_plugin else None
            if file.is_plugin and not reason and not strict:
                reason = self._why_unloadable(file.source)
            if reason:
                self.passed_over.append(SkippedPath(shipment.path + file.suffix, reason))
            else:
                files.append(file)
        if files:
            plugins = {file.source: opener.key for file in files if file.is_plugin}
            self.graph = self.graph._replace(plugins={**plugins, **self.graph.plugins})
            self._merge(shipment._replace(files=tuple(files)))

    def _merge(self, shipment: Shipment) -> None:
        """Merge a shipment with those inside or around it. A file stays even if the outermost one skipped it."""
        if outer := next((other for other in self._shipments if is_under(shipment.resolved, other.resolved)), None):
            self._shipments[self._shipments.index(outer)], shipment = shipment, outer
        files = {file.suffix: file for file in shipment.files}
        for inner in [other for other in self._shipments if is_under(other.resolved, shipment.resolved)]:
            self._shipments.remove(inner)
            starts = {inner.resolved[len(shipment.resolved) :]}
            # A symlink that the user named is shipped under its own name too.
            starts |= {inner.path[len(shipment.path) :]} if is_under(inner.path, shipment.path) else set()
            files |= {at + file.suffix: file._replace(suffix=at + file.suffix) for at in starts for file in inner.files}
        self._shipments.append(shipment._replace(files=tuple(files[suffix] for suffix in sorted(files))))

    def _resolve_plugin(self, file: ShipmentFile, path: str, opener: Binary) -> str | None:
        """Resolve the dependencies of a plugin or helper program. Return a reason if it must be skipped."""
        elf = read_elf(file.source)
        if elf and elf.is_program:
            program = Binary(file.source, posixpath.basename(path), elf, path=file.source)
            self.resolver.execute(program, posixpath.dirname(file.source[len(self._host.root) :]))
            return None
        edge = self.resolver.dlopen(opener.key, path)
        return None if edge.target == file.source else "a library that the wheel has from elsewhere"

    def _why_unloadable(self, key: str) -> str | None:
        edges = (edge for reached in self.graph.reach([key]) for edge in self.graph.edges[reached])
        missing = next((edge.name for edge in edges if edge.kind is LibrarySource.MISSING and not edge.optional), None)
        return missing and f"unusable here, where {missing} is missing"

    def _opened_by_name(self, shipped: list[Binary]) -> Iterator[tuple[str, str]]:
        """Yield the name and key of each renamed library that a shipped binary may dlopen by its old name."""
        needed = (edge for binary in shipped for edge in self.graph.edges[binary.key])
        renamed = {edge.target for edge in needed if edge.kind is LibrarySource.HOST}
        renamed -= {edge.target for edge in self.graph.included}
        libraries = [binary for binary in shipped if binary.key in renamed]
        keys = {name: library.key for library in libraries for name in (library.elf.soname, library.label)}
        for binary in shipped:
            folder = posixpath.dirname(binary.path[len(self._host.root) :]) if binary.path else None
            for name in self.strings(binary).libraries:
                key = keys.get(name) or (folder and self._host.real(f"{folder}/{name}"))
                if key and key in renamed:
                    yield name, key


def _included_paths(options: Options, host: Host) -> list[str]:
    paths = [os.fspath(path) for path in options.include_data]
    if "" in paths:
        # It would stand for the current folder, and is more likely an unset variable.
        raise OptionError("--include-data is empty", "give a path, or auto", options=["include_data"])
    return [path if path == AUTO else _absolute(path, host) for path in paths]


def _excluded_patterns(options: Options, host: Host) -> list[str]:
    """Make the paths of --exclude-data absolute. A name or a pattern stays as it is."""
    return [_absolute(path, host) if "/" in path and path[0] != "*" else path for path in options.exclude_data]


def _absolute(path: str, host: Host) -> str:
    return os.path.normpath("/" + host.inside(os.path.expanduser(path)).lstrip("/"))


def _new_requests(requests: Sequence[str], wheel: Contents, history: History) -> list[str]:
    """Return the --include-data values that no earlier repair has applied. Refuse any that it is too late for."""
    new = [request for request in dict.fromkeys(requests) if request not in history.data]
    imports = (symbol.name for elf in wheel.binaries.values() for symbol in elf.symbols.imports)
    if new and history.vendored and (AUTO in new or any(name.startswith("wheelfix_") for name in imports)):
        message = f"--include-data {new[0]} comes too late: {wheel.name.distribution} is repaired already"
        raise RefusedError(error(Code.CANNOT_SHIP_DATA, message, remedy="repair the wheel that the build made"))
    return new


def _still_missing(data: Resources, passed_over: Iterable[SkippedPath]) -> dict[str, str]:
    """Map each skipped path to its reason, unless another option has shipped or excluded it."""
    taken = {shipment.path + file.suffix for shipment in data.shipments for file in shipment.files}
    taken |= {*data.certificates, *(shipment.path for shipment in data.shipments)}
    return {path: why for path, why in passed_over if path not in taken and not is_excluded(path, data.excluded)}


def _review_private(data: Resources, private: Iterable[SkippedPath]) -> Iterator[Finding]:
    """Warn of private files omitted from a folder that the user named, and so expects to be complete."""
    if reasons := _still_missing(data, private):
        yield warning(
            Code.PRIVATE_DATA,
            f"a folder that --include-data names ships without {abbreviate(list(reasons))}",
            file=next(iter(reasons)),
            details=tuple(f"{path} is {reason}" for path, reason in reasons.items()),
            remedy="name a file in --include-data if it is meant for everyone, or else in --exclude-data",
        )
