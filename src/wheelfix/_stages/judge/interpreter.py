"""Check a wheel's interpreter and ABI tags against the suffixes of its extension modules."""

import re
import sys
from collections import defaultdict

from wheelfix._elf.arch import ARCHES
from wheelfix._model.findings import Finding, error, note
from wheelfix._model.text import abbreviate
from wheelfix._wheel.contents import Contents
from wheelfix._wheel.modules import is_extension
from wheelfix._wheel.names import WheelName
from wheelfix._wheel.requirements import admitted_minors

_SUFFIX = re.compile(r"(.+)\.(?:cpython-(\d{2,3})([a-z]*)|pypy(\d{2,3})-(pp\d+)|(abi3))(?:-[\w-]+)?\.so")
_PROCESSOR = re.compile(r"(.+\.cpython-\w+-)(\w+)(-linux-\w+\.so)")
_ABI3 = ("", "abi3")


def _modules(wheel: Contents, arch: str) -> dict[str, dict[tuple[str, str], str]]:
    """Map each module to its file for each interpreter and ABI."""
    modules: defaultdict[str, dict[tuple[str, str], str]] = defaultdict(dict)
    for place, elf in sorted(wheel.binaries.items()):
        if place.in_site and elf.arch == arch and (match := _SUFFIX.fullmatch(place.path)):
            module, cpython, flags, pypy, pypy_abi, _ = match.groups()
            if cpython:
                modules[module][f"cp{cpython}", f"cp{cpython}{flags}"] = str(place)
            else:
                modules[module][(f"pp{pypy}", f"pypy{pypy}_{pypy_abi}") if pypy else _ABI3] = str(place)
    return modules


def _serves(builds: dict[tuple[str, str], str], interpreter: str, abi: str) -> bool:
    if _ABI3 in builds and re.fullmatch(r"cp3\d+", interpreter) and not abi.endswith("t"):
        return True
    return any(python == interpreter and abi in (its_abi, "none") for python, its_abi in builds)


def unimportable_modules(wheel: Contents, arch: str) -> list[Finding]:
    """Find the modules that some Python would not import, although the wheel's tags admit that Python."""
    return _for_other_pythons(wheel, arch) + _for_other_processors(wheel, arch)


def _for_other_processors(wheel: Contents, arch: str) -> list[Finding]:
    """Find modules whose suffix names another processor, as a cross build often leaves them."""
    processor = ARCHES[arch].triplet.partition("-")[0]
    files = [
        str(place)
        for place, elf in sorted(wheel.binaries.items())
        if elf.arch == arch
        and (match := _PROCESSOR.fullmatch(place.path))
        and match[2] != processor
        and not any(other.path.startswith(f"{match[1]}{processor}-") for other in wheel.binaries)
        and is_extension(place, elf)
    ]
    if not files:
        return []
    message = f"no Python on {arch} imports {abbreviate(files)}: the suffix names another processor"
    remedy = f"build it with the target's EXT_SUFFIX, which has {processor}-linux in it"
    return [error("wrong-interpreter", message, file=files[0], remedy=remedy)]


def _for_other_pythons(wheel: Contents, arch: str) -> list[Finding]:
    name = wheel.name
    # In a tag set such as cp310.cp311-cp310.cp311, no interpreter matches the mixed pairs.
    pairs = [(i, a) for i in name.interpreters for a in name.abis if not a.startswith("cp") or a.startswith(i)]
    files = [
        next(iter(builds.values()))
        for builds in _modules(wheel, arch).values()
        if not all(_serves(builds, *pair) for pair in pairs)
    ]
    if not files:
        return []
    tag = f"{'.'.join(name.interpreters)}-{'.'.join(name.abis)}"
    message = f"the tag {tag} admits a Python that cannot import {abbreviate(files)}"
    remedy = "build the wheel with the Python that it is for, from a clean build folder"
    return [error("wrong-interpreter", message, file=files[0], remedy=remedy)]


def corrected_name(wheel: Contents, arch: str) -> tuple[WheelName, list[Finding]]:
    """Narrow a generic tag such as py3-none to what the suffixes say. A specific, wrong one is an error."""
    name, wrong = wheel.name, unimportable_modules(wheel, arch)
    is_generic = name.abis == ("none",) and all(tag.startswith("py") for tag in name.interpreters)
    if not (is_generic and _for_other_pythons(wheel, arch)):
        return name, wrong
    modules = list(_modules(wheel, arch).values())
    candidates = {pair for builds in modules for pair in builds if pair != _ABI3}
    reason = "the suffix of its extension modules"
    if not candidates:
        oldest, reason = _oldest_python(wheel)
        candidates = {(f"cp3{oldest}", "abi3")}
    pairs = sorted(pair for pair in candidates if all(_serves(builds, *pair) for builds in modules))
    if not pairs:
        return name, wrong
    interpreters, abis = (tuple(sorted(set(column))) for column in zip(*pairs, strict=True))
    message = f"{'.'.join(name.interpreters)}-none becomes {'.'.join(interpreters)}-{'.'.join(abis)}, from {reason}"
    findings = [note("interpreter-corrected", message), *_for_other_processors(wheel, arch)]
    return name._replace(interpreters=interpreters, abis=abis), findings


def _oldest_python(wheel: Contents) -> tuple[int, str]:
    """Choose the oldest Python minor for an abi3 wheel, since the suffix gives none, and say why."""
    if (oldest := min(admitted_minors(wheel.metadata), default=0)) > 2:
        return oldest, "the abi3 suffix and Requires-Python"
    return sys.version_info.minor, "the abi3 suffix and, for want of Requires-Python, the running Python"
