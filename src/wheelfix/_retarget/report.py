"""The findings of retargeting: what cannot be lowered, what was, and what then differs at run time."""

from collections import defaultdict
from collections.abc import Iterator

from wheelfix._loader.graph import Graph
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, Severity, error, graded, note
from wheelfix._model.text import abbreviate, count
from wheelfix._platforms.libraries import is_libc
from wheelfix._platforms.tags import Tag
from wheelfix._retarget.obstacles import Obstacle, ObstaclesByFile, chosen_rules
from wheelfix._retarget.runtimes import RUNTIMES

_REBUILD = "rebuild it on the older system, or ask for a later tag with --plat"


def refusals(graph: Graph, found: ObstaclesByFile, tag: Tag) -> Iterator[Finding]:
    """Yield an error for each file and library whose symbols have no replacement."""
    chains = graph.chains()
    for key, in_file in found.items():
        label = graph.binaries[key].label
        unreplaceable: defaultdict[str | None, list[Obstacle]] = defaultdict(list)
        for obstacle in in_file:
            if obstacle.rule(tag.minor) is None:
                unreplaceable[obstacle.need.library].append(obstacle)
        for library, group in unreplaceable.items():
            floors = [obstacle.floor for obstacle in group]
            reach = "" if None in floors else f"; these need {tag._replace(minor=max(filter(None, floors)))}"
            # A runtime is vendored unasked, so where this refusal is seen, that did not help.
            may_help = library and not is_libc(library) and library not in RUNTIMES
            remedy = f"ship a private copy with --vendor {library}" if may_help else _REBUILD
            remedies = {rule.remedy for obstacle in group for rule in obstacle.rules if rule.remedy}
            yield error(
                Code.CANNOT_RETARGET,
                f"{label} cannot be lowered to {tag}{reach}",
                file=label,
                library=library,
                symbols=tuple(sorted({obstacle.symbol.name for obstacle in group if obstacle.symbol})),
                details=tuple(sorted(set(map(_describe, group)))),
                chain=chains(key),
                remedy="; or ".join([*sorted(remedies), remedy]),
            )


def summary(found: ObstaclesByFile, tag: Tag) -> Finding:
    """Count the files and symbols that were lowered."""
    chosen = list(chosen_rules(found, tag.minor))
    names = {symbol.name for _, symbol, _ in chosen}
    shimmed = {rule.name for _, _, rule in chosen if rule.treatment in ("shim", "nonshared")}
    through = f", {len(shimmed)} of them through a shim" if shimmed else ""
    return note(
        Code.RETARGETED, f"lowered {count(len(found), 'file')} to {tag}: {count(len(names), 'symbol')}{through}"
    )


def differences(graph: Graph, found: ObstaclesByFile, minor: int) -> list[Finding]:
    """Return a finding for each way in which the lowered files behave differently."""
    groups: defaultdict[tuple[Severity, str], list[tuple[str, str]]] = defaultdict(list)
    for key, symbol, rule in chosen_rules(found, minor):
        if rule.remark:
            groups[rule.severity, rule.remark].append((symbol.name, graph.binaries[key].label))
    findings = []
    for (severity, remark), uses in groups.items():
        names, files = tuple(sorted({name for name, _ in uses})), sorted({label for _, label in uses})
        details = (f"in {abbreviate(files)}",)
        findings.append(
            graded(
                Code.RETARGET_DIFFERENCE,
                severity,
                remark,
                file=files[0],
                symbols=names,
                details=details,
            )
        )
    return sorted(findings, key=lambda finding: finding.symbols)


def _describe(obstacle: Obstacle) -> str:
    need, symbol = obstacle.need, obstacle.symbol
    if symbol is None:
        static = ", which a static program applies itself" if need.code == Code.PACKED_RELOCATIONS else ""
        return f"it needs {need.what}{static}"
    reason = next((f": {rule.remark}" for rule in obstacle.rules if rule.treatment == "refuse"), "")
    return f"{symbol.name} ({symbol.version or need.version or need.what}){reason}"
