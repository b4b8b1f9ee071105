"""Findings as lines for people. Unless asked for everything, a long list is cut to what decides the matter."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from wheelfix._cli.console import Line
from wheelfix._findings import Finding, count, some
from wheelfix._process import execute, which

Demangle = Callable[[Sequence[str]], list[str]]
#: These follow the refusal or the false tag that they explain, as its evidence.
_EVIDENCE = {"too-new-version", "unversioned-symbol", "unreliable-symbol", "packed-relocations", "library-not-allowed"}
#: Every one of these is a separate thing to put right.
_NEVER_CUT = {"missing-library", "unusable-library", "denied-library", "cannot-retarget", "usage"}
_OF_A_KIND, _DETAILS, _SYMBOLS = 4, 8, 4


class Style:
    """How much to say, and how to spell C++ symbols."""

    def __init__(self, verbose: bool, environ: Mapping[str, str]) -> None:
        self.verbose, self._environ = verbose, environ

    def symbols(self, names: Sequence[str], limit: int = _SYMBOLS) -> str:
        limit = len(names) if self.verbose else limit
        shown = list(names[: limit + 1])
        mangled = [name for name in shown if name.startswith("_Z") and name.isascii() and name.isidentifier()]
        if mangled and (tool := which("c++filt", self._environ)):
            # Without -v, the parameter lists would crowd out everything else.
            outcome = execute([tool, *([] if self.verbose else ["-p"])], self._environ, "\n".join(mangled).encode())
            plain = dict(zip(mangled, outcome.stdout.splitlines(), strict=False)) if not outcome.status else {}
            shown = [plain.get(name, name) for name in shown]
        return some([*shown, *names[limit + 1 :]], limit)

    def headline(self, finding: Finding, limit: int = _SYMBOLS) -> str:
        return f"{finding.message}: {self.symbols(finding.symbols, limit)}" if finding.symbols else finding.message

    def evidence(self, finding: Finding, indent: str) -> Iterator[Line]:
        if len(finding.chain) > 1:
            yield Line(indent, " -> ".join(finding.chain))
        whole = self.verbose or finding.code in _NEVER_CUT or len(finding.details) <= _DETAILS + 1
        shown = finding.details if whole else finding.details[:_DETAILS]
        yield from (Line(indent, detail) for detail in shown)
        if not whole:
            yield Line(indent, f"and {len(finding.details) - len(shown)} more (-v lists them)")

    def findings(self, findings: Iterable[Finding], indent: str = "") -> Iterator[Line]:
        findings = list(findings)
        totals = Counter((finding.code, finding.severity) for finding in findings)
        seen: Counter[tuple[str, str]] = Counter()
        hints: dict[str, None] = {}
        for finding in findings:
            kind = (finding.code, finding.severity)
            seen[kind] += 1
            is_evidence = finding.code in _EVIDENCE and finding.severity == "error" and not finding.remedy
            if finding.remedy and finding.severity == "error":
                hints[finding.remedy] = None
            cut = not self.verbose and finding.code not in _NEVER_CUT and totals[kind] > _OF_A_KIND + 1
            if cut and seen[kind] > _OF_A_KIND:
                if seen[kind] == _OF_A_KIND + 1:
                    yield Line(indent + "  ", f"and {totals[kind] - _OF_A_KIND} more of this kind (-v lists them)")
                continue
            lead = "  " if is_evidence else f"{finding.severity}: "
            yield Line(indent + lead, self.headline(finding), finding.severity)
            yield from self.evidence(finding, indent + ("    " if is_evidence else "  "))
            if finding.remedy and finding.severity != "error":
                yield Line(indent + "  hint: ", finding.remedy, "dim")
        yield from (Line(indent + "hint: ", hint, "note") for hint in hints)


def field(label: str, text: str, style: str = "good") -> Line:
    return Line(f"  {label:<10}", text, style)


def more(number: int, noun: str) -> str:
    return f"and {count(number, f'more {noun}')} (-v lists them)"
