"""Warn of paths on the build machine that the shipped binaries open and the wheel does not provide."""

import posixpath
import shlex
from collections.abc import Iterator, Sequence

from wheelfix._elf.strings import read_strings
from wheelfix._loader.dlopen import opens_libraries
from wheelfix._loader.graph import Binary, Graph, LibrarySource
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, warning
from wheelfix._model.options import matches
from wheelfix._provenance.privacy import is_under
from wheelfix._resources.records import AUTO, Resource, ResourceKind, Resources
from wheelfix._resources.scan import PathScanner
from wheelfix._stages.resolve.policy import Policy
from wheelfix._wheel.wheel import Wheel

_WARNINGS = (
    (Code.DATA_PATH, (ResourceKind.DATA,), "reads data from {}, which users will not have"),
    (Code.PLUGIN_PATH, (ResourceKind.PLUGINS, ResourceKind.SIBLING), "loads {}, which users will not have"),
    (
        Code.CERTIFICATE_PATH,
        (ResourceKind.CERTIFICATES,),
        "reads CA certificates from {}, and other systems keep them elsewhere",
    ),
    (Code.PRIVATE_DATA, (ResourceKind.PRIVATE_CA,), "reads its own CA certificates from {}, which users will not have"),
)


def review_unshipped(
    wheel: Wheel, graph: Graph, data: Resources, policy: Policy, scanner: PathScanner
) -> list[Finding]:
    """Warn of the paths that shipped binaries open, and that users will not have."""
    return list(unshipped_warnings(_find_unshipped(wheel, graph, data, policy, scanner)))


def unshipped_warnings(unshipped: Sequence[Resource]) -> Iterator[Finding]:
    """Give at most one warning of each kind, which names the first path and lists the others."""
    for code, kinds, problem in _WARNINGS:
        found = [resource for resource in unshipped if resource.kind in kinds]
        if not found:
            continue
        first, *others = found
        flag = "--include" if first.kind is ResourceKind.SIBLING else "--include-data"
        path = shlex.quote(first.path)
        only_this = "" if others else f" or {flag} {path}"
        arguments = (
            f"{flag} {path} to ship it" if first.kind is ResourceKind.PRIVATE_CA else f"--include-data auto{only_this}"
        )
        yield warning(
            code,
            f"{first.opener.label} {problem.format(first.path)}",
            file=first.path,
            library=first.opener.label,
            details=tuple(f"{resource.opener.label}: {resource.path}" for resource in others),
            remedy=f"pass {arguments}; if it is not needed, --exclude-data {path}",
        )


def _find_unshipped(
    wheel: Wheel, graph: Graph, data: Resources, policy: Policy, scanner: PathScanner
) -> list[Resource]:
    """List each such path once, starting with those of the libraries nearest to the wheel's own binaries."""
    shipped = graph.shipped()
    # dlopen finds a vendored library by its old name only if it keeps that name, or the redirector maps it.
    found_by_old_name = {*data.opened_by_name.values(), *(edge.target for edge in graph.included)}
    found_by_old_name.update(binary.key for binary in shipped if matches(binary.label, policy.options.keep_name))
    found: dict[str, Resource] = {}
    private: dict[str, Resource] = {}
    for binary in shipped:
        path = binary.host_path
        for resource in scanner.resources(binary, path) if path else _opened_by_name(wheel, graph, binary, scanner):
            if not isinstance(resource, Resource) or data.provides_for(resource):
                continue
            if resource.kind is ResourceKind.PRIVATE_CA:
                private.setdefault(resource.resolved, resource)
                continue
            name, real = resource.path.rpartition("/")[2], scanner.host.root + resource.resolved
            if resource.kind is ResourceKind.SIBLING and (real in found_by_old_name or policy.left_out(name, real)):
                continue
            found.setdefault(resource.resolved, resource)
    if AUTO in data.requests:
        # `auto` has shipped everything else, or reported why not.
        return list(private.values())
    folders = [resource.resolved for resource in found.values() if resource.kind is not ResourceKind.CERTIFICATES]
    return [
        resource
        for path, resource in found.items()
        if resource.kind is ResourceKind.CERTIFICATES
        or not any(path != other and is_under(path, other) for other in folders)
    ] + list(private.values())


def _opened_by_name(wheel: Wheel, graph: Graph, binary: Binary, scanner: PathScanner) -> Iterator[Resource]:
    """Yield the libraries that a wheel's own binary may dlopen, and will not find once it is repaired."""
    renamed = {
        edge.name: edge.target for edge in graph.edges[binary.key] if edge.kind is LibrarySource.HOST and edge.target
    }
    has_absolute_rpath = any(entry.startswith("/") for entry in binary.elf.search_path)
    if binary.place is None or not (renamed or has_absolute_rpath) or not opens_libraries(binary.elf):
        return
    with wheel.on_disk(wheel.members[binary.place]) as file:
        names = read_strings(file, (), libraries=True).libraries
    for name in (name for name in names if name in renamed):
        resolved = renamed[name].removeprefix(scanner.host.root)
        yield Resource(ResourceKind.SIBLING, f"{posixpath.dirname(resolved)}/{name}", resolved, binary)
    members = {place.name for place in wheel.binaries}
    if others := [name for name in names if name not in members]:
        yield from scanner.finder.on_search_path(binary, others)
