"""The steps of retargeting: find what blocks the tag, refuse or build the shim, and add each file's edit."""

from wheelfix._loader.graph import Graph
from wheelfix._model.findings import Finding, error, note, warning
from wheelfix._model.text import abbreviate, count
from wheelfix._platforms.libc import GLIBC, MUSL
from wheelfix._platforms.tags import Tag
from wheelfix._stages.judge.needs import needs_of
from wheelfix._stages.rewrite.compiler import Compiler
from wheelfix._stages.rewrite.pending import PendingFiles
from wheelfix._stages.rewrite.retarget.lower import blocked, choices, differences, lower, refusals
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


def retarget(pending: PendingFiles, wheel: Wheel, tag: Tag, compiler: Compiler) -> tuple[list[Finding], list[str]]:
    """Add the lowering to each file's pending edit. Return the findings, and the differences at run time."""
    graph, minor = pending.graph, tag.minor
    if problem := _out_of_range(graph, tag):
        remedy = "drop --retarget, and build on the oldest system to support"
        return [error("cannot-retarget", problem, remedy=remedy)], []
    if graph.libc is not GLIBC:
        return [], []
    found = blocked(graph, minor)
    findings = list(refusals(graph, found, tag))
    chosen = list(choices(found, minor))
    shimmed, shim_key = {rule for _, _, rule in chosen if rule.treatment == "shim"}, None
    if shimmed:
        shim = build_shim(graph.arch, minor, shimmed, compiler)
        if isinstance(shim, Finding):
            return [*findings, shim], []
        shim_key = shim.binary.key
        pending.graph = graph.replaced([shim.binary], {shim_key: tuple(shim.edges)})
    if findings:
        return findings, []
    for key, in_file in found.items():
        lower(pending[key], in_file, minor, shim_key)
    if found:
        names = {symbol.name for _, symbol, _ in chosen}
        through = f", {len({rule.name for rule in shimmed})} of them through a shim" if shimmed else ""
        message = f"lowered {count(len(found), 'file')} to {tag}: {count(len(names), 'symbol')}{through}"
        findings.append(note("retargeted", message))
    uses = differences(graph, found, minor)
    for message, files in uses.items():
        findings.append(warning("retarget-difference", message, file=files[0], details=(f"in {abbreviate(files)}",)))
    shipped, workers = graph.shipped(), compiler.runtime.workers
    scans = workers.map(lambda binary: unversioned_needs(binary, minor, wheel), shipped, lambda b: b.elf.size)
    return findings + [finding for scan in scans for finding in scan], list(uses)
