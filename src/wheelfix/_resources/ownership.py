"""Whether a path is a library's own: where a package of the same source owns it, or it lies in a private prefix."""

import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

from wheelfix._loader.host import Host
from wheelfix._provenance.owners import PackageIndex
from wheelfix._provenance.privacy import Privacy, is_under

#: Many projects install into these.
_SHARED_PREFIXES = {"/", "/usr", "/usr/local", "/opt", "/opt/local", "/tmp", "/var", "/var/tmp", "/srv", "/mnt"}
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")
_LIBRARY_FOLDER = re.compile(r"(.*)/lib(?:32|64)?(?:/[^/]+){0,2}")
#: The standard folders of a prefix, which are nobody's own, and the programs and headers in them.
_STANDARD = re.compile(
    r"(/usr(/local)?)?(/(etc|share|share/misc|libexec|lib(32|64)?(/[^/]+-linux-[^/]+)?)|/(s?bin|include|src)(/.*)?)?"
)
_BUILD_FOLDERS = {"source", "build", "test", "tests", "doc", "docs", "man", "tmp", "log", "logs", "cache"}
_BUILD_FILES = (".git", "CMakeLists.txt", "CMakeCache.txt", "Makefile", "meson.build", "pyproject.toml", "setup.py")
_SOURCE_SUFFIXES = {
    *("c", "cc", "cpp", "cxx", "h", "hh", "hpp", "hxx", "inc", "inl", "tcc", "cu", "cuh"),
    *("rs", "go", "f", "f90", "f95", "pyx", "pxd", "y", "l", "s"),
}


class Location(NamedTuple):
    """Where a library lies on the host, with symlinks resolved."""

    file: str
    folder: str
    prefix: str
    #: False where other projects install into the prefix too.
    is_private: bool


def location_of(real: str, host: Host, privacy: Privacy) -> Location:
    file = real[len(host.root) :]
    folder = posixpath.dirname(file)
    match = _LIBRARY_FOLDER.fullmatch(folder)
    prefix = (match[1] or "/usr") if match else folder
    is_shared = prefix in _SHARED_PREFIXES or privacy.is_home(prefix)
    is_shared = is_shared or any(host.real(f"{prefix}/{marker}") for marker in _ENVIRONMENT_MARKERS)
    return Location(file, folder, prefix, not is_shared)


def is_standard_folder(path: str, library: Location | None) -> bool:
    """Whether the path is only part of a prefix's layout, as /usr/share and the library's own folder are."""
    if _STANDARD.fullmatch(path) or path in _SHARED_PREFIXES:
        return True
    if library is None:
        return False
    return is_under(library.folder, path) or (
        is_under(path, library.prefix) and _STANDARD.fullmatch(path[len(library.prefix) :]) is not None
    )


def is_source(name: str) -> bool:
    """Assertions and logging leave the paths of source files in a library."""
    return posixpath.splitext(name)[1][1:].lower() in _SOURCE_SUFFIXES


def _project(name: str) -> str:
    """Return what libfoo.so.1, libfoo_avx2.so and foo-1.2 have in common."""
    return re.split(r"[-_.]", name.lower().removeprefix("lib"))[0].rstrip("0123456789")


class Ownership:
    def __init__(self, host: Host, packages: PackageIndex) -> None:
        self._host, self._packages = host, packages

    def is_own(self, library: Location, path: str, sample: Sequence[str]) -> bool:
        """Judge a resolved path by where it lies, and by who owns `sample`, which are some of the files at it."""
        if all(map(is_source, sample)):
            return False
        files = [self._host.root + file for file in (library.file, *sample)]
        packages = self._packages.installed_by(files)
        source, *of_sample = (package and package.source for package in map(packages.get, files))
        if source:
            return 2 * of_sample.count(source) >= len(of_sample)
        if any(of_sample) or not is_under(path, library.prefix):
            return False
        parts = path[len(library.prefix) :].strip("/").split("/")
        if not library.is_private:
            project = _project(posixpath.basename(library.file))
            return bool(project) and project in map(_project, parts)
        is_of_the_build = any(self._host.real(f"{path}/{name}") for name in _BUILD_FILES)
        return parts[0] not in _BUILD_FOLDERS and not is_of_the_build
