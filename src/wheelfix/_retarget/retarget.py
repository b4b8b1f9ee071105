"""Run the steps of retargeting on a graph."""

from collections.abc import Sequence

from wheelfix._loader.graph import Graph
from wheelfix._loader.needs import needs_of
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, Findings, error, has_errors
from wheelfix._model.options import Options
from wheelfix._platforms.libc import GLIBC, MUSL
from wheelfix._platforms.libraries import FIRST_VERSION
from wheelfix._platforms.tags import Tag, best_tag
from wheelfix._retarget.borrow import supply_borrowed
from wheelfix._retarget.lower import lower
from wheelfix._retarget.nonshared import supply_nonshared
from wheelfix._retarget.obstacles import ObstaclesByFile, blocked, chosen_rules, with_fixes
from wheelfix._retarget.report import differences, refusals, summary
from wheelfix._retarget.rules import OLDEST
from wheelfix._retarget.runtimes import make_private
from wheelfix._retarget.shim import build_shim
from wheelfix._retarget.unversioned import unversioned_needs
from wheelfix._stages.rewrite.compiler import Compiler
from wheelfix._stages.rewrite.pending import PendingFile, PendingFiles, Refusal, Rewriter
from wheelfix._wheel.wheel import Wheel

_REFUSAL = Refusal(Code.CANNOT_RETARGET, "rebuild it on the older system")


def retarget(
    graph: Graph, wheel: Wheel, tag: Tag | None, options: Options, rewriter: Rewriter, compiler: Compiler
) -> tuple[Graph, list[Finding]]:
    """Make vendored GCC runtimes private and, under --retarget, lower the binaries to `tag`.

    Both edit symbol tables, so their edits are collected, and each file is written once.
    """
    pending, findings = PendingFiles(graph), Findings()
    if _vendors_a_runtime(graph):
        findings += make_private(pending, wheel.name.distribution, options.keep_name)
    if options.retarget and tag:
        findings += _lower_all(pending, wheel, tag, compiler, [*options.exclude, *options.deny])
    if not has_errors(findings):
        graph = findings.collect(rewriter.stage(pending, wheel, _REFUSAL))
    return graph, [finding for finding in findings if finding.severity == "error"] or findings


def _vendors_a_runtime(graph: Graph) -> bool:
    copies = (binary for binary in graph.binaries.values() if binary.path)
    return graph.libc is GLIBC and any(copy.elf.soname in ("libstdc++.so.6", "libgcc_s.so.1") for copy in copies)


def _why_unsupported(graph: Graph, tag: Tag) -> str | None:
    if tag.libc is None:
        return f"--retarget needs a manylinux tag to aim at, and {tag} names no glibc"
    if graph.arch not in FIRST_VERSION:
        return f"--retarget supports {' and '.join(FIRST_VERSION)}, not {graph.arch}"
    if (tag.libc is MUSL or tag.minor < OLDEST) and any(need.blocks(tag.minor) for need in needs_of(graph)):
        return f"--retarget lowers glibc binaries as far as {Tag(GLIBC, OLDEST, tag.arch)}, not to {tag}"
    return None


def _lower_all(
    pending: PendingFiles, wheel: Wheel, tag: Tag, compiler: Compiler, forbidden: Sequence[str]
) -> list[Finding]:
    """Add the lowering to each file's pending edit. No library that matches a `forbidden` pattern is added."""
    graph, minor = pending.graph, tag.minor
    if problem := _why_unsupported(graph, tag):
        remedy = "drop --retarget, and build on the oldest system to support"
        return [error(Code.CANNOT_RETARGET, problem, remedy=remedy)]
    if graph.libc is not GLIBC:
        return []

    found = _find_obstacles(graph, best_tag(wheel.name.platforms), minor)
    found, nonshared = supply_nonshared(found, graph.arch, minor, compiler)
    found, borrowed = supply_borrowed(found, graph, minor, compiler, forbidden)
    libraries = [nonshared, *borrowed] if nonshared else borrowed
    found = _with_library_obstacles(found, libraries, graph, minor)

    findings = list(refusals(_with_libraries(graph, libraries), found, tag))
    if shimmed := {rule for _, _, rule in chosen_rules(found, minor) if rule.treatment == "shim"}:
        shim = build_shim(graph.arch, minor, shimmed, compiler)
        if isinstance(shim, Finding):
            return [*findings, shim]
        libraries.append(shim)
    if findings:
        return findings

    pending.graph = _with_libraries(graph, libraries)
    added = {library.binary.elf.soname or "": library.binary.key for library in libraries}
    for key, in_file in found.items():
        lower(pending[key], in_file, minor, added)
    changes = differences(pending.graph, found, minor)
    recorded = tuple(f"{', '.join(change.symbols)}: {change.message}" for change in changes)
    pending.graph = pending.graph._replace(differences=recorded)
    shipped, workers = graph.shipped(), compiler.runtime.workers
    scans = workers.map(lambda binary: unversioned_needs(binary, minor, wheel), shipped, lambda b: b.elf.size)
    return [*([summary(found, tag)] if found else []), *changes, *(finding for scan in scans for finding in scan)]


def _find_obstacles(graph: Graph, claim: Tag | None, minor: int) -> ObstaclesByFile:
    """Find the imports that are too new, and the old functions whose newer behaviour a file may rely on.

    The latter applies to every file that is too new, and to the wheel's own files unless it already claims the tag.
    """
    found = blocked(graph, minor)
    is_new_build = not (claim and claim.libc is GLIBC and claim.minor <= minor)
    for binary in graph.shipped():
        if binary.key in found or (is_new_build and binary.place and not binary.elf.payload):
            found[binary.key] = with_fixes(binary, graph.edges[binary.key], found.get(binary.key, []), minor)
    return {key: in_file for key, in_file in found.items() if in_file}


def _with_libraries(graph: Graph, libraries: Sequence[PendingFile]) -> Graph:
    """Add libraries to the graph. Each is shipped only once some file needs it."""
    return graph.replaced((file.binary for file in libraries), {f.binary.key: tuple(f.edges) for f in libraries})


def _with_library_obstacles(
    found: ObstaclesByFile, libraries: Sequence[PendingFile], graph: Graph, minor: int
) -> ObstaclesByFile:
    """Add the obstacles in the libraries of replacements, which were built for the build machine too.

    Their own replacements cannot come from yet another such library, only from the system or the shim.
    """
    keys = tuple(library.binary.key for library in libraries if library.binary.key not in found)
    extended = _with_libraries(graph, libraries)._replace(own=keys)
    in_libraries = blocked(extended, minor) if keys else {}
    found = dict(found)
    for key in keys:
        in_file = with_fixes(extended.binaries[key], extended.edges[key], in_libraries.get(key, []), minor)
        if in_file:
            found[key] = [
                o._replace(rules=[rule for rule in o.rules if rule.treatment not in ("nonshared", "borrow")])
                for o in in_file
            ]
    return found
