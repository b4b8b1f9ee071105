"""repair: the whole pipeline, from a wheel to a verified draft."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from wheelfix._commands.batch import Input, Tolerance
from wheelfix._commands.passthrough import is_left_alone, nothing_to_repair
from wheelfix._commands.reporting import added_files, data_paths, explain_tagging, vendored_libraries
from wheelfix._commands.run import Run
from wheelfix._loader.graph import Graph
from wheelfix._loader.search import Search, SearchOptions
from wheelfix._model import limits
from wheelfix._model.errors import doing, refuse_on_errors
from wheelfix._model.findings import Finding, has_errors, note
from wheelfix._model.options import Options, subset
from wheelfix._model.results import AddedFile, RepairResult
from wheelfix._platforms.tags import best_tag
from wheelfix._provenance.history import History, read_history
from wheelfix._provenance.sbom import record_of
from wheelfix._stages.inspect.changes import unchanged_input, unchanged_libraries
from wheelfix._stages.inspect.instructions import read_instructions
from wheelfix._stages.inspect.opened import with_opened_libraries
from wheelfix._stages.inspect.paths import find_unshipped
from wheelfix._stages.inspect.stage import inspect
from wheelfix._stages.judge.stage import JudgeOptions, judge_output
from wheelfix._stages.judge.verdict import Verdict
from wheelfix._stages.plan.manifest import Manifest
from wheelfix._stages.plan.stage import Plan, PlanOptions, make_plan
from wheelfix._stages.resolve.data.records import Data, DataOptions
from wheelfix._stages.resolve.policy import Patterns, Policy
from wheelfix._stages.resolve.sharing import Sharing, SharingOptions
from wheelfix._stages.resolve.stage import resolve
from wheelfix._stages.resolve.target import Target, TargetOptions, WrongPlatformError, select_target
from wheelfix._stages.rewrite.stage import RewriteOptions, Rewritten, rewrite
from wheelfix._stages.write.draft import Draft
from wheelfix._wheel.wheel import Wheel, open_wheel


class Proposal(NamedTuple):
    """What a repair would make of a wheel."""

    target: Target
    verdict: Verdict
    data: Data
    #: None where an earlier stage has refused the wheel.
    plan: Plan | None
    findings: list[Finding]
    #: Warnings about what may go wrong on users' machines. A refusal omits them.
    hazards: list[Finding]
    added: tuple[AddedFile, ...] = ()


def repair(item: Input, run: Run) -> tuple[RepairResult, Draft | None]:
    """Repair one wheel. Renaming the draft into place is left to the caller, and a dry run has none."""
    with unchanged_input(item.path), open_wheel(item.path, run.runtime) as wheel:
        if reason := nothing_to_repair(wheel, item.tolerance, run.options):
            return _write(wheel, None, None, [reason, *wheel.findings], run)
        target, verdict, data, plan, findings, hazards, added = propose(wheel, item.tolerance, run)
        refuse_on_errors(findings)
        assert plan is not None
        manifest = None if is_left_alone(wheel, plan, target, item.tolerance, run.options) else plan.manifest
        with unchanged_libraries(verdict.graph, run.host, run.digests):
            result, draft = _write(wheel, verdict.graph, manifest, [*findings, *hazards], run)
    tag = best_tag((manifest or wheel).name.platforms)
    result = replace(
        result,
        tag=str(tag) if tag else None,
        reaches=tag.distributions() if tag else (),
        vendored=vendored_libraries(verdict.graph),
        data=data_paths(data),
        added=added if manifest else (),
        moved=plan.moved.packages,
        patched=tuple(file.binary.label for file in plan.placed if file.changes and not file.vendored),
    )
    return result, draft


def propose(wheel: Wheel, tolerance: Tolerance, run: Run) -> Proposal:
    """Resolve, rewrite, inspect, judge and plan a wheel that has binaries. `show` stops here."""
    history = read_history(wheel)
    options = history.applied_to(run.options)
    target, findings = _select_target(wheel, tolerance, run)

    if options.trace:
        from wheelfix._commands.trace.command import trace

        options, tracing = trace(wheel, options, *_policy_and_search(wheel, target, history, options, run), run)
        findings += tracing

    policy, search = _policy_and_search(wheel, target, history, options, run)
    graph, data, resolving = resolve(wheel, policy, search, run.scanner, subset(options, DataOptions))
    findings += resolving

    with unchanged_libraries(graph, run.host, run.digests):
        rewritten = Rewritten(graph)
        if not has_errors(findings):
            rewritten = rewrite(graph, data, wheel, target, subset(options, RewriteOptions), run.stager, run.compiler)
        graph = rewritten.graph
        findings += rewritten.findings
        facts = inspect(wheel, graph, data, run.digests, run.packages, run.runtime.workers)
        instructions = read_instructions(wheel, graph, facts.packages, history)
        unshipped = find_unshipped(wheel, graph, data, policy, run.scanner)
        graph = with_opened_libraries(graph, wheel)

    verdict, tagging, corrections, hazards = judge_output(
        wheel, graph, target, instructions, unshipped, subset(options, JudgeOptions)
    )
    judged = explain_tagging(tagging, verdict, target, options.retarget, has_errors(findings))
    findings = [*wheel.findings, *findings, *corrections, *judged]
    if has_errors(findings):
        return Proposal(target, verdict, data, None, findings, hazards)

    record = record_of(graph, verdict.waived._asdict(), rewritten.differences, data.recorded(graph))
    plan = make_plan(wheel, tagging.name, graph, data, facts, record, history, subset(options, PlanOptions), run.epoch)
    added = added_files(wheel, plan.manifest, facts.licences.values())
    return Proposal(target, verdict, data, plan, [*findings, *plan.findings], hazards, added)


def _policy_and_search(
    wheel: Wheel, target: Target, history: History, options: Options, run: Run
) -> tuple[Policy, Search]:
    sharing = Sharing(wheel, target.arch, subset(options, SharingOptions), run.distributions, run.machine)
    search = Search(
        run.host, target.arch, target.libc, subset(options, SearchOptions), run.runtime.environ, lenient=True
    )
    return Policy(target, subset(options, Patterns), history, sharing), search


def _select_target(wheel: Wheel, tolerance: Tolerance, run: Run) -> tuple[Target, list[Finding]]:
    options = subset(run.options, TargetOptions)
    try:
        return select_target(wheel, options, run.origin("plat"), run.host)
    except WrongPlatformError:
        if options.retarget or not tolerance.other_platform:
            raise
    target, findings = select_target(wheel, TargetOptions(), run.origin("plat"), run.host)
    return target, [*findings, note("target-origin", f"{options.plat} is for another platform, and is not applied")]


def _write(
    wheel: Wheel, graph: Graph | None, manifest: Manifest | None, findings: list[Finding], run: Run
) -> tuple[RepairResult, Draft | None]:
    """Write the manifest's files or, without one, a copy of the input."""
    refuse_on_errors(run.triage.apply(findings))
    output, draft, size = Path(run.options.wheel_dir, str((manifest or wheel).name)), None, None
    if not run.options.dry_run:
        draft = Draft(str(output), run.runtime, run.options.debug_dir)
        if manifest:
            findings = [*findings, *run.writer.write(manifest, wheel, draft)]
        else:
            run.writer.copy(wheel.path, draft)
        with doing("read", draft.path):
            size = os.path.getsize(draft.path)
    if size is None or size > (run.max_size or limits.PYPI_BYTES):
        from wheelfix._commands.sizes import break_down
        from wheelfix._stages.judge.size import judge_size

        findings = [
            *findings,
            *judge_size(break_down(wheel, graph, manifest, draft, run.runtime.workers), run.max_size),
        ]
    result = RepairResult(
        input=Path(wheel.path),
        status="repaired" if manifest else "unchanged",
        output=output,
        size=size,
        findings=tuple(findings),
    )
    return result, draft
