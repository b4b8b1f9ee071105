"""The records that the steps of --include-data pass to each other."""

from collections.abc import Mapping, Sequence
from enum import Enum
from types import MappingProxyType
from typing import NamedTuple

from wheelfix._loader.graph import Binary, DataFile, Graph
from wheelfix._model.options import matches
from wheelfix._provenance.privacy import is_under

AUTO = "auto"


class ResourceKind(Enum):
    """What a binary expects to find at a path."""

    DATA = "data"
    PLUGINS = "plugins"
    #: A library that is loaded with dlopen from the opener's folder or search path.
    SIBLING = "sibling"
    #: The system's CA certificates, which are redirected to those on the user's machine.
    CERTIFICATES = "certificates"
    #: Any other CA certificates. Replacing them with the public ones would widen what the library trusts.
    PRIVATE_CA = "private CA"


class Resource(NamedTuple):
    """A path on the build machine that a shipped binary opens, and that users will not have."""

    kind: ResourceKind
    path: str
    #: The path with symlinks resolved.
    resolved: str
    opener: Binary


class ShipmentFile(NamedTuple):
    #: Its path relative to the shipment, with a leading slash. It is empty if the shipment is a single file.
    """One file of a `Shipment`."""

    suffix: str
    #: The file to copy. For a plugin, this is also its key in the graph.
    source: str
    size: int
    is_executable: bool
    is_plugin: bool


class Shipment(NamedTuple):
    """A file or folder of the build machine that is copied into the wheel."""

    path: str
    resolved: str
    files: tuple[ShipmentFile, ...]
    #: The binary that is known to open it.
    opener: Binary | None
    #: Its path in the wheel, relative to the folder of vendored libraries.
    place: str = ""
    #: Maps each redirected path to the suffix of `place` at which its copy is. A path that starts with a dot
    #: is relative to the folder of vendored libraries.
    routes: Mapping[str, str] = MappingProxyType({})

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


class Resources(NamedTuple):
    """Everything that --include-data adds to a wheel."""

    #: The --include-data values that no earlier repair has applied.
    requests: Sequence[str] = ()
    #: The --exclude-data patterns.
    excluded: Sequence[str] = ()
    shipments: Sequence[Shipment] = ()
    #: Libraries that are vendored as if --include named them, each with its binary before any rewrite.
    siblings: Sequence[tuple[Resource, Binary]] = ()
    #: Maps each certificate path to the paths to try on the user's machine.
    certificates: Mapping[str, Sequence[str]] = MappingProxyType({})
    #: Maps each name that a shipped binary may pass to dlopen to the key of the vendored library.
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
        """List the --include-data values to record in the wheel, so that a second repair skips them."""
        if not any(binary.path for binary in graph.shipped()) and not self.shipments:
            return []
        return sorted({*self.requests, *(shipment.path for shipment in self.shipments), *self.certificates})

    def provides_for(self, resource: Resource) -> bool:
        """Tell whether a path is shipped, redirected to the user's certificates, or excluded."""
        if is_excluded(resource.path, self.excluded):
            return True
        if resource.kind is ResourceKind.CERTIFICATES:
            return resource.path in self.certificates
        if resource.kind is ResourceKind.PRIVATE_CA:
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
