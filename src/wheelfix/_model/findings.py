"""Findings: the errors, warnings and notes that wheelfix reports, as data."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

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
        """Keep the findings of a stage, and return its result."""
        value, findings = outcome
        self.extend(findings)
        return value


def error(code: str, message: str, **evidence: Any) -> Finding:
    """Create a finding that stops a repair or fails a check."""
    return Finding(code=code, severity="error", message=message, **evidence)


def warning(code: str, message: str, **evidence: Any) -> Finding:
    """Create a finding about something that may hurt users."""
    return Finding(code=code, severity="warning", message=message, **evidence)


def note(code: str, message: str, **evidence: Any) -> Finding:
    """Create a finding that reports a decision."""
    return Finding(code=code, severity="note", message=message, **evidence)


def has_errors(findings: Iterable[Finding]) -> bool:
    """Tell whether any finding is an error."""
    return any(finding.severity == "error" for finding in findings)
