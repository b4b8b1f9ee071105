"""The order of things: decide all changes, refuse or build the shim, then write each file once."""

from wheelfix._loader.graph import Graph
from wheelfix._model.findings import Finding, count, error, has_errors, note
from wheelfix._platforms.tags import Tag
from wheelfix._runtime.run import Run
from wheelfix._stages.judge.needs import needs_of
from wheelfix._stages.rewrite.pending import Drafts
from wheelfix._stages.rewrite.retarget.lower import blocked, choices, differences, lower, refusals
from wheelfix._stages.rewrite.retarget.rules import FIRST_VERSION, OLDEST
from wheelfix._stages.rewrite.retarget.shim import build_shim
from wheelfix._stages.rewrite.retarget.unversioned import unversioned_needs
from wheelfix._stages.rewrite.runtimes import make_private
from wheelfix._wheel.wheel import Wheel


def rewrite_tables(graph: Graph, wheel: Wheel, tag: Tag | None, run: Run) -> tuple[Graph, list[Finding]]:
    """Make vendored runtimes private and, given a tag, lower to it. After an error the graph is as it was."""
    drafts = Drafts(graph)
    findings = make_private(drafts, wheel.name.distribution, run.options) if graph.libc == "glibc" else []
    if tag:
        findings += _retarget(drafts, wheel, tag, run)
    if not has_errors(findings):
        graph, staging = drafts.stage(wheel, run)
        findings += staging
    refused = has_errors(findings)
    return graph, [finding for finding in findings if finding.severity == "error" or not refused]


def _out_of_range(graph: Graph, tag: Tag) -> str | None:
    if tag.libc is None:
        return f"--retarget needs a manylinux tag to aim at, and {tag} names no glibc"
    if graph.arch not in FIRST_VERSION:
        return f"--retarget supports {' and '.join(FIRST_VERSION)}, not {graph.arch}"
    if (tag.libc == "musl" or tag.minor < OLDEST) and any(need.blocks(tag.minor) for need in needs_of(graph)):
        return f"--retarget lowers glibc binaries as far as {Tag('glibc', OLDEST, tag.arch)}, not to {tag}"
    return None


def _retarget(drafts: Drafts, wheel: Wheel, tag: Tag, run: Run) -> list[Finding]:
    graph, minor = drafts.graph, tag.minor
    if problem := _out_of_range(graph, tag):
        return [error("cannot-retarget", problem, remedy="drop --retarget, and build on the oldest system to support")]
    if graph.libc != "glibc":
        return []
    found = blocked(graph, minor)
    findings = list(refusals(graph, found, tag))
    chosen = list(choices(found, minor))
    shimmed, shim_key = {rule for _, _, rule in chosen if rule.treatment == "shim"}, None
    if shimmed:
        shim = build_shim(graph.arch, minor, shimmed, run)
        if isinstance(shim, Finding):
            return [*findings, shim]
        shim_key = shim.binary.key
        drafts.graph = graph.replaced([shim.binary], {shim_key: tuple(shim.edges)})
    if findings:
        return findings
    for key, in_file in found.items():
        lower(drafts[key], in_file, minor, shim_key)
    if found:
        names = {symbol.name for _, symbol, _ in chosen}
        through = f", {len({rule.name for rule in shimmed})} of them through a shim" if shimmed else ""
        message = f"lowered {count(len(found), 'file')} to {tag}: {count(len(names), 'symbol')}{through}"
        findings.append(note("retargeted", message))
    findings += differences(graph, found, minor)
    shipped = graph.shipped()
    scans = run.workers.map(lambda binary: unversioned_needs(binary, minor, wheel), shipped, lambda b: b.elf.size)
    return findings + [finding for scan in scans for finding in scan]
