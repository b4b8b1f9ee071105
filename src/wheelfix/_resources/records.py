"""What libraries open at run time, and what ships of it."""

from collections.abc import Mapping, Sequence
from enum import Enum
from types import MappingProxyType
from typing import NamedTuple

from wheelfix._loader.graph import Binary, DataFile, Graph
from wheelfix._model.options import matches
from wheelfix._provenance.privacy import is_under

AUTO = "auto"


class ResourceKind(Enum):
    """What a path is to the binary that opens it."""

    DATA = "data"
    PLUGINS = "plugins"
    #: A library that is opened by name, from the same folder or along the opener's search path.
    SIBLING = "sibling"
    #: The system's CA certificates, for which the user's own stand in.
    CERTIFICATES = "certificates"
    #: Any others. To swap them for every public CA would widen what the library trusts.
    PRIVATE_CA = "private CA"


class Resource(NamedTuple):
    """A path of the host that a shipped binary opens, and that users do not have."""

    use: ResourceKind
    path: str
    #: The path with symlinks resolved.
    resolved: str
    opener: Binary


class ShipmentFile(NamedTuple):
    #: What follows the shipment's path: nothing, or a slash and more.
    suffix: str
    #: The file on our disk. For a plugin, this is also its key in the graph.
    source: str
    size: int
    is_executable: bool
    is_plugin: bool


class Shipment(NamedTuple):
    """A file or folder that ships."""

    path: str
    resolved: str
    files: tuple[ShipmentFile, ...]
    #: The binary that is known to open it.
    opener: Binary | None
    #: Its place under the folder of vendored libraries.
    place: str = ""
    #: Each path that is redirected, and what must follow `place` to reach its copy. A path that starts with a dot
    #: is relative to the folder of vendored libraries.
    routes: Mapping[str, str] = MappingProxyType({})

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


class Resources(NamedTuple):
    """All that --include-data adds to a wheel."""

    #: The values of the option that this repair carries out, and the patterns of --exclude-data.
    requests: Sequence[str] = ()
    excluded: Sequence[str] = ()
    shipments: Sequence[Shipment] = ()
    #: These ship as --include would ship them. Each has the library as it was found.
    siblings: Sequence[tuple[Resource, Binary]] = ()
    #: For each certificate path, the places on a user's machine that it leads to.
    certificates: Mapping[str, Sequence[str]] = MappingProxyType({})
    #: The vendored libraries that shipped binaries open by name: the key for each name.
    opened_by_name: Mapping[str, str] = MappingProxyType({})

    @property
    def needs_redirection(self) -> bool:
        return bool(self.shipments or self.certificates or self.opened_by_name)

    def files(self) -> tuple[DataFile, ...]:
        """List the files of all shipments, as the graph holds them. A symlink becomes a copy."""
        return tuple(
            DataFile(
                path=shipment.place + file.suffix,
                source=file.source,
                size=file.size,
                is_executable=file.is_executable,
                is_plugin=file.is_plugin,
                opener=shipment.opener.key if shipment.opener else None,
            )
            for shipment in self.shipments
            for file in shipment.files
        )

    def recorded(self, graph: Graph) -> list[str]:
        """List the values of --include-data that a second repair may take as done."""
        if not any(binary.path for binary in graph.shipped()) and not self.shipments:
            return []
        return sorted({*self.requests, *(shipment.path for shipment in self.shipments), *self.certificates})

    def provides_for(self, resource: Resource) -> bool:
        """Tell whether a path ships, leads to the user's certificates, or is left out on purpose."""
        if is_excluded(resource.path, self.excluded):
            return True
        if resource.use is ResourceKind.CERTIFICATES:
            return resource.path in self.certificates
        if resource.use is ResourceKind.PRIVATE_CA:
            shipped = (shipment.resolved + file.suffix for shipment in self.shipments for file in shipment.files)
            return any(is_under(path, resource.resolved) for path in shipped)
        return any(is_under(resource.resolved, shipment.resolved) for shipment in self.shipments)


def is_excluded(path: str, patterns: Sequence[str]) -> bool:
    """Tell whether --exclude-data matches the path, a folder above it, or the name of either."""
    while patterns and len(path) > 1:
        above, _, name = path.rpartition("/")
        if path in patterns or matches(path, patterns) or matches(name, patterns):
            return True
        path = above
    return False
