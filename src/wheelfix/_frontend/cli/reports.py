"""Format the commands' reports on wheels as text."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from wheelfix._commands.batch import Failure, Outcome
from wheelfix._commands.sizes import describe_part, describe_savings
from wheelfix._frontend.cli.console import Line
from wheelfix._frontend.cli.text import Style, field, more
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding
from wheelfix._model.results import CheckResult, DataPath, Library, RepairResult, Rung, ShowResult, TestResult
from wheelfix._model.text import abbreviate, count, size_text

_SOURCES_SHOWN, _RUNGS_SHOWN, _PARTS_SHOWN = 4, 3, 3


def findings_of(outcome: Outcome) -> tuple[Finding, ...]:
    """Return the findings of a result or a failure."""
    return outcome.error.findings if isinstance(outcome, Failure) else outcome.findings


def status_of(outcome: Outcome) -> str:
    """Return the status of a result, "failed" for a failure, or "skipped" for a file that is no wheel."""
    if isinstance(outcome, Failure):
        return "failed"
    is_skipped = isinstance(outcome, CheckResult) and outcome.ok and not outcome.claimed
    return "skipped" if is_skipped else outcome.status


def repair_report(result: RepairResult, style: Style) -> Iterator[Line]:
    """Format a repair's report, without the warnings, which go to standard error."""
    dry = result.size is None
    yield from _changes(result, style, future=dry)
    if result.patched and (dry or style.verbose):
        yield field(
            "patch" if dry else "patched", abbreviate(result.patched, len(result.patched) if style.verbose else 3)
        )
    yield from _notes(result.findings, style)
    yield from _tag(result.tag, result.reaches)
    if result.test:
        yield from _log(result.test) if style.verbose else ()
        yield field("tested", _tested(result.test))
    if result.status == "unchanged":
        yield field("copy" if dry else "unchanged", str(result.output))
    else:
        yield field("write" if dry else "wrote", str(result.output))
    if dry:
        yield field("dry run", "nothing was written", "note")


def assessment_report(result: ShowResult | CheckResult, style: Style) -> Iterator[Line]:
    """Format the result of `show` or of `check`."""
    return _show_report(result, style) if isinstance(result, ShowResult) else _check_report(result, style)


def test_report(result: TestResult, style: Style) -> Iterator[Line]:
    """Format a test. Where it failed, its findings hold the output."""
    yield from _log(result) if result.ok else ()
    yield from style.findings((finding for finding in result.findings if finding.severity != "note"), "  ")
    yield from _notes(result.findings, style)
    if result.ok:
        yield field("passed", _tested(result))
    else:
        yield field("failed", count(sum(finding.severity == "error" for finding in result.findings), "error"), "error")


def summary(outcomes: Sequence[Outcome], width: int | None) -> Iterator[Line]:
    """Format a table with a row for each wheel. On a narrow terminal, the name gets a line of its own."""
    names = [outcome.input.name for outcome in outcomes]
    if len(set(names)) < len(names):
        names = [str(outcome.input) for outcome in outcomes]
    rows = [("result", "tag", "size", "wheel")]
    for name, outcome in zip(names, outcomes, strict=True):
        size = outcome.size if isinstance(outcome, RepairResult) else None
        # An input that cannot be read has its own error above, and no size here.
        with suppress(OSError):
            size = size if isinstance(outcome, RepairResult) else outcome.input.stat().st_size
        tag = None if isinstance(outcome, Failure) else outcome.tag
        rows.append((status_of(outcome), tag or "-", "-" if size is None else size_text(size), name))
    widths = [max(len(row[column]) for row in rows) for column in range(4)]
    stacked = width is not None and sum(widths) + 6 > width
    yield Line("")
    for status, tag, size_cell, name in rows:
        colour = {"result": "bold", "failed": "error", "refused": "error", "unchanged": "dim"}.get(status, "good")
        lead, middle = f"{status:<{widths[0]}}  ", f"{tag:<{widths[1]}}  {size_cell:>{widths[2]}}"
        if not stacked:
            yield Line(lead, f"{middle}  {name}", colour)
        elif status != "result":
            yield Line(lead, name, colour)
            yield Line(" " * len(lead), middle)
    yield Line(*totals(outcomes), "bold")


