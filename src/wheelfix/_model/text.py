"""Helpers for the wording of messages."""

import re
from collections.abc import Sequence


def abbreviate(names: Sequence[str], limit: int = 3) -> str:
    """List the first few names, and say how many more there are."""
    rest = len(names) - limit
    return ", ".join(names) if rest <= 1 else f"{', '.join(names[:limit])} and {rest} more"


def count(number: int, noun: str) -> str:
    """Write a number with its noun, in the singular or the plural."""
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + "s"
    return f"{number:,} {noun if number == 1 else plural}"


def size_text(size: int) -> str:
    """Write a number of bytes in decimal units."""
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"


def parse_size(text: str) -> int | None:
    """Read a number of bytes, in which MB is decimal and MiB binary. Return None for other text."""
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?)\s*(?:([kmg])(i?))?b?", text.strip().lower())
    if match is None:
        return None
    number, prefix, binary = match.groups()
    unit: int = (1024 if binary else 1000) ** " kmg".index(prefix or " ")
    return round(float(number) * unit)


def printable(text: str) -> str:
    """Escape whatever a terminal would obey or could not encode."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
