"""Read the tables under data/, each when first needed. docs/reference/tags.md gives their sources."""

import os
import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

Version = tuple[int, ...]
_NUMBERED = re.compile(r"([A-Z]+)_(\d{1,9}(?:\.\d{1,9})*)")
_DATA = os.path.join(os.path.dirname(__file__), "data")
#: Unnumbered symbol versions that are newer than tag-ceilings.tsv, and the first glibc in which every build has them.
_LATER_MARKERS = {"GLIBC_ABI_GNU2_TLS": 43, "GLIBC_ABI_GNU_TLS": 43, "GLIBC_ABI_DT_X86_64_PLT": 43}


class Ceiling(NamedTuple):
    """The symbol versions that one manylinux tag allows."""

    minor: int
    #: The highest version of each family, such as GLIBCXX.
    newest: dict[str, Version]
    #: The versions without a number, such as CXXABI_FLOAT128.
    named: frozenset[str]


@cache
def rows(table: str, folder: str = _DATA) -> tuple[list[str], ...]:
    """Return the rows of TABLE.tsv, its heading first."""
    with open(os.path.join(folder, f"{table}.tsv"), encoding="utf-8") as file:
        return tuple(line.split("\t") for line in file.read().splitlines())


def version_of(text: str) -> Version:
    """Parse a dotted version for comparison, so that 7.0.0 equals 7.0."""
    numbers = [int(part) for part in text.split(".")]
    while numbers and not numbers[-1]:
        numbers.pop()
    return tuple(numbers)


def newest_version(names: Iterable[str]) -> str:
    """Return the newest of version names such as GLIBCXX_3.4.9 and GLIBCXX_3.4.30."""
    return max(names, key=lambda name: [int(number) for number in re.findall(r"\d{1,9}", name)])


def glibc_minor(defined: Iterable[str]) -> int | None:
    """Infer the release of a libc.so.6 from the versions that it defines.

    A release that added no symbol is taken for the one before it.
    """
    return max((int(match[1]) for name in defined if (match := re.match(r"GLIBC_2\.(\d{1,4})", name))), default=None)


@cache
def ceilings(arch: str) -> tuple[Ceiling, ...]:
    """List an architecture's tags, oldest first. A later tag allows all that an earlier one does."""
    heading, *body = rows("tag-ceilings")
    return tuple(
        Ceiling(
            _minor(row[1]),
            {family: version_of(v) for family, v in zip(heading[3:-1], row[3:-1], strict=True) if v != "-"},
            frozenset(row[-1].split()) - {"-"},
        )
        for row in body
        if row[0] == arch
    )


@cache
def first_allowing_version(arch: str, version: str) -> int | None:
    """Return the oldest glibc minor whose tag allows this symbol version, or None if none does."""
    match = _NUMBERED.fullmatch(version)
    if match is None:
        return next((tag.minor for tag in ceilings(arch) if version in tag.named), _LATER_MARKERS.get(version))
    family, number = match[1], version_of(match[2])
    first = next((t.minor for t in ceilings(arch) if family in t.newest and number <= t.newest[family]), None)
    if family == "GLIBC" and number[:1] == (2,) and len(number) > 1:
        # PEP 600 defines a tag for every glibc release, whether or not the table has a row for it.
        return number[1] if first is None else min(first, number[1])
    return first


@cache
def system_libraries() -> dict[str, int]:
    """Map each system library to the glibc minor of the first tag that allows it."""
    return {name: _minor(tag) for name, tag in rows("system-libraries")[1:]}


@cache
def unreliable_symbols() -> dict[str, dict[str, int | None]]:
    """Map each symbol that some distributions lack to its libraries, and the first tag that allows it."""
    table: dict[str, dict[str, int | None]] = {}
    for library, symbol, tag in rows("unreliable-symbols")[1:]:
        table.setdefault(symbol, {})[library] = None if tag == "none" else _minor(tag)
    return table


@cache
def first_versions(column: str) -> dict[str, str]:
    """Map each symbol to the release that added it, for an architecture's glibc or "zlib". Old ones are absent."""
    table = rows("symbol-releases")[1:]
    return {symbol: version for name, version, symbols in table if name == column for symbol in symbols.split()}


@cache
def symbol_tables() -> frozenset[str]:
    """Name the libraries that have a table under data/symbols/."""
    return frozenset(name.removesuffix(".tsv") for name in os.listdir(os.path.join(_DATA, "symbols")))


def _minor(tag: str) -> int:
    return int(tag.rpartition("_")[2])
