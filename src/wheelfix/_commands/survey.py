"""From a wheel to a verdict: resolve, rewrite, judge. `show` and `repair` share it, so they cannot disagree."""

from typing import NamedTuple

from wheelfix._loader.graph import Graph
from wheelfix._loader.host import Host
from wheelfix._loader.search import Scope, Search
from wheelfix._model.findings import Finding, has_errors, note
from wheelfix._model.record import replace
from wheelfix._platforms.tags import Tag, parse_tag
from wheelfix._provenance.history import History, read_history
from wheelfix._runtime.run import Run
from wheelfix._stages.judge.faults import load_faults
from wheelfix._stages.judge.interpreter import corrected_name
from wheelfix._stages.judge.verdict import Verdict, judge, retag, with_best_in_reach
from wheelfix._stages.resolve.closure import resolve
from wheelfix._stages.resolve.policy import Choices, libpython_users
from wheelfix._stages.resolve.sharing import Sharing
from wheelfix._stages.resolve.target import Target, aim
from wheelfix._stages.rewrite.stage import rewrite
from wheelfix._wheel.names import WheelName
from wheelfix._wheel.wheel import Wheel

_OLDEST_RETARGET = 17


class Survey(NamedTuple):
    graph: Graph
    verdict: Verdict
    #: The output's name.
    name: WheelName
    #: The tag that was asked of this wheel.
    wanted: Tag | None
    history: History
    findings: list[Finding]


def survey(wheel: Wheel, run: Run, listed: bool, *, hints: bool = False) -> Survey:
    """With `hints`, say what --retarget would gain even where nothing is refused."""
    history = read_history(wheel)
    options, host = history.applied_to(run.options), Host.of(run)
    target, findings = aim(wheel, run, listed)
    search = Search(host, target.arch, target.libc, options, run.environ, lenient=True)
    choices = Choices(target, options, history, Sharing(wheel, target.arch, run, look=True))

    graph, ambiguities = resolve(wheel, target.arch, target.libc, choices, search, options.include)
    findings += ambiguities
    findings += load_faults(graph, graph.chains(), choices.sharing.remedy_for_missing)
    findings += libpython_users(graph)
    findings += choices.review(graph, search.names(Scope()) if options.include else ())
    if not has_errors(findings):
        graph, rewritten = rewrite(graph, wheel, target, run)
        findings += rewritten

    name, corrections = corrected_name(wheel, target.arch)
    verdict = judge(graph, name, options, _musl_minor(wheel, target, host))
    if target.wanted and not verdict.holds(target.wanted):
        verdict = with_best_in_reach(verdict, name, options)
    name, judged = retag(verdict, name, target, options)
    if options.retarget and has_errors(findings):
        # Nothing was lowered, so the judge's list of all that is too new would bury the real obstacles.
        judged = [finding for finding in verdict.findings if not finding.version]
    elif not options.retarget and not has_errors(findings) and (hints or has_errors(judged)):
        judged = _with_hint(judged, verdict, target, hints)
    return Survey(graph, verdict, name, target.wanted, history, [*wheel.findings, *findings, *corrections, *judged])


def _with_hint(judged: list[Finding], verdict: Verdict, target: Target, always: bool) -> list[Finding]:
    """Say what --retarget would do, as the remedy of a refusal for a tag or else in a note."""
    if verdict.graph.libc != "glibc" or not any(need.blocks(_OLDEST_RETARGET) for need in verdict.needs):
        return judged
    from wheelfix._stages.rewrite.retarget.hints import hint

    wanted = target.wanted
    missed = wanted if wanted and wanted.libc and any(need.blocks(wanted.minor) for need in verdict.needs) else None
    advice = hint(verdict, missed)
    if advice and missed and judged and judged[0].code == "tag-out-of-reach":
        return [replace(judged[0], remedy=advice), *judged[1:]]
    if advice and (always or any(need.minor is None for need in verdict.needs)):
        return [*judged, note("retarget-hint", advice)]
    return judged


def _musl_minor(wheel: Wheel, target: Target, host: Host) -> int:
    """musl has no symbol versions, so the release that a wheel was built for must be told from outside."""
    if target.libc != "musl":
        return 2
    if target.wanted and target.wanted.libc:
        return target.wanted.minor
    claimed = [tag.minor for tag in map(parse_tag, wheel.name.platforms) if tag and tag.libc == "musl"]
    return (host.musl_minor(target.arch) if host.root else None) or min(claimed, default=2)
