"""Read run-time-paths.tsv, the exceptions to the general rule for which paths are a library's own.

A row applies to the libraries that match `libraries`, and for the paths in their strings that match `names`:

- `own`: the library opens `opens`, whichever package installs files there. `{}` is the path, and `{lib}` the
  library's folder.
- `plugins`: like `own`, but only if the folder contains plugins.
- `extras`: plugins that an administrator adds. The path leads to the places in `opens` on the user's machine, where
  `{libdir}` is each distribution's folder of libraries. `auto` ships the build machine's too.
- `user`: the user's settings or data, which lead to the places in `opens` likewise.
- `delegate`: the library opens paths that its callers give it.
- `sibling`: the library loads these libraries from its own folder with dlopen.
- `system`: the path, and everything under it, belongs to the user's system.
- `bundle`, `certificates`: a file or a folder of CA certificates, which may be the system's or private ones.
"""

import os
import posixpath
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from wheelfix._elf.arch import ARCHES
from wheelfix._model.options import matches
from wheelfix._platforms.tables import rows
from wheelfix._provenance.privacy import is_under
from wheelfix._resources.records import ResourceKind

#: Where distributions keep their CA certificates, in the order in which they are tried.
_DISTRIBUTION_CERTIFICATES = {
    "bundle": (
        "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Arch, Gentoo, Alpine
        "/etc/pki/tls/certs/ca-bundle.crt",  # RHEL, Amazon Linux
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  # Fedora
        "/etc/ssl/ca-bundle.pem",  # SUSE
        "/etc/ssl/cert.pem",
    ),
    "certificates": ("/etc/ssl/certs", "/etc/pki/tls/certs"),
}
#: Those, and the other paths at which some system or TLS library keeps the same certificates.
WELL_KNOWN_CERTIFICATES = {
    *_DISTRIBUTION_CERTIFICATES["bundle"],
    *_DISTRIBUTION_CERTIFICATES["certificates"],
    "/etc/ca-certificates/extracted/tls-ca-bundle.pem",
    "/etc/openssl/certs/ca-certificates.crt",
    "/etc/pki/tls/cacert.pem",
    "/etc/pki/tls/cert.pem",
    "/etc/ssl/certs/ca-bundle.crt",
    "/usr/lib/ssl/cert.pem",
    "/usr/lib/ssl/certs",
    "/usr/share/ssl/certs/ca-bundle.crt",
    "/var/lib/ca-certificates/ca-bundle.pem",
}
_OWN_TREATMENTS = {"own": ResourceKind.DATA, "plugins": ResourceKind.PLUGINS}
#: An extension module may contain any library's code, so these rows apply to it too.
_FOR_MODULES = {*_OWN_TREATMENTS, "extras"}


class _PathRow(NamedTuple):
    treatment: str
    libraries: list[str]
    names: list[str]
    opens: str


class Rules:
    """The rows that apply to one library."""

    def __init__(self, name: str, *, linked_statically: bool = False) -> None:
        """`linked_statically` says that the file may contain any library's code, as an extension module may."""
        stem = name.partition(".so")[0]
        self._rows = [
            row
            for row in _table()
            if matches(stem, row.libraries) or (linked_statically and row.treatment in _FOR_MODULES)
        ]
        self.opens_for_callers = any(row.treatment == "delegate" for row in self._rows)

    def _matches(self, treatment: str, text: str) -> bool:
        return any(row.treatment == treatment and matches(text, row.names) for row in self._rows)

    def certificates_for(self, path: str) -> tuple[str, ...]:
        """Return the paths to try on the user's machine in place of a certificate path. Any other path has none."""
        return next((places for kind, places in _DISTRIBUTION_CERTIFICATES.items() if self._matches(kind, path)), ())

    def users_places(self, path: str, arch: str) -> tuple[str, ...]:
        """Return the paths to try on the user's machine for their own settings or plugins. Any other path has none."""
        rows = (row for row in self._rows if row.treatment in ("user", "extras") and matches(path, row.names))
        places = [place for row in rows for place in row.opens.split()]
        folders = _library_folders(arch) if places else []
        return tuple(dict.fromkeys(place.replace("{libdir}", folder) for folder in folders for place in places))

    def holds_extras(self, path: str) -> bool:
        return self._matches("extras", path)

    def opened_through(self, path: str) -> dict[str, ResourceKind]:
        """Return the paths that the library derives from this string, and what it expects at each."""
        own = (row for row in self._rows if row.treatment in _OWN_TREATMENTS and matches(path, row.names))
        return {posixpath.normpath(row.opens.replace("{}", path)): _OWN_TREATMENTS[row.treatment] for row in own}

    def opened_beside(self, folder: str) -> Iterator[str]:
        """Yield the paths that no string shows, such as those that the library derives from its own location."""
        for row in self._rows:
            if row.treatment in _OWN_TREATMENTS and row.names == ["-"]:
                yield posixpath.normpath(row.opens.replace("{lib}", folder))

    def is_sibling(self, name: str) -> bool:
        return self._matches("sibling", name)

    def belongs_to_system(self, path: str, known_own: str) -> bool:
        """Tell whether the path or a parent belongs to the user's system. `known_own` and its parents never do."""
        while len(path) > 1 and not is_under(known_own, path):
            if self._matches("system", path):
                return True
            path = posixpath.dirname(path)
        return False


def tries_each_system(paths: Iterable[str]) -> bool:
    """Tell whether a binary names several distributions' CA bundles, and so finds the user's by itself."""
    return len(set(paths).intersection(_DISTRIBUTION_CERTIFICATES["bundle"])) > 2


def _library_folders(arch: str) -> list[str]:
    """List where Debian, RHEL and SUSE, and Arch and Alpine keep libraries. On RHEL, /usr/lib is for 32 bits."""
    return [f"/usr/lib/{ARCHES[arch].triplet}", *["/usr/lib64"] * (ARCHES[arch].bits == 64), "/usr/lib"]


@cache
def _table() -> list[_PathRow]:
    table = rows("run-time-paths", os.path.dirname(__file__))[1:]
    return [_PathRow(kind, libraries.split(), names.split(), opens) for kind, libraries, names, opens in table]
