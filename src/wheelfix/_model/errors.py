"""The exceptions. Each carries findings, so it is rendered like any other report."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error, has_errors
from wheelfix._model.text import printable


class WheelfixError(Exception):
    """Base of every error that wheelfix raises. `findings` holds the causes, errors first."""

    def __init__(self, *findings: Finding) -> None:
        self.findings = tuple(sorted(findings, key=lambda finding: finding.severity != "error"))
        super().__init__(*self.findings)

    def __str__(self) -> str:
        lines = []
        for finding in self.findings:
            if finding.severity == "error":
                lines += [finding.message, *(f"  {detail}" for detail in finding.details)]
                lines += [f"  hint: {finding.remedy}"] if finding.remedy else []
        return "\n".join(map(printable, lines))


class UsageError(WheelfixError):
    """The options or settings are wrong, whatever the wheel."""


class OptionError(UsageError):
    """A usage error that knows which options it is about, so that a front end can say where they were set."""

    def __init__(self, message: str, remedy: str | None = None, *, options: Iterable[str] = ()) -> None:
        super().__init__(error(Code.USAGE, message, remedy=remedy))
        self.options = tuple(options)

    def __reduce__(self) -> tuple[type[UsageError], tuple[Finding, ...]]:
        return UsageError, self.findings


class BadWheelError(WheelfixError):
    """The input is not a wheel that can be read with certainty."""


class RefusedError(WheelfixError):
    """The wheel is valid, but no portable wheel can be made from it as asked."""


class MachineError(WheelfixError):
    """The build machine failed: a full disk, a missing tool, a tool that crashed."""


def refuse_on_errors(findings: Iterable[Finding]) -> None:
    """Raise RefusedError with all the findings if any is an error."""
    findings = tuple(findings)
    if has_errors(findings):
        raise RefusedError(*findings)


def usage(message: str, remedy: str | None = None) -> UsageError:
    """Return a UsageError with one finding."""
    return UsageError(error(Code.USAGE, message, remedy=remedy))


@contextmanager
def doing(action: str, path: str, remedy: str | None = None) -> Iterator[None]:
    """Turn an OSError into a MachineError that reads "cannot ACTION PATH: REASON"."""
    try:
        yield
    except OSError as cause:
        if cause.errno in (errno.EMFILE, errno.ENFILE):
            remedy = "raise the limit on open files with `ulimit -n`, or use fewer threads with -j"
        message = f"cannot {action} {path}: {cause.strerror or cause}"
        raise MachineError(error(Code.SYSTEM_ERROR, message, file=path, remedy=remedy)) from cause
