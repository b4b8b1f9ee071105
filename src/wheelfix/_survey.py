"""From a wheel to a verdict: resolve, rewrite, judge. `show` and `repair` share it, so they cannot disagree."""

from typing import NamedTuple

from wheelfix._archive.names import WheelName
from wheelfix._archive.wheel import Wheel
from wheelfix._findings import Finding, has_errors
from wheelfix._loader.graph import Graph
from wheelfix._loader.host import Host
from wheelfix._loader.resolve import resolve
from wheelfix._loader.search import Scope, Search
from wheelfix._policy.choices import Choices, libpython_users
from wheelfix._policy.faults import load_faults
from wheelfix._policy.interpreter import corrected_name
from wheelfix._policy.judge import Verdict, judge, retag
from wheelfix._policy.sharing import Sharing
from wheelfix._policy.tags import parse_tag
from wheelfix._policy.target import Target, aim
from wheelfix._provenance.history import History, read_history
from wheelfix._rewrite import rewrite
from wheelfix._run import Run


class Survey(NamedTuple):
    graph: Graph
    verdict: Verdict
    #: The output's name.
    name: WheelName
    history: History
    findings: list[Finding]


def survey(wheel: Wheel, run: Run) -> Survey:
    history = read_history(wheel)
    options, host = history.applied_to(run.options), Host.of(run)
    target, findings = aim(wheel, run)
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
    name, judged = retag(verdict, name, target, options)
    return Survey(graph, verdict, name, history, [*wheel.findings, *findings, *corrections, *judged])


def _musl_minor(wheel: Wheel, target: Target, host: Host) -> int:
    """musl has no symbol versions, so the release that a wheel was built for must be told from outside."""
    if target.libc != "musl":
        return 2
    if target.wanted and target.wanted.libc:
        return target.wanted.minor
    claimed = [tag.minor for tag in map(parse_tag, wheel.name.platforms) if tag and tag.libc == "musl"]
    return (host.musl_minor(target.arch) if host.root else None) or min(claimed, default=2)
