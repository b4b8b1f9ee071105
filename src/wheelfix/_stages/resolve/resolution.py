"""The records that the resolver and its search of the build machine exchange."""

from collections.abc import Sequence
from typing import NamedTuple

from wheelfix._elf.facts import Elf
from wheelfix._loader.graph import Binary, Edge, LibrarySource
from wheelfix._loader.search import SearchScope
from wheelfix._loader.steps import UNREACHABLE_IN_WHEEL


class MappedBinary(NamedTuple):
    """A binary of the graph as one process loads it. Its search path depends on the file that loaded it."""

    binary: Binary
    scope: SearchScope
    #: Its $ORIGIN on the build machine.
    origin: str | None = None
    #: The edge that brought it into the process.
    cause: Edge | None = None
    #: Whether the process is one of the wheel's programs, and not Python.
    in_program: bool = False

    @property
    def key(self) -> str:
        return self.binary.key

    @property
    def elf(self) -> Elf:
        return self.binary.elf


class Original(NamedTuple):
    """The file on the build machine whose search path finds a library's own dependencies."""

    elf: Elf
    #: Its $ORIGIN.
    origin: str


class Resolution(NamedTuple):
    """The library chosen for one DT_NEEDED entry."""

    edge: Edge
    #: Set for a vendored library, and for a library in the wheel that is the same build as the build machine's.
    original: Original | None = None
    #: The edge's target, if it is to be vendored.
    vendored: Binary | None = None


def unreachable_edge(name: str, copies: Sequence[Binary]) -> Edge:
    """Return the edge to a library in the wheel that no search path reaches. Copies that differ make it a miss."""
    if len(copies) > 1:
        problem = f"the wheel holds copies that differ: {', '.join(copy.label for copy in copies)}"
        return Edge(name, LibrarySource.MISSING, step=UNREACHABLE_IN_WHEEL, problem=problem)
    return Edge(name, LibrarySource.WHEEL, copies[0].key, UNREACHABLE_IN_WHEEL)


def needed_as(name: str, edge: Edge) -> Edge:
    """Adapt a library's edge to a DT_NEEDED entry that names it by a path or an alias."""
    return edge if edge.name == name else edge._replace(name=name, rename=edge.name)
