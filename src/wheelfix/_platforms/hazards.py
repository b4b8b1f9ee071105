"""The table of libraries that load well once vendored, and then go wrong on the user's machine."""

from functools import cache
from typing import NamedTuple

from wheelfix._platforms.libraries import unhashed
from wheelfix._platforms.tables import rows


class Hazard(NamedTuple):
    """A row of hazards.tsv."""

    #: "openmp", "cluster", "plugins" or "certificates".
    kind: str
    #: What a compiled-in path of that kind holds.
    markers: tuple[str, ...]
    #: The setting that redirects that path.
    way_out: str


@cache
def _table() -> tuple[dict[str, list[Hazard]], tuple[str, ...]]:
    """Return the rows by pattern, and the beginnings that patterns with a star stand for."""
    table: dict[str, list[Hazard]] = {}
    for kind, patterns, markers, way_out in rows("hazards")[1:]:
        for pattern in patterns.split():
            table.setdefault(pattern, []).append(Hazard(kind, tuple(markers.split()), way_out.strip("-")))
    return table, tuple(pattern[:-1] for pattern in table if pattern.endswith("*") and pattern != "*")


def hazards_of(name: str) -> list[Hazard]:
    """List the rows that name this library."""
    table, starts = _table()
    stem = unhashed(name).partition(".so")[0]
    if stem not in table and stem.startswith(starts):
        stem = next(start for start in starts if stem.startswith(start)) + "*"
    return table.get(stem, [])


def general_hazards() -> list[Hazard]:
    """List the rows that apply to libraries which the table does not name."""
    return _table()[0]["*"]
