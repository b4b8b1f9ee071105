"""Apply --fail-on and --ignore to findings."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from wheelfix._model.codes import ANY_WARNING
from wheelfix._model.findings import Finding


class Triage(NamedTuple):
    """The codes that the user makes errors, and those that the user has acknowledged."""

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
