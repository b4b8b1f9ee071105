"""Decide whether a damaged ELF file breaks the wheel or is only test data."""

import re
from collections.abc import Iterator, Mapping

from wheelfix._elf.facts import Elf
from wheelfix._elf.image import ElfError, ElfLimitError
from wheelfix._model.findings import Finding, error, warning
from wheelfix._wheel.places import METADATA, Place

_MODULE = re.compile(r"\.(?:(?:cpython|pypy|graalpy)[\w-]*-linux-\w+|abi3t?)\.so$")
_LIBRARY_OR_PROGRAM = re.compile(r"\.so(?:\.\d+)*$|(?:^|/)(?:s?bin|libexec)/[^/]+$")
#: Python imports nothing under such a name: gdb's .debug/ folder, or the ._ files that macOS adds to a zip.
_HIDDEN = re.compile(r"(?:^|/)\.")


def judge_damage(suspects: Mapping[Place, ElfError | None], binaries: Mapping[Place, Elf]) -> Iterator[Finding]:
    """Yield an error for each damaged binary, and a warning for each that is test data.

    `suspects` are the members that are damaged ELF, or that end in .so and are no binary. One is test data only if
    nothing suggests that it is meant to be loaded or run.
    """
    sound = {place.name for place in binaries}
    needed = {link.name for elf in binaries.values() for link in elf.links} - sound
    for place, damage in suspects.items():
        is_module = bool(_MODULE.search(place.path)) and not _HIDDEN.search(place.path)
        # Debug information is often kept under the name of the module that it was split from.
        if place.scheme == METADATA or not (damage or (is_module and place.name not in sound)):
            continue
        # A file past a limit may be a valid binary, which must not ship unchecked.
        too_large = isinstance(damage, ElfLimitError)
        looks_live = too_large or place.scheme == "scripts" or _LIBRARY_OR_PROGRAM.search(place.path)
        problem = f"{place} {damage or 'is named as an extension module but is no shared library'}"
        if not (is_module or place.name in needed or (looks_live and not place.is_test_data)):
            yield warning("broken-elf-data", f"{problem}; it is kept as data", file=str(place))
        elif too_large:
            yield error("over-limit", problem, file=str(place), remedy="split the library")
        else:
            remedy = "rebuild the wheel" if is_module else "rebuild the wheel; if it is test data, put it under tests/"
            yield error("broken-elf", problem, file=str(place), remedy=remedy)
