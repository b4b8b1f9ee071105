"""Recognise the libraries that verify their own file on a host in FIPS mode."""

import os
import posixpath

from wheelfix._elf.facts import Elf
from wheelfix._loader.graph import Binary
from wheelfix._runtime.paths import exists
from wheelfix._wheel.contents import Contents


def checks_its_own_file(elf: Elf) -> bool:
    """Tell whether this is an OpenSSL 1.x libcrypto with the FIPS patches of Red Hat or SUSE.

    Upstream's has FIPS_mode alone. A build with the FIPS Object Module checks its code in memory, which edits keep.
    """
    return (
        (elf.soname or "").startswith("libcrypto")
        and elf.symbols.defines("FIPS_selftest_failed")
        and not elf.symbols.defines("FIPS_incore_fingerprint")
    )


def checksum_file(binary: Binary, wheel: Contents) -> str | None:
    """Return the path of a library's FIPS checksum, on the build machine or in the wheel, if it has one."""
    if binary.place:
        folder = posixpath.dirname(binary.place.path)
        paths = (posixpath.join(folder, name) for name in _checksum_names(binary.place.name))
        return next((path for path in paths if binary.place._replace(path=path) in wheel.members), None)
    if binary.host_path is None:
        return None
    folder, name = os.path.split(binary.host_path)
    files = [os.path.join(folder, one) for one in _checksum_names(name)]
    # A container image may lack the file. The copy then fails its check all the same.
    return next(filter(exists, files), files[0] if checks_its_own_file(binary.elf) else None)


def _checksum_names(library: str) -> tuple[str, ...]:
    """Name the files in which OpenSSL, GnuTLS and libgcrypt, fipscheck, and NSS keep a library's checksum."""
    return f".{library}.hmac", f"fipscheck/{library}.hmac", library.removesuffix(".so") + ".chk"
