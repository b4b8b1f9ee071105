"""The resolve stage of a repair."""

from wheelfix._loader.graph import Graph
from wheelfix._loader.search import Scope, Search
from wheelfix._model.findings import Finding, error
from wheelfix._stages.resolve.closure import HostResolver
from wheelfix._stages.resolve.data.records import Data, DataOptions
from wheelfix._stages.resolve.data.scanner import PathScanner
from wheelfix._stages.resolve.missing import review_missing
from wheelfix._stages.resolve.patterns import review_patterns
from wheelfix._stages.resolve.policy import Policy
from wheelfix._stages.resolve.review import review_libpython, review_libraries
from wheelfix._stages.resolve.unbound import review_symbols
from wheelfix._wheel.wheel import Wheel


def resolve(
    wheel: Wheel,
    policy: Policy,
    search: Search,
    scanner: PathScanner,
    options: DataOptions,
) -> tuple[Graph, Data, list[Finding]]:
    """Find every library that the wheel needs, and decide which are copied and what data ships with them."""
    resolver: HostResolver
    if options.include_data:
        from wheelfix._stages.resolve.data.selection import Selection

        selection = Selection(wheel, policy, search, scanner, options)
        data, findings = selection.select()
        graph, resolver = selection.graph, selection.resolver
    else:
        resolver = HostResolver(wheel, policy, search)
        graph, findings = resolver.resolve()
        data = Data(excluded=options.on(search.host).exclude_data)
    if not graph.shipped():
        message = f"{wheel.name} has no binaries, and --include finds no {graph.arch} library that may be copied"
        remedy = "give the library's path, or its folder with --lib-dir; --plat names another platform"
        findings.append(error("pure-wheel", message, remedy=remedy))
    findings += review_missing(graph, policy.sharing.remedy_for_missing)
    findings += review_symbols(graph, resolver)
    findings += review_libpython(graph)
    findings += review_libraries(graph, policy)
    findings += review_patterns(graph, policy, search.names(Scope()) if policy.patterns.include else ())
    return graph, data, findings
