"""A finding is one thing that wheelfix has to say about a wheel, as data."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from wheelfix._model.record import Record

Severity = Literal["error", "warning", "note"]


class Finding(Record):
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


def error(code: str, message: str, **evidence: Any) -> Finding:
    return Finding(code=code, severity="error", message=message, **evidence)


def warning(code: str, message: str, **evidence: Any) -> Finding:
    return Finding(code=code, severity="warning", message=message, **evidence)


def note(code: str, message: str, **evidence: Any) -> Finding:
    return Finding(code=code, severity="note", message=message, **evidence)


def has_errors(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def some(names: Sequence[str], limit: int = 3) -> str:
    """The first few names, and how many more there are."""
    rest = len(names) - limit
    return ", ".join(names) if rest <= 1 else f"{', '.join(names[:limit])} and {rest} more"


def count(number: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + "s"
    return f"{number:,} {noun if number == 1 else plural}"


def size_text(size: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"


def printable(text: str) -> str:
    """Escape whatever a terminal would obey or could not encode."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
