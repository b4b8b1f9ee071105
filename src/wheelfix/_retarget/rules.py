"""Read the tables of replacements for symbols.

rules.tsv covers symbols that are too new, and scripts/propose_rules.py proposes its rows. fixes.tsv covers old
functions whose behaviour changed without a new version. In both, a symbol is a name, a regular expression, or
NAME=OTHER where the replacement has another name. An earlier row is preferred.
"""

import os
import re
from collections.abc import Iterator
from functools import cache
from typing import Literal, NamedTuple, cast

from wheelfix._model.findings import Severity
from wheelfix._platforms import tables
from wheelfix._platforms.libraries import FIRST_VERSION

OLDEST = 17
SHIM_PREFIX = "wheelfix_"

#: docs/guides/retargeting.md explains the treatments in the tables. "weak" and "structural" are in neither table.
Treatment = Literal["alias", "compatible", "shim", "nonshared", "borrow", "keep", "refuse", "weak", "structural"]


class Rule(NamedTuple):
    """One way to replace a symbol."""

    treatment: Treatment
    #: The replacement's name.
    name: str = ""
    #: What defines the replacement: a library, or the shim's source files.
    home: str = ""
    #: The replacement's version. For code that wheelfix builds, the newest version that the code calls.
    version: str = ""
    #: What differs at run time, or the reason for a refusal.
    remark: str = ""
    severity: Severity = "note"
    #: The oldest glibc minor version whose tag allows the replacement, or None for a refusal.
    floor: int | None = OLDEST
    #: The minor version of the glibc that introduced or fixed the symbol, or 0 for another library's symbol.
    since: int = 0
    #: For a refusal that the build machine causes, what to change there.
    remedy: str = ""


class Row(NamedTuple):
    """A line of either table."""

    rule: Rule
    #: The replacement's name for each symbol that is listed by name.
    names: dict[str, str]
    #: A regular expression for any other symbols.
    pattern: str

    def rule_for(self, name: str) -> Rule | None:
        if name in self.names or (self.pattern and re.fullmatch(self.pattern, name)):
            return self.rule._replace(name=self.names.get(name, name))
        return None


class Fix(NamedTuple):
    """Functions that every tag has, and that behave differently on an older system."""

    row: Row
    #: The oldest glibc minor version whose tag has the present behaviour.
    minor: int
    libraries: list[str]
    #: A symbol that the file must also import for the difference to matter.
    only_with: str | None


def rules_for(arch: str, name: str, version: str) -> list[Rule]:
    """Return the rules for a symbol, the preferred one first."""
    rules = []
    for row in rows(arch).get(version, ()):
        if rule := row.rule_for(name):
            reliable = tables.unreliable_symbols().get(name, {}).get(rule.home) or 0
            rules.append(rule._replace(floor=rule.floor and max(rule.floor, reliable)))
    return rules


@cache
def rows(arch: str) -> dict[str, list[Row]]:
    """Return the rows of rules.tsv, by the version that they replace."""
    by_version: dict[str, list[Row]] = {}
    for versions, treatment, home, version, symbols, severity, remark in _lines("rules"):
        if version.startswith("GLIBC_"):
            version = tables.newest_version([version, FIRST_VERSION[arch]])
        # A borrowed library ships with the wheel, so no tag limits its versions.
        allowed = OLDEST if treatment == "borrow" else tables.first_allowing_version(arch, version)
        floor = allowed and max(allowed, OLDEST)
        rule = Rule(cast(Treatment, treatment), home=home, version=version, floor=floor, since=_minor(versions))
        row = _row(rule, symbols, severity, remark)
        for needed in versions.split():
            by_version.setdefault(needed, []).append(row)
    return by_version


@cache
def fixes(arch: str) -> list[Fix]:
    """Return the rows of fixes.tsv."""
    return [
        Fix(
            _row(Rule(cast(Treatment, treatment), home=home, since=_minor(fixed_in)), symbols, severity, remark),
            tables.first_allowing_version(arch, fixed_in) or 0,
            libraries.split(),
            only_with or None,
        )
        for fixed_in, libraries, treatment, home, only_with, symbols, severity, remark in _lines("fixes")
    ]


def shim_rows(arch: str) -> list[Row]:
    """Return the rows of both tables that the shim's sources implement."""
    every = [*(row for some in rows(arch).values() for row in some), *(fix.row for fix in fixes(arch))]
    return [row for row in every if row.rule.treatment == "shim"]


def _lines(table: str) -> Iterator[list[str]]:
    _, *lines = tables.rows(table, os.path.dirname(__file__))
    return ([cell.removeprefix("-") for cell in line] for line in lines)


def _minor(versions: str) -> int:
    return tables.glibc_minor(versions.split()[:1]) or 0


def _row(rule: Rule, symbols: str, severity: str, remark: str) -> Row:
    names, patterns = {}, []
    for word in symbols.split():
        name, _, other = word.partition("=")
        if name.isidentifier():
            names[name] = other or name
        else:
            patterns.append(word)
    rule = rule._replace(remark=remark, severity="warning" if severity == "warning" else "note")
    return Row(rule, names, "|".join(patterns))
