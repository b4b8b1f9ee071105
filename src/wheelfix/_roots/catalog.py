"""Available glibc sysroots and their layers."""

from pathlib import Path
from typing import NamedTuple

from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError
from wheelfix._model.findings import error
from wheelfix._platforms.libc import GLIBC
from wheelfix._platforms.tags import Tag

#: The glibc releases that conda-forge has a Python for, as the Y of 2.Y.
GLIBC_MINORS = (17, 28, 34, 39)
_ARCHES = ("x86_64", "aarch64", "ppc64le")
#: The mount points of the Python layer and the shell layer. Both have these paths written into their files.
PYTHON, SHELL = "/python", "/shell"
#: The folder beside a layer that holds its packages while it is built. Kept, they would be a cache that nothing checks.
DOWNLOADS = "packages"
#: Hints name these commands in full, since neither `check --oldest` nor `repair --test` takes such a sysroot.
OWN_SYSROOT_REMEDY = "use your own sysroot with `wheelfix test --sysroot` or `wheelfix check --load --sysroot`"


class LayerContents(NamedTuple):
    """What a layer was built from."""

    #: The Y of the glibc 2.Y that a system layer contains, or that a Python layer needs.
    glibc: int
    #: The versions of its main libraries and programs.
    versions: dict[str, str]


class Layer(NamedTuple):
    """One cached part of a sysroot: the system, a Python or a shell. Nothing writes to it once it is built."""

    folder: Path
    contents: LayerContents


def has_sysroots(tag: Tag) -> bool:
    """Tell whether conda-forge has any sysroot for a tag's C library and processor."""
    return tag.libc is GLIBC and tag.arch in _ARCHES


def glibc_for(tag: Tag) -> int:
    """Return the Y of the oldest available glibc 2.Y that satisfies the tag, or fail if there is none."""
    remedy = OWN_SYSROOT_REMEDY
    if tag.libc is None:
        message, remedy = f"the tag {tag} claims no system", f"repair the wheel, or {OWN_SYSROOT_REMEDY}"
    elif not has_sysroots(tag):
        message = f"conda-forge has no sysroot with {tag.libc} for {tag.arch}, which {tag} needs"
    elif tag.minor > GLIBC_MINORS[-1]:
        message = f"conda-forge has no glibc newer than 2.{GLIBC_MINORS[-1]}, and {tag} needs one"
        remedy = f"lower the tag with `wheelfix repair --retarget`, or {remedy}"
    else:
        return next(minor for minor in GLIBC_MINORS if minor >= tag.minor)
    raise MachineError(error(Code.NO_ROOT, message, remedy=remedy))
