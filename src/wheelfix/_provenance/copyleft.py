"""Guess whether a licence is copyleft. The result is a prompt to read the text, never a legal opinion."""

import re
from collections.abc import Iterable, Sequence

#: Debian's alsa-lib spells it LPGL.
_FAMILIES = ("gpl", "lgpl", "lpgl", "agpl", "mpl", "epl", "cddl", "eupl", "cpl", "osl", "sspl", "sleepycat", "cecill")
#: These exceptions leave the code that links a runtime, or holds a generated parser, under any licence.
_EXEMPT = re.compile(r"GPL[\w.+-]*?[ -]with[ -](?:GCC|Bison)[\w -]*?exception[\d.-]*", re.I)
#: The first match wins, since the LGPL and the MPL mention the GPL, and the GPL mentions the LGPL.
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


def copyleft(declared: str, texts: Iterable[bytes], others: Sequence[str] = ()) -> str | None:
    """Return the copyleft licence to report, if any. The texts are searched only if no licence is declared.

    `others` are the licences of other parts of the source. They alone give no report, since in a permissive package
    they nearly always belong to a build script or a program.
    """
    if declared and not _is_copyleft(declared):
        return None
    if copyleft_parts := list(filter(_is_copyleft, (declared, *others))):
        return (
            f"in parts {'; '.join(sorted(copyleft_parts, key=lambda one: not is_strong(one)))}" if others else declared
        )
    words = b" ".join(b" ".join(texts).lower().split())
    return next((f"mentions the {name}" for title, name in _TITLES if title in words), None)


def is_strong(licence: str) -> bool:
    """Tell whether a licence may extend to code that links the library, as the GPL does and the LGPL does not."""
    words = licence.upper()
    return words.startswith(("GPL", "AGPL")) and not any(word in words for word in ("LGPL", "EXCEPTION"))


def _is_copyleft(expression: str) -> bool:
    expression = _EXEMPT.sub("exempt", expression)
    return _mentions_copyleft(expression) and _forces_copyleft(expression)


def _mentions_copyleft(expression: str) -> bool:
    words = expression.lower().translate(str.maketrans("(),/|", "     ")).split()
    return any(word.startswith(_FAMILIES) and word != "cecill-b" for word in words)


def _forces_copyleft(expression: str) -> bool:
    """Tell whether every choice that a licence expression offers includes copyleft."""
    expression = re.sub(r"[- ]or[- ](?:any )?later", "+", expression, flags=re.I)
    while inner := re.search(r"\(([^()]*)\)", expression):
        verdict = " GPL " if _forces_copyleft(inner[1]) else " other "
        expression = expression[: inner.start()] + verdict + expression[inner.end() :]
    # In Debian's syntax, a comma before `and` binds more loosely than `or`.
    terms = re.split(r",\s*and\s", expression, flags=re.I)
    return any(all(map(_mentions_copyleft, re.split(r"\sor\s|\|", term, flags=re.I))) for term in terms)
