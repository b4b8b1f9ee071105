"""Run and report the commands that take installed files: doctor and lddtree."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

from wheelfix._commands.batch import triaged
from wheelfix._commands.doctor.command import doctor
from wheelfix._commands.doctor.tree import Branch, Report, lddtree
from wheelfix._commands.run import Run
from wheelfix._frontend.cli.console import Line
from wheelfix._frontend.cli.text import Session, field
from wheelfix._model.codes import Code
from wheelfix._model.errors import RefusedError, doing
from wheelfix._model.findings import Finding
from wheelfix._model.text import count


def run_command(command: str, operands: list[str], session: Session) -> int:
    """Run doctor or lddtree, print the report, and return the exit status."""
    (given,), console = operands, session.console
    with Run(session.options, session.environ, session.origins) as run:
        try:
            with doing("examine", given):
                reports = doctor(given, run) if command == "doctor" else lddtree(given, run)
        except RefusedError as refusal:
            reports = [Report(input=given, status="failed", findings=refusal.findings)]
    reports = [triaged(report, run.triage) for report in reports]
    failed = [report for report in reports if report.status == "failed"]
    if session.json:
        console.say_json(files=[asdict(report, dict_factory=_json_fields) for report in reports])
    if session.json or session.quiet or reports[0].path is None:
        console.say(err=session.style.findings(dict.fromkeys(f for report in failed for f in report.findings)))
    elif command == "doctor":
        console.say(_diagnosis(reports, session))
    else:
        (report,) = reports
        tree = [Line(report.path or given, style="bold"), *_tree(report.needs, "", session.style.verbose)]
        console.say(tree, session.style.findings(report.findings))
    return int(bool(failed))


def _json_fields(fields: list[tuple[str, object]]) -> dict[str, object]:
    return {name: value for name, value in fields if name != "is_reused"}


def _diagnosis(reports: Sequence[Report], session: Session) -> Iterator[Line]:
    style, python = session.style, reports[0].python
    failed = [report for report in reports if report.status == "failed"]
    printed: set[object] = set()
    for report in reports if style.verbose or len(reports) == 1 else [one for one in reports if one.findings]:
        yield Line(report.path or report.input, style="bold")
        yield from _tree(report.needs, "  ", True) if style.verbose else ()
        # The modules of a package often fail on the same library.
        fresh = [finding for finding in report.findings if style.verbose or _cause(finding) not in printed]
        yield from style.findings(fresh, "  ")
        if again := dict.fromkeys(f.library or f.file or "" for f in report.findings if f not in fresh):
            yield Line("  ", f"as above, for {', '.join(again)}")
        printed.update(map(_cause, report.findings))
    where = f"in {python}" if python else "on this machine"
    if len(reports) > 1:
        where += f": {len(failed) or 'all'} of {count(len(reports), 'binary')}"
    if failed:
        yield field("fails", where, "error")
    else:
        yield field("loads", f"{where}; every library, version and symbol is there")


def _cause(finding: Finding) -> object:
    """Return a value that is equal for the findings of several modules that one fix cures."""
    return (finding.library, finding.severity, finding.remedy) if finding.code == Code.MISSING_LIBRARY else finding


def _tree(branches: Sequence[Branch], indent: str, verbose: bool) -> Iterator[Line]:
    for branch in branches:
        is_last = branch is branches[-1]
        lead, inner = f"{indent}{'`--' if is_last else '|--'} {branch.name} ", indent + ("    " if is_last else "|   ")
        if branch.path:
            yield Line(lead, f"=> {branch.path} ({branch.rule})", "dim" if branch.is_reused else "good")
        else:
            text = f"cannot be loaded ({branch.rule})" if branch.rule else "not found"
            yield Line(lead, f"=> {text}{', and optional' * branch.optional}", "dim" if branch.optional else "error")
        yield from (Line(inner, f"shadows {other}") for other in branch.shadows if verbose)
        yield from _tree(branch.needs, inner, verbose)
