"""Turn the calls of a trace into the options that ship what was opened."""

import json
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from wheelfix._loader.graph import Binary, LibrarySource
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, note
from wheelfix._model.options import Options, flag
from wheelfix._platforms.libraries import is_libc
from wheelfix._provenance.privacy import SkippedPath, is_under
from wheelfix._resources.files import resolved_path
from wheelfix._resources.finder import Finder
from wheelfix._resources.locations import is_standard_folder
from wheelfix._resources.records import Resource, ResourceKind
from wheelfix._resources.review import review_skipped
from wheelfix._resources.rules import WELL_KNOWN_CERTIFICATES
from wheelfix._resources.scan import PathScanner
from wheelfix._resources.selection import Selection
from wheelfix._resources.trace.observe import Call, observe
from wheelfix._roots.store import require_extra
from wheelfix._stages.resolve.resolver import Resolver
from wheelfix._stages.rewrite.compiler import Compiler
from wheelfix._wheel.places import Place
from wheelfix._wheel.wheel import Wheel

#: A path that is in no binary's strings is shipped only from these folders of a prefix. Others may hold test input.
_INSTALL_FOLDERS = ("share", "lib", "lib64", "libexec")


class _Additions(NamedTuple):
    """Values to add to the options of the same names, and the opened paths that are skipped."""

    include: list[str]
    include_data: list[str]
    exclude_data: list[str]
    passed_over: list[SkippedPath]


def trace(wheel: Wheel, resolver: Resolver, scanner: PathScanner, compiler: Compiler) -> tuple[Options, list[Finding]]:
    """Return the options extended by the trace, with notes on what was added and what was skipped.

    The repair then depends on those options alone, so they give the same wheel without --trace.
    """
    require_extra("installer")
    options = resolver.policy.options
    graph, _ = resolver.resolve()
    selection = Selection(wheel, graph, resolver, scanner)
    data, _ = selection.select()
    calls = observe(wheel, resolver.policy.target, options, compiler, compiler.runtime)
    additions = _select_traced(calls, selection, scanner.finder)
    # --include takes patterns, so a path's wildcard characters are escaped.
    include = [path.replace("[", "[[]").replace("*", "[*]").replace("?", "[?]") for path in additions.include]
    added = {"include": include, "include_data": additions.include_data, "exclude_data": additions.exclude_data}
    values: dict[str, Any] = {name: (*getattr(options, name), *paths) for name, paths in added.items() if paths}
    # A list of strings is the same in JSON and TOML.
    settings = [f"{flag(name)[2:]} = {json.dumps(paths, ensure_ascii=False)}" for name, paths in values.items()]
    message = "these settings give the same wheel without --trace" if settings else "the trace found nothing to add"
    return replace(options, **values), [
        *review_skipped(data, additions.passed_over),
        note(Code.TRACED, message, details=tuple(settings)),
    ]


def _select_traced(calls: Sequence[Call], selection: Selection, finder: Finder) -> _Additions:
    """Add what the shipped binaries opened to a selection, and return the options that select the same."""
    before, known = selection.data(), len(selection.passed_over)
    written = {resolved_path(finder.host, call.path) for call in calls if call.action == "write"}
    selection.exclude(path for path in written if path)
    selector = _CallSelector([call for call in calls if call.action != "write"], selection, finder)
    selector.add_all()

    after = selection.data()
    shipped = {shipment.path: shipment.files for shipment in before.shipments}
    folders = sorted(shipment.path for shipment in after.shipments if shipment.files != shipped.get(shipment.path))
    siblings = [sibling.path for sibling, _ in after.siblings[len(before.siblings) :]]
    # Without a redirector to map its old name to the vendored copy, a library must keep that name.
    renamed = [] if after.shipments or after.certificates or selection.searches else selector.reopened
    passed_over = [*selection.passed_over[known:], *(SkippedPath(r.path, r.reason) for r in selection.withheld)]
    left_out = {path for path, _ in passed_over if any(is_under(path, folder) for folder in folders)}
    # The repair will list the shipped folders again, and find there what the run has written.
    left_out |= {path for path in written if path and any(is_under(path, one.resolved) for one in before.shipments)}
    # Never exclude a file that the user's own options ship, nor a folder between it and the path they named.
    kept = [(shipment.path, shipment.path + file.suffix) for shipment in before.shipments for file in shipment.files]
    left_out -= {path for path in left_out for named, file in kept if is_under(path, named) and is_under(file, path)}
    return _Additions(
        include=sorted({*siblings, *renamed}),
        include_data=[*folders, *sorted(after.certificates.keys() - before.certificates.keys())],
        exclude_data=sorted(left_out),
        passed_over=passed_over,
    )


