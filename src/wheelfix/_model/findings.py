"""Findings: the errors, warnings and notes that wheelfix reports, as data."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeVar

from wheelfix._model.codes import ANY_WARNING, Code

Severity = Literal["error", "warning", "note"]
Value = TypeVar("Value")


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One fact about a wheel, with its evidence. `code` is stable; the wording is not."""

    code: str
    severity: Severity
    message: str
    file: str | None = None
    library: str | None = None
    version: str | None = None
    symbols: tuple[str, ...] = ()
    chain: tuple[str, ...] = ()
    details: tuple[str, ...] = ()
    remedy: str | None = None


class Findings(list[Finding]):
    """The findings of a pipeline so far."""

    def collect(self, outcome: tuple[Value, Iterable[Finding]]) -> Value:
        """Append the findings of a stage's (result, findings) pair, and return the result."""
        value, findings = outcome
        self.extend(findings)
        return value


def graded(code: Code, severity: Severity, message: str, **evidence: Any) -> Finding:
    """Create a finding of any severity. Its code is a plain string, as users of the API and the JSON expect."""
    return Finding(code=str(code), severity=severity, message=message, **evidence)


def error(code: Code, message: str, **evidence: Any) -> Finding:
    """Create a finding that stops a repair or fails a check."""
    return graded(code, "error", message, **evidence)


def warning(code: Code, message: str, **evidence: Any) -> Finding:
    """Create a finding about something that may hurt users."""
    return graded(code, "warning", message, **evidence)


def note(code: Code, message: str, **evidence: Any) -> Finding:
    """Create a finding that reports a decision."""
    return graded(code, "note", message, **evidence)


def has_errors(findings: Iterable[Finding]) -> bool:
    """Tell whether any finding is an error."""
    return any(finding.severity == "error" for finding in findings)


class Triage(NamedTuple):
    """The finding codes of --fail-on and --ignore."""

    fail_on: Sequence[str] = ()
    ignore: Sequence[str] = ()

    def apply(self, findings: Iterable[Finding]) -> tuple[Finding, ...]:
        """Drop the ignored warnings and notes, and make errors of the failing ones. A second call changes nothing."""
        kept = (finding for finding in findings if finding.severity == "error" or finding.code not in self.ignore)
        return tuple(map(self._graded, kept))

    def _graded(self, finding: Finding) -> Finding:
        code = finding.code
        if finding.severity == "error":
            return (
                _with_reason(finding, f"--ignore {code} does not silence an error") if code in self.ignore else finding
            )
        if code in self.fail_on:
            return _with_reason(finding, f"--fail-on {code} makes this an error")
        if finding.severity == "warning" and ANY_WARNING in self.fail_on:
            return _with_reason(finding, f"--fail-on {ANY_WARNING} makes this an error, unless you --ignore {code}")
        return finding


def _with_reason(finding: Finding, reason: str) -> Finding:
    # It goes first, since reports cut long lists of details.
    details = finding.details if reason in finding.details else (reason, *finding.details)
    return replace(finding, severity="error", details=details)
