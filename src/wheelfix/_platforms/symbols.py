"""What each system library exports, and the oldest tag that provides each symbol.

The tables under data/symbols/ come from scripts/system_symbols.py. Each is read when first needed.
"""

from collections.abc import Iterator, Mapping
from functools import cache

from wheelfix._platforms import tables
from wheelfix._platforms.libc import MUSL, Libc

#: The libraries that have no symbol versions and still gain symbols, with their columns in library-ceilings.tsv.
PROJECTS = {
    **{f"lib{part}-2.0.so.0": "GLib" for part in ("glib", "gobject", "gthread", "gio", "gmodule")},
    "libexpat.so.1": "expat",
    "libX11.so.6": "libX11",
    "libXext.so.6": "libXext",
}


def system_symbols(libc: Libc, arch: str, library: str) -> Mapping[str, int | None]:
    """Map every name that a known release of a system library exports to the oldest libc minor whose tag has it.

    0 means that every tag has the symbol, and None that no tag does. All symbols of a versioned library map to 0,
    since their versions are checked instead. Any library of libc gives all of libc's symbols. A library without a
    table gives an empty mapping.
    """
    return _minors(libc, arch, libc.name if libc.claims(library) else library)


@cache
def symbol_releases(arch: str, library: str) -> Mapping[str, str]:
    """Map each symbol that old releases of a library lack to the release that added it."""
    return {name: release for release, names in _rows(arch, library) if release != "-" for name in names.split()}


@cache
def first_providing(project: str, release: str) -> int | None:
    """Return the oldest glibc minor whose every distribution has this release of GLib, expat or an X library."""
    heading, *body = tables.rows("library-ceilings")
    column, wanted = heading.index(project), tables.version_of(release)
    for row in body:
        if wanted <= tables.version_of(row[column]):
            return int(row[0].rpartition("_")[2])
    return None


@cache
def _minors(libc: Libc, arch: str, library: str) -> dict[str, int | None]:
    minors: dict[str, int | None] = {}
    for release, names in _rows(arch, library):
        if release == "-":
            minor: int | None = 0
        elif library == MUSL.name:
            minor = tables.version_of(release)[1]
        else:
            minor = first_providing(PROJECTS[library], release)
        minors.update(dict.fromkeys(names.split(), minor))
    return minors


def _rows(arch: str, library: str) -> Iterator[tuple[str, str]]:
    # A library's name comes from a binary, so it must not lead out of the folder.
    stem = library.partition(".so")[0]
    if stem not in tables.symbol_tables():
        return
    for arches, release, names in tables.rows(f"symbols/{stem}")[1:]:
        if arches == "*" or arch in arches.split():
            yield release, names
