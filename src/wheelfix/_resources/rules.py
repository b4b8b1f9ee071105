"""The table that corrects the rule of ownership: _resources/run-time-paths.tsv.

A row holds for the libraries that match `libraries`, and for the paths in their strings that match `names`:

- `own`: the library opens `opens`, whichever package fills it. `{}` is the path, and `{lib}` the library's folder.
- `plugins`: the same, where the folder holds any.
- `sibling`: the library opens these files of its own folder by name.
- `system`: the path, and all under it, describes the user's system.
- `bundle`, `certificates`: a file or a folder of CA certificates, which may be the system's or private ones.
"""

import os
import posixpath
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from wheelfix._platforms.tables import rows
from wheelfix._provenance.privacy import is_under
from wheelfix._resources.records import ResourceKind

#: Where distributions keep their CA certificates, in the order in which they are tried.
USERS_CERTIFICATES = {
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
    *USERS_CERTIFICATES["bundle"],
    *USERS_CERTIFICATES["certificates"],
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
_OWN = {"own": ResourceKind.DATA, "plugins": ResourceKind.PLUGINS}


class _Globs:
    """Shell-style patterns. Compiling them all would take longer than a small repair, and few need it."""

    def __init__(self, text: str) -> None:
        patterns = text.split()
        plain = [pattern for pattern in patterns if "*" not in pattern.strip("*")]
        self._whole = {pattern for pattern in plain if "*" not in pattern}
        self._starts = tuple(pattern[:-1] for pattern in plain if pattern[0] != "*" == pattern[-1])
        self._ends = tuple(pattern[1:] for pattern in plain if pattern[0] == "*" and pattern.count("*") == 1)
        #: Each of the others, after a part that every match holds.
        self._others = [(max(p.split("*"), key=len), p) for p in patterns if p.count("*") > 1 or p not in plain]

    def match(self, text: str) -> bool:
        if text in self._whole or text.startswith(self._starts) or text.endswith(self._ends):
            return True
        return any(part in text and fnmatchcase(text, pattern) for part, pattern in self._others)


class _PathRow(NamedTuple):
    treatment: str
    libraries: _Globs
    names: _Globs
    opens: str


@cache
def _table() -> list[_PathRow]:
    table = rows("run-time-paths", os.path.dirname(__file__))[1:]
    return [_PathRow(kind, _Globs(libraries), _Globs(names), opens) for kind, libraries, names, opens in table]


class Rules:
    """What the table says of one library."""

    def __init__(self, name: str, *, linked_statically: bool = False) -> None:
        """With `linked_statically`, the file may hold any library's code, as an extension module does."""
        stem = name.partition(".so")[0]
        self._rows = [
            row for row in _table() if row.libraries.match(stem) or (linked_statically and row.treatment in _OWN)
        ]

    def _has(self, treatment: str, text: str) -> bool:
        return any(row.treatment == treatment and row.names.match(text) for row in self._rows)

    def certificates_for(self, path: str) -> tuple[str, ...]:
        """Return the places on a user's machine that stand for a certificate path, or none for any other path."""
        return next((places for kind, places in USERS_CERTIFICATES.items() if self._has(kind, path)), ())

    def opened_through(self, path: str) -> dict[str, ResourceKind]:
        """Return the library's own paths that this string stands for."""
        own = (row for row in self._rows if row.treatment in _OWN and row.names.match(path))
        return {posixpath.normpath(row.opens.replace("{}", path)): _OWN[row.treatment] for row in own}

    def opened_beside(self, folder: str) -> Iterator[str]:
        """Yield the library's own paths that it makes from its folder, so that no string shows them."""
        for row in self._rows:
            if "{lib}" in row.opens:
                yield posixpath.normpath(row.opens.replace("{lib}", folder))

    def is_sibling(self, name: str) -> bool:
        return self._has("sibling", name)

    def is_systems(self, path: str, known_own: str) -> bool:
        """Tell whether the path, or a folder above it, belongs to the user's system. Those above `known_own` do not."""
        while len(path) > 1 and not is_under(known_own, path):
            if self._has("system", path):
                return True
            path = posixpath.dirname(path)
        return False


def tries_each_system(paths: Iterable[str]) -> bool:
    """Tell whether a binary that names these paths looks for the user's certificates by itself."""
    return len(set(paths).intersection(USERS_CERTIFICATES["bundle"])) > 2
