"""Run and report the commands that take wheels: repair, show, check and test."""

from collections.abc import Sequence

from wheelfix._commands.batch import Failure, examine_all, expand
from wheelfix._commands.run import Run
from wheelfix._frontend.cli import reports
from wheelfix._frontend.cli.console import Line
from wheelfix._frontend.cli.progress import Bars
from wheelfix._frontend.cli.reports import Outcome, document, findings_of, status_of, wheel_entry
from wheelfix._frontend.cli.text import Session
from wheelfix._model.results import RepairResult, TestResult
from wheelfix._runtime.runtime import no_progress


def run_command(command: str, paths: list[str], session: Session) -> int:
    """Run a command on each wheel, print the reports, and return the exit status."""
    inputs, console = expand(paths), session.console
    is_batch = len(inputs) > 1 or inputs[0].path not in paths
    bars = Bars(console) if console.is_terminal(console.stderr) and not session.quiet else None

    def done(outcome: Outcome) -> None:
        if bars:
            bars.remove(str(outcome.input))
        if not session.json:
            _report(outcome, session, titled=is_batch or command != "repair")

    outcomes: Sequence[Outcome]
    progress = bars.stage if bars else no_progress
    try:
        with Run(session.options, session.environ, session.origins, progress) as run:
            if command == "repair":
                from wheelfix._commands.wheelhouse import repair_all

                outcomes = repair_all(inputs, run, done)
            elif command == "show":
                from wheelfix._commands.show import show

                outcomes = examine_all(show, inputs, run, done)
            elif command == "test":
                from wheelfix._commands.test.command import test_all

                outcomes = test_all(inputs, run, done)
            else:
                from wheelfix._commands.check.command import check

                outcomes = examine_all(check, inputs, run, done)
    finally:
        if bars:
            bars.close()
    if session.json:
        console.write(console.stdout, document(wheels=[wheel_entry(outcome) for outcome in outcomes]))
        for outcome in outcomes:
            _report_errors(outcome, session)
    elif is_batch and not session.quiet:
        console.say(reports.summary(outcomes, console.width(console.stdout)))
    return int(any(status_of(outcome) in ("failed", "refused") for outcome in outcomes))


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
