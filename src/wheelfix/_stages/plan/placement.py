"""Where each shipped binary goes, and the edit that makes it find its libraries there."""

import posixpath
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from wheelfix._elf.arch import ARCHES
from wheelfix._elf.edit import NO_EDIT, Edit
from wheelfix._loader.graph import Binary, Edge, Graph, Kind, Step
from wheelfix._loader.installed import Installed
from wheelfix._loader.search import after_origin
from wheelfix._model.findings import Finding, error, note, some, warning
from wheelfix._model.options import Options
from wheelfix._stages.plan.naming import kept_names, vendored_names
from wheelfix._stages.plan.relocate import Relocation, counts_on_its_place, edges_of
from wheelfix._stages.resolve.policy import idle_pattern, matches
from wheelfix._wheel.places import Place
from wheelfix._wheel.wheel import Wheel


class Placed(NamedTuple):
    binary: Binary
    place: Place
    #: True for a copy under NAME.libs, false for the wheel's own file.
    vendored: bool
    edit: Edit = NO_EDIT

    @property
    def changes(self) -> bool:
        return self.edit != NO_EDIT or self.binary.staged is not None


def place_binaries(
    wheel: Wheel, graph: Graph, moved: Relocation, digests: Mapping[str, str], options: Options
) -> tuple[list[Placed], list[Finding]]:
    placer = _Placer(wheel, graph, moved, digests, options)
    placed = [item._replace(edit=placer.edit(item)) for item in placer.items]
    findings = placer.findings + [finding for item in placed for finding in _obstacles(item, options)]
    entries = [entry for item in placed for entry in item.binary.elf.search_path]
    entries += [posixpath.dirname(link.name) for item in placed for link in item.binary.elf.links if "/" in link.name]
    idle = [pattern for pattern in options.keep_rpath if not any(matches(entry, [pattern]) for entry in entries)]
    return placed, findings + [idle_pattern("keep_rpath", pattern, entries) for pattern in idle]


