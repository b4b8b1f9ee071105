"""--dedupe for a library that is copied into the wheel under several names, as its symlinks on the host have it."""

import posixpath
from collections.abc import Sequence

from wheelfix._elf.arch import ARCHES
from wheelfix._elf.stub import alias_library
from wheelfix._stages.plan.links import Homes, Placed
from wheelfix._wheel.places import Place


def replace_aliases(placed: Sequence[Placed], homes: Homes) -> tuple[list[Placed], dict[Place, bytes]]:
    """Return the files that stay, and a stub for each further name in a library's own folder."""
    stubs = {}
    for binary, place, *_ in (item for item in placed if item.vendored and not item.binary.elf.is_program):
        home = homes[binary.key, place.tree]
        if home != place and posixpath.dirname(home.path) == posixpath.dirname(place.path) and "$" not in home.name:
            stubs[place] = alias_library(ARCHES[binary.elf.arch], place.name, home.name)
    return [item for item in placed if item.place not in stubs or not item.vendored], stubs
