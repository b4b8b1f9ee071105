"""Decide which of the wheel's own files move, and where to."""

from typing import NamedTuple

from wheelfix._loader.graph import Binary, Edge, Graph, Kind
from wheelfix._loader.search import after_origin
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
    #: The programs that leave a launcher behind in scripts.
    programs: tuple[Place, ...]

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


def _belongs_in_site(graph: Graph, binary: Binary) -> bool:
    """Tell whether a program in scripts must move, since no fixed path leads it to site-packages."""
    edges = edges_of(graph, binary)
    trees = {place.tree for edge in edges if edge.target and (place := graph.binaries[edge.target].place)}
    kinds = {edge.kind for edge in edges}
    if "site" in trees or Kind.SHARED in kinds:
        return True
    return Kind.HOST in kinds and "prefix" not in trees and not depends_on_its_place(graph, binary)


def depends_on_its_place(graph: Graph, binary: Binary) -> bool:
    """Tell whether a file's $ORIGIN entries may lead to a plugin or an excluded library."""
    is_open = _opens_libraries(binary) or any(edge.kind is Kind.EXCLUDED for edge in graph.edges[binary.key])
    return is_open and any(after_origin(entry) is not None for entry in binary.elf.search_path)


def relocate(wheel: Contents, graph: Graph) -> Relocation:
    """Move packages with binaries to platlib, and programs that need its libraries out of scripts."""
    programs = tuple(
        binary.place
        for binary in map(graph.binaries.__getitem__, graph.own)
        if binary.place and binary.place.scheme == "scripts" and binary.elf.is_program
        and _belongs_in_site(graph, binary)
    )  # fmt: skip
    moves = {place: Place("platlib", f"{wheel.name.distribution}.scripts/{place.path}") for place in programs}

    # Moving the binary alone would split its package wherever purelib and platlib are different folders.
    native = {_top(place) for place in wheel.binaries if place.in_site}
    pure = [place for place in wheel.members if place.scheme == "purelib"]
    moving = [place for place in pure if _top(place) in native]
    root = wheel.root
    if root == "purelib" and (moving or programs or any(not binary.place for binary in graph.shipped())):
        root = "platlib"
        moving = [p for p in pure if _top(p) in native or wheel.members[p].file.name == p.path]
    moves |= {place: Place("platlib", place.path) for place in moving}
    return Relocation(root, moves, tuple(sorted(set(map(_top, moving)))), programs)
