"""Format the repair of many wheels: a line for each that changed or failed, and each warning and hint once."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from wheelfix._commands.batch import Failure, Outcome
from wheelfix._commands.originals import ORIGINALS
from wheelfix._frontend.cli.console import Line
from wheelfix._frontend.cli.reports import additions, findings_of, totals
from wheelfix._frontend.cli.text import Style, causes_of, hint_line
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding
from wheelfix._model.results import RepairResult
from wheelfix._model.text import abbreviate, count

#: Their details are a test's output, which no shorter report could stand for.
_WITH_OUTPUT = (Code.INSTALL_FAILED, Code.TEST_FAILED, Code.IMPORT_FAILED, Code.TEST_CRASHED, Code.TEST_TIMEOUT)
_MAX_PER_CODE = 3
#: A finding, and the wheels that have one like it.
_Concerns = tuple[Finding, list[str]]


def result_line(result: RepairResult) -> Iterator[Line]:
    """Format a wheel that changed. One that did not gets no line."""
    if result.status == "repaired":
        is_lowered = any(finding.code == Code.RETARGETED for finding in result.findings)
        changes = "; ".join([*["lowered"] * is_lowered, *additions(result)])
        lead = "would be  " if result.size is None else "repaired  "
        yield Line(lead, result.output.name + (f": {changes}" if changes else ""), "good")


def failure_lines(failure: Failure, style: Style) -> Iterator[Line]:
    """Format a wheel that failed, with the first cause."""
    first, *others = _errors(failure)
    libraries = list(dict.fromkeys(f.library for f in others if f.library and f.library != first.library))
    about = f", about {abbreviate(libraries)}" if libraries else ""
    rest = f"; and {count(len(others), 'more error')}{about}" if others else ""
    cause = style.headline(first)
    lead = "" if cause.startswith(f"{failure.input} ") else f"{failure.input}: "
    yield Line("failed    ", f"{lead}{cause}{rest}", "error")
    if first.code in _WITH_OUTPUT:
        yield from style.evidence(first, " " * 10)


def objections(outcomes: Sequence[Outcome], style: Style) -> Iterator[Line]:
    """Format each warning once with the wheels that it concerns, and then the hints of the failures."""
    names = _names(outcomes)
    printed: set[str | None] = {None}
    warnings = [
        (finding, name)
        for outcome, name in zip(outcomes, names, strict=True)
        for finding in (outcome.findings if isinstance(outcome, RepairResult) else ())
        if finding.severity == "warning"
    ]
    for groups in _by_code(warnings):
        # Each difference at run time is another thing to check.
        is_whole = len(groups) <= _MAX_PER_CODE + 1 or groups[0][0].code == Code.RETARGET_DIFFERENCE
        for finding, wheels in groups if is_whole else groups[:_MAX_PER_CODE]:
            yield Line("warning: ", f"{style.headline(finding)} [{finding.code}]", "warning")
            yield Line("  in ", ", ".join(wheels))
            yield from [hint_line(finding, "  ")] if finding.remedy not in printed else ()
            printed.add(finding.remedy)
        if not is_whole:
            rest = dict.fromkeys(wheel for _, wheels in groups[_MAX_PER_CODE:] for wheel in wheels)
            yield Line("  and ", f"{len(groups) - _MAX_PER_CODE} more of this kind, in {', '.join(rest)}")
    remedies: dict[str, _Concerns] = {}
    for outcome, name in zip(outcomes, names, strict=True):
        for finding in _errors(outcome) if isinstance(outcome, Failure) else ():
            if finding.remedy:
                remedies.setdefault(finding.remedy, (finding, []))[1].append(name)
    for finding, wheels in remedies.values():
        yield hint_line(replace(finding, remedy=f"for {abbreviate(list(dict.fromkeys(wheels)))}, {finding.remedy}"), "")


def closing(outcomes: Sequence[Outcome], dry_run: bool) -> Iterator[Line]:
    """Format the notes that concern the whole set, and the counts."""
    notes = [
        (finding, name)
        for outcome, name in zip(outcomes, _names(outcomes), strict=True)
        for finding in findings_of(outcome)
        if finding.code == Code.RETARGET_HINT or (finding.code == Code.PUBLISHED_WHEEL and finding.details)
        if finding.severity == "note"
    ]
    for groups in _by_code(notes):
        yield from (Line("note      ", f"{abbreviate(wheels, 6)}: {f.message}", "note") for f, wheels in groups)
    results = [outcome for outcome in outcomes if isinstance(outcome, RepairResult)]
    if moved := [result for result in results if any(f.code == Code.INPUT_MOVED for f in result.findings)]:
        where = f"{count(len(moved), 'replaced input')} to {moved[0].output.parent / ORIGINALS}"
        # The outputs now count as published, so another run on their folder would not apply a new option to them.
        has_hint = any(f.severity == "warning" and f.remedy for result in moved for f in result.findings)
        where += "; to follow a warning's hint, repair that folder" if has_hint and not dry_run else ""
        yield Line("would move " if dry_run else "moved     ", where, "note")
    if tested := sum(result.test is not None for result in results):
        yield Line("tested    ", count(tested, "wheel"), "good")
    lead, text = totals(outcomes)
    where = "; dry run, nothing was written" if dry_run else f", in {results[0].output.parent}" if results else ""
    yield Line(lead, f"{text}{where} (-v gives each wheel's report)", "bold")


def _errors(failure: Failure) -> list[Finding]:
    """List a failure's errors, without those that are only evidence for another."""
    return [cause.finding for cause in causes_of(failure.error.findings) if cause.finding.severity == "error"]


def _names(outcomes: Sequence[Outcome]) -> list[str]:
    """Name each wheel by its distribution, or by its path where several have that distribution."""
    short = [outcome.input.name.partition("-")[0] for outcome in outcomes]
    uses = Counter(short)
    return [name if uses[name] == 1 else str(outcome.input) for name, outcome in zip(short, outcomes, strict=True)]


def _by_code(findings: Sequence[tuple[Finding, str]]) -> list[list[_Concerns]]:
    """Group findings by code, and then merge those that differ only in their file or their symbols."""
    codes: dict[str, dict[str, _Concerns]] = {}
    for finding, wheel in findings:
        wording = finding.message.replace(finding.file, "") if finding.file else finding.message
        groups = codes.setdefault(finding.code, {})
        first, wheels = groups.get(wording, (finding, []))
        symbols = tuple(dict.fromkeys((*first.symbols, *finding.symbols)))
        groups[wording] = replace(first, symbols=symbols), list(dict.fromkeys([*wheels, wheel]))
    return [list(groups.values()) for groups in codes.values()]
