"""Run and report the commands that take wheels: repair, show, check and test."""

from dataclasses import asdict
from typing import Any

from wheelfix._commands.batch import Failure, Outcome, expand
from wheelfix._commands.run import Run
from wheelfix._frontend.cli import digest, reports
from wheelfix._frontend.cli.console import Line
from wheelfix._frontend.cli.progress import Bars
from wheelfix._frontend.cli.reports import findings_of, status_of
from wheelfix._frontend.cli.text import Session
from wheelfix._frontend.dispatch import run_on_wheels
from wheelfix._model.results import RepairResult, TestResult
from wheelfix._runtime.runtime import no_progress


def run_command(command: str, paths: list[str], session: Session) -> int:
    """Run a command on each wheel, print the reports, and return the exit status."""
    inputs, console = [item._replace(command=session.words) for item in expand(paths)], session.console
    is_batch = len(inputs) > 1 or inputs[0].path not in paths
    is_digest = command == "repair" and len(inputs) > 1 and not (session.style.verbose or session.quiet or session.json)
    bars = Bars(console) if console.is_terminal(console.stderr) and not session.quiet else None

    def done(outcome: Outcome) -> None:
        if bars:
            bars.remove(str(outcome.input))
        if is_digest and isinstance(outcome, Failure):
            console.say(err=digest.failure_lines(outcome, session.style))
        elif is_digest and isinstance(outcome, RepairResult):
            console.say(digest.result_line(outcome))
        elif not session.json:
            _report(outcome, session, titled=is_batch or command != "repair")

    progress = bars.stage if bars else no_progress
    try:
        with Run(session.options, session.environ, session.origins, progress) as run:
            outcomes = run_on_wheels(command, inputs, run, done)
    finally:
        if bars:
            bars.close()
    if session.json:
        console.say_json(wheels=[_json_entry(outcome) for outcome in outcomes])
        for outcome in outcomes:
            _report_errors(outcome, session)
    elif is_digest:
        console.say(err=digest.objections(outcomes, session.style))
        console.say(digest.closing(outcomes, session.options.dry_run))
    elif is_batch and not session.quiet:
        console.say(reports.summary(outcomes, console.width(console.stdout)))
    return int(any(status_of(outcome) in ("failed", "refused") for outcome in outcomes))


def _json_entry(outcome: Outcome) -> dict[str, Any]:
    entry: dict[str, Any] = {"input": outcome.input, "status": "failed", "output": None, "tag": None}
    if isinstance(outcome, Failure):
        return entry | {"findings": [asdict(finding) for finding in outcome.error.findings]}
    return entry | asdict(outcome)


def _title(outcome: Outcome) -> Line:
    return Line(str(outcome.input), style="bold")


def _report_errors(outcome: Outcome, session: Session) -> None:
    if errors := [finding for finding in findings_of(outcome) if finding.severity == "error"]:
        session.console.say(err=[_title(outcome), *session.style.findings(errors)])


def _report(outcome: Outcome, session: Session, titled: bool) -> None:
    style, title = session.style, [_title(outcome)] if titled else []
    if session.quiet:
        _report_errors(outcome, session)
    elif isinstance(outcome, Failure):
        shown = [f for f in outcome.error.findings if f.severity != "note" or style.verbose]
        session.console.say(err=[_title(outcome), *style.findings(shown)])
    elif isinstance(outcome, RepairResult):
        warnings = list(style.findings(finding for finding in outcome.findings if finding.severity == "warning"))
        # Where standard error goes to a log of its own, a warning must still name its wheel.
        owner = title if warnings and not session.console.is_terminal(session.console.stderr) else []
        session.console.say([*title, *reports.repair_report(outcome, style)], [*owner, *warnings])
    elif isinstance(outcome, TestResult):
        session.console.say([*title, *reports.test_report(outcome, style)])
    else:
        session.console.say([*title, *reports.assessment_report(outcome, style)])
