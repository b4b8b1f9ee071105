"""Format findings as text. Long lists are shortened unless -v is given."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from wheelfix._frontend.cli.console import Line
from wheelfix._model.findings import Finding
from wheelfix._model.text import abbreviate, count
from wheelfix._runtime.process import execute, which

#: These follow the refusal or the false tag that they explain, as its evidence.
_EVIDENCE = {"too-new-version", "unversioned-symbol", "unreliable-symbol", "packed-relocations", "library-not-allowed"}
#: Every one of these is a separate thing to put right.
_NEVER_CUT = {
    "missing-library",
    "unusable-library",
    "denied-library",
    "cannot-retarget",
    "retarget-difference",
    "usage",
    "install-failed",
    "test-failed",
    "import-failed",
    "test-crashed",
}
_MAX_PER_CODE, _MAX_ERROR_DETAILS, _MAX_OTHER_DETAILS, _MAX_SYMBOLS = 4, 8, 1, 4


class Style:
    """Formats findings at one verbosity, demangling C++ symbols where c++filt is installed."""

    def __init__(self, verbose: bool, environ: Mapping[str, str]) -> None:
        self.verbose, self._environ = verbose, environ

    def symbols(self, names: Sequence[str], limit: int = _MAX_SYMBOLS) -> str:
        """Join symbol names, demangled and shortened to `limit`."""
        limit = len(names) if self.verbose else limit
        shown = list(names[: limit + 1])
        mangled = [name for name in shown if name.startswith("_Z") and name.isascii() and name.isidentifier()]
        if mangled and (tool := which("c++filt", self._environ)):
            # Without -v, the parameter lists would crowd out everything else.
            outcome = execute([tool, *([] if self.verbose else ["-p"])], self._environ, "\n".join(mangled).encode())
            plain = dict(zip(mangled, outcome.stdout.splitlines(), strict=False)) if not outcome.status else {}
            shown = [plain.get(name, name) for name in shown]
        return abbreviate([*shown, *names[limit + 1 :]], limit)

    def headline(self, finding: Finding, limit: int = _MAX_SYMBOLS) -> str:
        """Return a finding's message, followed by its symbols."""
        return f"{finding.message}: {self.symbols(finding.symbols, limit)}" if finding.symbols else finding.message

    def evidence(self, finding: Finding, indent: str) -> Iterator[Line]:
        """Yield a finding's dependency chain and details."""
        if len(finding.chain) > 1:
            yield Line(indent, " -> ".join(finding.chain))
        details = finding.details
        limit = _MAX_ERROR_DETAILS if finding.severity == "error" else _MAX_OTHER_DETAILS
        if self.verbose or finding.code in _NEVER_CUT or len(details) <= limit + 1:
            limit = len(details)
        yield from (Line(indent, detail) for detail in details[:limit])
        if details[limit:]:
            yield Line(indent, f"and {len(details) - limit} more (-v lists them)")

    def findings(self, findings: Iterable[Finding], indent: str = "") -> Iterator[Line]:
        """Format findings with their evidence. A remedy that several errors share is printed once."""
        findings = list(findings)
        totals = Counter((finding.code, finding.severity) for finding in findings)
        seen: Counter[tuple[str, str]] = Counter()
        hint: str | None = None
        tried: tuple[str, ...] = ()
        for finding in findings:
            kind = (finding.code, finding.severity)
            seen[kind] += 1
            is_evidence = finding.code in _EVIDENCE and finding.severity == "error" and not finding.remedy
            cut = not self.verbose and finding.code not in _NEVER_CUT and totals[kind] > _MAX_PER_CODE + 1
            if cut and seen[kind] > _MAX_PER_CODE:
                if seen[kind] == _MAX_PER_CODE + 1:
                    yield Line(indent + "  ", f"and {totals[kind] - _MAX_PER_CODE} more of this kind (-v lists them)")
                continue
            # A hint follows the errors that share it, and their evidence.
            if hint and not is_evidence and finding.remedy != hint:
                yield Line(indent + "hint: ", hint, "note")
            hint = hint if is_evidence else finding.remedy if finding.severity == "error" else None
            lead = "  " if is_evidence else f"{finding.severity}: "
            yield Line(indent + lead, self.headline(finding), finding.severity)
            if finding.code == "missing-library" and finding.details and finding.details == tried:
                yield from islice(self.evidence(finding, indent + "  "), len(finding.chain) > 1)
                yield Line(indent + "  ", "tried the same places")
            else:
                yield from self.evidence(finding, indent + ("    " if is_evidence else "  "))
            tried = finding.details
            if finding.remedy and finding.severity != "error":
                yield Line(indent + "  hint: ", finding.remedy, "dim")
        if hint:
            yield Line(indent + "hint: ", hint, "note")


def field(label: str, text: str, style: str = "good") -> Line:
    """Return a report line with its label in the left column."""
    return Line(f"  {label:<10}", text, style)


def more(number: int, noun: str) -> str:
    """Return the phrase that stands for the items left out of a list."""
    return f"and {count(number, f'more {noun}')} (-v lists them)"
