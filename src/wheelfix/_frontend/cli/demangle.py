"""Spell C++ symbols as their source does, where c++filt is installed."""

import re
from collections.abc import Mapping, Sequence

from wheelfix._model.errors import MachineError
from wheelfix._runtime.process import execute, which

_MANGLED = re.compile(r"(?<![\w./-])_Z\w+(?![\w./-])", re.ASCII)
#: The innermost list of template arguments. The operators that are spelt with < open none.
_TEMPLATE_ARGUMENTS = re.compile(r"(?<!operator)(?<!operator<)<[^<>]*>")


def demangle(texts: Sequence[str], environ: Mapping[str, str], *, in_full: bool) -> list[str]:
    """Replace the mangled names in these texts. Unless `in_full`, parameters and template arguments are left out."""
    mangled = list(dict.fromkeys(name for text in texts for name in _MANGLED.findall(text)))
    tool = which("c++filt", environ) if mangled else None
    if tool is None:
        return list(texts)
    try:
        outcome = execute([tool, *([] if in_full else ["-p"])], environ, "\n".join(mangled).encode())
    except MachineError:
        # A report with mangled names is still true, and better than none.
        return list(texts)
    names = [] if outcome.status else outcome.stdout.splitlines()
    plain = dict(zip(mangled, names if in_full else map(_shortened, names), strict=False))
    return [_MANGLED.sub(lambda match: plain.get(match[0], match[0]), text) for text in texts]


def _shortened(name: str) -> str:
    while (shorter := _TEMPLATE_ARGUMENTS.sub("", name)) != name:
        name = shorter
    return name.replace("std::__cxx11::", "std::").strip()
