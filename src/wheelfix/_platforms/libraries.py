"""Classify a library by its name: the C library, libpython, a driver, or a vendored copy with a hash."""

import re
from fnmatch import fnmatchcase
from functools import cache

from wheelfix._platforms.tables import rows

#: glibc's own libraries only work with the loader that they were built with.
#: The version counts: libutil.so and libutil.so.0 are someone's own libraries.
_GLIBC = frozenset({
    "libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1", "libresolv.so.2",
    "libanl.so.1", "libmvec.so.1", "libnsl.so.1", "libBrokenLocale.so.1", "libthread_db.so.1",
    "libc_malloc_debug.so.0", *(f"libnss_{name}.so.2" for name in ("compat", "db", "dns", "files", "hesiod")),
})  # fmt: skip
#: Every CPython on glibc has loaded these, so a module can use them without linking them.
WITH_PYTHON = ("libpthread.so.0", "libdl.so.2", "libutil.so.1", "libm.so.6", "libc.so.6")
_LIBPYTHON = re.compile(r"lib(?:python\d(?:\.\d+)?[a-z]*|pypy[\d.]*-c)\.so(?:\..+)?")
_HASH = re.compile(r"[-.][0-9a-f]{8,}(?=[-.])")


def is_glibc(name: str) -> bool:
    """Tell whether a library is part of glibc."""
    return name in _GLIBC or (name.startswith(("ld-linux", "ld64.so.", "ld.so.")) and name[-5:-1] == ".so.")


def is_musl(name: str) -> bool:
    """Tell whether a library is musl, under one of the names that distributions give it."""
    return name == "libc.so" or name.startswith(("libc.musl-", "ld-musl-"))


def is_libc(name: str) -> bool:
    """Tell whether a library is part of either C library."""
    return is_glibc(name) or is_musl(name)


def is_libc_stem(stem: str) -> bool:
    """Tell whether some version after this name, such as libm.so, makes it one of glibc's."""
    return any(is_glibc(f"{stem}.{version}") for version in range(7))


def is_libpython(name: str) -> bool:
    """Tell whether a library is an interpreter's own, or a vendored copy of that."""
    return bool(_LIBPYTHON.fullmatch(unhashed(name)))


def unhashed(name: str) -> str:
    """Return the name that a library had before wheelfix, auditwheel or PyTorch's tools vendored it."""
    return _HASH.sub("", name)


def is_hashed(name: str) -> bool:
    """Tell whether a name has the hash that vendoring adds."""
    return unhashed(name) != name


@cache
def _drivers() -> list[tuple[str, str, str]]:
    """Return each row with its literal start, which spares compiling thirty patterns on every run."""
    return [(re.split(r"[*?[]", pattern)[0], pattern, reason) for pattern, reason in rows("drivers")[1:]]


def driver_reason(name: str) -> str | None:
    """Say what kind of driver a library is, or return None where it is none."""
    for start, pattern, reason in _drivers():
        if name.startswith(start) and fnmatchcase(name, pattern):
            return reason
    return None
