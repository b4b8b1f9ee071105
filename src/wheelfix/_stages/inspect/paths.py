"""What the vendored libraries open on the build machine, and the wheel does not provide."""

from wheelfix._loader.graph import Graph
from wheelfix._model.options import matches
from wheelfix._stages.resolve.data.records import AUTO, Data, Resource, Use, is_under
from wheelfix._stages.resolve.data.scanner import PathScanner
from wheelfix._stages.resolve.policy import Policy


def find_unshipped(graph: Graph, data: Data, policy: Policy, scanner: PathScanner) -> list[Resource]:
    """List the paths that `--include-data auto` would provide for, each once, those of the nearest libraries first."""
    if AUTO in data.requests:
        return []
    shipped = graph.shipped()
    # A library that ships under a hashed name is not found by its old one, unless the redirector leads there.
    answering = {*data.opened_by_name.values(), *(edge.target for edge in graph.included)}
    answering.update(binary.key for binary in shipped if matches(binary.label, policy.patterns.keep_name))
    found: dict[str, Resource] = {}
    for binary in shipped:
        for resource in scanner.resources(binary, binary.host_path) if binary.host_path else ():
            if not isinstance(resource, Resource) or data.provides_for(resource):
                continue
            name, real = resource.path.rpartition("/")[2], scanner.host.root + resource.resolved
            if resource.use is Use.SIBLING and (real in answering or policy.left_out(name, real)):
                continue
            found.setdefault(resource.resolved, resource)
    folders = [resource.resolved for resource in found.values() if resource.use is not Use.CERTIFICATES]
    return [
        resource
        for path, resource in found.items()
        if resource.use is Use.CERTIFICATES or not any(path != other and is_under(path, other) for other in folders)
    ]
