"""Decide which of the wheel's own files move, and where to."""

from typing import NamedTuple

from wheelfix._loader.graph import Binary, Edge, Graph
from wheelfix._wheel.contents import Contents
from wheelfix._wheel.places import Place

_OPENERS = frozenset({"dlopen", "dlmopen"})


class Relocation(NamedTuple):
    """The moves of the wheel's own files. Calling it gives a file's place in the output."""

    #: The scheme of the output's top level.
    root: str
    moves: dict[Place, Place]
    #: The top-level names that go from purelib to platlib. A folder's ends in a slash.
    packages: tuple[str, ...]

    def __call__(self, place: Place) -> Place:
        return self.moves.get(place, place)


def _opens_libraries(binary: Binary) -> bool:
    return any(symbol.name in _OPENERS for symbol in binary.elf.symbols.imports)


def edges_of(graph: Graph, binary: Binary) -> tuple[Edge, ...]:
    """Return a file's edges and, if it calls dlopen, those of the --include libraries."""
    edges = graph.edges[binary.key]
    if graph.included and _opens_libraries(binary):
        return (*edges, *(edge for edge in graph.included if edge.target != binary.key))
    return edges


def _top(place: Place) -> str:
    return "".join(place.path.partition("/")[:2])


def relocate(wheel: Contents, graph: Graph) -> Relocation:
    """Move the packages that have binaries from purelib to platlib."""
    # Moving the binary alone would split its package wherever purelib and platlib are different folders.
    native = {_top(place) for place in wheel.binaries if place.in_site}
    pure = [place for place in wheel.members if place.scheme == "purelib"]
    moving = [place for place in pure if _top(place) in native]
    root = wheel.root
    if root == "purelib" and (moving or any(not binary.place for binary in graph.shipped())):
        root = "platlib"
        moving = [p for p in pure if _top(p) in native or wheel.members[p].file.name == p.path]
    moves = {place: Place("platlib", place.path) for place in moving}
    return Relocation(root, moves, tuple(sorted(set(map(_top, moving)))))
