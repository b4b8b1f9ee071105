"""Read rules.tsv, the replacements for symbols that are too new. scripts/propose_rules.py proposes its rows."""

import os
from functools import cache
from typing import NamedTuple

from wheelfix._platforms import tables

OLDEST = 17
#: glibc's first version on each supported architecture. The table is written for x86_64, and on a port that
#: came later every older symbol carries the port's first version.
FIRST_VERSION = {"x86_64": "GLIBC_2.2.5", "aarch64": "GLIBC_2.17"}
SHIM_PREFIX = "wheelfix_"


class Rule(NamedTuple):
    """One way to replace a symbol that is too new, or the reason why there is none."""

    #: "alias", "compatible", "shim" or "refuse".
    treatment: str
    name: str
    #: Where the stand-in lives: a system library, or the shim's source file.
    home: str
    #: The stand-in's version. For the shim, the newest version that its code calls.
    version: str
    #: What differs at run time, or the reason for a refusal.
    remark: str
    #: The oldest glibc minor version whose tag allows the stand-in, or None for a refusal.
    floor: int | None


@cache
def table(arch: str) -> dict[tuple[str, str], list[Rule]]:
    """Map each symbol and version to its rules, the preferred one first."""
    with open(os.path.join(os.path.dirname(__file__), "rules.tsv"), encoding="utf-8") as file:
        _, *rows = (line.split("\t") for line in file.read().splitlines())
    first, rules = FIRST_VERSION[arch], dict[tuple[str, str], list[Rule]]()
    unreliable = tables.unreliable_symbols()
    for versions, treatment, home, version, symbols, remark in rows:
        if version.startswith("GLIBC_"):
            version = max(version, first, key=lambda text: tables.version_of(text.removeprefix("GLIBC_")))
        allowed = None if treatment == "refuse" else tables.first_allowing_version(arch, version)
        remark, usual = remark.removeprefix("-"), allowed and max(allowed, OLDEST)
        for word in symbols.split():
            name, _, other = word.partition("=")
            floor = max(usual, unreliable[name].get(home) or 0) if usual and name in unreliable else usual
            rule = Rule(treatment, other or name, home, version, remark, floor)
            for needed in versions.split():
                rules.setdefault((name, needed), []).append(rule)
    return rules
