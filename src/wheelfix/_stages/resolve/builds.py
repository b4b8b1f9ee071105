"""Tell whether two files are one build of a library, and merge those that are.

In one process the loader uses the first library of a name for every dependent. Vendoring gives each file its own
hashed name, so two copies of one build would become two instances, each with its own state.
"""

import posixpath
from collections import defaultdict
from contextlib import ExitStack

from wheelfix._elf.image import ElfError, Image
from wheelfix._elf.verify import content_changes
from wheelfix._loader.graph import Binary, Edge, Graph, LibrarySource
from wheelfix._loader.steps import UNREACHABLE_IN_WHEEL
from wheelfix._model.codes import Code
from wheelfix._model.errors import doing
from wheelfix._model.findings import Finding, warning
from wheelfix._runtime.scratch import discard, same_bytes
from wheelfix._stages.resolve.binding import entry_points
from wheelfix._wheel.contents import content_of
from wheelfix._wheel.wheel import Wheel


class Builds:
    """Compares binaries, in the wheel or on the build machine.

    Installing a library often strips it or changes its RPATH, so only its code, data, symbols and DT_NEEDED count.
    """

    def __init__(self, wheel: Wheel) -> None:
        self._wheel = wheel
        self._answers: dict[frozenset[str], bool] = {}

    def same(self, one: Binary, other: Binary) -> bool:
        """Tell whether either file could take the other's place unnoticed."""
        pair = frozenset((one.key, other.key))
        if pair not in self._answers:
            alike = one.elf.needed == other.elf.needed and one.elf.symbols.same_as(other.elf.symbols)
            self._answers[pair] = len(pair) == 1 or (alike and self._compare(one, other))
        return self._answers[pair]

    def same_closure(self, graph: Graph, one: Binary, other: Binary) -> bool:
        """Tell whether two files, and all their dependencies, are the same builds."""
        pairs = [(one.key, other.key)]
        for left, right in pairs:
            if left == right:
                continue
            if not self.same(graph.binaries[left], graph.binaries[right]):
                return False
            for ours, theirs in zip(graph.edges.get(left, ()), graph.edges.get(right, ()), strict=False):
                if ours.target and theirs.target:
                    pairs += [(ours.target, theirs.target)] if (ours.target, theirs.target) not in pairs else []
                elif ours.kind is not theirs.kind:
                    return False
        return True

    def _compare(self, one: Binary, other: Binary) -> bool:
        members = self._wheel.members
        if one.place and other.place and content_of(members[one.place]) == content_of(members[other.place]):
            return True
        with ExitStack() as stack, doing("compare", f"{one.path or one.label} and {other.path or other.label}"):
            paths = [self._on_disk(binary, stack) for binary in (one, other)]
            if not (one.elf.has_sections and other.elf.has_sections):
                return same_bytes(*paths)
            first, second = (Image.of_descriptor(stack.enter_context(open(path, "rb")).fileno()) for path in paths)
            try:
                return not any(content_changes(first, second))
            except ElfError:
                return False

    def _on_disk(self, binary: Binary, stack: ExitStack) -> str:
        if binary.place is None:
            return binary.path or ""
        path = self._wheel.extract(self._wheel.members[binary.place])
        stack.callback(discard, path)
        return path


def merge_same_builds(graph: Graph, builds: Builds) -> tuple[Graph, list[Finding]]:
    """Keep one of the copies that are the same build with the same dependencies, and warn of those that differ."""
    in_python = graph.reach(entry.key for entry in entry_points(graph) if not entry.elf.is_program)
    targets: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for key in in_python:
        for edge in graph.edges[key]:
            if edge.target and "/" not in edge.name:
                targets[edge.name][edge.target] = None
    replacements: dict[str, Binary] = {}
    findings = []
    for name, keys in targets.items():
        # The wheel's own copies keep their names, so the loader still loads only the first of them.
        copies = sorted((graph.binaries[key] for key in keys), key=lambda binary: binary.place is None)
        if len(copies) == 1 or copies[-1].place:
            continue
        kept = [copy for copy in copies if copy.place]
        for copy in copies[len(kept) :]:
            if same := next((other for other in kept if builds.same_closure(graph, other, copy)), None):
                replacements[copy.key] = same
            else:
                kept.append(copy)
        if len(kept) > 1 and not kept[-1].place:
            findings.append(_different_builds(name, kept))
    edges = {
        key: tuple(_with_target_replaced(edge, replacements) for edge in own)
        for key, own in (graph.edges.items() if replacements else ())
    }
    return graph.replaced([], edges) if edges else graph, findings


def _with_target_replaced(edge: Edge, replacements: dict[str, Binary]) -> Edge:
    same = replacements.get(edge.target or "")
    if same and same.place:
        return edge._replace(kind=LibrarySource.WHEEL, target=same.key, step=UNREACHABLE_IN_WHEEL)
    return edge._replace(target=same.key) if same else edge


def _different_builds(name: str, copies: list[Binary]) -> Finding:
    return warning(
        Code.SPLIT_LIBRARY,
        f"the wheel's files load {len(copies)} different builds of {name}; each now gets its own, "
        "where the first one loaded used to serve all",
        library=name,
        details=tuple(copy.path or copy.label for copy in copies),
        remedy=f"if they must share its state, name one folder, as in --lib-dir {posixpath.dirname(copies[-1].key)}",
    )
