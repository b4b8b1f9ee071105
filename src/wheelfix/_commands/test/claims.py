"""The platforms and Pythons that a wheel claims to support."""

import re

from wheelfix._model.codes import Code
from wheelfix._model.errors import RefusedError
from wheelfix._model.findings import error
from wheelfix._platforms.libc import GLIBC
from wheelfix._platforms.pythons import ABI3T_MINOR
from wheelfix._platforms.tags import Tag, linux_tags
from wheelfix._wheel.metadata import Fields
from wheelfix._wheel.names import WheelName
from wheelfix._wheel.requirements import admitted_minors

#: An open-ended tag such as abi3 is expanded up to this Y of Python 3.Y.
_NEWEST_PYTHON = 30


def claimed_tags(name: WheelName, machine: str) -> list[Tag]:
    """Return the wheel's Linux tags, the one to test first. A wheel tagged `any` has none."""
    if name.for_other_system:
        message = f"{name} is for {', '.join(name.platforms)}, not for Linux"
        raise RefusedError(error(Code.OTHER_SYSTEM, message, remedy="test it on that system"))
    tags = linux_tags(name.platforms)
    return sorted(tags, key=lambda t: (t.libc is None, t.libc is not GLIBC, t.arch != machine, t.arch, t.minor))


def claimed_abis(name: WheelName, metadata: Fields) -> list[str]:
    """Return the ABI tags of the CPythons that would install the wheel, oldest first."""
    minors = {abi: int(match[1]) for abi in name.abis if (match := re.fullmatch(r"cp3(\d{1,2})[mt]?", abi))}
    for interpreter in name.interpreters:
        match = re.fullmatch(r"(cp|py)3(\d{0,2})", interpreter)
        if match and {"abi3", "none"} & set(name.abis):
            first = int(match[2] or 0)
            # cp311-none is for 3.11 alone, while cp311-abi3 and py311-none are for later ones too.
            is_exact = match[1] == "cp" and match[2] and "abi3" not in name.abis
            claimed = [first] if is_exact else range(first, _NEWEST_PYTHON)
            minors |= {f"cp3{minor}{'m' * (minor < 8)}": minor for minor in claimed}
        if match and match[1] == "cp" and "abi3t" in name.abis:
            minors |= {f"cp3{minor}t": minor for minor in range(max(int(match[2] or 0), ABI3T_MINOR), _NEWEST_PYTHON)}
    if not minors:
        message = f"the test could not run: {name} is not for CPython 3, the only Python that wheelfix tests with"
        raise RefusedError(error(Code.TEST_IMPOSSIBLE, message, remedy="`wheelfix check --load` needs no Python"))
    admitted = admitted_minors(metadata)
    abis = [abi for abi, minor in minors.items() if minor in admitted]
    if not abis:
        message = f"no Python would install {name}: its Requires-Python rules out all that its tags name"
        raise RefusedError(error(Code.TEST_IMPOSSIBLE, message, remedy="correct requires-python, and build it again"))
    return sorted(abis, key=minors.__getitem__)
