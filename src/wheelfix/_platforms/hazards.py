"""The table of libraries that load well once vendored, and then go wrong on the user's machine."""

from functools import cache

from wheelfix._platforms.libraries import unhashed
from wheelfix._platforms.tables import rows


@cache
def _table() -> tuple[dict[str, set[str]], tuple[str, ...]]:
    """Return the kinds by pattern, and the beginnings that patterns with a star stand for."""
    table: dict[str, set[str]] = {}
    for kind, patterns in rows("hazards")[1:]:
        for pattern in patterns.split():
            table.setdefault(pattern, set()).add(kind)
    return table, tuple(pattern[:-1] for pattern in table if pattern.endswith("*"))


def hazards_of(name: str) -> set[str]:
    """Return the kinds of hazards.tsv that name this library."""
    table, starts = _table()
    stem = unhashed(name).partition(".so")[0]
    if stem not in table and stem.startswith(starts):
        stem = next(start for start in starts if stem.startswith(start)) + "*"
    return table.get(stem, set())
