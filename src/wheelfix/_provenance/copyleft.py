"""Whether a licence looks copyleft. It is a prompt to read the text, never a legal opinion."""

import re
from collections.abc import Iterable

#: Debian's alsa-lib spells it LPGL.
_FAMILIES = ("gpl", "lgpl", "lpgl", "agpl", "mpl", "epl", "cddl", "eupl", "cpl", "osl", "sspl", "sleepycat", "cecill")
#: The first that a text has names it. The LGPL and the MPL mention the GPL, and the GPL mentions the LGPL.
_TITLES = (
    (b"gcc runtime library exception", "GPL with the GCC runtime exception"),
    (b"mozilla public license", "MPL"),
    (b"eclipse public license", "EPL"),
    (b"common development and distribution license", "CDDL"),
    (b"gnu general public license version 2, june 1991 copyright", "GPL"),
    (b"gnu general public license version 3, 29 june 2007 copyright", "GPL"),
    (b"lesser general public", "LGPL"),
    (b"library general public", "LGPL"),
    (b"common-licenses/lgpl", "LGPL"),
    (b"affero general public", "AGPL"),
    (b"general public licen", "GPL"),
    (b"common-licenses/gpl", "GPL"),
)


def copyleft(declared: str, texts: Iterable[bytes]) -> str | None:
    """The licence to mention, if any. A package's own statement beats a search of its texts."""
    if declared:
        return declared if _names_one(declared) and _binds(declared) else None
    words = b" ".join(b" ".join(texts).lower().split())
    return next((f"mentions the {name}" for title, name in _TITLES if title in words), None)


def _names_one(expression: str) -> bool:
    words = expression.lower().translate(str.maketrans("(),/|", "     ")).split()
    return any(word.startswith(_FAMILIES) and word != "cecill-b" for word in words)


def _binds(expression: str) -> bool:
    """True unless the expression offers a choice that is free of copyleft."""
    expression = re.sub(r"[- ]or[- ](?:any )?later", "+", expression, flags=re.I)
    while inner := re.search(r"\(([^()]*)\)", expression):
        verdict = " GPL " if _binds(inner[1]) else " other "
        expression = expression[: inner.start()] + verdict + expression[inner.end() :]
    # In Debian's syntax, a comma before `and` binds more loosely than `or`.
    terms = re.split(r",\s*and\s", expression, flags=re.I)
    return any(all(map(_names_one, re.split(r"\sor\s|\|", term, flags=re.I))) for term in terms)


def is_strong(licence: str) -> bool:
    """Whether it may reach the code that links to the library, as the GPL does and the LGPL does not."""
    words = licence.upper()
    return words.startswith(("GPL", "AGPL")) and not any(word in words for word in ("LGPL", "EXCEPTION"))
