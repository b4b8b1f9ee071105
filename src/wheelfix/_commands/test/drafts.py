"""repair --test: test each repaired wheel before it is put in place."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from wheelfix._commands.batch import Failure, WheelInput, attempt, triaged
from wheelfix._commands.run import Run
from wheelfix._commands.test.command import IN_THE_REPAIRS_SYSROOT
from wheelfix._commands.test.trial import test_wheel
from wheelfix._model.codes import Code
from wheelfix._model.errors import RefusedError, refuse_on_errors
from wheelfix._model.findings import Finding, note
from wheelfix._model.results import RepairResult
from wheelfix._platforms.libc import MUSL
from wheelfix._platforms.tags import linux_tags
from wheelfix._roots.store import RootStore, require_extra
from wheelfix._roots.virtualenv import link_as
from wheelfix._stages.write.draft import Draft
from wheelfix._wheel.names import parse_name
from wheelfix._wheel.wheel import open_wheel

Prepared = tuple[RepairResult, Draft | None] | Failure


def test_drafts(prepared: Mapping[WheelInput, Prepared], run: Run) -> dict[WheelInput, Prepared]:
    """Add its test to each result. A wheel that fails becomes a failure, and its draft is discarded."""
    repaired = {item: outcome for item, outcome in prepared.items() if not isinstance(outcome, Failure)}
    drafts = {item: (result.output.name, draft) for item, (result, draft) in repaired.items() if draft}
    links = {item: link_as(draft.path, name, run.runtime) for item, (name, draft) in drafts.items()}

    def test(item: WheelInput, run: Run) -> Prepared:
        result, draft = repaired[item]
        if draft is None:
            return _adding(result, run, note(Code.NOT_TESTED, "a dry run writes no wheel to test")), None
        if parse_name(result.output.name)[0].for_other_system:
            return _adding(result, run, note(Code.NOT_TESTED, "it is not for Linux, so it was not tested")), draft
        return _tested(result, links[item], list(links.values()), run), draft

    outcomes = {**prepared, **{item: attempt(test, item, run) for item in repaired}}
    # A draft that failed stays until now, so that no other wheel's test takes its namesake from the index.
    for item, (_, draft) in drafts.items():
        if isinstance(outcomes[item], Failure):
            draft.discard()
    return outcomes


def _tested(result: RepairResult, file: Path, siblings: list[Path], run: Run) -> RepairResult:
    require_extra("installer")
    # The user knows the wheel by its input's path, not by the draft's.
    runtime = copy.copy(run.runtime)
    runtime.progress = lambda _, stage, total: run.runtime.progress(str(result.input), stage, total)
    with open_wheel(str(file), runtime) as wheel:
        # A repair's --sysroot holds the build's libraries, so it serves only where there is no other root.
        is_musl = any(tag.libc is MUSL for tag in linux_tags(wheel.name.platforms))
        sysroot = run.host if is_musl and run.options.sysroot is not None else None
        store = RootStore(runtime, run.options, wheel.path)
        test = test_wheel(wheel, file, siblings, sysroot, run.options, store, runtime)
    test = triaged(test, run.triage)
    if not test.ok:
        raise RefusedError(*test.findings, *(finding for finding in result.findings if finding.severity == "warning"))
    if sysroot:
        result = _adding(result, run, IN_THE_REPAIRS_SYSROOT)
    return replace(_adding(result, run, *test.findings), test=replace(test, input=result.output))


def _adding(result: RepairResult, run: Run, *findings: Finding) -> RepairResult:
    findings = run.triage.apply(findings)
    refuse_on_errors(findings)
    return replace(result, findings=(*result.findings, *findings))