def totals(outcomes: Sequence[Outcome]) -> tuple[str, str]:
    """Count the wheels, and those of each status."""
    statuses = Counter(map(status_of, outcomes))
    noun = "file" if statuses["skipped"] else "wheel"
    return f"{count(len(outcomes), noun)}: ", ", ".join(f"{statuses[status]} {status}" for status in sorted(statuses))


def additions(result: RepairResult) -> list[str]:
    """Describe what a repair adds to a wheel, in phrases that can share a line. Our own shims are left out."""
    libraries = _copied(result.vendored)
    vendored = [f"vendored {_vendored(libraries)}"] if libraries else []
    shipped = [path for path in result.data if path.files]
    return [*vendored, f"data {_shipped(shipped)}"] if shipped else vendored


def _copied(libraries: Sequence[Library]) -> list[Library]:
    """Leave out the libraries that wheelfix compiles."""
    return [library for library in libraries if library.source != "wheelfix"]


def _vendored(libraries: Sequence[Library]) -> str:
    direct = [library.name for library in libraries if len(library.chain) <= 2]
    text, rest = abbreviate(direct), len(libraries) - len(direct)
    if rest:
        joint = ", and" if len(direct) > 1 else " and"
        text += f"{joint} {count(rest, 'library')} that {'it needs' if len(direct) == 1 else 'they need'}"
    return f"{text} ({size_text(sum(library.size for library in libraries))})"


def _changes(result: RepairResult | ShowResult, style: Style, future: bool) -> Iterator[Line]:
    """Describe what moves and what is added."""
    if result.moved:
        moved = abbreviate(result.moved, len(result.moved) if style.verbose else 3)
        yield field("move" if future else "moved", f"{moved} from purelib to platlib")
    if copied := _copied(result.vendored):
        yield field("vendor" if future else "vendored", _vendored(copied))
    if compiled := [library.name for library in result.vendored if library not in copied]:
        yield field("compile" if future else "compiled", ", ".join(compiled))
    if style.verbose:
        for library in result.vendored:
            yield field("", f"{library.name} from {_source(library)}")
            yield from [field("", f"  needed by {library.chain[-2]}")] if len(library.chain) > 1 else ()
    elif future:
        yield from _sources(copied)
    yield from _data(result.data, style)
    for number, file in enumerate(result.added if style.verbose else ()):
        yield field("" if number else "add" if future else "added", f"{file.name} from {file.source}")


def _data(paths: Sequence[DataPath], style: Style) -> Iterator[Line]:
    """Say in a line what ships, and in another what leads to the user's own. -v lists each path."""
    shipped = [path for path in paths if path.files]
    groups = [[path] for path in shipped] if style.verbose else [shipped]
    texts = [_shipped(group) for group in groups if group]
    if users := [path.path for path in paths if not path.files]:
        texts.append(f"the user's own, for {abbreviate(users, len(users) if style.verbose else 2)}")
    for number, text in enumerate(texts):
        yield field("" if number else "data", text)


def _shipped(paths: Sequence[DataPath]) -> str:
    """Name shipped paths, the largest first, with their total."""
    files, size = sum(path.files for path in paths), size_text(sum(path.size for path in paths))
    names = abbreviate([path.path for path in sorted(paths, key=lambda path: -path.size)])
    return f"{names} ({count(files, 'file')}, {size})" if files > 1 else f"{names} ({size})"


def _source(library: Library) -> str:
    return f"{os.path.dirname(library.source) or library.source} ({library.rule})"


