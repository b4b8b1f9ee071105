"""List what each shipped file needs from the system, and the oldest tag that provides it."""

from collections import defaultdict
from collections.abc import Iterator

from wheelfix._loader.graph import Binary, Graph, Kind
from wheelfix._loader.rejections import RELR_MARKER, file_rejections
from wheelfix._platforms import tables
from wheelfix._platforms.libraries import is_libc
from wheelfix._stages.judge.need import Need
from wheelfix._stages.judge.streams import stream_needs
from wheelfix._stages.judge.unversioned import needs_by_name

_OLDEST = 5
#: Before glibc 2.30, a versioned symbol that its library lacks stops the load, however weak it and its version are.
_WEAK_VERSIONS_WORK = 30
#: Published wheels, mediapipe's for one, probe for this weakly. Old glibcs have it, and later ones need not.
_LASTING_PRIVATE = "_dl_get_tls_static_info"

__all__ = ["Need", "needs_of"]


def needs_of(graph: Graph) -> list[Need]:
    """List the needs of every shipped file, except those that every tag meets."""
    finder = _NeedFinder(graph)
    floor = graph.libc.minors(graph.arch)[0]
    needs = [*(need for binary in graph.shipped() for need in finder.needs(binary)), *needs_by_name(graph)]
    needs += stream_needs(graph) if graph.libc.has_symbol_versions else ()
    # A wheel may claim a tag below the table's first row. There, glibc's own versions alone can judge it.
    return [need for need in needs if need.blocks(_OLDEST if (need.version or "").startswith("GLIBC_2") else floor)]


class _NeedFinder:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def needs(self, binary: Binary) -> Iterator[Need]:
        graph, key = self.graph, binary.key
        system = {edge.name: edge.library for edge in graph.edges[key] if edge.kind is Kind.SYSTEM}
        for library in dict.fromkeys(system.values()):
            minor = graph.libc.first_allowing(graph.arch, library)
            yield Need(key, "library-not-allowed", minor, library, library)
        yield from self._formats(binary)
        if graph.libc.has_symbol_versions:
            yield from self._versions(binary, system)

    def _formats(self, binary: Binary) -> Iterator[Need]:
        """Yield the needs of a layout that older loaders refuse, or that --retarget can change."""
        is_marked = any(need.version == RELR_MARKER for need in binary.elf.version_needs)
        for code, what, remedy, _, minor in file_rejections(binary.elf, self.graph.libc):
            # A marker is a version like any other, and is counted with those.
            if code == "packed-relocations" and not is_marked:
                yield Need(binary.key, code, minor, what, remedy=None if minor else remedy)
            elif code != "packed-relocations" and minor:
                yield Need(binary.key, code, minor, f"a loader that accepts {what}", remedy=remedy)

    def _versions(self, binary: Binary, system: dict[str, str]) -> Iterator[Need]:
        users = defaultdict(list)
        for symbol in binary.elf.symbols.imports:
            if symbol.version:
                users[symbol.library, symbol.version].append(symbol)
        linked = {link.name for link in binary.elf.links}
        for need in binary.elf.version_needs:
            # A version belongs to the library that defines it, whatever its prefix.
            library = system.get(need.library)
            if library is None and need.library not in linked and is_libc(need.library):
                library = need.library
            symbols = users[need.library, need.version]
            if library is None or (need.weak and not symbols):
                continue
            minor = tables.first_allowing_version(self.graph.arch, need.version)
            if need.weak and all(symbol.weak for symbol in symbols):
                if need.version != "GLIBC_PRIVATE":
                    minor = min(minor or _WEAK_VERSIONS_WORK, _WEAK_VERSIONS_WORK)
                elif {symbol.name for symbol in symbols} == {_LASTING_PRIVATE}:
                    continue
            code, what = "too-new-version" if minor is not None else "unknown-version", need.version
            if need.version == RELR_MARKER:
                code, what = "packed-relocations", f"packed relocations ({RELR_MARKER})"
            elif need.version == "GLIBC_PRIVATE":
                code = "private-version"
            names = tuple(sorted({symbol.name for symbol in symbols}))
            yield Need(binary.key, code, minor, what, library, need.version, names)
