"""Find the vendored libraries that a library from outside the wheel also loads, as libX11 does libxcb."""

from collections import defaultdict

from wheelfix._elf.facts import Elf
from wheelfix._loader.graph import Binary, Edge, Graph, LibrarySource
from wheelfix._stages.resolve.binding import ExternalFiles, imports_defined_by

_OUTSIDE = (LibrarySource.SYSTEM, LibrarySource.SHARED, LibrarySource.EXCLUDED, LibrarySource.DRIVER)
#: Nearly every wheel needs one of these, and they load nothing that is vendored.
_SELF_CONTAINED = ("libstdc++.so.6", "libgcc_s.so.1", "libz.so.1")


def mark_shared_dependencies(graph: Graph, external_files: ExternalFiles) -> dict[str, tuple[Edge, ...]]:
    """Return the edges of each file that needs such a library, with `Step.also_loaded_by` set."""
    uses: defaultdict[str, list[Binary]] = defaultdict(list)
    outside: dict[str, tuple[Binary, Edge]] = {}
    for binary in graph.shipped():
        for edge in graph.edges[binary.key]:
            if edge.kind is LibrarySource.HOST and edge.target:
                uses[edge.target].append(binary)
            elif edge.kind in _OUTSIDE and not (graph.libc.claims(edge.library) or edge.library in _SELF_CONTAINED):
                outside.setdefault(edge.library, (binary, edge))

    def serves(other: Elf, copy: Binary) -> bool:
        """Tell whether the other file has all that the wheel takes from the copy, so that the two do not mix."""
        theirs = copy._replace(elf=other)
        return all(
            imports_defined_by(copy, dependent, graph.libc) <= imports_defined_by(theirs, dependent, graph.libc)
            for dependent in uses[copy.key]
        )

    loaded_by: dict[str, str] = {}
    for name, (dependent, edge) in outside.items() if uses else ():
        files = {elf.soname: elf for elf in (external_files(dependent, edge) or ())[1:] if elf.soname}
        for copy in (graph.binaries[key] for key in uses if key not in loaded_by):
            if (other := files.get(copy.elf.soname or "")) and serves(other, copy):
                loaded_by[copy.key] = name

    def marked(edge: Edge) -> Edge:
        name = loaded_by.get(edge.target or "")
        return edge._replace(step=edge.step._replace(also_loaded_by=name)) if name and edge.step else edge

    return {b.key: tuple(map(marked, graph.edges[b.key])) for key in loaded_by for b in uses[key]}
