"""Where a library is installed, and which folders are merely the layout of its prefix."""

import posixpath
import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from wheelfix._loader.host import Host
from wheelfix._provenance.privacy import Privacy, is_under

#: Prefixes that many projects install into.
_SHARED_PREFIXES = {"/", "/usr", "/usr/local", "/opt", "/opt/local", "/tmp", "/var", "/var/tmp", "/srv", "/mnt"}
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")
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
    return bool(named_after([name], library, source))


def named_after(names: Sequence[str], library: Location, source: str | None) -> list[str]:
    """Select the names for which `is_named_after` holds."""
    stem, source = posixpath.basename(library.file).lower().removeprefix("lib"), (source or "").removeprefix("lib")
    projects = zip(names, map(project_name, names), strict=True)
    return [name for name, start in projects if len(start) > 1 and (stem.startswith(start) or source.startswith(start))]


# Each library is compared with the same thousand names of /usr/lib and /usr/share.
@cache
def project_name(name: str) -> str:
    """Return what libfoo.so.1, libfoo_avx2.so and foo-1.2 have in common."""
    return re.split(r"[-_.]", name.lower().removeprefix("lib"))[0].rstrip("0123456789")
