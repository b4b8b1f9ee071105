"""The resolve stage of a repair."""

from wheelfix._loader.graph import Graph
from wheelfix._loader.search import Scope, Search
from wheelfix._model.findings import Finding
from wheelfix._stages.resolve.closure import HostResolver
from wheelfix._stages.resolve.missing import review_missing
from wheelfix._stages.resolve.patterns import review_patterns
from wheelfix._stages.resolve.policy import Policy
from wheelfix._stages.resolve.review import review_libpython, review_libraries
from wheelfix._stages.resolve.unbound import review_symbols
from wheelfix._wheel.wheel import Wheel


def resolve(wheel: Wheel, policy: Policy, search: Search) -> tuple[Graph, list[Finding]]:
    """Find every library that the wheel needs, and decide which are copied."""
    resolver = HostResolver(wheel, policy, search)
    graph, findings = resolver.resolve()
    findings += review_missing(graph, policy.sharing.remedy_for_missing)
    findings += review_symbols(graph, resolver)
    findings += review_libpython(graph)
    findings += review_libraries(graph, policy)
    findings += review_patterns(graph, policy, search.names(Scope()) if policy.patterns.include else ())
    return graph, findings