class _CallSelector:
    """Adds to a selection the resources that traced calls opened."""

    def __init__(self, calls: Sequence[Call], selection: Selection, finder: Finder) -> None:
        self._selection, self._finder = selection, finder
        self._calls: defaultdict[Place | str, list[Call]] = defaultdict(list)
        for call in calls:
            self._calls[call.caller].append(call)
        #: The paths by which already vendored libraries were passed to dlopen.
        self.reopened: list[str] = []

    def add_all(self) -> None:
        """Go through the calls of each shipped binary, including the plugins that this adds."""
        done: set[str] = set()
        while new := [binary for binary in self._selection.graph.shipped() if binary.key not in done]:
            done.update(binary.key for binary in new)
            siblings = {sibling.key for _, sibling in self._selection.data().siblings}
            for binary in new:
                # A sibling that this run never loaded made no calls, but may have siblings of its own.
                if binary.key in siblings:
                    self._add_siblings(binary)
                for call in self._calls_of(binary):
                    self._add_call(binary, call)
            for path in self._opened_by_the_system():
                if resource := self._containing_resource(path):
                    self._selection.add_found(resource)

    def _calls_of(self, binary: Binary) -> Iterator[Call]:
        """Yield a binary's calls. The run may have loaded another copy of it, such as the build tree's."""
        for caller, calls in self._calls.items():
            is_copy = isinstance(caller, str) and self._selection.resolver.is_same_build(binary, caller)
            if is_copy or caller in (binary.place, binary.key):
                yield from calls

    def _opened_by_the_system(self) -> Iterator[str]:
        """Yield what system libraries such as libstdc++ and GLib opened, perhaps on behalf of a shipped binary."""
        edges = (edge for edges in self._selection.graph.edges.values() for edge in edges)
        stems = tuple({e.library.partition(".so")[0] + ".so" for e in edges if not e.target and not is_libc(e.library)})
        for caller, calls in self._calls.items():
            if isinstance(caller, str) and posixpath.basename(caller).startswith(stems):
                yield from (call.path for call in calls if call.path.startswith("/"))

    def _resources(self, binary: Binary) -> list[Resource]:
        return [resource for resource in self._selection.resources(binary) if isinstance(resource, Resource)]

    def _add_siblings(self, binary: Binary) -> None:
        for resource in self._resources(binary):
            if resource.kind is ResourceKind.SIBLING:
                self._selection.add_found(resource)

    def _add_call(self, binary: Binary, call: Call) -> None:
        path = call.path
        if call.action == "load" and self._add_library(binary, path):
            return
        resource = self._containing_resource(path)
        verdict = resource or self._named_by(binary, path)
        if isinstance(verdict, Resource):
            self._selection.add_found(verdict)
        elif verdict:
            self._selection.passed_over.append(verdict)

    def _add_library(self, binary: Binary, name: str) -> bool:
        """Add a library that was loaded by name, or from its opener's folder. Return False for any other path."""
        library = self._finder.location(binary)
        folder = resolved_path(self._finder.host, posixpath.dirname(name)) if "/" in name else None
        if "/" in name and not (library and folder == library.folder):
            return False
        shipped = {binary.key for binary in self._selection.graph.shipped()}
        edge = self._selection.resolver.dlopen(binary.key, name)
        if edge.kind is not LibrarySource.HOST or edge.target is None:
            return True
        path = name if "/" in name else posixpath.join(edge.step.directory if edge.step else "", name)
        if edge.target in shipped:
            self.reopened += [path] * all(edge.target != other.target for other in self._selection.graph.included)
        else:
            self._selection.add_found(Resource(ResourceKind.SIBLING, path, edge.target, binary))
        self._add_siblings(binary)
        return True

    def _containing_resource(self, path: str) -> Resource | None:
        """Find the outermost resource of any shipped binary that contains this path."""
        resolved = resolved_path(self._finder.host, path)
        shipped = self._selection.graph.shipped()
        holders = [
            resource
            for binary in shipped
            for resource in self._resources(binary)
            if is_under(path, resource.path) or (resolved and is_under(resolved, resource.resolved))
        ]
        if certificates := [resource for resource in holders if WELL_KNOWN_CERTIFICATES.intersection(resource.places)]:
            return max(certificates, key=lambda resource: len(resource.path))
        if resolved is None:
            return None
        holders = [resource for resource in holders if resource.kind is not ResourceKind.USERS]
        holders += filter(None, (self._outermost_own_folder(binary, path) for binary in shipped))
        return min(holders, key=lambda resource: len(resource.resolved), default=None)

    def _outermost_own_folder(self, binary: Binary, path: str) -> Resource | None:
        library, widest = self._finder.location(binary), None
        entry = posixpath.join(
            resolved_path(self._finder.host, posixpath.dirname(path)) or "", posixpath.basename(path)
        )
        if library and any(is_under(entry, posixpath.join(library.prefix, name)) for name in _INSTALL_FOLDERS):
            while isinstance(verdict := self._finder.judge(binary, path), Resource):
                widest, path = verdict, posixpath.dirname(path)
        return widest

    def _named_by(self, binary: Binary, path: str) -> Resource | SkippedPath | None:
        """Classify a path that no library owns. It may still be shipped if it is in its opener's strings."""
        library = self._finder.location(binary)
        strings = self._selection.strings(binary, path.split("/")[1:2]).paths
        named = [p for p in strings if is_under(path, p) and not is_standard_folder(p, library)]
        verdict = self._finder.judge(binary, path, is_own=True)
        if not isinstance(verdict, Resource):
            return verdict
        if self._finder.belongs_to_system(binary, path):
            return SkippedPath(path, "part of the user's system")
        if not named:
            return SkippedPath(path, f"not named in {binary.label}, so it may be the test's input")
        return verdict
