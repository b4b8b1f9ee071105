"""Choose the vendored libraries that defer to the user's own, and serve only where the user has none.

Such a copy names its old SONAME in DT_AUXILIARY. glibc loads that library if it exists, and searches it before the
copy. Symbol versions are still checked against the copy alone, so the user's library puts no condition on the tag.
"""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from wheelfix._elf.arch import ARCHES
from wheelfix._elf.stub import alias_library
from wheelfix._loader.graph import Binary, Graph
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, note
from wheelfix._model.options import Options, matches
from wheelfix._model.text import abbreviate
from wheelfix._platforms.libc import GLIBC
from wheelfix._platforms.libraries import defers_to_system, hazards_of, is_hashed, machine_library_set
from wheelfix._platforms.tables import system_libraries
from wheelfix._stages.plan.naming import kept_names
from wheelfix._wheel.places import Place


class Deferrals(NamedTuple):
    """The copies that defer to the user's libraries."""

    keys: frozenset[str] = frozenset()
    #: The keys of those that their dependents load through an alias. libpulse needs libpulsecommon-16.1.so, and the
    #: user's libpulse another release's, with the same symbols. The alias puts ours after theirs in the search order.
    behind_alias: frozenset[str] = frozenset()


def choose_deferrals(graph: Graph, options: Options) -> tuple[Deferrals, list[Finding]]:
    """Choose the libraries that reach the machine or that an outside library loads too, and what only they need."""
    dependents: defaultdict[str, set[str]] = defaultdict(set)
    loaded_by = {}
    for binary in graph.shipped():
        for edge in graph.edges[binary.key]:
            if edge.target:
                dependents[edge.target].add(binary.key)
                if edge.step and edge.step.also_loaded_by:
                    loaded_by[edge.target] = edge.step.also_loaded_by
    candidates = _candidates(graph, options)
    reasons = {key: "it reaches the machine" for key, soname in candidates.items() if defers_to_system(soname)}
    reasons = {key: f"{name} loads it too" for key, name in loaded_by.items() if key in candidates} | reasons
    chosen = [key for key in candidates if key in reasons]
    if graph.libc is not GLIBC:
        return Deferrals(), list(_musl_note([graph.binaries[key].label for key in chosen]))

    # The user's library loads its own dependencies, and would otherwise bind to our copies of them.
    private = {key for key in graph.reach(chosen) if key in candidates and not _is_cxx(graph.binaries[key])}
    private -= reasons.keys()
    while shared := {key for key in private if not dependents[key] <= private | reasons.keys()}:
        private -= shared
    # An alias defines no versions, so it cannot stand for a library that does.
    unversioned = (key for key in private if not graph.binaries[key].elf.symbols.defined_versions)
    behind_alias = frozenset(key for key in unversioned if candidates[key].endswith(".so"))
    return Deferrals(frozenset({*chosen, *private}), behind_alias), list(_note(graph, chosen, reasons, private))


def alias_of(home: Place) -> Place:
    """Return the place of the alias that loads the library at `home`."""
    stem, suffix, version = home.name.partition(".so")
    return Place(home.scheme, posixpath.join(posixpath.dirname(home.path), f"{stem}-a{suffix}{version}"))


def add_aliases(
    graph: Graph, homes: Mapping[tuple[str, str], Place], deferrals: Deferrals, opened: Collection[str]
) -> tuple[dict[tuple[str, str], Place], dict[Place, bytes]]:
    """Return `homes` with an alias in place of each copy that needs one, and the contents of those aliases.

    `opened` holds the libraries that code may pass to dlopen. glibc 2.17 crashes where it is given a filter
    itself, but not where that is a dependency.
    """
    keys = deferrals.behind_alias | deferrals.keys.intersection(opened)
    aliases = {(key, tree): alias_of(home) for (key, tree), home in homes.items() if key in keys}
    files = {alias: alias_library(ARCHES[graph.arch], alias.name, homes[at].name) for at, alias in aliases.items()}
    return {**homes, **aliases}, files


def _candidates(graph: Graph, options: Options) -> dict[str, str]:
    """Map the key of each copy that is able to defer to its SONAME, nearest first."""
    # A copy that keeps its name would find itself. A plugin is opened by its path, where no alias can stand.
    fixed = {*kept_names(graph, options.keep_name), *graph.plugins}
    copies = [binary for binary in graph.shipped() if binary.host_path and not binary.elf.is_program]
    sonames = {binary.key: binary.elf.soname or "" for binary in copies}
    # The libraries of a set share their state, so --vendor of one of them means all.
    forced = [
        pattern for name in sonames.values() if matches(name, options.vendor) for pattern in machine_library_set(name)
    ]
    return {
        key: soname
        for key, soname in sonames.items()
        if key not in fixed and _may_defer(soname) and not matches(soname, (*options.vendor, *forced))
    }


def _may_defer(soname: str) -> bool:
    # A system library is vendored because the user's is too old or absent, and an old OpenMP runtime lacks too much.
    is_ours = soname in system_libraries() or "openmp" in hazards_of(soname)
    return ".so" in soname and "/" not in soname and not is_hashed(soname) and not is_ours


def _is_cxx(binary: Binary) -> bool:
    """Both libraries' constructors run, so an exported C++ object would be constructed and destroyed twice."""
    return any(entry.name.startswith(("libstdc++", "libc++")) for entry in binary.elf.needed)


def _note(graph: Graph, chosen: list[str], reasons: Mapping[str, str], private: set[str]) -> Iterator[Finding]:
    if labels := [graph.binaries[key].label for key in chosen]:
        others = sorted(graph.binaries[key].label for key in private)
        details = [f"{label}: {reasons[key]}" for key, label in zip(chosen, labels, strict=True)]
        yield note(
            Code.DEFERS_TO_SYSTEM,
            f"users get their own {abbreviate(labels)} where they have one, and otherwise the copy",
            library=labels[0],
            details=(*details, *([f"{', '.join(others)}: only those need them"] if others else [])),
        )


def _musl_note(labels: list[str]) -> Iterator[Finding]:
    if labels:
        yield note(
            Code.DEFERS_TO_SYSTEM,
            f"musl cannot prefer the user's own library, so the copy of {abbreviate(labels)} always serves",
            library=labels[0],
            remedy=f"to require the user's, pass --exclude {labels[0]}",
        )
