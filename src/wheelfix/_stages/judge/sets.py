"""Judge the sets of libraries of which some ship while others stay with the system."""

from collections.abc import Iterator

from wheelfix._loader.graph import Graph, Kind
from wheelfix._loader.needs import original_name
from wheelfix._model.findings import Finding, warning
from wheelfix._model.text import abbreviate
from wheelfix._platforms.libraries import is_hashed
from wheelfix._platforms.sets import GLIB_EXTRAS, SETS


def split_sets(graph: Graph) -> Iterator[Finding]:
    """Warn where a process would hold a private copy of a set's state beside the system's."""
    shipped = graph.shipped()
    edges = (edge for binary in shipped for edge in graph.edges[binary.key])
    system = {edge.library for edge in edges if edge.kind in (Kind.SYSTEM, Kind.EXCLUDED)}
    for library_set in SETS:
        if not (left := [name for name in library_set.members if name in system]):
            continue
        # A copy that keeps its name serves the system's members too, if it is loaded first.
        private = (binary for binary in shipped if binary.path or is_hashed(binary.elf.soname or ""))
        members = set(library_set.members).difference(GLIB_EXTRAS)
        if copies := [binary for binary in private if original_name(binary) in members]:
            yield warning(
                "split-library-set",
                f"the wheel has its own {abbreviate([copy.label for copy in copies])}, but takes {abbreviate(left)} "
                f"from the system; two copies of {library_set.name} in one process can crash it",
                file=copies[0].label,
                library=left[0],
                remedy=f"repair the wheel as it was built, with or without --vendor {library_set.members[0]}",
            )
