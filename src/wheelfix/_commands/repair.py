"""repair: the pipeline, from a wheel to a verified draft."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from wheelfix._commands.batch import Tolerance, WheelInput
from wheelfix._commands.passthrough import nothing_to_repair, should_copy_unchanged
from wheelfix._commands.reporting import added_files, explain_tagging, vendored_libraries
from wheelfix._commands.run import Run
from wheelfix._commands.sizes import break_down, judge_size
from wheelfix._loader.graph import Graph
from wheelfix._loader.search import Search
from wheelfix._model import limits
from wheelfix._model.codes import Code
from wheelfix._model.errors import doing, refuse_on_errors
from wheelfix._model.findings import Finding, Findings, has_errors, note
from wheelfix._model.options import Options
from wheelfix._model.results import AddedFile, RepairResult
from wheelfix._platforms.tags import best_tag
from wheelfix._private_symbols.isolate import make_symbols_private
from wheelfix._private_symbols.siblings import with_siblings_redirected
from wheelfix._provenance.history import History, read_history
from wheelfix._provenance.sbom import decisions_to_record
from wheelfix._resources.records import Resources
from wheelfix._resources.redirect.rebind import redirect
from wheelfix._resources.redirect.table import add_redirection_tables, digest_with_data
from wheelfix._resources.review import data_paths
from wheelfix._resources.selection import resolve_with_resources
from wheelfix._retarget.retarget import retarget
from wheelfix._runtime.paths import is_same_file
from wheelfix._stages.inspect.digests import unchanged_input, unchanged_libraries
from wheelfix._stages.inspect.origins import find_origins
from wheelfix._stages.inspect.stage import inspect, with_opened_libraries
from wheelfix._stages.judge.stage import judge_output
from wheelfix._stages.judge.verdict import Verdict
from wheelfix._stages.plan.manifest import Manifest
from wheelfix._stages.plan.stage import Plan, lay_out, make_plan
from wheelfix._stages.resolve.policy import Policy
from wheelfix._stages.resolve.resolver import Resolver
from wheelfix._stages.resolve.review import review_graph
from wheelfix._stages.resolve.sharing import Sharing
from wheelfix._stages.resolve.target import Target, WrongPlatformError, select_target
from wheelfix._stages.rewrite.dedupe import dedupe
from wheelfix._stages.rewrite.execstack import clear_execstack
from wheelfix._stages.write.draft import Draft, InputInPlace
from wheelfix._wheel.wheel import Wheel, open_wheel


class Proposal(NamedTuple):
    """What a repair would make of a wheel."""

    verdict: Verdict
    resources: Resources
    findings: list[Finding]
    #: Warnings about what may go wrong on users' machines. A refusal omits them.
    hazards: list[Finding]
    #: None where an earlier stage has refused the wheel, or it is left as its publisher made it.
    plan: Plan | None = None
    #: None also where a copy of the input serves as well.
    manifest: Manifest | None = None
    added: tuple[AddedFile, ...] = ()


def repair(
    item: WheelInput, run: Run, choose: Callable[[Wheel, WheelInput, Run], Proposal]
) -> tuple[RepairResult, Draft | None]:
    """Repair one wheel as `choose` proposes. The caller renames the draft into place, and a dry run has none."""
    with unchanged_input(item.path), open_wheel(item.path, run.runtime) as wheel:
        if reason := nothing_to_repair(wheel, item.tolerance, run.options):
            return _write(wheel, None, None, [reason, *wheel.findings], run)
        proposal = choose(wheel, item, run)
        refuse_on_errors(proposal.findings)
        graph, findings = proposal.verdict.graph, [*proposal.findings, *proposal.hazards]
        with unchanged_libraries(graph, run.host, run.digests):
            result, draft = _write(wheel, graph, proposal.manifest, findings, run)
    return _with_contents(result, wheel, proposal), draft


def propose(wheel: Wheel, tolerance: Tolerance, run: Run) -> Proposal:
    """Resolve, rewrite, inspect, judge and plan a wheel that has binaries. `show` stops here."""
    findings, history = Findings(wheel.findings), read_history(wheel)
    options, workers = history.applied_to(run.options), run.runtime.workers
    target = findings.collect(_select_target(wheel, tolerance, run))
    resolver_for = partial(_resolver, wheel, target, history, run)
    if options.trace:
        # Tracing needs the optional `test` extra.
        from wheelfix._resources.trace.trace import trace

        options = findings.collect(trace(wheel, resolver_for(options), run.scanner, run.compiler))

    graph, resources, resolver = findings.collect(resolve_with_resources(wheel, options, resolver_for, run.scanner))
    findings += review_graph(wheel.name, graph, resolver)
    resources = with_siblings_redirected(graph, resources)

    with unchanged_libraries(graph, run.host, run.digests):
        rewritten, origins = workers.both(
            lambda: (graph, []) if has_errors(findings) else _rewrite(wheel, graph, resources, target, options, run),
            lambda: find_origins(graph.shipped(), graph.data, run.digests, run.packages, workers),
        )
        graph = findings.collect(rewritten)
        if not has_errors(findings):
            graph = findings.collect(
                make_symbols_private(graph, wheel, options, resolver.external_files, run.digests, workers)
            )
        inspection = inspect(wheel, graph, history, origins, run.digests, run.packages, workers)
        graph = with_opened_libraries(graph, wheel)

    verdict, tagging, corrections, hazards = judge_output(wheel, graph, target, inspection, options)
    findings += [*corrections, *explain_tagging(tagging, verdict, target, options.retarget, has_errors(findings))]
    proposal = Proposal(verdict, resources, findings, hazards)
    if has_errors(findings):
        return proposal

    layout = findings.collect(lay_out(wheel, graph, digest_with_data(inspection, graph, resources), options))
    layout = add_redirection_tables(layout, graph, resources, wheel.scratch)
    record = decisions_to_record(graph, verdict.waived._asdict(), graph.differences, resources.recorded(graph))
    plan = findings.collect(make_plan(wheel, tagging.name, graph, layout, inspection, record, history, run.epoch))
    if should_copy_unchanged(wheel, plan, run.options):
        return proposal._replace(plan=plan)
    added = added_files(wheel, plan.manifest, inspection.licences.values())
    return proposal._replace(plan=plan, manifest=plan.manifest, added=added)


def _rewrite(
    wheel: Wheel, graph: Graph, resources: Resources, target: Target, options: Options, run: Run
) -> tuple[Graph, list[Finding]]:
    """Change the binaries themselves. The judge sees only the outcome."""
    findings = Findings()
    # Only the copy that stays is worth rewriting, and the redirector is then lowered like any other file.
    if options.dedupe:
        graph = findings.collect(dedupe(graph, wheel))
    graph = findings.collect(redirect(graph, resources, wheel, run.rewriter, run.compiler, run.compiles))
    if not has_errors(findings):
        graph = findings.collect(retarget(graph, wheel, target.wanted, options, run.rewriter, run.compiler))
    # This only marks files, and a rewritten copy is read afresh, so it comes last.
    if options.clear_execstack:
        graph = findings.collect(clear_execstack(graph))
    return graph, findings


def _resolver(wheel: Wheel, target: Target, history: History, run: Run, options: Options) -> Resolver:
    sharing = Sharing(wheel, target.arch, options, run.distributions, run.machine)
    search = Search(run.host, target.arch, target.libc, options, run.runtime.environ, lenient=True)
    return Resolver(wheel, Policy(target, options, history, sharing), search)


def _select_target(wheel: Wheel, tolerance: Tolerance, run: Run) -> tuple[Target, list[Finding]]:
    options = run.options
    try:
        return select_target(wheel, options, run.origin("plat"), run.host)
    except WrongPlatformError:
        if options.retarget or not tolerance.other_platform:
            raise
    target, findings = select_target(wheel, Options(), run.origin("plat"), run.host)
    return target, [*findings, note(Code.TARGET_ORIGIN, f"{options.plat} is for another platform, and is not applied")]


def _write(
    wheel: Wheel, graph: Graph | None, manifest: Manifest | None, findings: list[Finding], run: Run
) -> tuple[RepairResult, Draft | None]:
    """Write the manifest's files or, without one, a copy of the input."""
    refuse_on_errors(run.triage.apply(findings))
    output, draft, size = Path(run.options.wheel_dir, str((manifest or wheel).name)), None, None
    if not run.options.dry_run:
        draft = Draft(str(output), run.runtime, run.options.debug_dir)
        if manifest:
            findings += run.writer.write(manifest, wheel, draft)
        elif is_same_file(wheel.path, output):
            draft = InputInPlace(str(output), run.runtime)
        else:
            run.writer.copy(wheel.path, draft)
        with doing("read", draft.path):
            size = os.path.getsize(draft.path)
    if size is None or size > (run.max_size or limits.PYPI_BYTES):
        findings += judge_size(break_down(wheel, graph, manifest, draft, run.runtime.workers), run.max_size)
    result = RepairResult(
        input=Path(wheel.path),
        status="repaired" if manifest else "unchanged",
        output=output,
        size=size,
        findings=tuple(findings),
    )
    return result, draft


def _with_contents(result: RepairResult, wheel: Wheel, proposal: Proposal) -> RepairResult:
    """Add the output's tag, and what was added, moved and patched."""
    tag = best_tag((proposal.manifest or wheel).name.platforms)
    result = replace(result, tag=str(tag) if tag else None, reaches=tag.distributions() if tag else ())
    if proposal.plan is None:
        return result
    layout = proposal.plan.layout
    return replace(
        result,
        vendored=vendored_libraries(proposal.verdict.graph),
        data=data_paths(proposal.resources),
        added=proposal.added,
        moved=layout.moved.packages,
        patched=tuple(file.binary.label for file in layout.placed if file.changes and not file.vendored),
    )
