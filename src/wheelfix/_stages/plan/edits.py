"""Plan each binary's ELF edit (SONAME, DT_NEEDED entries, RPATH, interpreter), and refuse those that are unsafe."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from wheelfix._elf.arch import ARCHES
from wheelfix._elf.edit import NO_EDIT, Edit
from wheelfix._elf.strippable import StripLevel, payload_not_stripped
from wheelfix._elf.stub import alias_library
from wheelfix._loader.graph import Binary, Edge, Graph, LibrarySource, Rewrite
from wheelfix._loader.installed import InstalledTree, folders_in_every_layout
from wheelfix._loader.search import after_origin, is_expandable
from wheelfix._loader.steps import SearchRule, Step
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error, warning
from wheelfix._model.options import Options, matches
from wheelfix._model.text import abbreviate
from wheelfix._stages.plan.deferral import Deferrals, alias_of
from wheelfix._stages.plan.placement import edges_of
from wheelfix._stages.resolve.policy import unmatched_pattern
from wheelfix._wheel.places import Place

_NOT_SHIPPED = (LibrarySource.SYSTEM, LibrarySource.EXCLUDED, LibrarySource.DRIVER)
_SHADOWING_REMEDY = "rename one of them, or move it to a folder of its own"
#: Where dependents load each library from, by the library's key and the dependent's tree (`Place.tree`).
LibraryPlaces = Mapping[tuple[str, str], Place]


class PlacedBinary(NamedTuple):
    """A binary at its place in the output."""

    binary: Binary
    place: Place
    #: True for a copy under NAME.libs, false for the wheel's own file.
    vendored: bool
    edit: Edit = NO_EDIT
    #: False for a plugin that no DT_NEEDED entry names, so that its SONAME does not matter.
    is_linked: bool = True

    @property
    def changes(self) -> bool:
        """Whether the file's bytes differ from the original's."""
        return self.edit != NO_EDIT or self.binary.staged is not None


def plan_edits(
    graph: Graph,
    files: Sequence[PlacedBinary],
    homes: LibraryPlaces,
    installed: InstalledTree[Place],
    pythons: Sequence[str],
    deferrals: Deferrals,
    options: Options,
) -> tuple[list[PlacedBinary], list[Finding]]:
    """Give each file its edit, and report the edits that cannot be made.

    `pythons` lists the folders under lib in which files of the prefix search for site-packages. It is empty where
    they load nothing from there.
    """
    planner = _EditPlanner(graph, homes, installed, pythons, deferrals, options)
    placed = [item._replace(edit=planner.edit(item)) for item in files]
    findings = [*planner.findings, *_shadowed_by_inherited_rpath(graph, placed, installed)]
    findings += [finding for item in placed for finding in _patching_obstacles(item, options)]
    entries = [entry for item in placed for entry in item.binary.elf.search_path]
    needed_names = (needed.name for item in placed for needed in item.binary.elf.needed)
    entries += [posixpath.dirname(name) for name in needed_names if "/" in name]
    unused = [pattern for pattern in options.keep_rpath if not any(matches(entry, [pattern]) for entry in entries)]
    return placed, findings + [unmatched_pattern("keep_rpath", pattern, entries) for pattern in unused]


def replace_aliases(
    placed: Sequence[PlacedBinary], homes: LibraryPlaces
) -> tuple[list[PlacedBinary], dict[Place, bytes]]:
    """For --dedupe, replace a vendored library's extra names in its folder with stubs. Return the rest, and those."""
    stubs = {}
    for binary, place, *_ in (item for item in placed if item.vendored and not item.binary.elf.is_program):
        home = homes[binary.key, place.tree]
        if home != place and posixpath.dirname(home.path) == posixpath.dirname(place.path) and "$" not in home.name:
            stubs[place] = alias_library(ARCHES[binary.elf.arch], place.name, home.name)
    return [item for item in placed if item.place not in stubs or not item.vendored], stubs


def broken_checksums(placed: Sequence[PlacedBinary], checksums: Mapping[str, str]) -> Iterator[Finding]:
    """Warn once about all libraries whose FIPS checksum breaks, since they are patched or vendored without it."""
    broken = {
        file.binary.label: checksums[file.binary.key]
        for file in placed
        if file.binary.key in checksums and (file.vendored or file.changes)
    }
    if broken:
        first = next(iter(broken))
        yield warning(
            Code.FIPS_CHECKSUM,
            f"the FIPS checksum of {abbreviate(list(broken))} no longer holds, so a host in FIPS mode may abort",
            file=first,
            details=tuple(f"{label}: {path}" for label, path in broken.items()),
            remedy="use a build without the integrity check, or leave the library to the system with --exclude",
        )


