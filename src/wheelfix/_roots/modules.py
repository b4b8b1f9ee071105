"""List the modules of a wheel, and import one of them for a test."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wheelfix._elf.facts import Elf
from wheelfix._model.errors import doing
from wheelfix._wheel.contents import is_extension
from wheelfix._wheel.places import Place
from wheelfix._wheel.wheel import Wheel

#: What IMPORT prints once it has imported. Status 0 is no proof, since a library may call exit(0) as it loads.
IMPORTED = "[wheelfix: imported]\n"
#: The program that imports a module, given its name and, for an extension module, its file.
IMPORT = f"""
import os, sys
from importlib.machinery import EXTENSION_SUFFIXES
name, *files = sys.argv[1:]
report = os.dup(1)
# A .py file of the same name would hide that the binary is never loaded.
binaries = []
for folder, filename in map(os.path.split, files):
    stem = os.path.join(folder, filename.partition(".")[0])
    binaries = [stem + suffix for suffix in EXTENSION_SUFFIXES if os.path.exists(stem + suffix)]
    if not binaries:
        sys.exit("this Python passes over %s: its suffixes are %s" % (filename, ", ".join(EXTENSION_SUFFIXES)))
try:
    __import__(name)
except SystemExit as stop:
    sys.exit("%s exits with %r while it is imported" % (name, stop.code))
# So would a fallback that the package has put in sys.modules.
if binaries and getattr(sys.modules.get(name), "__file__", None) != binaries[0]:
    import ctypes
    ctypes.CDLL(binaries[0])
os.write(report, {IMPORTED.encode()!r})
"""


class Modules(NamedTuple):
    """A wheel's modules, by their dotted names."""

    top_level: list[str]
    #: As `top_level`, but a namespace package, whose import runs nothing, is replaced by the packages in it.
    outermost: list[str]
    extensions: dict[str, Place]


def path_entries(wheel: Wheel) -> list[str]:
    """Return the folders that the wheel's .pth files add to sys.path, relative to site-packages."""
    lines = []
    for place, member in wheel.members.items():
        if place.in_site_packages and place.path == place.name and place.name.endswith(".pth"):
            with doing("read", wheel.path):
                lines += Path(wheel.extract(member)).read_text(encoding="utf-8-sig", errors="replace").splitlines()
    return [posixpath.normpath(line.rstrip()) for line in lines if not line.startswith(("#", "import ", "import\t"))]


def modules_of(members: Iterable[Place], binaries: Mapping[Place, Elf], folders: Sequence[str] = ()) -> Modules:
    """Name the modules as they are imported from site-packages or, if they lie in one of `folders`, from there."""
    places = [place for place, elf in binaries.items() if is_extension(place, elf)]
    extensions = {name: place for place in places if (name := _module_name(place, folders))}
    places += [place for place in members if place.in_site_packages and place.name.partition(".")[2] in ("py", "pyc")]
    names = {place: name for place in places if (name := _module_name(place, folders))}
    # A file outside any package is often a script or a sample, so it counts only if there are no other modules.
    regular = {name for place, name in names.items() if "." not in name or place.name.startswith("__init__.")}
    regular = regular or set(extensions) or set(names.values())
    outermost = [name for name in regular if regular.isdisjoint(parents(name))]
    top_level = {name.partition(".")[0] for name in names.values()}
    return Modules(sorted(top_level), sorted(outermost), dict(sorted(extensions.items())))


def parents(name: str) -> list[str]:
    """Return the packages that importing this module imports first."""
    parts = name.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts))]


def _module_name(place: Place, folders: Sequence[str]) -> str | None:
    """Return a file's dotted name, or None if no import statement can name it, as under NAME.libs."""
    path = min((place.path.removeprefix(f"{folder}/") for folder in folders), key=len, default=place.path)
    *packages, filename = path.split("/")
    stem = filename.partition(".")[0]
    parts = packages if stem == "__init__" else [*packages, stem]
    return ".".join(parts) if parts and all(part.isidentifier() for part in parts) else None
