"""The modules of a wheel that a test without a command imports."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from wheelfix._elf.facts import Elf
from wheelfix._wheel.modules import is_extension
from wheelfix._wheel.places import Place

#: The program that imports one. A module that exits while it is imported has not been imported.
IMPORT = """
import sys
try:
    __import__(sys.argv[1])
except SystemExit as stop:
    sys.exit("%s exits with %r while it is imported" % (sys.argv[1], stop.code))
"""


class Modules(NamedTuple):
    top_level: list[str]
    #: Each extension module's file, by its dotted name.
    extensions: dict[str, Place]


def modules_of(members: Iterable[Place], binaries: Mapping[Place, Elf]) -> Modules:
    extensions = {
        name: place for place, elf in binaries.items() if is_extension(place, elf) and (name := _module_name(place))
    }
    sources = [_module_name(p) for p in members if p.in_site and p.name.partition(".")[2] in ("py", "pyc")]
    top_level = {name.partition(".")[0] for name in (*sources, *extensions) if name}
    return Modules(sorted(top_level), dict(sorted(extensions.items())))


def _module_name(place: Place) -> str | None:
    """None for a file that no import statement can name, such as one under NAME.libs."""
    *folders, filename = place.path.split("/")
    stem = filename.partition(".")[0]
    parts = folders if stem == "__init__" else [*folders, stem]
    return ".".join(parts) if parts and all(part.isidentifier() for part in parts) else None
