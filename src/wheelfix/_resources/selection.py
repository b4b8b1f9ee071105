"""Choose the paths to ship or to redirect, and add the plugins and the libraries that they need to the graph."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property

from wheelfix._elf.facts import read_elf
from wheelfix._elf.strings import Strings
from wheelfix._loader.dlopen import opens_libraries
from wheelfix._loader.graph import Binary, Graph, LibrarySource
from wheelfix._model.findings import Finding, has_errors
from wheelfix._model.options import Options, matches
from wheelfix._provenance.privacy import PrivatePath, SkippedPath, is_under
from wheelfix._resources.files import resolved_path
from wheelfix._resources.finder import rules_for
from wheelfix._resources.gather import Gatherer, lay_out
from wheelfix._resources.openers import opened_by_name, system_delegates, with_delegates
from wheelfix._resources.optional import PluginCosts, needed_libraries, optional
from wheelfix._resources.parts import mentioned
from wheelfix._resources.records import (
    AUTO,
    NONE,
    Resource,
    ResourceKind,
    Resources,
    Shipment,
    ShipmentFile,
    is_excluded,
)
from wheelfix._resources.requests import excluded_patterns, new_requests
from wheelfix._resources.review import review_private, review_skipped, review_withheld
from wheelfix._resources.rules import Rules
from wheelfix._resources.scan import PathScanner
from wheelfix._stages.resolve.resolver import Resolver
from wheelfix._wheel.wheel import Wheel


def resolve_with_resources(
    wheel: Wheel, options: Options, resolver_for: Callable[[Options], Resolver], scanner: PathScanner
) -> tuple[tuple[Graph, Resources, Resolver], list[Finding]]:
    """Resolve a wheel, with the data and plugins that its libraries open.

    A system library such as GLib is not redirected. Where one opens a shipped file, resolve again and vendor it.
    """
    while True:
        resolver = resolver_for(options)
        graph, findings = resolver.resolve()
        selection = Selection(wheel, graph, resolver, scanner)
        data, selected = selection.select()
        delegates = [name for name in selection.delegates() if not matches(name, (*options.vendor, *options.exclude))]
        if not delegates or has_errors(findings):
            return (selection.graph._replace(data=data.files()), data, resolver), [*findings, *selected]
        options = replace(options, vendor=(*options.vendor, *delegates))


class Selection:
    """The resources chosen for one wheel so far.

    A plugin may need further libraries, which have resources of their own, so the choice repeats until nothing is new.
    """

    def __init__(self, wheel: Wheel, graph: Graph, resolver: Resolver, scanner: PathScanner) -> None:
        self._wheel, self.graph, self.resolver, self._scanner = wheel, graph, resolver, scanner
        self._finder, self._host = scanner.finder, scanner.host
        self._policy = policy = resolver.policy
        self._requests = new_requests(policy.options, self._host, wheel, policy.history)
        self._excluded = excluded_patterns(policy.options, self._host)
        #: Whether paths that the user has not named are looked for.
        self.searches = NONE not in policy.options.include_data
        self._takes_all = AUTO in self._requests
        self._gatherer = Gatherer(self._finder, policy, self._excluded)
        self.passed_over = self._gatherer.passed_over
        self._as_resolved = graph
        self._vendors = any(binary.host_path for binary in graph.shipped())
        self._shipments: list[Shipment] = []
        #: The folders that ship without their costly plugins.
        self._trimmed: set[str] = set()
        self._siblings: list[tuple[Resource, Binary]] = []
        self.withheld: list[Resource] = []
        #: Maps each path of the user's to the places to try, and holds the keys of the binaries that name one.
        self._users: dict[str, Sequence[str]] = {}
        self._readers: set[str] = set()
        #: The keys of the binaries that are known to open a shipped path.
        self._openers: set[str] = set()
        self._member_strings = cache(self._read_member_strings)

    def select(self) -> tuple[Resources, list[Finding]]:
        """Choose and lay out what ships. Afterwards `graph` includes the plugins and siblings."""
        if not self.graph.shipped():
            return Resources(), []
        reported = self.resolver.findings
        for path in sorted(set(self._requests) - {AUTO}):
            self._add_named(path)
        searched: set[str] = set()
        while self.searches and (new := [b for b in self.graph.shipped() if b.key not in searched]):
            searched.update(binary.key for binary in new)
            self._search(new)
        data = self._complete(self.data()) if self.searches or self._requests else self.data()
        return data, [
            *(finding for finding in self.resolver.findings if finding not in reported),
            *review_withheld(data, self.withheld),
            *review_skipped(data, self.passed_over),
            *review_private(data, self._gatherer.private),
        ]

    def delegates(self) -> list[str]:
        """Name the system libraries that open a shipped path for another library."""
        openers = (self.graph.binaries[key] for key in self._openers)
        return sorted({name for binary in openers for name in system_delegates(self.graph, binary)})

    def _search(self, binaries: list[Binary]) -> None:
        self._scanner.packages.installed_by(binary.host_path for binary in binaries if binary.host_path)
        found = [verdict for binary in binaries for verdict in self.resources(binary)]
        if self._takes_all:
            self.passed_over += (verdict for verdict in found if isinstance(verdict, SkippedPath))
        resources = [resource for resource in found if isinstance(resource, Resource)]
        for resource in sorted(resources, key=lambda resource: resource.resolved):
            if self._takes_all or resource.kind is not ResourceKind.EXTRAS:
                self.add_found(resource, weigh=not self._takes_all)

    def _complete(self, data: Resources) -> Resources:
        """Lay out the shipments, and find the binaries to redirect."""
        graph, shipped = self.graph, self.graph.shipped()
        by_name = list(opened_by_name(graph, self.strings, self._host, self._policy.options))
        data = data._replace(opened_by_name={name: key for _, name, key in by_name})
        if self._shipments:
            libraries = [location for binary in shipped if (location := self._finder.location(binary))]
            named = (path for binary in shipped for path in self.strings(binary).paths)
            data = data._replace(shipments=lay_out(self._shipments, libraries, named, self._host))
        # A library that the wheel links may hand its paths to any other. A deep one uses only its dependencies.
        if self._requests or not all(self._costs.is_deep(graph.binaries[key]) for key in self._openers):
            return data
        readers = with_delegates(graph, [*self._readers, *(binary.key for binary, _, _ in by_name)])
        return data._replace(openers=frozenset({*readers, *graph.reach(self._openers), *graph.plugins}))

    @cached_property
    def _costs(self) -> PluginCosts:
        return PluginCosts(self._as_resolved, self._host, self._scanner.packages)

    def data(self) -> Resources:
        """Return what has been chosen so far, not yet laid out."""
        shipments, siblings = tuple(self._shipments), tuple(self._siblings)
        return Resources(self._requests, tuple(self._excluded), shipments, siblings, dict(self._users))

    def exclude(self, paths: Iterable[str]) -> None:
        self._excluded += paths

    def strings(self, binary: Binary, tops: Iterable[str] = ()) -> Strings:
        """Return a binary's strings. A wheel's own binary has no prefix, so `tops` adds folders to look for."""
        if binary.path:
            return self._scanner.library_strings(binary, binary.path)
        if not (self._requests or tops or self._policy.options.trace or self._may_name_vendored(binary)):
            return Strings()
        paths = [*self._requests, *(library.key[len(self._host.root) :] for library in self._linked_by(binary))]
        named = (path.split("/")[1] for path in paths if path != AUTO)
        return self._member_strings(binary.key, frozenset({*named, *tops}))

    def _may_name_vendored(self, binary: Binary) -> bool:
        """Tell whether a wheel's own binary is worth unpacking: it may name a vendored library, or that one's files."""
        has_absolute_rpath = any(entry.startswith("/") for entry in binary.elf.search_path)
        return bool(self._linked_by(binary)) or ((self._vendors or has_absolute_rpath) and opens_libraries(binary.elf))

    def _linked_by(self, binary: Binary) -> list[Binary]:
        edges = self.graph.edges[binary.key]
        return [self.graph.binaries[edge.target] for edge in edges if edge.kind is LibrarySource.HOST and edge.target]

    def _read_member_strings(self, key: str, tops: frozenset[str]) -> Strings:
        binary = self.graph.binaries[key]
        assert binary.place is not None
        with self._wheel.on_disk(self._wheel.members[binary.place]) as file:
            return self._scanner.strings(binary, file, tops)

    def resources(self, binary: Binary) -> list[Resource | SkippedPath]:
        """List a shipped binary's own resources, and each other existing path that it names as skipped."""
        if binary.path:
            return self._scanner.resources(binary, binary.path)
        strings = self.strings(binary)
        if not (self._vendors or self._requests or self._policy.options.trace):
            # A wheel that vendors nothing keeps its bytes.
            return list(self._finder.on_search_path(binary, strings.libraries))
        # A header may compile a library's path into the module that links it.
        theirs = (self._finder.judge(library, path) for library in self._linked_by(binary) for path in strings.paths)
        return [*self._finder.resources(binary, strings), *(one for one in theirs if isinstance(one, Resource))]

    def _is_shipped(self, resolved: str) -> bool:
        return any(is_under(resolved, shipment.resolved) for shipment in self._shipments)

    def _add_named(self, path: str) -> None:
        """Add a path that the user named. One that holds the system's certificates is redirected instead."""
        shipped = self.graph.shipped()
        readers = [rules_for(binary) for binary in shipped if path in self.strings(binary).paths]
        replacements = (self._finder.system_certificates_for(rules, path) for rules in (*readers, Rules("")))
        if places := next(filter(None, replacements), None):
            self._lead_to_users(path, places)
        else:
            known, opener = len(self.passed_over), self._opener_of(path, shipped)
            self._add(self._gatherer.named(path, opener), strict=True)
            if opener:
                self._openers.add(opener.key)
                self._withhold_needed(opener, self.passed_over[known:])

    def _opener_of(self, path: str, shipped: list[Binary]) -> Binary | None:
        """Find the binary that names a path or something in it."""
        resolved = resolved_path(self._host, path) or path
        for binary in shipped:
            opened = (resource.resolved for resource in self.resources(binary) if isinstance(resource, Resource))
            if any(is_under(p, path) or is_under(p, resolved) for p in (*self.strings(binary).paths, *opened)):
                return binary
        return None

    def add_found(self, resource: Resource, *, weigh: bool = False) -> None:
        """Add a resource that wheelfix found by itself, unless it is excluded, private or unusable.

        With `weigh`, a deep library's plugins ship only if they cost nothing else.
        """
        if is_excluded(resource.path, self._excluded):
            return
        if resource.kind is ResourceKind.USERS:
            self._lead_to_users(resource.path, resource.places)
            self._readers.add(resource.opener.key)
        elif resource.kind is ResourceKind.WITHHELD:
            self.withheld.append(resource)
        elif resource.kind is ResourceKind.SIBLING:
            self._add_sibling(resource, weigh=weigh and self._costs.is_deep(resource.opener))
        elif resource.kind is ResourceKind.BORROWED:
            if self._costs.is_deep(resource.opener):
                self.passed_over.append(optional(resource.path, resource.opener, "another project's package"))
            else:
                self._add_folder(resource, weigh=False)
        elif resource.kind is ResourceKind.EXTRAS:
            verdict = self._finder.judge(resource.opener, resource.path, is_own=True)
            # A plugin folder without plugins contains at most their settings.
            if isinstance(verdict, Resource) and verdict.kind is ResourceKind.PLUGINS:
                self._add_folder(verdict, weigh=False)
        else:
            self._add_folder(resource, weigh=weigh and self._costs.is_deep(resource.opener))

    def _add_folder(self, resource: Resource, *, weigh: bool) -> None:
        opener, known = resource.opener, len(self.passed_over)
        if weigh and (needs := system_delegates(self.graph, opener)) and self._has_plugins(opener):
            self.passed_over.append(optional(resource.path, opener, f"a copy of {needs[0]}"))
            return
        if self._is_shipped(resource.resolved) and (weigh or resource.resolved not in self._trimmed):
            self._withhold_needed(opener, [one for one in self.passed_over if is_under(one.path, resource.path)])
        else:
            self._trimmed.discard(resource.resolved)
            shipment = self._gatherer.found(resource)
            self._withhold_needed(opener, self.passed_over[known:])
            if shipment:
                self._add(self._affordable(shipment, opener) if weigh else shipment, strict=False)
        if self._is_shipped(resource.resolved):
            self._openers.add(opener.key)

    def _has_plugins(self, binary: Binary) -> bool:
        return any(isinstance(one, Resource) and one.kind is ResourceKind.PLUGINS for one in self.resources(binary))

    def _affordable(self, shipment: Shipment, opener: Binary) -> Shipment:
        """Drop a deep library's costly plugins. Without any plugin, the rest of their folder is of no use."""
        costly = list(self._costs.too_costly(self.graph, shipment, opener))
        self.passed_over += costly
        self._trimmed.update([shipment.resolved] if costly else ())
        paths = {path for path, _ in costly}
        files = tuple(file for file in shipment.files if shipment.path + file.suffix not in paths)
        is_plugin_folder = 2 * len(costly) >= len(shipment.files)
        return shipment._replace(files=() if is_plugin_folder and not any(f.is_plugin for f in files) else files)

    def _withhold_needed(self, opener: Binary, skipped: Sequence[SkippedPath]) -> None:
        """Of the private files in a folder, find those that its library names."""
        reasons = {one.path: one.reason for one in skipped if isinstance(one, PrivatePath)}
        for path in self._mentioned(opener, list(reasons)) if reasons else ():
            resolved = resolved_path(self._host, path) or path
            self.withheld.append(Resource(ResourceKind.WITHHELD, path, resolved, opener, reason=reasons[path]))

    def _mentioned(self, binary: Binary, paths: Sequence[str]) -> Iterator[str]:
        if binary.path:
            return mentioned(self._host, binary.path, paths)
        return (path for path in paths if path in self.strings(binary).paths)

    def _lead_to_users(self, path: str, places: Sequence[str]) -> None:
        # The original path is tried first only under /etc and /usr. Any user could create a build's folder.
        first = [path] if path.startswith(("/etc/", "/usr/")) else []
        self._users[path] = tuple(dict.fromkeys([*first, *places]))

    def _add_sibling(self, resource: Resource, *, weigh: bool) -> None:
        if self._host.root + resource.resolved in {binary.key for binary in self.graph.shipped()}:
            return
        # A distribution keeps a part that is optional in a package of its own.
        if weigh and not self._finder.comes_with(resource.opener, resource.resolved):
            _, elf, _ = self._host.first_seen(self._host.root + resource.resolved)
            if elf and (cost := self._costs.cost(elf, needed_libraries(self.graph))):
                self.passed_over.append(optional(resource.path, resource.opener, cost))
                return
        edge = self.resolver.dlopen(resource.opener.key, resource.path)
        if edge.kind is not LibrarySource.HOST or edge.target is None:
            return
        if reason := self._why_private(edge.target, resource.opener):
            self.withheld.append(resource._replace(kind=ResourceKind.WITHHELD, reason=reason))
        elif reason := self._why_unloadable(edge.target):
            self.passed_over.append(SkippedPath(resource.path, reason))
        else:
            siblings = {**self.graph.siblings, edge.target: resource.opener.key}
            self.graph = self.graph._replace(included=(*self.graph.included, edge), siblings=siblings)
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
        files, empty = {file.suffix: file for file in shipment.files}, set(shipment.empty_folders)
        for inner in [other for other in self._shipments if is_under(other.resolved, shipment.resolved)]:
            self._shipments.remove(inner)
            starts = {inner.resolved[len(shipment.resolved) :]}
            # A symlink that the user named is shipped under its own name too.
            starts |= {inner.path[len(shipment.path) :]} if is_under(inner.path, shipment.path) else set()
            files |= {at + file.suffix: file._replace(suffix=at + file.suffix) for at in starts for file in inner.files}
            empty |= {at + folder for at in starts for folder in inner.empty_folders}
        merged = tuple(files[suffix] for suffix in sorted(files))
        self._shipments.append(shipment._replace(files=merged, empty_folders=tuple(sorted(empty))))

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
