"""Find the files that hold a cryptographic library's own checksum, which it verifies in FIPS mode."""

import os
import posixpath

from wheelfix._loader.graph import Binary
from wheelfix._runtime.paths import exists
from wheelfix._wheel.contents import Contents


def checksum_file(binary: Binary, wheel: Contents) -> str | None:
    """Return the path of a library's checksum, on the host or in the wheel, if it has one."""
    if binary.place:
        folder = posixpath.dirname(binary.place.path)
        paths = (posixpath.join(folder, name) for name in _names(binary.place.name))
        return next((path for path in paths if binary.place._replace(path=path) in wheel.members), None)
    if binary.host_path is None:
        return None
    folder, name = os.path.split(binary.host_path)
    return next(filter(exists, (os.path.join(folder, one) for one in _names(name))), None)


def _names(library: str) -> tuple[str, ...]:
    """Name the files in which OpenSSL, GnuTLS and libgcrypt, fipscheck, and NSS keep a library's checksum."""
    return f".{library}.hmac", f"fipscheck/{library}.hmac", library.removesuffix(".so") + ".chk"
