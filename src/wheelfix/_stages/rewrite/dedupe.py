"""Find libraries that a build tool copied under each of their symlinks' names. --dedupe replaces them with stubs."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from wheelfix._elf.arch import ARCHES
from wheelfix._elf.facts import parse
from wheelfix._elf.image import Image
from wheelfix._elf.stub import alias_library
from wheelfix._loader.graph import Binary, Edge, Graph, LibrarySource, Rewrite
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, note, warning
from wheelfix._model.text import abbreviate, count, size_text
from wheelfix._provenance.history import redirected_earlier
from wheelfix._wheel.contents import Contents, content_of, is_extension
from wheelfix._wheel.places import Place
from wheelfix._wheel.wheel import Wheel


class Copies(NamedTuple):
    """One library under several names in one folder."""

    #: The name that keeps the library, and those that can become stubs.
    kept: Place
    others: tuple[Place, ...]


def find_copies(wheel: Contents, graph: Graph) -> list[Copies]:
    """Group the wheel's identical libraries by folder. In another folder, $ORIGIN may give other dependencies."""
    groups: defaultdict[Hashable, dict[Place, Binary]] = defaultdict(dict)
    # Skip the plugins of an earlier --include-data, since its redirector already maps all their names to one file.
    plugins = redirected_earlier(graph)
    for binary in (graph.binaries[key] for key in graph.own if key not in plugins):
        if (place := binary.place) and not binary.elf.is_program and Rewrite.DEDUPE not in binary.rewrites:
            groups[place.scheme, posixpath.dirname(place.path), content_of(wheel.members[place])][place] = binary
    found = (_choose_kept(group, graph) for group in groups.values() if len(group) > 1)
    return sorted(filter(None, found))


def judge_copies(wheel: Contents, graph: Graph) -> Iterator[Finding]:
    """Give one warning for all the libraries that have copies."""
    found = sorted(find_copies(wheel, graph), key=lambda copies: -_wasted_bytes(wheel, copies))
    if found:
        wasted = size_text(sum(_wasted_bytes(wheel, copies) for copies in found))
        yield warning(
            Code.DUPLICATE_LIBRARY,
            f"copies of {count(len(found), 'library')} take {wasted}, and each loads with a state of its own",
            file=str(found[0].kept),
            library=found[0].kept.name,
            details=tuple(map(_describe, found)),
            remedy="repair with --dedupe, or install only the name that is the SONAME",
        )


def dedupe(graph: Graph, wheel: Wheel) -> tuple[Graph, list[Finding]]:
    """Replace the wheel's own copies with stubs."""
    found = find_copies(wheel, graph)
    if not found:
        return graph, []
    own = {graph.binaries[key].place: graph.binaries[key] for key in graph.own}
    kept = {own[place].key: copies.kept for copies in found for place in copies.others}
    stubs = [_stub(own[place], place.name, copies.kept.name, wheel) for copies in found for place in copies.others]

    def redirected(edge: Edge) -> Edge:
        # The loader looks for symbol versions in the very file that DT_NEEDED names, so no entry may name a stub.
        return edge._replace(target=own[kept[edge.target]].key) if edge.target in kept else edge

    edges = {key: tuple(map(redirected, needed)) for key, needed in graph.edges.items()}
    edges |= {key: (Edge(place.name, LibrarySource.WHEEL, own[place].key),) for key, place in kept.items()}
    finding = note(
        Code.DEDUPLICATED,
        f"stubs, which load but export nothing, replace {count(len(stubs), 'copy')} of {count(len(found), 'library')}",
        file=str(found[0].kept),
        details=tuple(map(_describe, found)),
        remedy=f"whoever links against the wheel must name the kept file, as in -l:{found[0].kept.name}",
    )
    return graph.replaced(stubs, edges), [finding]


def _choose_kept(group: dict[Place, Binary], graph: Graph) -> Copies | None:
    # An extension module is imported by its file name, and the loader would expand a $ in a DT_NEEDED entry.
    places = [place for place, binary in group.items() if not is_extension(place, binary.elf) and "$" not in place.name]
    if len(places) < 2:
        return None
    dependents = Counter(edge.target for edges in graph.edges.values() for edge in edges)
    # Prefer the SONAME: dependents outside the wheel name it, and their symbol versions must be in that very file.
    kept = max(places, key=lambda p: (p.name == group[p].elf.soname, dependents[group[p].key], len(p.name), p.name))
    return Copies(kept, tuple(sorted(set(places) - {kept})))


def _describe(copies: Copies) -> str:
    return f"{copies.kept} is also {abbreviate([place.name for place in copies.others])}"


def _wasted_bytes(wheel: Contents, copies: Copies) -> int:
    """Return the compressed size of the copies that need not be there."""
    return sum(wheel.members[place].packed.compressed_size for place in copies.others)


def _stub(copy: Binary, name: str, kept: str, wheel: Wheel) -> Binary:
    data = alias_library(ARCHES[copy.elf.arch], name, kept)
    elf = parse(Image.of_bytes(data))
    assert elf is not None
    return copy._replace(elf=elf, staged=wheel.scratch.write(data), rewrites=(Rewrite.DEDUPE,))
