"""Decide which of the wheel's own files move, and the folder that each library is copied to.

The path between site-packages and the prefix depends on the installer and on Python's version, so as a rule each of
these two trees gets its own copies. `_prefix_uses_site` has the exceptions.
"""

import posixpath
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from wheelfix._loader.dlopen import opens_libraries
from wheelfix._loader.graph import Binary, Edge, Graph, LibrarySource
from wheelfix._loader.search import after_origin
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, note, warning
from wheelfix._model.text import abbreviate
from wheelfix._wheel.contents import Contents
from wheelfix._wheel.names import WheelName
from wheelfix._wheel.places import Place

#: The functions by which a library learns its own path.
_SELF_LOCATING = frozenset({"dladdr", "dladdr1", "dlinfo"})


class Relocation(NamedTuple):
    """The moves of the wheel's own files. Calling it gives a file's place in the output."""

    #: The output's root scheme: purelib or platlib.
    root: str
    moves: dict[Place, Place]
    #: The top-level names that go from purelib to platlib. The name of a folder ends in a slash.
    packages: tuple[str, ...]

    def __call__(self, place: Place) -> Place:
        return self.moves.get(place, place)


class LibraryCopy(NamedTuple):
    """A library to copy into site-packages or the prefix, and the folder that it goes to."""

    key: str
    folder: Place


class Placement(NamedTuple):
    """Where the wheel's own binaries and the copied libraries go."""

    #: The place of each of the wheel's own binaries in the output, by key.
    own: dict[str, Place]
    copies: list[LibraryCopy]
    #: The folders of vendored libraries that also get the --include-data files and plugins.
    data_folders: list[Place]
    #: Whether files in the prefix load libraries from site-packages, instead of from copies of their own.
    prefix_uses_site: bool


def edges_of(graph: Graph, binary: Binary) -> tuple[Edge, ...]:
    """Return a file's DT_NEEDED edges and, if it can dlopen, an edge to each --include library."""
    edges = graph.edges[binary.key]
    if graph.included and opens_libraries(binary.elf):
        return (*edges, *(edge for edge in graph.included if edge.target != binary.key))
    return edges


def relocate(wheel: Contents, graph: Graph) -> Relocation:
    """Move the packages that have binaries from purelib to platlib."""
    # Moving the binary alone would split its package wherever purelib and platlib are different folders.
    native = {_top_level_name(place) for place in wheel.binaries if place.in_site_packages}
    pure = [place for place in wheel.members if place.scheme == "purelib"]
    moving = [place for place in pure if _top_level_name(place) in native]
    root = wheel.root
    if root == "purelib" and (moving or any(not binary.place for binary in graph.shipped())):
        root = "platlib"
        moving = [p for p in pure if _top_level_name(p) in native or wheel.members[p].file.name == p.path]
    moves = {place: Place("platlib", place.path) for place in moving}
    return Relocation(root, moves, tuple(sorted(set(map(_top_level_name, moving)))))


def place_binaries(graph: Graph, moved: Relocation, name: WheelName, lib_sdir: str) -> tuple[Placement, list[Finding]]:
    """Place the wheel's own binaries, and choose a folder for each copy."""
    own = {key: moved(place) for key in graph.own if (place := graph.binaries[key].place)}
    prefix_uses_site = _prefix_uses_site(graph, own, name)
    included = [(edge.target, "site") for edge in graph.included if edge.target]
    present = [(key, place.tree) for key, place in own.items()]
    loaded = _closure_by_tree(graph, [*present, *included], own, prefix_uses_site)
    data_trees = [tree for key, tree in loaded if key == graph.data_reader] or ["site"]
    # A plugin is placed with the data. It is copied here too only if a DT_NEEDED entry names it.
    needed_by_plugins = [
        edge.target for key in graph.plugins for edge in edges_of(graph, graph.binaries[key]) if edge.target
    ]
    opened = [(key, tree) for tree in data_trees for key in needed_by_plugins]
    lacking = _closure_by_tree(graph, [*present, *included, *opened], own, prefix_uses_site)[len(present) :]
    copies = [LibraryCopy(key, _libs_folder(tree, name, lib_sdir, own)) for key, tree in lacking]
    data_folders = [_libs_folder(tree, name, lib_sdir, own) for tree in data_trees]
    duplicated = [graph.binaries[key] for key, _ in lacking if key in own]
    return Placement(own, copies, data_folders, prefix_uses_site), list(_report_second_copies(graph, duplicated))


