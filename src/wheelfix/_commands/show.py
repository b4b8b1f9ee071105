"""What a repair would do, and what keeps the tag from being older: the pipeline without the writing."""

from pathlib import Path

from wheelfix._commands.planning import best_tag, libraries, passes_through, plan_repair
from wheelfix._commands.survey import survey
from wheelfix._model.findings import has_errors
from wheelfix._model.results import Rung, ShowResult
from wheelfix._runtime.run import Run
from wheelfix._stages.judge.hazards import hazards
from wheelfix._wheel.wheel import open_wheel


def show(path: str, run: Run, listed: bool = False) -> ShowResult:
    with open_wheel(path, run, hashed=False) as wheel:
        if reason := passes_through(wheel, run.options, listed):
            return ShowResult(input=Path(path), status="unchanged", findings=(reason, *wheel.findings))
        seen = survey(wheel, run, listed, hints=True)
        planned = None if has_errors(seen.findings) else plan_repair(wheel, seen, run, listed, hashes=None)
    findings = planned.findings if planned else [*seen.findings, *hazards(seen.graph, run)]
    if planned and not has_errors(findings):
        tag = best_tag(planned.name)
    else:
        # With a library missing, what it would add to the verdict is unknown.
        incomplete = any(finding.code in ("missing-library", "unusable-library") for finding in findings)
        tag = None if incomplete else seen.verdict.best
    return ShowResult(
        input=Path(path),
        status="refused" if has_errors(findings) else "repairable" if planned and planned.plan else "unchanged",
        tag=str(tag) if tag else None,
        reaches=tag.distributions(everything=True) if tag else (),
        vendored=libraries(seen.graph),
        moved=planned.moved.packages if planned else (),
        ladder=tuple(Rung(tag=str(older), blockers=tuple(found)) for older, found in seen.verdict.ladder()),
        findings=tuple(findings),
    )
