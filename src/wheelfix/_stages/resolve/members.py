"""The wheel's own binaries, and which of them a search path or a name leads to."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable

from wheelfix._elf.facts import Elf
from wheelfix._loader.graph import Binary
from wheelfix._loader.installed import InstalledTree
from wheelfix._wheel.contents import Contents, content_of, is_extension
from wheelfix._wheel.places import Place


class OwnBinaries:
    """An index of the binaries that a wheel holds for its own platform."""

    def __init__(self, wheel: Contents, binaries: Iterable[tuple[Place, Elf]]) -> None:
        self._wheel = wheel
        self.all = {place: Binary(f"{place.scheme}:{place.path}", str(place), elf, place) for place, elf in binaries}
        libraries = {place: binary for place, binary in self.all.items() if not binary.elf.is_program}
        self.tree = InstalledTree(libraries, wheel.members, wheel.name.python_folder)
        self.by_name: defaultdict[str, list[Place]] = defaultdict(list)
        self._by_soname: defaultdict[str | None, list[Place]] = defaultdict(list)
        for place, binary in libraries.items():
            self.by_name[place.name].append(place)
            self._by_soname[binary.elf.soname].append(place)
        #: Members that have a library's name and would end the loader's search, such as a symlink saved as text.
        self._non_libraries: defaultdict[str, list[Place]] = defaultdict(list)
        for place in wheel.members:
            if ".so" in place.path and place not in wheel.binaries:
                self._non_libraries[place.name].append(place)
        #: The last part of every name that one of the binaries links.
        self.needed = {posixpath.basename(link.name) for b in self.all.values() for link in b.elf.needed}
        linkable = [p for p, b in libraries.items() if p.name in self.needed or not is_extension(p, b.elf)]
        linkable += [place for places in self._non_libraries.values() for place in places]
        #: The folders in which a search could come upon something.
        self.folders_with_libraries = set(map(self.tree.origin, linkable))

    def has(self, name: str) -> bool:
        """Tell whether any member answers to a library's name."""
        return name in self.by_name or name in self._by_soname or name in self._non_libraries

    def is_needed(self, place: Place) -> bool:
        """Tell whether one of the binaries links a name of this one."""
        return place.name in self.needed or self.all[place].elf.soname in self.needed

    def non_library_at(self, folder: str, name: str) -> Place | None:
        """Find a member of that name and folder that is no library."""
        return next((place for place in self._non_libraries.get(name, ()) if self.tree.origin(place) == folder), None)

    def copies(self, name: str, dependent: Binary) -> list[Binary]:
        """List the libraries with this file name, or else this SONAME: one for each content, nearest first.

        The user itself is left out, since a module often has the name of the library that it wraps.
        """
        tree = dependent.place.tree if dependent.place else "site"
        places = [place for place in self.by_name.get(name, ()) if place != dependent.place]
        places = places or [place for place in self._by_soname.get(name, ()) if place != dependent.place]
        distinct: dict[object, Binary] = {}
        for place in sorted(places, key=lambda place: place.tree != tree):
            distinct.setdefault(content_of(self._wheel.members[place]), self.all[place])
        return list(distinct.values())