class _EditPlanner:
    """Works out one binary's edit at a time, and collects the findings."""

    def __init__(
        self,
        graph: Graph,
        homes: LibraryPlaces,
        installed: InstalledTree[Place],
        pythons: Sequence[str],
        deferrals: Deferrals,
        options: Options,
    ) -> None:
        self.graph, self.homes, self.installed, self.options = graph, homes, installed, options
        self._strip = StripLevel.chosen(options.strip, options.strip_debug)
        self.pythons, self.deferrals = pythons, deferrals
        self.findings: list[Finding] = []

    def edit(self, item: PlacedBinary) -> Edit:
        binary, elf = item.binary, item.binary.elf
        edges = edges_of(self.graph, binary)
        needed = self.graph.edges[binary.key]
        names = {edge.name: self._needed_name(item, edge) for edge in edges}
        loader = self.graph.libc.loaders[self.graph.arch]
        soname = self.homes[binary.key, item.place.tree].name
        edit = Edit(
            soname=soname if item.vendored and item.is_linked and soname != elf.soname else None,
            renames=tuple({e.name: names[e.name] for e in needed if names[e.name] != e.name}.items()),
            unlink=tuple(edge.name for edge in needed if edge.kind is LibrarySource.PYTHON),
            auxiliary=elf.soname if binary.key in self.deferrals.keys else None,
            interpreter=loader if elf.is_program and elf.interpreter not in (None, loader) else None,
            clear_execstack=Rewrite.CLEAR_EXECSTACK in binary.rewrites,
            strip=self._strip_level(binary),
            needed_names=binary.table_edit.needed_names,
        ).with_tables_of(binary.table_edit)
        path = self._search_path(item, edges, names)
        # A RUNPATH that works is left alone. It becomes an RPATH only if the file gets new names anyway, or has both.
        converts = elf.runpath is not None and (edit.adds_names or elf.rpath is not None)
        return edit._replace(search_path=path) if converts or path != elf.search_path else edit

    def _strip_level(self, binary: Binary) -> StripLevel | None:
        # A rewritten file was stripped beforehand, if it could be.
        if binary.staged or not any(binary.elf.strippable.at(self._strip)):
            return None
        if binary.elf.payload:
            self.findings.append(payload_not_stripped(binary.label, binary.elf.payload))
            return None
        return self._strip

    def _needed_name(self, item: PlacedBinary, edge: Edge) -> str:
        """Return the name that a DT_NEEDED entry must have in the output."""
        if edge.kind is LibrarySource.EXCLUDED and "/" in edge.name:
            # A DT_NEEDED entry that is a path is kept under the same conditions as an RPATH entry.
            is_own = not item.vendored and after_origin(edge.name) is not None
            stays = is_own or matches(posixpath.dirname(edge.name), self.options.keep_rpath)
            return edge.name if stays else edge.library
        if edge.target is None:
            return edge.name if edge.kind is LibrarySource.PYTHON else edge.library
        home = self.homes[edge.target, item.place.tree]
        if edge.target in self.deferrals.behind_alias:
            return alias_of(home).name
        by_path = (
            not item.vendored and self.graph.libc.expands_all_tokens and self.installed.follow(edge.name, item.place)
        )
        return edge.name if by_path == f"{self.installed.origin(home)}/{home.name}" else home.name

    def _search_path(self, item: PlacedBinary, edges: tuple[Edge, ...], names: dict[str, str]) -> tuple[str, ...]:
        elf, place, label = item.binary.elf, item.place, item.binary.label
        usable = [entry for entry in elf.search_path if is_expandable(entry, self.graph.libc)]
        # Keep the wheel's own $ORIGIN entries even where they lead to nothing: another distribution may be there.
        own = [] if item.vendored else [e for e in usable if after_origin(e) is not None]
        kept = [e for e in usable if e not in own and matches(e, self.options.keep_rpath)]
        folders, added = self.installed.directories(own, place), []
        pythons = self.pythons if place.tree == "prefix" else ()

        def add(library: Place) -> None:
            origin = self.installed.origin(library)
            for folder in (
                folders_in_every_layout(library, pythons) if pythons and library.in_site_packages else [origin]
            ):
                if folder not in folders:
                    folders.append(folder)
                    added.append(folder)

        # Another distribution's folder comes last, since a library in it could shadow one of ours.
        for edge in sorted(edges, key=lambda edge: edge.target is None):
            if edge.target and "/" not in names[edge.name]:
                add(self.homes[edge.target, place.tree])
            elif edge.provider and place.tree != "site" and not pythons:
                message = f"{label} lies outside site-packages, so no fixed path leads it to {edge.name}"
                remedy = f"move it into the package, or pass --vendor {edge.name}"
                self.findings.append(error(Code.NO_FIXED_PATH, message, file=label, library=edge.name, remedy=remedy))
            elif edge.provider:
                for folder in edge.provider.directories:
                    add(Place("platlib", posixpath.normpath(f"{folder}/library")))
        for edge in edges:
            self._check_resolution(item, edge, names[edge.name], folders, added)
        entries = [self.installed.entry(place, folder) for folder in added]
        for entry in entries:
            if set(entry[1:]) & set(":$"):
                message = f"{label} needs the search path {entry}, but the loader reads : and $ as syntax"
                self.findings.append(error(Code.BAD_SEARCH_PATH, message, file=label, remedy="rename that folder"))
        if not entries:
            return tuple(entry for entry in elf.search_path if entry in own or entry in kept)
        return (*own, *entries, *kept)

    def _check_resolution(
        self, item: PlacedBinary, edge: Edge, name: str, folders: list[str], added: list[str]
    ) -> None:
        """Check that the new search path resolves a DT_NEEDED entry to the file that was judged, and to no other."""
        label = item.binary.label
        planned = self.homes[edge.target, item.place.tree] if edge.target else None
        found = self.installed.first(folders if planned else added, name)
        if found and found != planned and edge.kind is not LibrarySource.PYTHON:
            message = f"{label} would load {found} instead of {planned or f'the {name} that is left out'}"
            self.findings.append(
                error(Code.BAD_SEARCH_PATH, message, file=label, library=name, remedy=_SHADOWING_REMEDY)
            )
        step = edge.step
        if "/" in edge.name and name != edge.name:
            step = Step(SearchRule.PATH, posixpath.dirname(edge.name))
        by_entry = edge.kind is LibrarySource.EXCLUDED and step and step.rule.is_from_dynamic_section
        if by_entry and step and not matches(step.directory, self.options.keep_rpath):
            message = f"{label} found the excluded {name} through {step}, and that entry is dropped"
            remedy = f"if users have it there, pass --keep-rpath {step.directory}"
            self.findings.append(warning(Code.RPATH_DROPPED, message, file=label, library=name, remedy=remedy))