class _Placer:
    def __init__(
        self, wheel: Wheel, graph: Graph, moved: Relocation, digests: Mapping[str, str], options: Options
    ) -> None:
        self.graph, self.options, self.moved = graph, options, moved
        self.findings: list[Finding] = []
        own = [graph.binaries[key] for key in graph.own]
        self.items = [Placed(binary, moved(binary.place), False) for binary in own if binary.place]
        #: The file that serves each library in each tree.
        self.homes = {(item.binary.key, item.place.tree): item.place for item in self.items}
        for binary in own:
            if binary.place in moved.programs and counts_on_its_place(graph, binary):
                message = f"{binary.label} leaves bin/, so its $ORIGIN entries no longer lead where they did"
                remedy = "run it once installed; if it fails, ship what it opens inside the package"
                self.findings.append(warning("rpath-dropped", message, file=binary.label, remedy=remedy))
        copies = self._copies()
        kept = kept_names(graph, options)
        names = vendored_names(graph, [key for key, _ in copies], kept, digests, options)
        folder = (wheel.name.distribution + options.lib_sdir).strip("/")
        libs = {tree: self._libs(tree, folder) for tree in {tree for _, tree in copies}}
        taken = {moved(place) for place in wheel.members}
        for key, tree in copies:
            places = [Place(libs[tree].scheme, f"{libs[tree].path}/{name}") for name in names[key]]
            self.homes[key, tree] = places[0]
            if len(places) > 1:
                message = f"one library ships as {some(names[key])}; opened by two of these names, it loads twice"
                remedy = "--include only the name that is opened"
                self.findings.append(warning("included-twice", message, library=names[key][0], remedy=remedy))
            # Equal hashed names mean equal files: two paths to one library, or an earlier repair's copy.
            self.items += [Placed(graph.binaries[key], p, True) for p in places if key in kept or p not in taken]
            taken.update(places)
        libraries = {place: place for place in self.homes.values()} | {i.place: i.place for i in self.items}
        self.installed = Installed(libraries, taken, wheel.name.python_folder)

    def _copies(self) -> list[tuple[str, str]]:
        """Each library that some tree needs and does not have."""
        included = [(edge.target, "site") for edge in self.graph.included if edge.target]
        order = list(dict.fromkeys([*self.homes, *included]))
        seen = set(order)
        for key, tree in order:
            for edge in edges_of(self.graph, self.graph.binaries[key]):
                if edge.target and (edge.target, tree) not in seen:
                    seen.add((edge.target, tree))
                    order.append((edge.target, tree))
        copies = order[len(self.homes) :]
        if twice := [self.graph.binaries[key].label for key, _ in copies if self.graph.binaries[key].place]:
            message = f"no fixed path joins site-packages and the prefix, so a second copy ships of {some(twice)}"
            self.findings.append(note("copied-across-schemes", message, file=twice[0]))
        return copies

    def _libs(self, tree: str, name: str) -> Place:
        """The folder for a tree's vendored libraries."""
        if tree == "site":
            return Place("platlib", name)
        # Beside the files that need it, since pip --target keeps only some folders of the prefix.
        users = [item.place for item in self.items if item.place.tree == tree and item.place.scheme != "scripts"]
        beside = min(users, key=lambda place: (place.path.startswith("bin/"), place), default=Place("data", "share/"))
        return Place(beside.scheme, posixpath.join(posixpath.dirname(beside.path), name))

    def edit(self, item: Placed) -> Edit:
        binary, elf = item.binary, item.binary.elf
        edges = edges_of(self.graph, binary)
        linked = self.graph.edges[binary.key]
        names = {edge.name: self._name(item, edge) for edge in edges}
        loader = ARCHES[self.graph.arch].loader(self.graph.libc)
        soname = self.homes[binary.key, item.place.tree].name
        edit = Edit(
            soname=soname if item.vendored and soname != elf.soname else None,
            renames=tuple({e.name: names[e.name] for e in linked if names[e.name] != e.name}.items()),
            unlink=tuple(edge.name for edge in linked if edge.kind is Kind.PYTHON),
            interpreter=loader if elf.is_program and elf.interpreter not in (None, loader) else None,
            clear_execstack="clear-execstack" in binary.rewrites,
            strip=self.options.strip and elf.has_static_symbols and not elf.payload,
        )
        path = self._search_path(item, edges, names)
        # A sound RUNPATH is left alone, unless patchelf has to run on the file anyway.
        converts = elf.runpath is not None and (edit.adds_text or elf.rpath is not None)
        return edit._replace(search_path=path) if converts or path != elf.search_path else edit

    def _name(self, item: Placed, edge: Edge) -> str:
        """What the link must be called in the output."""
        if edge.kind is Kind.EXCLUDED and "/" in edge.name:
            # A link by path stays on the same terms as a search path entry.
            is_own = not item.vendored and after_origin(edge.name) is not None
            stays = is_own or matches(posixpath.dirname(edge.name), self.options.keep_rpath)
            return edge.name if stays else edge.library
        if edge.target is None:
            return edge.name if edge.kind is Kind.PYTHON else edge.library
        home = self.homes[edge.target, item.place.tree]
        by_path = not item.vendored and self.installed.follow(edge.name, item.place)
        return edge.name if by_path == f"{self.installed.origin(home)}/{home.name}" else home.name

    def _search_path(self, item: Placed, edges: tuple[Edge, ...], names: dict[str, str]) -> tuple[str, ...]:
        elf, place, label = item.binary.elf, item.place, item.binary.label
        # The wheel's own $ORIGIN entries stay even where nothing is there: a neighbour may be.
        own = [] if item.vendored else [e for e in elf.search_path if after_origin(e) is not None]
        kept = [e for e in elf.search_path if e not in own and matches(e, self.options.keep_rpath)]
        folders, added = self.installed.directories(own, place), []

        def add(folder: str) -> None:
            if folder not in folders:
                folders.append(folder)
                added.append(folder)

        # A provider's folder comes last, since it may hold a namesake of one of the wheel's libraries.
        for edge in sorted(edges, key=lambda edge: edge.target is None):
            if edge.target and "/" not in names[edge.name]:
                add(self.installed.origin(self.homes[edge.target, place.tree]))
            elif edge.provider and place.tree != "site":
                message = f"{label} lies outside site-packages, so no fixed path leads it to {edge.name}"
                remedy = f"move it into the package, or pass --vendor {edge.name}"
                self.findings.append(error("no-fixed-path", message, file=label, library=edge.name, remedy=remedy))
            elif edge.provider:
                for folder in edge.provider.directories:
                    add(self.installed.origin(Place("platlib", posixpath.normpath(f"{folder}/library"))))
        for edge in edges:
            self._check_reach(item, edge, names[edge.name], folders, added)
        entries = [self.installed.entry(place, folder) for folder in added]
        for entry in entries:
            if set(entry[1:]) & set(":$"):
                message = f"{label} needs the search path {entry}, but the loader reads : and $ as syntax"
                self.findings.append(error("bad-search-path", message, file=label, remedy="rename that folder"))
        if not entries:
            return tuple(entry for entry in elf.search_path if entry in own or entry in kept)
        return (*own, *entries, *kept)

    def _check_reach(self, item: Placed, edge: Edge, name: str, folders: list[str], added: list[str]) -> None:
        """The new search path must lead each link to the file that was judged, and to no other."""
        label = item.binary.label
        planned = self.homes[edge.target, item.place.tree] if edge.target else None
        found = self.installed.first(folders if planned else added, name)
        if found and found != planned and edge.kind is not Kind.PYTHON:
            message = f"{label} would load {found} instead of {planned or f'the {name} that is left out'}"
            remedy = "rename one of them, or move it to a folder of its own"
            self.findings.append(error("bad-search-path", message, file=label, library=name, remedy=remedy))
        step = edge.step
        if "/" in edge.name and name != edge.name:
            step = Step("its path", posixpath.dirname(edge.name))
        by_entry = edge.kind is Kind.EXCLUDED and step and step.rule.startswith(("RPATH", "RUNPATH", "its path"))
        if by_entry and step and not matches(step.directory, self.options.keep_rpath):
            message = f"{label} found the excluded {name} through {step}, and that entry is dropped"
            remedy = f"if users have it there, pass --keep-rpath {step.directory}"
            self.findings.append(warning("rpath-dropped", message, file=label, library=name, remedy=remedy))


def _obstacles(item: Placed, options: Options) -> Iterator[Finding]:
    """Why a file that must change cannot be changed safely."""
    elf, label, edit = item.binary.elf, item.binary.label, item.edit
    if not item.changes:
        return
    if options.patcher == "none":
        message = f"{label} must be patched, and --patcher none forbids that"
        yield error("cannot-patch", message, file=label, remedy="pass --patcher patchelf")
    elif edit.adds_text and not elf.has_sections:
        message = f"{label} must be patched, but it has no section headers, which patchelf needs"
        yield error("cannot-patch", message, file=label, remedy="use a build that sstrip or UPX has not touched")
    elif edit.adds_text and elf.payload and elf.is_program:
        message = f"{label} must be patched, which would displace the {elf.payload:,} bytes appended to it"
        remedy = "ship that payload as a file of its own, or link the program with its final $ORIGIN RPATH"
        yield error("cannot-patch", message, file=label, remedy=remedy)
    elif edit.adds_text and elf.payload:
        message = f"{label} has {elf.payload:,} bytes appended, such as a signature; they no longer end the file"
        yield warning("payload-displaced", message, file=label)
