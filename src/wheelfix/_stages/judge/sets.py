"""Judge the sets of libraries of which some ship while others stay with the system."""

import re
from collections.abc import Iterator

from wheelfix._loader.graph import Binary, Graph, Kind
from wheelfix._model.findings import Finding, warning
from wheelfix._model.text import abbreviate
from wheelfix._platforms import tables
from wheelfix._platforms.libraries import is_hashed, unhashed
from wheelfix._platforms.sets import GLIB_EXTRAS, SETS
from wheelfix._platforms.symbols import symbol_releases

#: libtool names GLib 2.74.6's files libgio-2.0.so.0.7400.6.
_FILE_VERSION = re.compile(r"\.so\.0\.(\d{2,3})\d\d\.\d+$")


def original_name(binary: Binary) -> str:
    """Return the SONAME that a library had before any tool vendored it."""
    name = unhashed(binary.elf.soname or "")
    stem, suffix, version = name.partition(".so.")
    return stem + suffix + version.partition(".")[0]


def glib_release(binary: Binary) -> str | None:
    """Return the release of a GIO or GModule, as far as its file's name and its functions tell.

    They reach into GLib through a private table of functions, so their imports do not show all that they need.
    """
    name = original_name(binary)
    if name not in GLIB_EXTRAS:
        return None
    dates = symbol_releases(binary.elf.arch, name)
    releases = {dates[export.name] for export in binary.elf.symbols.exports() if export.name in dates}
    if match := _FILE_VERSION.search(binary.path or binary.label):
        releases.add(f"2.{match[1]}")
    return max(releases, key=tables.version_of, default=None)


def split_sets(graph: Graph) -> Iterator[Finding]:
    """Warn where a process would hold a private copy of a set's state beside the system's."""
    shipped = graph.shipped()
    edges = (edge for binary in shipped for edge in graph.edges[binary.key])
    system = {edge.library for edge in edges if edge.kind in (Kind.SYSTEM, Kind.EXCLUDED)}
    for library_set in SETS:
        if not (left := [name for name in library_set.members if name in system]):
            continue
        # A copy that keeps its name serves the system's members too, if it is loaded first.
        private = (binary for binary in shipped if binary.path or is_hashed(binary.elf.soname or ""))
        members = set(library_set.members).difference(GLIB_EXTRAS)
        if copies := [binary for binary in private if original_name(binary) in members]:
            yield warning(
                "split-library-set",
                f"the wheel has its own {abbreviate([copy.label for copy in copies])}, but takes {abbreviate(left)} "
                f"from the system; two copies of {library_set.name} in one process can crash it",
                file=copies[0].label,
                library=left[0],
                remedy=f"repair the wheel as it was built, with or without --vendor {library_set.members[0]}",
            )
