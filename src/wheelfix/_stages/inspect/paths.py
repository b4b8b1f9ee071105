"""What the vendored libraries open on the build machine, and the wheel does not provide."""

from wheelfix._loader.graph import Graph
from wheelfix._stages.resolve.data.records import AUTO, Data, Resource, Use, is_under
from wheelfix._stages.resolve.data.scanner import PathScanner
from wheelfix._stages.resolve.policy import Policy


def find_unshipped(graph: Graph, data: Data, policy: Policy, scanner: PathScanner) -> list[Resource]:
    """List the paths that `--include-data auto` would provide for, each once, those of the nearest libraries first."""
    if AUTO in data.requests:
        return []
    shipped = graph.shipped()
    keys = {binary.key for binary in shipped}
    found: dict[str, Resource] = {}
    for binary in shipped:
        for resource in scanner.resources(binary, binary.host_path) if binary.host_path else ():
            if not isinstance(resource, Resource) or data.provides_for(resource):
                continue
            real = scanner.host.root + resource.resolved
            if resource.use is Use.SIBLING and (
                real in keys or policy.left_out(resource.path.rpartition("/")[2], real)
            ):
                continue
            found.setdefault(resource.resolved, resource)
    folders = [resource.resolved for resource in found.values() if resource.use is not Use.CERTIFICATES]
    return [
        resource
        for path, resource in found.items()
        if resource.use is Use.CERTIFICATES or not any(path != other and is_under(path, other) for other in folders)
    ]
