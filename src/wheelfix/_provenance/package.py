"""The record of a library's package, and what the readers of package databases share: purls and licence files."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote

from wheelfix._loader.host import Host
from wheelfix._runtime import paths as disk

#: Files with these suffixes are never taken for licence texts, whatever header they have.
SOURCE_SUFFIXES = (
    *(".py", ".pyc", ".c", ".cc", ".cpp", ".h", ".hpp", ".java", ".sh", ".bat", ".cmake", ".in"),
    *(".o", ".so", ".gz", ".json", ".spdx"),
)
_LICENCE_WORDS = ("licen", "copying", "copyright", "notice", "unlicense", "eula")
#: GCC's runtime libraries, from the headers of their sources. libquadmath comes from glibc, and has no exception.
_GCC_RUNTIME_LICENCES = {
    **dict.fromkeys(
        ("libatomic", "libgcc_s", "libgfortran", "libgomp", "libitm", "libstdc++"),
        "GPL-3.0-or-later WITH GCC-exception-3.1",
    ),
    "libquadmath": "LGPL-2.1-or-later",
}


class Package(NamedTuple):
    """The package that a library came from, whichever tool installed it."""

    name: str
    #: Both are None for a library that was built by hand.
    version: str | None = None
    purl: str | None = None
    #: The licence in the package's own words, which need not be SPDX.
    licence: str = ""
    #: The real paths of its licence files.
    texts: tuple[str, ...] = ()
    #: The licences of other parts of its source, where it cannot be told which parts the library is built from.
    other_licences: tuple[str, ...] = ()
    #: The name of its source package. A library's data is often in another package of the same source.
    source: str | None = None
    #: The folders inside the sysroot where it is installed or unpacked, innermost first. System packages have none.
    prefixes: tuple[str, ...] = ()


#: The retargeting shim is wheelfix's own code, and its licence asks that the notice go with it.
SHIM = Package("wheelfix-shim", texts=(os.path.join(os.path.dirname(__file__), "shim-licence.txt"),))
#: The library that --retarget links from the compiler's static libstdc++.
NONSHARED_LIBRARY = "libwheelfix-nonshared.so"
NONSHARED = Package(
    "libstdc++-nonshared",
    licence="GPL-3.0-or-later WITH GCC-exception-3.1",
    texts=(os.path.join(os.path.dirname(__file__), "nonshared-licence.txt"),),
)


def purl(kind: str, namespace: str, name: str, version: str, **qualifiers: str) -> str:
    """Build a package URL in its canonical form, leaving out empty parts."""
    path = "/".join(_quote(part) for part in (namespace, name) if part)
    query = "&".join(f"{key}={_quote(value)}" for key, value in sorted(qualifiers.items()) if value)
    return f"pkg:{kind}/{path}" + (f"@{_quote(version)}" if version else "") + (f"?{query}" if query else "")


def system_of(host: Host, usual_vendor: str) -> tuple[str, str]:
    """Return a purl's namespace and its `distro`, such as debian and debian-12."""
    text = (host.read("/etc/os-release") or host.read("/usr/lib/os-release")).decode("utf-8", "replace")
    fields = {key: value.strip("\"' ") for key, _, value in (line.partition("=") for line in text.splitlines())}
    vendor, release = fields.get("ID", "").lower(), fields.get("VERSION_ID")
    return vendor or usual_vendor, f"{vendor}-{release}" if vendor and release else ""


def is_file(host: Host, listed: str, real: str) -> bool:
    """Tell whether a database's path names this real file. With a merged /usr, it may say /lib for /usr/lib."""
    folder, _, name = listed.rpartition("/")
    return host.root + listed == real or f"{host.real(folder or '/')}/{name}" == real


def is_licence_name(name: str) -> bool:
    """Tell whether a file name looks like that of a licence text."""
    name = name.lower()
    is_named_so = name.startswith(_LICENCE_WORDS) or re.search(r"\.licen[sc]e$|^third.?party.?(notice|licen)", name)
    return bool(is_named_so) and not name.endswith(SOURCE_SUFFIXES)


def real_or_forbidden(host: Host, path: str) -> str | None:
    """Return a file's real path on disk, or None if it is absent.

    Unlike Host.real, this does not take "Permission denied" for absence: it returns the path as it is spelt, so that
    whoever reads the file reports it.
    """
    if real := host.real(path):
        return real
    if "\0" not in path:
        with disk.if_present("examine", host.root + path):
            try:
                os.stat(host.root + path, follow_symlinks=not host.root)
            except PermissionError:
                return host.root + path
    return None


def files(host: Host, paths: Iterable[str], depth: int = 4) -> tuple[str, ...]:
    """Return the real paths of the files at or under these paths, and of the folders that may not be listed."""
    found: list[str] = []
    for path in paths:
        if real := real_or_forbidden(host, path):
            names = _listing(real) if disk.is_dir(real) else None
            if names is None:
                found.append(real)
            elif depth:
                found += files(host, (f"{path}/{name}" for name in names), depth - 1)
    return tuple(dict.fromkeys(found))


def licences_in(host: Host, folder: str) -> tuple[str, ...]:
    """Return the real paths of the licence texts in a folder, or that of the folder if it may not be listed."""
    real = real_or_forbidden(host, folder)
    if real is None:
        return ()
    names = _listing(real)
    return (real,) if names is None else files(host, (f"{folder}/{name}" for name in names if is_licence_name(name)))


def with_runtime_licence(package: Package, library: str) -> Package:
    """Give a packaged GCC runtime its own licence. `library` is the file's name, which a repair may have hashed."""
    licence = _GCC_RUNTIME_LICENCES.get(re.split(r"[-.]", library)[0])
    # A wheel that bundles a runtime declares the licence of its own code. Otherwise, no GPL means another
    # library of the same name.
    is_gcc = package.purl and (package.purl.startswith("pkg:pypi/") or "GPL" in (package.licence or "GPL"))
    return package._replace(licence=licence, other_licences=()) if licence and is_gcc else package


def _quote(text: str) -> str:
    return quote(os.fsencode(text), safe=":")


def _listing(real: str) -> list[str] | None:
    """Return a folder's sorted names, or None if permission is denied."""
    with disk.if_present("list", real):
        try:
            return sorted(os.listdir(real))
        except PermissionError:
            return None
    return []