def _sources(libraries: Sequence[Library]) -> Iterator[Line]:
    """Say where the libraries come from, with a line for each folder."""
    names: dict[str, list[str]] = {}
    for library in libraries:
        names.setdefault(_source(library), []).append(library.name)
    sources = sorted(names, key=lambda source: -len(names[source]))
    shown = sources if len(sources) <= _SOURCES_SHOWN + 1 else sources[:_SOURCES_SHOWN]
    yield from (field("", f"{abbreviate(names[source])} from {source}") for source in shown)
    if rest := sources[len(shown) :]:
        yield field("", more(sum(len(names[source]) for source in rest), "library"))


def _tag(tag: str | None, reaches: Sequence[str]) -> Iterator[Line]:
    if tag:
        yield field("tag", f"{tag}: {', '.join(reaches)} and later" if reaches else tag)


def _notes(findings: Sequence[Finding], style: Style) -> Iterator[Line]:
    for finding in findings:
        if finding.severity == "note":
            yield field("note", style.headline(finding) + (f" [{finding.code}]" if style.verbose else ""), "note")
            if style.verbose or finding.code == Code.TRACED:
                yield from style.evidence(finding, " " * 14)
            if finding.remedy:
                yield field("", finding.remedy)


def _show_report(result: ShowResult, style: Style) -> Iterator[Line]:
    """Format what a repair would do, and what blocks each older tag."""
    yield from _changes(result, style, future=True)
    yield from _notes(result.findings, style)
    yield from _tag(result.tag, result.reaches if style.verbose else result.reaches[:3])
    if result.status == "unchanged":
        yield field("unchanged", "a repair would copy this wheel as it is")
    yield from _size(result, style)
    whole = style.verbose or len(result.ladder) <= _RUNGS_SHOWN + 1
    for rung in result.ladder if whole else result.ladder[:_RUNGS_SHOWN]:
        yield from _rung(rung, style)
    if not whole:
        yield field("", more(len(result.ladder) - _RUNGS_SHOWN, "older tag"))
    warnings = [finding for finding in result.findings if finding.severity == "warning"]
    if style.verbose or len(warnings) < 2:
        yield from style.findings(warnings)
    else:
        yield from style.findings(replace(finding, details=(), chain=(), remedy=None) for finding in warnings)
    yield from style.findings(finding for finding in result.findings if finding.severity == "error")


def _size(result: ShowResult, style: Style) -> Iterator[Line]:
    if result.size is not None:
        size = f"{'about ' * (result.status != 'unchanged')}{size_text(result.size)}"
        yield field("size", "; ".join(filter(None, [size, describe_savings(result.savings)])))
        yield from (
            field("", describe_part(part)) for part in result.largest[: None if style.verbose else _PARTS_SHOWN]
        )


def _rung(rung: Rung, style: Style) -> Iterator[Line]:
    """Format an older tag and the findings that block it."""
    files = {finding.file for finding in rung.blockers}
    yield field("not", f"{rung.tag}, blocked by {count(len(files), 'file')}", "warning")
    if style.verbose:
        for finding in rung.blockers:
            yield field("", style.headline(finding))
            yield from style.evidence(finding, " " * 14)
        return
    shown = rung.blockers if len(rung.blockers) <= 2 else rung.blockers[:1]
    yield from (field("", style.headline(finding, 3)) for finding in shown)


def _check_report(result: CheckResult, style: Style) -> Iterator[Line]:
    """Format a check's findings and its verdict."""
    yield from _notes(result.findings, style)
    yield from style.findings((finding for finding in result.findings if finding.severity != "note"), "  ")
    errors = sum(finding.severity == "error" for finding in result.findings)
    if errors:
        yield field("failed", count(errors, "error"), "error")
    elif result.claimed:
        proof = "; a real loader bound every symbol" if result.loaded else ""
        yield field("passed", f"true to its tags ({', '.join(result.claimed)}){proof}")


def _log(result: TestResult) -> Iterator[Line]:
    return (Line("    ", line) for line in result.log.expandtabs().splitlines())


def _tested(result: TestResult) -> str:
    what = "the command ran" if result.command else f"{count(len(result.imported), 'module')} imported"
    return f"{what} on {result.libc}, Python {result.python} and {result.cpu}"
