"""Find the CMake and pkg-config files of a wheel that point at a vendored library's place on the build machine."""

import re
from collections.abc import Iterator

from wheelfix._loader.graph import Graph
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, warning
from wheelfix._model.text import abbreviate
from wheelfix._stages.inspect.originals import OriginalNames
from wheelfix._wheel.loading_code import LARGEST_SOURCE
from wheelfix._wheel.wheel import Wheel

_COMMENT = re.compile(r"(?:^|(?<=\s))#.*")
#: NAME=value in pkg-config, and set(NAME value) in CMake.
_ASSIGNMENT = re.compile(r'^[ \t]*(?:(\w+)[ \t]*=[ \t]*(\S+)|(?i:set)[ \t]*\([ \t]*(\w+)[ \t]+"?([^\s")]+))', re.M)
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_WORD = re.compile(r"""[^\s"';:,=()<>]+""")
_PATH_MAX = 4096


def find_stale_build_paths(wheel: Wheel, graph: Graph) -> list[Finding]:
    """Give one warning for all such files. Whoever builds against the wheel would link another copy, or none."""
    files = [place for place in wheel.members if place.path.endswith((".cmake", ".pc"))]
    if not files or not (names := OriginalNames(graph)).by_name:
        return []
    stale: dict[str, list[str]] = {}
    for place in sorted(files):
        if (entry := wheel.members[place].file.entry).size <= LARGEST_SOURCE:
            text = wheel.reader.read(entry).decode("utf-8", "surrogateescape")
            if paths := [path for path in dict.fromkeys(_library_paths(text)) if names.at(path)]:
                stale[str(place)] = paths
    if not stale:
        return []
    file, (path, *_) = next(iter(stale.items()))
    return [
        warning(
            Code.BUILD_PATH_IN_TEXT,
            f"builds that use {abbreviate(list(stale))} look for a vendored library where users lack it, at {path}",
            file=file,
            library=graph.binaries[names.at(path) or ""].label,
            details=tuple(f"{name}: {abbreviate(paths)}" for name, paths in stale.items() if len(stale) > 1),
            remedy="link that library privately, or install it in the package and give its path relative to the file",
        )
    ]


def _library_paths(text: str) -> Iterator[str]:
    """Yield the paths of the shared libraries that a file names, in full or by -L and -l."""
    text = _COMMENT.sub("", text)
    variables: dict[str, str] = {}

    def expanded(value: str) -> str:
        return _VARIABLE.sub(lambda match: variables.get(match[1], match[0]), value[:_PATH_MAX])[:_PATH_MAX]

    for line in text.splitlines():
        words = list(dict.fromkeys(map(expanded, _WORD.findall(line))))
        yield from (word for word in words if word.startswith("/") and ".so" in word)
        for folder in (word[2:] for word in words if word.startswith("-L/")):
            yield from (f"{folder}/lib{word[2:]}.so" for word in words if word.startswith("-l"))
        if match := _ASSIGNMENT.match(line):
            variables[match[1] or match[3]] = expanded(match[2] or match[4])
