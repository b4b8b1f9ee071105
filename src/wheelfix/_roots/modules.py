"""List the modules of a wheel, and import one of them for a test."""

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from wheelfix._elf.facts import Elf
from wheelfix._model.errors import doing
from wheelfix._platforms.pythons import Suffix, split_suffix
from wheelfix._runtime.paths import is_file
from wheelfix._wheel.contents import is_extension
from wheelfix._wheel.installable import read_entry_points
from wheelfix._wheel.places import Place
from wheelfix._wheel.wheel import Wheel

#: What IMPORT prints once it has imported. Status 0 is no proof, since a library may call exit(0) as it loads.
IMPORTED = "[wheelfix: imported]\n"
#: The program that imports a module, given its name and, for an extension module, its file.
IMPORT = f"""
import os, sys
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader
name, *files = sys.argv[1:]
report = os.dup(1)
# A .py file of the same name would hide that the binary is never loaded.
binaries = []
for folder, filename in map(os.path.split, files):
    stem = os.path.join(folder, filename.partition(".")[0])
    binaries = [stem + suffix for suffix in EXTENSION_SUFFIXES if os.path.exists(stem + suffix)]
    if not binaries:
        sys.exit("this Python passes over %s: its suffixes are %s" % (filename, ", ".join(EXTENSION_SUFFIXES)))
loaded = []
def exec_module(loader, module, original=ExtensionFileLoader.exec_module):
    original(loader, module)
    loaded.append(os.path.realpath(loader.path))
if binaries:
    ExtensionFileLoader.exec_module = exec_module
try:
    __import__(name)
except SystemExit as stop:
    sys.exit("%s exits with %r while it is imported" % (name, stop.code))
# So would a fallback that the package has put in sys.modules.
if binaries and binaries[0] not in (*loaded, getattr(sys.modules.get(name), "__file__", None)):
    from importlib.util import module_from_spec, spec_from_file_location
    spec = spec_from_file_location(name, binaries[0])
    spec.loader.exec_module(module_from_spec(spec))
os.write(report, {IMPORTED.encode()!r})
"""
_MODULE_CONSTRUCTORS = {"PyModule_Create2", "PyModuleDef_Init"}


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
    places = [place for place, elf in binaries.items() if is_extension(place, elf) or _is_meant_as_module(place, elf)]
    extensions = {name: place for place in places if (name := _module_name(place, folders))}
    places += [place for place in members if place.in_site_packages and place.name.partition(".")[2] in ("py", "pyc")]
    names = {place: name for place in places if (name := _module_name(place, folders))}
    # A file outside any package is often a script or a sample, so it counts only if there are no other modules.
    regular = {name for place, name in names.items() if "." not in name or place.name.startswith("__init__.")}
    regular = regular or set(extensions) or set(names.values())
    outermost = [name for name in regular if regular.isdisjoint(parents(name))]
    top_level = {name.partition(".")[0] for name in names.values()}
    return Modules(sorted(top_level), sorted(outermost), dict(sorted(extensions.items())))


def promised_modules(wheel: Wheel, project: Path) -> list[str]:
    """Return the project's top-level modules that the wheel's name or metadata claims. None is a test's helper."""
    names = {main_module(wheel), *(wheel.read_metadata("top_level.txt") or b"").decode(errors="replace").split()}
    groups = read_entry_points(wheel).values()
    names |= {re.split(r"\W", value)[0] for group in groups for value in group.values()}
    forms = ("{}.py", "{}/__init__.py", "src/{}.py", "src/{}/__init__.py")
    return sorted(
        name for name in names if name.isidentifier() and any(is_file(project / f.format(name)) for f in forms)
    )


def main_module(wheel: Wheel) -> str:
    """Return the module name that the distribution's name suggests. The wheel need not have one."""
    return canonicalize_name(wheel.name.distribution).replace("-", "_")


def parents(name: str) -> list[str]:
    """Return the packages that importing this module imports first."""
    parts = name.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts))]


def _is_meant_as_module(place: Place, elf: Elf) -> bool:
    """Tell whether a file is named as a module and creates one, though its init function may be hidden or misnamed."""
    _, suffix = split_suffix(place.name) or ("", Suffix())
    if not (place.in_site_packages and (suffix.python or suffix.stable_abi)):
        return False
    return any(symbol.name in _MODULE_CONSTRUCTORS for symbol in elf.symbols.imports)


def _module_name(place: Place, folders: Sequence[str]) -> str | None:
    """Return a file's dotted name, or None if no import statement can name it, as under NAME.libs."""
    path = min((place.path.removeprefix(f"{folder}/") for folder in folders), key=len, default=place.path)
    *packages, filename = path.split("/")
    stem = filename.partition(".")[0]
    parts = packages if stem == "__init__" else [*packages, stem]
    return ".".join(parts) if parts and all(part.isidentifier() for part in parts) else None
