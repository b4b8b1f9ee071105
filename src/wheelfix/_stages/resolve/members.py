"""Look a library up among the wheel's own binaries, by search path or by name."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from wheelfix._elf.facts import Elf
from wheelfix._loader.graph import Binary, Edge, LibrarySource
from wheelfix._loader.installed import InstalledTree
from wheelfix._loader.steps import ALREADY_LOADED, UNREACHABLE_IN_WHEEL, SearchRule, Step
from wheelfix._platforms.libc import Libc
from wheelfix._stages.resolve.resolution import MappedBinary
from wheelfix._wheel.contents import Contents, content_of, is_extension
from wheelfix._wheel.places import Place


class WheelMatch(NamedTuple):
    """Where the loader's search ends inside the installed wheel. The edge is a miss if that member is no library."""

    edge: Edge
    #: The library and the search path entry that found it. None where the loader takes it without a search.
    searched: tuple[Binary, Step] | None = None


class OwnBinaries:
    """An index of the binaries that a wheel holds for its own platform."""

    def __init__(self, wheel: Contents, binaries: Iterable[tuple[Place, Elf]], libc: Libc) -> None:
        self._wheel, self._libc = wheel, libc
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
        #: The base name of every DT_NEEDED entry in the wheel.
        self._needed = {posixpath.basename(entry.name) for b in self.all.values() for entry in b.elf.needed}
        findable = [p for p, b in libraries.items() if p.name in self._needed or not is_extension(p, b.elf)]
        findable += [place for places in self._non_libraries.values() for place in places]
        #: The folders in which a search could find something.
        self.folders_with_libraries = set(map(self.tree.origin, findable))

    def is_needed(self, place: Place) -> bool:
        """Tell whether a DT_NEEDED entry in the wheel has this binary's file name or SONAME."""
        return place.name in self._needed or self.all[place].elf.soname in self._needed

    def search(self, name: str, dependent: MappedBinary, loaded: MappedBinary | None) -> WheelMatch | None:
        """Resolve a DT_NEEDED entry as the loader would, if the wheel were all that is installed.

        `loaded` is the member that the process has already loaded under this name.
        """
        if "/" in name:
            place = dependent.binary.place
            path = self.tree.follow(name, place) if place else None
            found = self.tree.at(*posixpath.split(path)) if path else None
            step = Step(SearchRule.PATH) if self._libc.expands_all_tokens else UNREACHABLE_IN_WHEEL
            return WheelMatch(Edge(name, LibrarySource.WHEEL, found.key, step)) if found else None
        if not (name in self.by_name or name in self._by_soname or name in self._non_libraries):
            return None
        # If the dependent's own search path finds a copy, it needs no new entry, whichever copy is already loaded.
        for step in (*dependent.scope.own, *(() if loaded else dependent.scope.inherited_rpath)):
            if step.in_wheel and (found := self.tree.at(step.directory, name)):
                edge = Edge(name, LibrarySource.WHEEL, found.key, Step(step.rule, subject=step.subject))
                return WheelMatch(edge, None if loaded else (found, step))
            if step.in_wheel and not loaded and (member := self._non_library_at(step.directory, name)):
                return WheelMatch(Edge(name, LibrarySource.MISSING, problem=f"{member}, in the wheel, is no library"))
        return WheelMatch(Edge(name, LibrarySource.WHEEL, loaded.key, ALREADY_LOADED)) if loaded else None

    def copies(self, name: str, dependent: Binary) -> list[Binary]:
        """List the libraries with this file name, or else this SONAME: one for each content, nearest first.

        The dependent itself is omitted, since an extension module often has the name of the library that it wraps.
        """
        tree = dependent.place.tree if dependent.place else "site"
        places = [place for place in self.by_name.get(name, ()) if place != dependent.place]
        places = places or [place for place in self._by_soname.get(name, ()) if place != dependent.place]
        distinct: dict[object, Binary] = {}
        for place in sorted(places, key=lambda place: place.tree != tree):
            distinct.setdefault(content_of(self._wheel.members[place]), self.all[place])
        return list(distinct.values())

    def _non_library_at(self, folder: str, name: str) -> Place | None:
        return next((place for place in self._non_libraries.get(name, ()) if self.tree.origin(place) == folder), None)