def _top_level_name(place: Place) -> str:
    return "".join(place.path.partition("/")[:2])


def _prefix_uses_site(graph: Graph, own: dict[str, Place], name: WheelName) -> bool:
    """Decide whether files in the prefix search every possible site-packages, instead of getting second copies.

    For one version of Python that takes four RPATH entries. For an open-ended tag it takes several for each version,
    and in a prefix that several Pythons share it can find another installation of the wheel. So there it is done
    only where a copy cannot work.
    """
    in_prefix = [key for key, place in own.items() if place.tree == "prefix"]
    from_site = (key for key in graph.reach(in_prefix) if key in own and own[key].in_site_packages)
    if any(_may_look_beside_itself(graph, graph.binaries[key]) for key in from_site):
        return True
    programs = [key for key, place in own.items() if place.in_bin]
    edges = [edge for key in graph.reach(programs) for edge in edges_of(graph, graph.binaries[key])]
    if any(edge.kind is LibrarySource.SHARED for edge in edges):
        return True
    in_site_packages = [key for key, place in own.items() if place.in_site_packages]
    in_site_packages += (edge.target for edge in graph.included if edge.target)
    already_there = {key for key in graph.reach(in_site_packages) if key not in own or own[key].in_site_packages}
    return name.is_for_one_python and any(edge.target in already_there for edge in edges)


def _closure_by_tree(
    graph: Graph, starts: Iterable[tuple[str, str]], own: dict[str, Place], prefix_uses_site: bool
) -> list[tuple[str, str]]:
    """Return the dependency closure of `starts`, as pairs of a file's key and the tree that must hold it."""
    order = list(dict.fromkeys(starts))
    seen = set(order)
    for key, tree in order:
        for target in filter(None, (edge.target for edge in edges_of(graph, graph.binaries[key]))):
            is_from_site = prefix_uses_site and tree == "prefix" and not (target in own and own[target].tree == tree)
            needed = target, "site" if is_from_site else tree
            if needed not in seen:
                seen.add(needed)
                order.append(needed)
    return order


def _libs_folder(tree: str, name: WheelName, lib_sdir: str, own: dict[str, Place]) -> Place:
    libs = (name.distribution + lib_sdir).strip("/")
    if tree == "site":
        return Place("platlib", libs)
    dependents = [place for place in own.values() if place.tree == tree]
    if any(place.in_bin for place in dependents):
        # pip --target drops the prefix's lib, and skips or replaces any top folder that the target already has, such
        # as share or site-packages' NAME.libs. uv installs no folder under scripts. So this is a top folder of its own.
        return Place("data", f"{name.distribution}.scripts{lib_sdir}".strip("/"))
    beside = min(dependents)
    return Place(beside.scheme, posixpath.join(posixpath.dirname(beside.path), libs))


def _report_second_copies(graph: Graph, libraries: list[Binary]) -> Iterator[Finding]:
    """Report the wheel's own libraries that are duplicated between site-packages and the prefix."""
    if labels := [library.label for library in libraries]:
        message = f"no fixed path joins site-packages and the prefix, so a second copy ships of {abbreviate(labels)}"
        yield note(Code.COPIED_ACROSS_SCHEMES, message, file=labels[0])
    for library in libraries:
        if _may_look_beside_itself(graph, library):
            message = f"{library.label} may look for files beside itself, and its second copy has none there"
            remedy = "if it does, put the library and the files that link it in one folder of the package"
            yield warning(Code.RPATH_DROPPED, message, file=library.label, remedy=remedy)


def _may_look_beside_itself(graph: Graph, library: Binary) -> bool:
    """Tell whether a library asks for its own path, or may find through $ORIGIN a library that is not copied too."""
    imports = {symbol.name for symbol in library.elf.symbols.imports}
    needs_excluded = any(edge.kind is LibrarySource.EXCLUDED for edge in graph.edges[library.key])
    searches = opens_libraries(library.elf) or needs_excluded
    has_origin = any(after_origin(entry) is not None for entry in library.elf.search_path)
    return not imports.isdisjoint(_SELF_LOCATING) or (searches and has_origin)
