"""Leave out the plugins that are not worth their cost.

Where the wheel's own binaries link a library, its plugins are probably why. Those of a library deep in the chain, such
as the OpenGL plugin of libcaca under FFmpeg, ship only if they need nothing that the wheel does not need already.
"""

import posixpath
import re
from collections.abc import Container, Iterator

from wheelfix._elf.facts import Elf
from wheelfix._loader.graph import Binary, Graph, LibrarySource
from wheelfix._loader.host import Host
from wheelfix._platforms.tables import Version, version_of
from wheelfix._provenance.owners import PackageIndex
from wheelfix._provenance.privacy import SkippedPath
from wheelfix._resources.records import Shipment

_NUMBERED_VERSION = re.compile(r"(\D+)(\d+(?:\.\d+)*)")


def optional(path: str, opener: Binary, cost: str) -> SkippedPath:
    """Skip a path for what it would cost."""
    return SkippedPath(path, f"optional for {opener.label}, and needs {cost}")


def needed_libraries(graph: Graph) -> set[str]:
    """Return the DT_NEEDED names of all shipped binaries."""
    return {edge.name for binary in graph.shipped() for edge in graph.edges[binary.key]}


class PluginCosts:
    """Weighs plugins against what the wheel needs without any."""

    def __init__(self, graph: Graph, host: Host, packages: PackageIndex) -> None:
        self._host, self._libc = host, graph.libc
        shipped = graph.shipped()
        self._system = {e.name for b in shipped for e in graph.edges[b.key] if e.kind is LibrarySource.SYSTEM}
        self._versions: dict[str, Version] = {}
        for family, version in (need for binary in shipped for need in self._system_versions(binary.elf)):
            self._versions[family] = max(version, self._versions.get(family, ()))
        self._packages = packages
        edges = (*graph.included, *(edge for key in graph.own for edge in graph.edges[key]))
        linked = {edge.target for edge in edges if edge.kind is LibrarySource.HOST and edge.target}
        self._vendored = [binary.host_path for binary in shipped if binary.host_path]
        self._linked_sources = set(map(self._source, linked))

    def is_deep(self, binary: Binary) -> bool:
        """Tell whether a library is there only because a distribution's build of another one needs it.

        One of the same source as a library that the wheel links is not. Nor is one that was built by hand, since its
        builder chose its plugins.
        """
        source = self._source(binary.host_path) if binary.host_path else None
        return source is not None and source not in self._linked_sources

    def too_costly(self, graph: Graph, shipment: Shipment, opener: Binary) -> Iterator[SkippedPath]:
        """Yield the binaries in a deep library's folder that would need a newer tag, or another library."""
        names = needed_libraries(graph) | {posixpath.basename(file.suffix) for file in shipment.files}
        for file in (file for file in shipment.files if file.is_plugin):
            _, elf, _ = self._host.first_seen(file.source)
            if elf and (cost := self.cost(elf, names)):
                yield optional(shipment.path + file.suffix, opener, cost)

    def cost(self, elf: Elf, present: Container[str]) -> str | None:
        """Name a library or a symbol version that only this file needs. `present` names the libraries at hand."""
        for name in (entry.name for entry in elf.needed):
            if name not in present and not self._libc.claims(name):
                return name
        for family, version in self._system_versions(elf):
            if version > self._versions.get(family, version):
                return family + ".".join(map(str, version))
        return None

    def _system_versions(self, elf: Elf) -> Iterator[tuple[str, Version]]:
        for need in elf.version_needs:
            if need.library in self._system and (match := _NUMBERED_VERSION.fullmatch(need.version)):
                yield match[1], version_of(match[2])

    def _source(self, path: str) -> str | None:
        # One query for all is much quicker than one for each.
        package = self._packages.installed_by([*self._vendored, path])[path]
        return package.source if package else None
