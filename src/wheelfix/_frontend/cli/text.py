"""Format findings as text. Without -v, a report is cut to fit a screen, and keeps every hint."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from wheelfix._frontend.cli.console import Console, Line
from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError
from wheelfix._model.findings import Finding
from wheelfix._model.options import Options
from wheelfix._model.text import abbreviate, count
from wheelfix._runtime.process import execute, which

_MANGLED = re.compile(r"(?<![\w./-])_Z\w+(?![\w./-])", re.ASCII)
#: The innermost list of template arguments. The operators that are spelt with < open none.
_TEMPLATE_ARGUMENTS = re.compile(r"(?<!operator)(?<!operator<)<[^<>]*>")


#: These follow the refusal or the false tag that they explain, as its evidence.
_EVIDENCE_CODES = {
    Code.TOO_NEW_VERSION,
    Code.UNVERSIONED_SYMBOL,
    Code.UNRELIABLE_SYMBOL,
    Code.PACKED_RELOCATIONS,
    Code.LIBRARY_NOT_ALLOWED,
}
#: Each of these findings needs its own fix, so each keeps a line of its own, and none loses details.
_NEVER_TRUNCATED = {
    Code.MISSING_LIBRARY,
    Code.UNUSABLE_LIBRARY,
    Code.DENIED_LIBRARY,
    Code.RETARGET_DIFFERENCE,
    Code.OVER_PYPI_LIMIT,
    Code.OVER_MAX_SIZE,
    Code.TRACED,
    Code.USAGE,
    Code.INSTALL_FAILED,
    Code.TEST_FAILED,
    Code.IMPORT_FAILED,
    Code.TEST_CRASHED,
}
#: The hint for these may be a whole command.
_WITH_COMMAND = (Code.TAG_OUT_OF_REACH, Code.CANNOT_RETARGET)
_MAX_PER_CODE, _MAX_REMEDIES, _MAX_EVIDENCE = 3, 6, 4
_MAX_ERROR_DETAILS, _MAX_OTHER_DETAILS, _MAX_SYMBOLS = 8, 2, 4
#: A detail that gives only a symbol's version.
_SYMBOL_AND_VERSION = re.compile(r"(\S+) \(\S+\)")


class Cause(NamedTuple):
    """A finding, with those that follow it as its evidence."""

    finding: Finding
    evidence: list[Finding]


class _Block(NamedTuple):
    """The lines of some findings, and the hint that they share."""

    lines: list[Line]
    finding: Finding


class Style:
    """Formats findings at one verbosity."""

    def __init__(self, verbose: bool, environ: Mapping[str, str]) -> None:
        self.verbose, self._environ = verbose, environ

    def _demangled(self, texts: Sequence[str]) -> list[str]:
        return demangle(texts, self._environ, in_full=self.verbose)

    def headline(self, finding: Finding, limit: int = _MAX_SYMBOLS) -> str:
        """Return a finding's message, followed by the symbols that it does not name itself."""
        named = set(re.findall(r"\w+", finding.message)) if finding.symbols else set()
        message, *symbols = self._demangled([finding.message, *(name for name in finding.symbols if name not in named)])
        # Overloads read alike once they are shortened.
        symbols = list(dict.fromkeys(symbols))
        return f"{message}: {abbreviate(symbols, len(symbols) if self.verbose else limit)}" if symbols else message

    def evidence(self, finding: Finding, indent: str) -> Iterator[Line]:
        """Yield a finding's dependency chain and details."""
        if len(finding.chain) > 1:
            yield Line(indent, " -> ".join(finding.chain))
        details = [text for text in finding.details if self.verbose or not _restates_a_symbol(text, finding)]
        limit = _MAX_ERROR_DETAILS if finding.severity == "error" else _MAX_OTHER_DETAILS
        if self.verbose or finding.code in _NEVER_TRUNCATED or len(details) <= limit + 1:
            limit = len(details)
        yield from (Line(indent, detail) for detail in self._demangled(details[:limit]))
        if details[limit:]:
            yield Line(indent, f"and {len(details) - limit} more (-v lists them)")

    def findings(self, findings: Iterable[Finding], indent: str = "") -> Iterator[Line]:
        """Format findings with their evidence. Those that share a code and a hint stand together, above that hint."""
        kinds: dict[tuple[str, str], dict[str | None, list[Cause]]] = {}
        for cause in causes_of(findings):
            code, severity, remedy = cause.finding.code, cause.finding.severity, cause.finding.remedy
            kinds.setdefault((code, severity), {}).setdefault(remedy, []).append(cause)
        blocks = [block for groups in kinds.values() for block in self._blocks(list(groups.values()), indent)]
        for block, following in zip(blocks, [*blocks[1:], None], strict=False):
            yield from block.lines
            hint = block.finding.remedy
            if hint and block.finding.severity != "error":
                yield hint_line(block.finding, indent + "  ")
            elif hint and not (following and following.finding.remedy == hint):
                yield hint_line(block.finding, indent)

    def _blocks(self, groups: list[list[Cause]], indent: str) -> Iterator[_Block]:
        """Format the findings of one code and severity, which come in groups by their hint."""
        first = groups[0][0].finding
        is_whole = self.verbose or sum(map(len, groups)) <= _MAX_PER_CODE + 1
        keeps_lines = first.code in _NEVER_TRUNCATED
        shown = groups if is_whole or keeps_lines else groups[:_MAX_REMEDIES]
        previous: Finding | None = None
        for group in shown:
            in_full = len(group) if is_whole else max(1, _MAX_PER_CODE // len(groups))
            lines: list[Line] = []
            for cause in group[:in_full]:
                lines += self._cause(cause, previous, indent)
                previous = cause.finding
            rest = [cause.finding for cause in group[in_full:]]
            if keeps_lines or len(rest) == 1:
                lines += (self._first_line(finding, indent) for finding in rest)
            elif rest:
                lines.append(_and_more(rest, indent))
            yield _Block(lines, group[0].finding)
        if rest := [cause.finding for group in groups[len(shown) :] for cause in group]:
            yield _Block([_and_more(rest, indent)], replace(first, remedy=None))

    def _first_line(self, finding: Finding, indent: str) -> Line:
        # The code is what --ignore and --fail-on take.
        code = f" [{finding.code}]" if finding.severity != "error" else ""
        return Line(f"{indent}{finding.severity}: ", self.headline(finding) + code, finding.severity)

    def _cause(self, cause: Cause, previous: Finding | None, indent: str) -> Iterator[Line]:
        finding = cause.finding
        yield self._first_line(finding, indent)
        if (
            finding.code == Code.MISSING_LIBRARY
            and finding.details
            and previous
            and finding.details == previous.details
        ):
            finding = replace(finding, details=("tried the same places",))
        yield from self.evidence(finding, indent + "  ")
        is_whole = self.verbose or len(cause.evidence) <= _MAX_EVIDENCE + 1
        chain: tuple[str, ...] = ()
        for proof in cause.evidence if is_whole else cause.evidence[:_MAX_EVIDENCE]:
            yield Line(indent + "  ", self.headline(proof))
            yield from self.evidence(replace(proof, chain=()) if proof.chain == chain else proof, indent + "    ")
            chain = proof.chain
        if not is_whole:
            yield _and_more(cause.evidence[_MAX_EVIDENCE:], indent)


class Session(NamedTuple):
    """A command's resolved options, and where and how it reports."""

    options: Options
    #: Where each option came from, when that is not its flag.
    origins: Mapping[str, str]
    environ: Mapping[str, str]
    console: Console
    style: Style
    json: bool = False
    quiet: bool = False
    #: The command line's arguments.
    words: tuple[str, ...] = ()


def field(label: str, text: str, style: str = "good") -> Line:
    """Return a report line with its label in the left column."""
    return Line(f"  {label:<10}", text, style)


def hint_line(finding: Finding, indent: str) -> Line:
    """Return the line for a finding's remedy."""
    style = "note" if finding.severity == "error" else "dim"
    return Line(indent + "hint: ", finding.remedy or "", style, wraps=finding.code not in _WITH_COMMAND)


def more(number: int, noun: str) -> str:
    """Return the phrase that stands for the items left out of a list."""
    return f"and {count(number, f'more {noun}')} (-v lists them)"


def demangle(texts: Sequence[str], environ: Mapping[str, str], *, in_full: bool) -> list[str]:
    """Replace the mangled names in these texts. Unless `in_full`, parameters and template arguments are left out."""
    mangled = list(dict.fromkeys(name for text in texts for name in _MANGLED.findall(text)))
    tool = which("c++filt", environ) if mangled else None
    if tool is None:
        return list(texts)
    try:
        outcome = execute([tool, *([] if in_full else ["-p"])], environ, "\n".join(mangled).encode())
    except MachineError:
        # A report with mangled names is still true, and better than none.
        return list(texts)
    names = [] if outcome.status else outcome.stdout.splitlines()
    plain = dict(zip(mangled, names if in_full else map(_shortened, names), strict=False))
    return [_MANGLED.sub(lambda match: plain.get(match[0], match[0]), text) for text in texts]


def causes_of(findings: Iterable[Finding]) -> list[Cause]:
    """Attach each finding that is only evidence to the error before it."""
    causes: list[Cause] = []
    for finding in findings:
        is_evidence = finding.code in _EVIDENCE_CODES and finding.severity == "error" and not finding.remedy
        if is_evidence and causes and causes[-1].finding.severity == "error":
            causes[-1].evidence.append(finding)
        else:
            causes.append(Cause(finding, []))
    return causes


def _restates_a_symbol(detail: str, finding: Finding) -> bool:
    match = _SYMBOL_AND_VERSION.fullmatch(detail)
    return match is not None and match[1] in finding.symbols


def _and_more(findings: Sequence[Finding], indent: str) -> Line:
    files = list(dict.fromkeys(finding.file for finding in findings if finding.file))
    where = f", in {abbreviate(files)}" if files else ""
    return Line(indent + "  ", f"and {len(findings)} more of this kind{where} (-v lists them)")


def _shortened(name: str) -> str:
    while (shorter := _TEMPLATE_ARGUMENTS.sub("", name)) != name:
        name = shorter
    return name.replace("std::__cxx11::", "std::").strip()
