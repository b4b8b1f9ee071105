"""Work out which files a real loader needs in order to load one of the wheel's binaries."""

import os
from typing import NamedTuple

from wheelfix._commands.check.load.installation import Installation
from wheelfix._commands.check.load.system import System
from wheelfix._commands.check.preloads import Preloads
from wheelfix._elf.facts import Elf, Link
from wheelfix._loader.graph import Binary, Graph, Kind
from wheelfix._loader.host import Candidate
from wheelfix._loader.walk import LinkMap
from wheelfix._platforms.libc import GLIBC, MUSL
from wheelfix._platforms.libraries import WITH_PYTHON, is_libc


class LoadPlan(NamedTuple):
    """One process of the load check."""

    root: Binary
    #: What the stand-in for the interpreter loads, ending with the root. Empty for a program.
    opened: list[str]
    #: The wheel's folders that its own code takes libraries from, although no search path leads there.
    folders: list[str]
    #: The file for each library from outside the wheel, or None where an empty one stands in.
    outside: dict[str, str | None]
    #: The system libraries that this system lacks.
    lacking: list[str]
    #: The libraries that it must load without.
    optional: list[str]


class _SystemLibrary(NamedTuple):
    key: str
    elf: Elf
    candidate: Candidate


def plan_load(root: Binary, graph: Graph, preloads: Preloads, system: System, installation: Installation) -> LoadPlan:
    """Collect the files for one root's process.

    The walk follows the loader's order, since the first file to ask for a name decides where it comes from.
    """
    plan = LoadPlan(root, [], [], {}, [], [])
    process: LinkMap[Binary | _SystemLibrary] = LinkMap(graph.libc)

    def from_system(name: str, user: Candidate | None) -> _SystemLibrary | None:
        if name == os.path.basename(system.loader.path) or (graph.libc is MUSL and is_libc(name)):
            return None
        found = system.library(name, user)
        plan.outside[name] = found.real if found else None
        if found is None or found.elf is None:
            plan.lacking.append(name)
            return None
        return _SystemLibrary(found.real, found.elf, found)

    def find(user: Binary | _SystemLibrary, link: Link) -> Binary | _SystemLibrary | None:
        if process.named(link.name) or link.name in plan.outside:
            return None
        if isinstance(user, _SystemLibrary):
            return from_system(link.name, user.candidate)
        edge = next(edge for edge in graph.edges[user.key] if edge.name == link.name)
        if edge.kind is Kind.SYSTEM and "/" not in edge.name:
            return from_system(edge.name, None)
        target = graph.binaries[edge.target] if edge.target else None
        if target and not edge.is_unreachable:
            return target
        if target and target.place and preloads.evidence(user, edge):
            plan.folders.append(os.path.dirname(installation.path(target.place)))
            return target
        plan.outside[edge.name] = None
        if edge.optional:
            plan.optional.append(edge.name)
        return None

    starts: list[Binary | _SystemLibrary] = [root]
    if not root.elf.is_program:
        plan.opened.extend(name for name in WITH_PYTHON if graph.libc is GLIBC and system.library(name))
        own = [*_opened_first(root, graph, preloads), root]
        starts = [*filter(None, (from_system(name, None) for name in plan.opened)), *own]
        plan.opened.extend(installation.path(binary.place) for binary in own if binary.place)
    process.walk(starts, find)
    return plan


def _opened_first(root: Binary, graph: Graph, preloads: Preloads) -> list[Binary]:
    """List the libraries that the wheel's code opens beforehand, under a file name that no search would find."""
    edges = ((graph.binaries[key], edge) for key in reversed(graph.reach([root.key])) for edge in graph.edges[key])
    held = ((user, edge, graph.binaries[edge.target]) for user, edge in edges if edge.target and edge.is_unreachable)
    return [
        target
        for user, edge, target in held
        if target.place and target.place.name != edge.name and preloads.evidence(user, edge)
    ]
