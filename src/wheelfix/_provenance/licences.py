"""Read the licence texts of a package."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from wheelfix._loader.host import Host
from wheelfix._provenance.copyleft import copyleft
from wheelfix._provenance.package import Package

_COMMON = "/usr/share/common-licenses"
_LARGEST_TEXT = 8 << 20


class LicenceTexts(NamedTuple):
    """A package's licence files, each as a file name and its content."""

    own: tuple[tuple[str, bytes], ...] = ()
    #: The system's common licences that those refer to in place of quoting them.
    common: tuple[tuple[str, bytes], ...] = ()
    #: The licence to mention, where it looks copyleft.
    copyleft: str | None = None


def read_licence_texts(package: Package, host: Host) -> LicenceTexts:
    """Read a package's licence files, and the common licences that they refer to."""
    own = tuple((os.path.basename(path), text) for path in package.texts if (text := _read(path)))
    referred = sorted({name for _, text in own for name in _references(text)})
    paths = (host.real(f"{_COMMON}/{name}") or host.real(f"{_COMMON}/{name.removesuffix('.0')}") for name in referred)
    common = tuple((os.path.basename(path), text) for path in paths if path and (text := _read(path)))
    return LicenceTexts(own, common, copyleft(package.licence, (text for _, text in own), package.other_licences))


def _references(text: bytes) -> Iterator[str]:
    """Yield the common licences that a Debian copyright file cites, some of them as {GPL-2,MPL-1.1}."""
    if b"common-licenses/" not in text:
        return
    for match in re.findall(rb"common-licenses/(\{[\w.,+-]+|[\w.+-]+)", text):
        for name in match.decode().lstrip("{").split(","):
            if name := name.strip(".+"):
                yield name
            if name in ("LGPL", "LGPL-3", "LGPL-3.0"):
                # Version 3 is only a list of permissions on top of the GPL.
                yield "GPL-3"


def _read(path: str) -> bytes:
    with suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_TEXT:
            with open(path, "rb", buffering=0) as file:
                return file.read()
    return b""
