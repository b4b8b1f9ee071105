"""Find the oldest platform tag that every shipped file meets, and what rules out the older ones."""

from collections.abc import Iterable
from typing import NamedTuple

from wheelfix._loader.graph import Edge, Graph, LibrarySource
from wheelfix._loader.needs import Need, needs_of
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, Severity, graded, has_errors, note
from wheelfix._model.options import Options
from wheelfix._platforms.libc import GLIBC, libc_of
from wheelfix._platforms.libraries import is_libc, is_vendored_on_request
from wheelfix._platforms.tags import Tag
from wheelfix._stages.judge.faults import Waivers, file_faults, waivers_used
from wheelfix._stages.resolve.target import Target
from wheelfix._wheel.names import WheelName

_REMEDIES = {
    Code.PRIVATE_VERSION: "GLIBC_PRIVATE ties a file to one build of glibc; use a public function, or --exclude it",
    Code.LIBRARY_NOT_ALLOWED: "it is part of the C library, so it cannot be vendored; drop the link or --exclude it",
}


class Verdict(NamedTuple):
    """What the shipped files need of a system, and the oldest tag that provides it."""

    graph: Graph
    needs: list[Need]
    #: The oldest tag that the files meet. None where something rules out every tag.
    best: Tag | None
    #: What is wrong with the files whatever the tag, as errors and warnings.
    faults: list[Finding]
    #: The waivers that the verdict relies on.
    waived: Waivers

    @property
    def findings(self) -> list[Finding]:
        """The faults, and the needs that no tag meets."""
        return [*self.faults, *self.explain((need for need in self.needs if need.minor is None), "error")]

    def holds(self, tag: Tag) -> bool:
        """Tell whether the shipped files meet a tag."""
        if tag.libc is None or self.best is None:
            return tag.libc is None
        if tag.libc is not self.graph.libc:
            # A static program is as good on musl as on glibc.
            files = ((binary.elf, binary.place.name if binary.place else "") for binary in self.graph.shipped())
            return not any(elf.needed or elf.interpreter or libc_of(elf, filename) for elf, filename in files)
        return not any(need.blocks(tag.minor) for need in self.needs)

    def explain(self, needs: Iterable[Need], severity: Severity) -> list[Finding]:
        """Turn needs into findings, the newest first."""
        chains, findings = self.graph.chains(), []
        for need in sorted(needs, key=lambda need: -(need.minor or 10_000)):
            label = self.graph.binaries[need.key].label
            remedy = None
            if need.minor is None:
                vendorable = need.library and not is_libc(need.library)
                remedy = f"ship a private copy with --vendor {need.library}" if vendorable else None
            findings.append(
                graded(
                    need.code,
                    severity,
                    f"{label} needs {need.what}" + (", which no tag allows" if need.minor is None else ""),
                    file=label,
                    library=need.library,
                    version=need.version,
                    symbols=need.symbols,
                    chain=chains(need.key),
                    remedy=need.remedy or remedy or (_REMEDIES.get(need.code) if need.minor is None else None),
                )
            )
        return findings

    def against(self, tag: Tag) -> list[Finding]:
        """Explain the needs that rule out this tag but that a later tag meets."""
        return self.explain((n for n in self.needs if n.minor is not None and n.blocks(tag.minor)), "error")

    def ladder(self) -> list[tuple[Tag, list[Finding]]]:
        """List each older tag, newest first, with the needs that block it and no later tag."""
        graph, tags = self.graph, []
        remaining = [need for need in self.needs if need.minor is not None]
        for minor in reversed(graph.libc.minors(graph.arch)):
            if blockers := [need for need in remaining if need.blocks(minor)]:
                tags.append((Tag(graph.libc, minor, graph.arch), self.explain(blockers, "note")))
                remaining = [need for need in remaining if not need.blocks(minor)]
        return tags


def judge(graph: Graph, name: WheelName, target: Target, options: Options) -> Verdict:
    """Find the oldest tag that every shipped file meets. `name` gives the interpreter and ABI tags."""
    faults, needs = list(file_faults(graph, name, target.isa_level, options)), needs_of(graph)
    verdict = Verdict(graph, needs, None, faults, waivers_used(graph, options))
    if has_errors(faults) or any(need.minor is None for need in needs):
        return verdict
    minor = max([target.floor, *(need.minor or 0 for need in needs)])
    known = graph.libc.minors(graph.arch)
    if graph.libc is GLIBC and minor > known[-1]:
        message = (
            f"glibc 2.{minor} is newer than wheelfix's tables; the tag follows PEP 600, "
            f"with the other system libraries held to manylinux_2_{known[-1]}"
        )
        faults.append(note(Code.NEWER_GLIBC, message))
    return verdict._replace(best=Tag(graph.libc, next((tag for tag in known if tag >= minor), minor), graph.arch))


def with_best_reachable_tag(verdict: Verdict, name: WheelName, target: Target, options: Options) -> Verdict:
    """Correct the best tag that a refusal names.

    The refused tag may have caused a library to be vendored that a later tag lets the system supply. Without that
    copy and its own needs, the wheel can reach an older tag.
    """
    graph = verdict.graph

    def is_vendored_for_the_tag(edge: Edge) -> bool:
        allowed = graph.libc.first_allowing(graph.arch, edge.name) is not None
        return edge.kind is LibrarySource.HOST and allowed and not is_vendored_on_request(edge.name, options.vendor)

    edges = {
        key: tuple(Edge(edge.name, LibrarySource.SYSTEM) if is_vendored_for_the_tag(edge) else edge for edge in needed)
        for key, needed in graph.edges.items()
        if any(map(is_vendored_for_the_tag, needed))
    }
    other = judge(graph.replaced([], edges), name, target, options).best if edges else None
    return verdict._replace(best=other) if verdict.best and other and other.minor < verdict.best.minor else verdict
