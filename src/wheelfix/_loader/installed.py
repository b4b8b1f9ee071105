"""Model a wheel's files at their installed paths, so that $ORIGIN entries can be followed without installing it."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

from wheelfix._loader.graph import Binary
from wheelfix._loader.search import after_origin
from wheelfix._platforms.pythons import compatible_pythons
from wheelfix._wheel.contents import Contents
from wheelfix._wheel.layout import folders_of
from wheelfix._wheel.places import Place
from wheelfix._wheel.requirements import admitted_minors

Value = TypeVar("Value")

#: The first minor versions of Python 3 that install into lib/pypy3.N and lib/python3.Nt.
_FIRST_PYPY_FOLDER, _FIRST_FREE_THREADED_FOLDER = 8, 13


class InstalledTree(Generic[Value]):
    """A virtual environment at / that holds only this wheel. `python` names its folder under lib, as python3.13."""

    def __init__(self, libraries: Mapping[Place, Value], everything: Iterable[Place], python: str) -> None:
        self._python = python
        self._folders = folders_of(place.in_venv(python) for place in everything)
        self._libraries: defaultdict[str, dict[str, Value]] = defaultdict(dict)
        for place, value in libraries.items():
            self._libraries[self.origin(place)][place.name] = value

    def origin(self, place: Place) -> str:
        """Return the $ORIGIN of the file at `place`."""
        return place.in_venv(self._python).rpartition("/")[0]

    def follow(self, entry: str, place: Place) -> str | None:
        """Expand an $ORIGIN entry of the file at `place`. None for any other entry, or an unresolvable `..`."""
        rest = after_origin(entry)
        if rest is None:
            return None
        folder = ""
        for part in (self.origin(place) + rest).split("/"):
            if part == "..":
                # The kernel resolves `..` on disk, so it fails after a folder that does not exist.
                if folder not in self._folders:
                    return None
                folder = folder.rpartition("/")[0]
            elif part not in ("", "."):
                folder = f"{folder}/{part}"
        return folder

    def directories(self, entries: Iterable[str], place: Place) -> list[str]:
        """Expand these entries, dropping those that `follow` cannot."""
        return [folder for entry in entries if (folder := self.follow(entry, place)) is not None]

    def at(self, directory: str, name: str) -> Value | None:
        """Return the library of this name in a directory."""
        return self._libraries[directory].get(name) if directory in self._libraries else None

    def first(self, directories: Iterable[str], name: str) -> Value | None:
        """Return the library of this name in the first directory that has one."""
        return next((found for folder in directories if (found := self.at(folder, name)) is not None), None)

    def entry(self, place: Place, directory: str) -> str:
        """Return the search path entry by which the file at `place` finds this directory."""
        relative = posixpath.relpath(directory or "/", self.origin(place) or "/")
        return "$ORIGIN" if relative == "." else f"$ORIGIN/{relative}"


def python_folders(wheel: Contents) -> list[str]:
    """List the folders under the prefix's lib that may hold the wheel's site-packages, newest Python first.

    There is one for each Python that both the tags and Requires-Python admit.
    """
    name = wheel.name
    if name.is_for_one_python:
        return [name.python_folder]
    pythons = compatible_pythons(name.interpreters, name.abis)
    folders = []
    for minor in sorted(admitted_minors(wheel.metadata), reverse=True):
        for python in pythons:
            match = re.fullmatch(r"([a-z]+)3(\d{0,3})", python.interpreter)
            if match is None:
                continue
            implementation, tagged = match[1], int(match[2] or 0)
            # py38 admits every implementation from 3.8 on, while cp38 and pp38 admit one version.
            if minor != tagged and not (implementation == "py" and minor > tagged):
                continue
            if implementation != "pp" and not python.is_free_threaded:
                folders.append(f"python3.{minor}")
            if python.is_free_threaded or (python.abi == "none" and minor >= _FIRST_FREE_THREADED_FOLDER):
                folders.append(f"python3.{minor}t")
            if implementation in ("py", "pp") and minor >= _FIRST_PYPY_FOLDER:
                folders.append(f"pypy3.{minor}")
    # Where the tags name no version this is plain python3: Debian's system folder, and the one InstalledTree models.
    return list(dict.fromkeys([*folders, name.python_folder]))


def folders_in_every_layout(library: Place, pythons: Iterable[str]) -> list[str]:
    """List the folders that may hold a file of site-packages under any of these Pythons, in a prefix at /."""
    return list(dict.fromkeys(folder for python in pythons for folder in library.folders_in_any_layout(python)))


def searches_every_layout(wheel: Contents, dependent: Binary, library: Place) -> bool:
    """Tell whether a file in the prefix finds a library of site-packages however the wheel is installed."""
    place = dependent.place
    if not (place and library.in_site_packages):
        return False
    searched = InstalledTree[None]({}, [place], wheel.name.python_folder).directories(dependent.elf.search_path, place)
    return set(folders_in_every_layout(library, python_folders(wheel))) <= set(searched)
