"""--dedupe: keep one copy of a library, and put a stub that loads it under each other name."""

from wheelfix._elf.arch import ARCHES
from wheelfix._elf.facts import parse
from wheelfix._elf.image import Image
from wheelfix._elf.stub import alias_library
from wheelfix._loader.graph import Binary, Edge, Graph, Kind, Rewrite
from wheelfix._model.findings import Finding, note
from wheelfix._model.text import count
from wheelfix._stages.judge.copies import describe_copies, find_copies
from wheelfix._wheel.wheel import Wheel


def dedupe(graph: Graph, wheel: Wheel) -> tuple[Graph, list[Finding]]:
    """Replace the wheel's own copies with stubs."""
    found = find_copies(wheel, graph)
    if not found:
        return graph, []
    own = {graph.binaries[key].place: graph.binaries[key] for key in graph.own}
    kept = {own[place].key: copies.kept for copies in found for place in copies.others}
    stubs = [_stub(own[place], place.name, copies.kept.name, wheel) for copies in found for place in copies.others]

    def redirected(edge: Edge) -> Edge:
        # The loader looks for a link's symbol versions in the very file that it names, so none may name a stub.
        return edge._replace(target=own[kept[edge.target]].key) if edge.target in kept else edge

    edges = {key: tuple(map(redirected, links)) for key, links in graph.edges.items()}
    edges |= {key: (Edge(place.name, Kind.WHEEL, own[place].key),) for key, place in kept.items()}
    finding = note(
        "deduplicated",
        f"stubs, which load but export nothing, replace {count(len(stubs), 'copy')} of {count(len(found), 'library')}",
        file=str(found[0].kept),
        details=tuple(map(describe_copies, found)),
        remedy=f"whoever links against the wheel must name the kept file, as in -l:{found[0].kept.name}",
    )
    return graph.replaced(stubs, edges), [finding]


def _stub(copy: Binary, name: str, kept: str, wheel: Wheel) -> Binary:
    data = alias_library(ARCHES[copy.elf.arch], name, kept)
    elf = parse(Image.of_bytes(data))
    assert elf is not None
    return copy._replace(elf=elf, staged=wheel.scratch.write(data), rewrites=(Rewrite.DEDUPE,))