def _shadowed_by_inherited_rpath(
    graph: Graph, placed: list[PlacedBinary], installed: InstalledTree[Place]
) -> Iterator[Finding]:
    """Refuse a new RPATH that a dependency inherits, where it shadows a library that the wheel does not ship."""
    external = [(item, e) for item in placed for e in graph.edges[item.binary.key] if e.kind in _NOT_SHIPPED]
    names = {edge.library for _, edge in external} & {item.place.name for item in placed}
    for parent in placed if names else ():
        folders = installed.directories(parent.edit.search_path or (), parent.place)
        found = {name: place for name in names if (place := installed.first(folders, name))}
        dependencies = set(graph.reach([parent.binary.key])[1:]) if found else set()
        for item, edge in external if found else ():
            has_runpath = item.edit.search_path is None and item.binary.elf.runpath is not None
            inherits = graph.libc.runpath_is_rpath or not has_runpath
            if item.binary.key in dependencies and edge.library in found and inherits:
                label, name = item.binary.label, edge.library
                message = f"{label} would load {found[name]} instead of the {name} that is left out"
                details = (f"it inherits the RPATH of {parent.binary.label}",)
                yield error(
                    Code.BAD_SEARCH_PATH, message, file=label, library=name, details=details, remedy=_SHADOWING_REMEDY
                )


def _patching_obstacles(item: PlacedBinary, options: Options) -> Iterator[Finding]:
    """Report why a file that needs an edit cannot be edited safely."""
    elf, label, edit = item.binary.elf, item.binary.label, item.edit
    if not item.changes:
        return
    if options.patcher == "none":
        message = f"{label} must be patched, and --patcher none forbids that"
        yield error(Code.CANNOT_PATCH, message, file=label, remedy="pass --patcher patchelf")
    elif edit.adds_names and not elf.has_sections:
        message = f"{label} must be patched, but it has no section headers, which the edit needs"
        yield error(Code.CANNOT_PATCH, message, file=label, remedy="use a build that sstrip or UPX has not touched")
    elif edit.adds_names and elf.payload and elf.is_program:
        message = f"{label} must be patched, which would displace the {elf.payload:,} bytes appended to it"
        remedy = "ship that payload as a file of its own, or link the program with its final $ORIGIN RPATH"
        yield error(Code.CANNOT_PATCH, message, file=label, remedy=remedy)
    elif edit.adds_names and elf.payload:
        message = f"{label} has {elf.payload:,} bytes appended; they still end it, but it has grown before them"
        yield warning(Code.PAYLOAD_DISPLACED, message, file=label, remedy="if they are a signature, sign it again")
