"""Keep a wheel's siblings its own. They ship under their old names, and dlopen takes any loaded library of a name."""

import posixpath

from wheelfix._loader.graph import Graph
from wheelfix._resources.openers import with_delegates
from wheelfix._resources.records import Resources


def with_siblings_redirected(graph: Graph, resources: Resources) -> Resources:
    """Have the redirector turn each sibling's name into the path of this wheel's copy."""
    names = {posixpath.basename(e.name): e.target for e in graph.included if e.target and e.target in graph.siblings}
    if not names:
        return resources
    openers = resources.openers
    return resources._replace(
        opened_by_name={**names, **resources.opened_by_name},
        openers=None if openers is None else openers | with_delegates(graph, graph.siblings.values()),
    )
