"""Choose the folder that each library is copied to.

Relative paths hold only within a tree (site-packages or the prefix), so each tree gets its own copies.
"""

import posixpath
from typing import NamedTuple

from wheelfix._loader.graph import Graph
from wheelfix._model.findings import Finding, note, warning
from wheelfix._model.text import abbreviate
from wheelfix._stages.plan.relocate import Relocation, depends_on_its_place, edges_of
from wheelfix._wheel.places import Place


class Copy(NamedTuple):
    """A library that some tree needs and does not have, and the folder that it goes to."""

    key: str
    folder: Place


class Placement(NamedTuple):
    """Where the wheel's own binaries and the copied libraries go."""

    #: The place of each of the wheel's own binaries in the output, by key.
    own: dict[str, Place]
    copies: list[Copy]


def place_binaries(graph: Graph, moved: Relocation, libs_folder: str) -> tuple[Placement, list[Finding]]:
    """Place the wheel's own binaries, and choose a folder called `libs_folder` for each copy."""
    binaries = [graph.binaries[key] for key in graph.own]
    own = {binary.key: moved(binary.place) for binary in binaries if binary.place}
    findings = []
    for binary in binaries:
        if binary.place in moved.programs and depends_on_its_place(graph, binary):
            message = f"{binary.label} leaves bin/, so its $ORIGIN entries no longer lead where they did"
            remedy = "run it once installed; if it fails, ship what it opens inside the package"
            findings.append(warning("rpath-dropped", message, file=binary.label, remedy=remedy))
    lacking = _lacking(graph, own)
    if twice := [graph.binaries[key].label for key, _ in lacking if key in own]:
        message = f"no fixed path joins site-packages and the prefix, so a second copy ships of {abbreviate(twice)}"
        findings.append(note("copied-across-schemes", message, file=twice[0]))
    folders = {tree: _libs_folder(tree, libs_folder, own) for tree in {tree for _, tree in lacking}}
    return Placement(own, [Copy(key, folders[tree]) for key, tree in lacking]), findings


def _lacking(graph: Graph, own: dict[str, Place]) -> list[tuple[str, str]]:
    """List each library that some tree needs and does not have, with that tree."""
    present = [(key, place.tree) for key, place in own.items()]
    # A plugin has its place in the data, and gets a copy here only if some file links it.
    of_plugins = (edge for key in graph.plugins for edge in edges_of(graph, graph.binaries[key]))
    opened = ((edge.target, "site") for edge in (*graph.included, *of_plugins) if edge.target)
    order = list(dict.fromkeys([*present, *opened]))
    seen = set(order)
    for key, tree in order:
        for edge in edges_of(graph, graph.binaries[key]):
            if edge.target and (edge.target, tree) not in seen:
                seen.add((edge.target, tree))
                order.append((edge.target, tree))
    return order[len(present) :]


def _libs_folder(tree: str, name: str, own: dict[str, Place]) -> Place:
    if tree == "site":
        return Place("platlib", name)
    # Beside the files that need it, since pip --target keeps only some folders of the prefix.
    users = [place for place in own.values() if place.tree == tree and place.scheme != "scripts"]
    beside = min(users, key=lambda place: (place.path.startswith("bin/"), place), default=Place("data", "share/"))
    return Place(beside.scheme, posixpath.join(posixpath.dirname(beside.path), name))
