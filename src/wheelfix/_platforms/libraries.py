"""Classify a library by its name: part of libc, libpython, a driver, the user's, risky to vendor, or a copy."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from wheelfix._model.options import matches
from wheelfix._platforms.tables import rows

#: glibc's own libraries only work with the loader that they were built with.
#: The version counts: libutil.so and libutil.so.0 are someone's own libraries.
_GLIBC = frozenset({
    "libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1", "libresolv.so.2",
    "libanl.so.1", "libmvec.so.1", "libnsl.so.1", "libBrokenLocale.so.1", "libthread_db.so.1",
    "libc_malloc_debug.so.0", *(f"libnss_{name}.so.2" for name in ("compat", "db", "dns", "files", "hesiod")),
})  # fmt: skip
#: glibc's first symbol version, on each architecture whose version tables can be edited. On a port that came later
#: than x86_64, every older symbol carries the port's first version.
FIRST_VERSION = {"x86_64": "GLIBC_2.2.5", "aarch64": "GLIBC_2.17"}
#: Every CPython on glibc has loaded these, so a module can use them without linking them.
LOADED_BY_PYTHON = ("libpthread.so.0", "libdl.so.2", "libutil.so.1", "libm.so.6", "libc.so.6")
_LIBPYTHON = re.compile(r"lib(?:python\d(?:\.\d+)?[a-z]*|pypy[\d.]*-c)\.so(?:\..+)?")
_HASH = re.compile(r"[-.][0-9a-f]{8,}(?=[-.])")


class LibrarySet(NamedTuple):
    """Libraries that must be vendored together or not at all. Hints name the first member."""

    name: str
    members: tuple[str, ...]


#: These share one dispatch table, which the installed driver fills. manylinux allows only libGL; the rest follow it.
GLVND = LibrarySet(
    "libglvnd",
    (
        "libGL.so.1",
        "libGLX.so.0",
        "libEGL.so.1",
        "libOpenGL.so.0",
        "libGLESv1_CM.so.1",
        "libGLESv2.so.2",
        "libGLdispatch.so.0",
    ),
)
#: manylinux allows the first three. GIO and GModule may be vendored alone, and then need a GLib at least as new.
GLIB = LibrarySet("GLib", tuple(f"lib{part}-2.0.so.0" for part in ("glib", "gobject", "gthread", "gio", "gmodule")))
GLIB_EXTRAS = GLIB.members[3:]
SETS = (GLVND, GLIB)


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
    """Tell whether this is the unversioned name of one of glibc's libraries, such as libm.so."""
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


def is_copy_of(name: str, original: str) -> bool:
    """Tell whether a name is the one that vendoring gives to a copy of this library."""
    return name != original and unhashed(name) == original


def driver_reason(name: str) -> str | None:
    """Return the kind of driver that a library is, or None if it is no driver."""
    return next((reason for pattern, reason in rows("drivers")[1:] if matches(name, [pattern])), None)


def defers_to_system(soname: str) -> bool:
    """Tell whether a library's job is to reach the machine, so that a vendored copy yields to the user's own."""
    return bool(machine_library_set(soname))


def machine_library_set(soname: str) -> list[str]:
    """Return the patterns of the libraries that reach the same part of the machine as this one, if it does."""
    sets = (patterns.split() for _, patterns in rows("machine-libraries")[1:])
    return next((patterns for patterns in sets if matches(soname, patterns)), [])


def is_vendored_on_request(name: str, patterns: Sequence[str]) -> bool:
    """Tell whether --vendor asks for this library, or for another of its set."""
    if not patterns:
        return False
    # GIO and GModule are vendored in any case, so naming one says nothing about the rest.
    members = next((one.members for one in SETS if name in one.members), ())
    return matches(name, patterns) or any(matches(other, patterns) for other in members if other not in GLIB_EXTRAS)


def is_meant_to_be_shared(name: str) -> bool:
    """Tell whether a library is one that a process should hold once, or whose functions tools and drivers replace."""
    stem = unhashed(name).partition(".so")[0]
    is_listed = any(matches(stem, patterns.split()) for _, patterns in rows("public-libraries")[1:])
    return is_listed or unhashed(name) in GLVND.members or bool(hazards_of(name) & {"openmp", "cluster", "java"})


def hazards_of(name: str) -> set[str]:
    """Return the risks of vendoring this library, as the kinds that hazards.tsv gives it."""
    table, prefixes = _hazards()
    stem = unhashed(name).partition(".so")[0]
    if stem not in table and stem.startswith(prefixes):
        stem = next(start for start in prefixes if stem.startswith(start)) + "*"
    return table.get(stem, set())


@cache
def _hazards() -> tuple[dict[str, set[str]], tuple[str, ...]]:
    """Return the kinds of hazard by pattern, and the prefixes of the patterns that end in a star."""
    table: dict[str, set[str]] = {}
    for kind, patterns in rows("hazards")[1:]:
        for pattern in patterns.split():
            table.setdefault(pattern, set()).add(kind)
    return table, tuple(pattern[:-1] for pattern in table if pattern.endswith("*"))
