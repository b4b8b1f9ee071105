"""Libraries that share state, so that a process must take all of a set from one place."""

from collections.abc import Sequence
from typing import NamedTuple

from wheelfix._model.options import matches


class LibrarySet(NamedTuple):
    """A set, with the library that names it in a hint first."""

    name: str
    members: tuple[str, ...]


#: These share one dispatch table, which the machine's driver fills. A tag names only libGL, but all stay with it.
GLVND = LibrarySet(
    "libglvnd",
    (
        "libGL.so.1",
        "libGLX.so.0",
        "libEGL.so.1",
        "libOpenGL.so.0",
        "libGLESv1_CM.so.1",
        "libGLESv2.so.2",
        "libGLdispatch.so.0",
    ),
)
#: A tag allows the first three. GIO and GModule may ship without them, and then need a GLib as new as themselves.
GLIB = LibrarySet("GLib", tuple(f"lib{part}-2.0.so.0" for part in ("glib", "gobject", "gthread", "gio", "gmodule")))
GLIB_EXTRAS = GLIB.members[3:]
SETS = (GLVND, GLIB)


def is_vendored_on_request(name: str, patterns: Sequence[str]) -> bool:
    """Tell whether --vendor asks for this library, or for another of its set."""
    if not patterns:
        return False
    # GIO and GModule ship in any case, so naming one says nothing about the rest.
    kin = next((one.members for one in SETS if name in one.members), ())
    return matches(name, patterns) or any(matches(other, patterns) for other in kin if other not in GLIB_EXTRAS)
