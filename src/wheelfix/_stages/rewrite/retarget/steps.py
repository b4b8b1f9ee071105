"""The steps of retargeting: find what blocks the tag, supply the stand-ins or refuse, and add each file's edit."""

from collections.abc import Sequence

from wheelfix._loader.graph import Graph
from wheelfix._model.findings import Finding, error
from wheelfix._platforms.libc import GLIBC, MUSL
from wheelfix._platforms.tags import Tag, best_tag
from wheelfix._stages.judge.needs import needs_of
from wheelfix._stages.rewrite.compiler import Compiler
from wheelfix._stages.rewrite.pending import PendingFile, PendingFiles
from wheelfix._stages.rewrite.retarget.borrow import supply_borrowed
from wheelfix._stages.rewrite.retarget.decide import Blocked, blocked, choices, with_fixes
from wheelfix._stages.rewrite.retarget.lower import lower
from wheelfix._stages.rewrite.retarget.nonshared import supply_nonshared
from wheelfix._stages.rewrite.retarget.report import differences, refusals, summary
from wheelfix._stages.rewrite.retarget.rules import FIRST_VERSION, OLDEST
from wheelfix._stages.rewrite.retarget.shim import build_shim
from wheelfix._stages.rewrite.retarget.unversioned import unversioned_needs
from wheelfix._wheel.wheel import Wheel


def _out_of_range(graph: Graph, tag: Tag) -> str | None:
    if tag.libc is None:
        return f"--retarget needs a manylinux tag to aim at, and {tag} names no glibc"
    if graph.arch not in FIRST_VERSION:
        return f"--retarget supports {' and '.join(FIRST_VERSION)}, not {graph.arch}"
    if (tag.libc is MUSL or tag.minor < OLDEST) and any(need.blocks(tag.minor) for need in needs_of(graph)):
        return f"--retarget lowers glibc binaries as far as {Tag(GLIBC, OLDEST, tag.arch)}, not to {tag}"
    return None


def retarget(
    pending: PendingFiles, wheel: Wheel, tag: Tag, compiler: Compiler, barred: Sequence[str]
) -> tuple[list[Finding], list[str]]:
    """Add the lowering to each file's pending edit. Return the findings, and the differences at run time.

    No library is added whose name matches a pattern in `barred`.
    """
    graph, minor = pending.graph, tag.minor
    if problem := _out_of_range(graph, tag):
        remedy = "drop --retarget, and build on the oldest system to support"
        return [error("cannot-retarget", problem, remedy=remedy)], []
    if graph.libc is not GLIBC:
        return [], []

    found = _obstacles(graph, best_tag(wheel.name.platforms), minor)
    found, nonshared = supply_nonshared(found, graph.arch, minor, compiler)
    found, borrowed = supply_borrowed(found, graph, minor, compiler, barred)
    libraries = [nonshared, *borrowed] if nonshared else borrowed
    found = _with_own_obstacles(found, libraries, graph, minor)

    findings = list(refusals(_with(graph, libraries), found, tag))
    if shimmed := {rule for _, _, rule in choices(found, minor) if rule.treatment == "shim"}:
        shim = build_shim(graph.arch, minor, shimmed, compiler)
        if isinstance(shim, Finding):
            return [*findings, shim], []
        libraries.append(shim)
    if findings:
        return findings, []

    pending.graph = _with(graph, libraries)
    added = {library.binary.elf.soname or "": library.binary.key for library in libraries}
    for key, in_file in found.items():
        lower(pending[key], in_file, minor, added)
    changes = differences(pending.graph, found, minor)
    shipped, workers = graph.shipped(), compiler.runtime.workers
    scans = workers.map(lambda binary: unversioned_needs(binary, minor, wheel), shipped, lambda b: b.elf.size)
    findings = [*([summary(found, tag)] if found else []), *changes, *(finding for scan in scans for finding in scan)]
    return findings, [f"{', '.join(change.symbols)}: {change.message}" for change in changes]


def _obstacles(graph: Graph, claim: Tag | None, minor: int) -> Blocked:
    """Find what is too new, and the fixes that files from a newer system may count on.

    Such a file is one that is too new, or one of the wheel's own unless the wheel claims the tag already.
    """
    found = blocked(graph, minor)
    is_new_build = not (claim and claim.libc is GLIBC and claim.minor <= minor)
    for binary in graph.shipped():
        if binary.key in found or (is_new_build and binary.place and not binary.elf.payload):
            found[binary.key] = with_fixes(binary, graph.edges[binary.key], found.get(binary.key, []), minor)
    return {key: in_file for key, in_file in found.items() if in_file}


def _with(graph: Graph, libraries: Sequence[PendingFile]) -> Graph:
    """Add libraries to the graph. They ship once some file links to them."""
    return graph.replaced((file.binary for file in libraries), {f.binary.key: tuple(f.edges) for f in libraries})


def _with_own_obstacles(found: Blocked, libraries: Sequence[PendingFile], graph: Graph, minor: int) -> Blocked:
    """Add what is too new in the libraries of stand-ins, which come from this machine too. Only the shim can help."""
    keys = tuple(library.binary.key for library in libraries if library.binary.key not in found)
    extended = _with(graph, libraries)._replace(own=keys)
    theirs = blocked(extended, minor) if keys else {}
    found = dict(found)
    for key in keys:
        in_file = with_fixes(extended.binaries[key], extended.edges[key], theirs.get(key, []), minor)
        if in_file:
            found[key] = [
                o._replace(rules=[rule for rule in o.rules if rule.treatment not in ("nonshared", "borrow")])
                for o in in_file
            ]
    return found
