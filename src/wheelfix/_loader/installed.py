"""Model the wheel's own files at their installed paths."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

from wheelfix._loader.search import after_origin
from wheelfix._wheel.layout import folders_of
from wheelfix._wheel.places import Place

Value = TypeVar("Value")


class InstalledTree(Generic[Value]):
    """Follows $ORIGIN entries through a virtual environment that holds only this wheel."""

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
        """Expand an $ORIGIN entry of the file at `place`. Return None for any other entry, or a dead end."""
        rest = after_origin(entry)
        if rest is None:
            return None
        folder = ""
        for part in (self.origin(place) + rest).split("/"):
            if part == "..":
                # `..` is physical: there is no way back out of a folder that does not exist.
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
        """Return the search path entry that leads the file at `place` to this directory."""
        relative = posixpath.relpath(directory or "/", self.origin(place) or "/")
        return "$ORIGIN" if relative == "." else f"$ORIGIN/{relative}"
