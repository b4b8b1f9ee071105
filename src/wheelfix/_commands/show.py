"""show: tell what a repair would do, and what keeps the tag from being older."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from wheelfix._commands.batch import WheelInput
from wheelfix._commands.passthrough import nothing_to_repair
from wheelfix._commands.proposals import choose_proposal
from wheelfix._commands.reporting import vendored_libraries
from wheelfix._commands.run import Run
from wheelfix._commands.sizes import Breakdown, break_down, break_down_input, judge_size
from wheelfix._model.codes import Code
from wheelfix._model.findings import has_errors, note
from wheelfix._model.results import Rung, ShowResult
from wheelfix._platforms.tags import best_tag
from wheelfix._resources.review import data_paths
from wheelfix._retarget.hint import hint
from wheelfix._wheel.wheel import open_wheel


def show(item: WheelInput, run: Run) -> ShowResult:
    """Run every stage of a repair but the writing."""
    with open_wheel(item.path, run.runtime) as wheel:
        if reason := nothing_to_repair(wheel, item.tolerance, run.options):
            result = ShowResult(input=Path(item.path), status="unchanged", findings=(reason, *wheel.findings))
            return _with_size(result, break_down_input(wheel, None), run)
        verdict, resources, findings, hazards, plan, manifest, added = choose_proposal(wheel, item, run.predicting())
        breakdown = None
        if not has_errors(findings):
            breakdown = break_down(wheel, verdict.graph, manifest, None, run.runtime.workers)
    status: Literal["repairable", "unchanged", "refused"]
    if has_errors(findings):
        # A missing library might need a newer tag, so none is given.
        status, tag = "refused", verdict.best if verdict.graph.is_complete else None
    elif manifest is None:
        status, tag = "unchanged", best_tag(wheel.name.platforms)
    else:
        status, tag = "repairable", best_tag(manifest.name.platforms)
    if status != "refused" and not run.options.retarget and (advice := hint(verdict, None)):
        findings.append(note(Code.RETARGET_HINT, advice))
    result = ShowResult(
        input=Path(item.path),
        status=status,
        tag=str(tag) if tag else None,
        reaches=tag.distributions(everything=True) if tag else (),
        vendored=vendored_libraries(verdict.graph),
        data=data_paths(resources),
        added=() if status == "refused" else added,
        moved=plan.layout.moved.packages if plan else (),
        ladder=tuple(Rung(tag=str(older), blockers=tuple(found)) for older, found in verdict.ladder()),
        findings=(*findings, *hazards),
    )
    return _with_size(result, breakdown, run) if breakdown else result


def _with_size(result: ShowResult, breakdown: Breakdown, run: Run) -> ShowResult:
    findings = (*result.findings, *judge_size(breakdown, run.max_size))
    return replace(
        result,
        status="refused" if has_errors(findings) else result.status,
        size=breakdown.size,
        largest=breakdown.largest(),
        savings=breakdown.savings(),
        findings=findings,
    )
