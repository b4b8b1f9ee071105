"""The resolve stage of a repair."""

from collections.abc import Iterator

from wheelfix._loader.graph import Graph
from wheelfix._loader.search import Scope
from wheelfix._model.findings import Finding, error
from wheelfix._stages.resolve.closure import HostResolver
from wheelfix._stages.resolve.missing import review_missing
from wheelfix._stages.resolve.patterns import review_patterns
from wheelfix._stages.resolve.review import review_libpython, review_libraries
from wheelfix._stages.resolve.unbound import review_symbols
from wheelfix._wheel.names import WheelName


def review_graph(name: WheelName, graph: Graph, resolver: HostResolver) -> Iterator[Finding]:
    """Report what is missing, unbound, denied or left out, once everything that ships is in the graph."""
    policy = resolver.policy
    if not graph.shipped():
        message = f"{name} has no binaries, and --include finds no {graph.arch} library that may be copied"
        remedy = "give the library's path, or its folder with --lib-dir; --plat names another platform"
        yield error("pure-wheel", message, remedy=remedy)
    yield from review_missing(graph, policy.sharing.remedy_for_missing)
    yield from review_symbols(graph, resolver)
    yield from review_libpython(graph)
    yield from review_libraries(graph, policy)
    yield from review_patterns(graph, policy, resolver.search.names(Scope()) if policy.options.include else ())
