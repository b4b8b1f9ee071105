"""Find the wheels in a folder that an installer weighs against each other, by their names."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress

from packaging.utils import canonicalize_name

from wheelfix._model.errors import BadWheelError
from wheelfix._platforms.tags import linux_tags
from wheelfix._runtime.paths import list_folder
from wheelfix._wheel.names import WheelName, parse_name


def name_of_wheel(path: str | os.PathLike[str]) -> WheelName:
    """Parse the name of the wheel at this path."""
    return parse_name(os.path.basename(path))[0]


def is_portable(name: WheelName) -> bool:
    """Tell whether a name has a manylinux or musllinux tag."""
    return any(tag.libc for tag in linux_tags(name.platforms))


def rivals(name: WheelName, folder: str) -> Iterator[tuple[str, WheelName]]:
    """Yield the path and name of each other wheel in a folder that has this one's release, Python and platform."""
    distribution = canonicalize_name(name.distribution)
    for entry in list_folder(folder or "."):
        if canonicalize_name(entry.partition("-")[0]) != distribution:
            continue
        # Installers pass over a file that has no wheel's name.
        with suppress(BadWheelError):
            other = name_of_wheel(entry)
            if other != name and _release(other) == _release(name) and _share_a_platform(other, name):
                yield os.path.join(folder, entry), other


def outranks(one: WheelName, other: WheelName) -> bool:
    """Tell whether an installer that accepts both rivals may prefer `one`. It takes the tag for the newest system."""
    return _rank(one) >= _rank(other)


def _rank(name: WheelName) -> float:
    return max(tag.minor if tag.libc else math.inf for tag in linux_tags(name.platforms))


def _release(name: WheelName) -> object:
    return canonicalize_name(name.stem), name.build, name.interpreters, name.abis, name.variant


def _share_a_platform(one: WheelName, other: WheelName) -> bool:
    return any(
        a.arch == b.arch and (a.libc is b.libc or not (a.libc and b.libc))
        for a in linux_tags(one.platforms)
        for b in linux_tags(other.platforms)
    )
