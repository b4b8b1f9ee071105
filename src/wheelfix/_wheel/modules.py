"""Recognise the extension modules among a wheel's binaries."""

import posixpath

from wheelfix._elf.facts import Elf
from wheelfix._wheel.places import Place


def module_name(place: Place) -> str:
    """Return the last part of the name that this file would be imported by."""
    stem = place.name.partition(".")[0]
    return posixpath.basename(posixpath.dirname(place.path)) if stem == "__init__" else stem


def is_extension(place: Place, elf: Elf) -> bool:
    """Tell whether Python can import this file as a module."""
    stem = module_name(place)
    entry_points = (f"PyInit_{stem}", f"PyModExport_{stem}", f"init{stem}")
    return place.in_site and place.path.endswith(".so") and any(map(elf.symbols.defines, entry_points))
