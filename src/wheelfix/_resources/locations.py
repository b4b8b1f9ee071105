"""Where a library is installed, which folders lie near it, and which are merely the layout of its prefix."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from wheelfix._loader.host import Host
from wheelfix._provenance.privacy import Privacy, is_under
from wheelfix._runtime.paths import is_dir

#: Prefixes that many projects install into.
_SHARED_PREFIXES = {"/", "/usr", "/usr/local", "/opt", "/opt/local", "/tmp", "/var", "/var/tmp", "/srv", "/mnt"}
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")
#: The folders of a prefix that hold each project's own.
_BASES = ("lib", "lib64", "libexec", "share")
_LIBRARY_FOLDER = re.compile(r"(.*)/lib(?:32|64)?(?:/[^/]+){0,2}")
#: The standard folders of a prefix, which no one library owns, and everything under bin, include and src.
_STANDARD_FOLDER = re.compile(
    r"(/usr(/local)?)?(/(etc|share|share/misc|libexec|lib(32|64)?(/[^/]+-linux-[^/]+)?)|/(s?bin|include|src)(/.*)?)?"
)


class Location(NamedTuple):
    """Where a library is installed, inside the sysroot and with symlinks resolved."""

    file: str
    folder: str
    prefix: str
    #: False where other projects install into the prefix too.
    is_private: bool

    @property
    def is_in_system(self) -> bool:
        """Whether its prefix is one that every machine has, unlike a conda environment's or a build's."""
        return self.prefix in _SHARED_PREFIXES


class NearbyFolders:
    """Finds the folders that are installed near a library. Most libraries share their bases, so each is listed once."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._by_project = cache(self._list_by_project)

    def of(self, library: Location, source: str | None) -> Iterator[str]:
        """Yield the folders near a library. The system's prefix has too many, so there they must be named after it."""
        bases = [library.folder, *(posixpath.join(library.prefix, name) for name in _BASES)]
        bases += [] if library.is_in_system else [library.prefix]
        own_projects = _project_names(library, source)
        for base in dict.fromkeys(bases):
            names = self._by_project(base)
            projects = own_projects & names.keys() if library.is_in_system else names.keys()
            for name in sorted(name for project in projects for name in names[project]):
                if is_folder(self._host, folder := posixpath.join(base, name)) and not is_under(library.folder, folder):
                    yield folder

    def _list_by_project(self, base: str) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self._host.listing(base):
            if ".so" not in name and name not in _BASES:
                names[project_name(name)].append(name)
        return names


def is_folder(host: Host, path: str) -> bool:
    return is_dir(host.real(path) or os.devnull)


def location_of(real: str, host: Host, privacy: Privacy) -> Location:
    """Describe the library at this real path on disk."""
    file = real[len(host.root) :]
    folder = posixpath.dirname(file)
    match = _LIBRARY_FOLDER.fullmatch(folder)
    prefix = (match[1] or "/usr") if match else folder
    is_shared = prefix in _SHARED_PREFIXES or privacy.is_home(prefix)
    is_shared = is_shared or any(host.real(f"{prefix}/{marker}") for marker in _ENVIRONMENT_MARKERS)
    return Location(file, folder, prefix, not is_shared)


def is_standard_folder(path: str, library: Location | None) -> bool:
    """Tell whether a path is just part of a prefix's layout, such as /usr/share or the library's own folder."""
    if _STANDARD_FOLDER.fullmatch(path) or path in _SHARED_PREFIXES:
        return True
    if library is None:
        return False
    return is_under(library.folder, path) or (
        is_under(path, library.prefix) and _STANDARD_FOLDER.fullmatch(path[len(library.prefix) :]) is not None
    )


def is_named_after(name: str, library: Location, source: str | None) -> bool:
    """Tell whether a folder is named after the library or its source: qt5 after libQt5Core, or vips-modules."""
    return project_name(name) in _project_names(library, source)


def _project_names(library: Location, source: str | None) -> set[str]:
    """List what a library's project may be called: each start of the file's name or the source package's."""
    stem, source = posixpath.basename(library.file).lower().removeprefix("lib"), (source or "").removeprefix("lib")
    return {name[:length] for name in (stem, source) for length in range(2, len(name) + 1)}


def project_name(name: str) -> str:
    """Return what libfoo.so.1, libfoo_avx2.so and foo-1.2 have in common."""
    return re.split(r"[-_.]", name.lower().removeprefix("lib"))[0].rstrip("0123456789")
