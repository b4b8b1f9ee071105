"""The records that the steps of shipping data pass to each other."""

from collections.abc import Mapping, Sequence
from enum import Enum
from types import MappingProxyType
from typing import NamedTuple

from wheelfix._loader.graph import Binary, DataFile, Graph
from wheelfix._model.options import matches

AUTO, NONE = "auto", "none"
_PLACEHOLDER = ".wheelfix-keep"


class ResourceKind(Enum):
    """What a binary expects to find at a path."""

    DATA = "data"
    PLUGINS = "plugins"
    #: Data from another project's package, such as the dictionaries of a spelling checker.
    BORROWED = "borrowed"
    #: A library that is loaded with dlopen from the opener's folder or search path.
    SIBLING = "sibling"
    #: The user's certificates, settings or extra plugins, which are looked for where their distribution keeps them.
    USERS = "the user's"
    #: Extra plugins on the build machine, such as SASL mechanisms, which ship only with `auto`.
    EXTRAS = "extras"
    #: What the binary needs and may not ship unasked, such as a key or its own choice of CA certificates.
    WITHHELD = "withheld"


class Resource(NamedTuple):
    """A path on the build machine that a shipped binary opens, and that users will not have."""

    kind: ResourceKind
    path: str
    #: The path with symlinks resolved.
    resolved: str
    opener: Binary
    #: For a path of the user's: the paths to try on their machine.
    places: tuple[str, ...] = ()
    #: For a withheld path: completes "PATH is ...".
    reason: str = ""


class ShipmentFile(NamedTuple):
    """One file of a `Shipment`."""

    #: Its path relative to the shipment, with a leading slash. It is empty if the shipment is a single file.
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
    #: The suffixes of the empty folders in it.
    empty_folders: tuple[str, ...] = ()
    #: Its path in the wheel, relative to the folder of vendored libraries.
    place: str = ""
    #: Maps each redirected path to the suffix of `place` at which its copy is. A path that starts with a dot
    #: is relative to the folder of vendored libraries.
    routes: Mapping[str, str] = MappingProxyType({})

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


class Resources(NamedTuple):
    """The files that ship for the binaries to open, and the paths that lead elsewhere."""

    #: The --include-data values that no earlier repair has applied.
    requests: Sequence[str] = ()
    #: The --exclude-data patterns.
    excluded: Sequence[str] = ()
    shipments: Sequence[Shipment] = ()
    #: Libraries that are vendored as if --include named them, each with its binary before any rewrite.
    siblings: Sequence[tuple[Resource, Binary]] = ()
    #: Maps each path of the user's, such as their certificates, to the paths to try on their machine.
    certificates: Mapping[str, Sequence[str]] = MappingProxyType({})
    #: Maps each name that a shipped binary may pass to dlopen to the key of the vendored library.
    opened_by_name: Mapping[str, str] = MappingProxyType({})
    #: The keys of the binaries whose calls must be redirected. None stands for all.
    openers: frozenset[str] | None = None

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

    def placeholders(self) -> list[str]:
        """List a file for each empty folder, under the folder of vendored libraries. Installers create no other."""
        return [f"{s.place}{folder}/{_PLACEHOLDER}" for s in self.shipments for folder in s.empty_folders]

    def recorded(self, graph: Graph) -> list[str]:
        """List the --include-data values to record in the wheel, so that a second repair skips them."""
        if not any(binary.path for binary in graph.shipped()) and not self.shipments:
            return []
        return sorted({*self.requests, *(shipment.path for shipment in self.shipments), *self.certificates})


def is_excluded(path: str, patterns: Sequence[str]) -> bool:
    """Tell whether --exclude-data matches the path, a folder above it, or the name of either."""
    while patterns and len(path) > 1:
        above, _, name = path.rpartition("/")
        if path in patterns or matches(path, patterns) or matches(name, patterns):
            return True
        path = above
    return False
