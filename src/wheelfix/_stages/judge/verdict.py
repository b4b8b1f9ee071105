"""The verdict: the oldest tag that is true of everything shipped, and what stands in the way of older ones."""

from collections.abc import Iterable
from typing import NamedTuple

from wheelfix._loader.graph import Edge, Graph, Kind
from wheelfix._model.findings import Finding, Severity, error, has_errors, note
from wheelfix._model.options import Options
from wheelfix._model.record import replace
from wheelfix._platforms import tables
from wheelfix._platforms.tags import Tag, parse_tag
from wheelfix._stages.judge.faults import file_faults
from wheelfix._stages.judge.needs import Need, needs_of
from wheelfix._stages.resolve.policy import matches
from wheelfix._stages.resolve.target import Target
from wheelfix._wheel.names import WheelName

_REMEDIES = {
    "private-version": "GLIBC_PRIVATE ties a file to one build of glibc; use a public function, or --exclude it",
    "library-not-allowed": "it is part of the C library, so it cannot be vendored; drop the link or --exclude it",
}


class Verdict(NamedTuple):
    graph: Graph
    needs: list[Need]
    #: The oldest true tag. None where something rules out every tag.
    best: Tag | None
    #: What rules out every tag, and the warnings.
    findings: list[Finding]

    def holds(self, tag: Tag) -> bool:
        if tag.libc is None or self.best is None:
            return tag.libc is None
        if tag.libc != self.graph.libc:
            # A static program is as good on musl as on glibc.
            return not any(b.elf.links or b.elf.interpreter or "-linux-musl" in b.label for b in self.graph.shipped())
        return not any(need.blocks(tag.minor) for need in self.needs)

    def explain(self, needs: Iterable[Need], severity: Severity) -> list[Finding]:
        """These needs as findings, the newest first."""
        chains, findings = self.graph.chains(), []
        for need in sorted(needs, key=lambda need: -(need.minor or 10_000)):
            label = self.graph.binaries[need.key].label
            remedy = None
            if need.minor is None:
                vendorable = need.library and not tables.is_libc(need.library)
                remedy = f"ship a private copy with --vendor {need.library}" if vendorable else None
            findings.append(
                Finding(
                    code=need.code,
                    severity=severity,
                    message=f"{label} needs {need.what}" + (", which no tag allows" if need.minor is None else ""),
                    file=label,
                    library=need.library,
                    version=need.version,
                    symbols=need.symbols,
                    chain=chains(need.key),
                    remedy=remedy or (_REMEDIES.get(need.code) if need.minor is None else None),
                )
            )
        return findings

    def against(self, tag: Tag) -> list[Finding]:
        """The needs that make this tag false, where a later tag would be true."""
        return self.explain((n for n in self.needs if n.minor is not None and n.blocks(tag.minor)), "error")

    def ladder(self) -> list[tuple[Tag, list[Finding]]]:
        """Each older tag, newest first, with the needs that block it and no later tag."""
        graph, rungs = self.graph, []
        minors = [tag.minor for tag in tables.ceilings(graph.arch)] if graph.libc == "glibc" else [1, 2]
        left = [need for need in self.needs if need.minor is not None]
        for minor in reversed(minors):
            if blockers := [need for need in left if need.blocks(minor)]:
                rungs.append((Tag(graph.libc, minor, graph.arch), self.explain(blockers, "note")))
                left = [need for need in left if not need.blocks(minor)]
        return rungs


def judge(graph: Graph, name: WheelName, options: Options, musl_minor: int = 2) -> Verdict:
    """`musl_minor` is the musl that the wheel is taken to be built for, since musl has no symbol versions."""
    verdict = Verdict(graph, needs_of(graph), None, list(file_faults(graph, name, options, graph.chains())))
    findings = verdict.findings + verdict.explain((n for n in verdict.needs if n.minor is None), "error")
    if has_errors(findings):
        return verdict._replace(findings=findings)
    minor = max((need.minor or 0 for need in verdict.needs), default=0)
    if graph.libc == "musl":
        return verdict._replace(best=Tag("musl", max(minor, musl_minor), graph.arch))
    known = [tag.minor for tag in tables.ceilings(graph.arch)]
    if minor > known[-1]:
        message = (
            f"glibc 2.{minor} is newer than wheelfix's tables; the tag follows PEP 600, "
            f"with the other system libraries held to manylinux_2_{known[-1]}"
        )
        findings.append(note("newer-glibc", message))
    best = Tag("glibc", next((tag for tag in known if tag >= minor), minor), graph.arch)
    return verdict._replace(best=best, findings=findings)


def with_best_in_reach(verdict: Verdict, name: WheelName, options: Options) -> Verdict:
    """A refused tag may have forced in a library, such as libexpat, that a later tag leaves to the system."""
    graph = verdict.graph

    def is_forced(edge: Edge) -> bool:
        allowed = tables.first_allowing_library(graph.arch, graph.libc, edge.name) is not None
        return edge.kind is Kind.HOST and allowed and not matches(edge.name, options.vendor)

    edges = {
        key: tuple(Edge(edge.name, Kind.SYSTEM) if is_forced(edge) else edge for edge in own)
        for key, own in graph.edges.items()
        if any(map(is_forced, own))
    }
    other = judge(graph.replaced([], edges), name, options).best if edges else None
    return verdict._replace(best=min(verdict.best, other)) if verdict.best and other else verdict


def retag(verdict: Verdict, name: WheelName, target: Target, options: Options) -> tuple[WheelName, list[Finding]]:
    """The output's name, and the verdict's findings as they bear on the tag that was asked for."""
    wanted, best, findings = target.wanted, verdict.best, list(verdict.findings)
    claimed = [tag for tag in map(parse_tag, name.platforms) if tag]
    promised = claimed if options.no_update_tags else [wanted] if wanted else []
    if promised and not any(tag.libc for tag in promised) and not (wanted and wanted.libc):
        # linux_ARCH promises nothing, so nothing can make it false.
        findings = [replace(f, severity="warning") if f.severity == "error" else f for f in findings]
        return name._replace(platforms=tuple(map(str, promised))), findings
    if options.no_update_tags and not claimed:
        message = f"--no-update-tags would leave the tag {'.'.join(name.platforms)} on a wheel with binaries"
        findings.append(error("false-tag", message, remedy="drop --no-update-tags"))
    demands = [(wanted, target.origin)] if wanted else []
    demands += [(tag, "--no-update-tags") for tag in sorted(claimed, key=str) if options.no_update_tags]
    for tag, origin in demands:
        if not verdict.holds(tag):
            reach = f"the best it reaches is {best}" if best else "it reaches no portable tag"
            source = "" if origin == "--plat" else f" (from {origin})"
            findings.insert(0, error("tag-out-of-reach", f"{name.distribution} cannot be {tag}{source}; {reach}"))
            return name, findings + verdict.against(tag)
    if best is None or options.no_update_tags:
        return name, findings

    # A tag between two rows of the table can be true and yet older than the best row.
    tags = [wanted or best]
    if not options.only_plat:
        tags += [best] if not wanted or best.minor < wanted.minor else []
        tags += [tag for tag in claimed if tag.libc and verdict.holds(tag)]
    if dropped := [str(tag) for tag in dict.fromkeys(claimed) if not verdict.holds(tag)]:
        findings.append(note("false-tag-dropped", f"the input's tag {', '.join(dropped)} is false, and is dropped"))
    return name._replace(platforms=tuple(sorted({text for tag in tags for text in tag.spellings}))), findings
