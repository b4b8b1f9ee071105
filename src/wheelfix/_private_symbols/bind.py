"""Give each private name's definitions and references their version."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cache, cached_property
from typing import NamedTuple

from wheelfix._elf.edit import NO_EDIT, Edit
from wheelfix._elf.symbols import STB_GNU_UNIQUE, Import
from wheelfix._loader.graph import Binary, Edge, LibrarySource, Rewrite
from wheelfix._platforms.libraries import FIRST_VERSION
from wheelfix._private_symbols.names import (
    MADE_BY_LINKERS,
    home_of_unique,
    is_runtime,
    split_from_guard,
    taken_by_unversioned,
)
from wheelfix._private_symbols.survey import Survey
from wheelfix._stages.rewrite.pending import PendingFiles
from wheelfix._wheel.contents import is_extension

_LIBC = "libc.so.6"


class _Answer(NamedTuple):
    """What answers a reference once it is private."""

    version: str
    #: The private libraries that define it in that version, and all files that still will after their edits.
    libraries: tuple[str, ...]
    definers: frozenset[str]


class VersionPlanner:
    """Plans the edits that make a set of libraries private.

    `prefixes` has the start of each one's version names, dependencies first. A name that several define takes the
    first one's, so that a library's edit seldom depends on its dependents, and wheels can share its copy.
    """

    def __init__(self, survey: Survey, prefixes: Mapping[str, str], public_names: Collection[str]) -> None:
        self._survey, self._graph, self._private = survey, survey.graph, prefixes
        self._prefixes: dict[str, str] = {}
        for key in reversed(list(prefixes)):
            self._prefixes |= dict.fromkeys(survey.names[key], prefixes[key])
        names = self._prefixes.keys() - public_names
        for binary in survey.shipped:
            if not self._takes_versions(binary):
                names.difference_update(survey.names[binary.key])
        unique = {
            name
            for binary in survey.shipped
            if STB_GNU_UNIQUE in {info >> 4 for info in set(binary.elf.symbols.infos)}
            for name in names.intersection(survey.names[binary.key])
            if any(one.binding == STB_GNU_UNIQUE for one in survey.definitions[name])
        }
        self._homes = {name: home for name in unique if (home := home_of_unique(survey, name, prefixes))}
        names -= unique - self._homes.keys()
        self._names = names - set(split_from_guard(survey, names))
        self._homes = {name: home for name, home in self._homes.items() if name in self._names}
        self.pending = PendingFiles(survey.graph)
        #: The libraries that must stay public after all, with the reason. While there are any, the edits are void.
        self.blocked: dict[str, str] = {}
        #: For each file that has gained DT_NEEDED entries for libraries of the wheel: those, and all its edges now.
        self._gained: dict[str, tuple[str, ...]] = {}
        self._relinked: dict[str, tuple[Edge, ...]] = {}
        # A file takes many symbols from one library, and the answer is the same for each.
        self._linked_definer = cache(self._link_definer)
        # Many files take or define the same symbols.
        self._answer, self._implied = cache(self._find_answer), cache(self._find_implied)
        for binary in survey.shipped:
            self._edit(binary)

    def libraries_used_by(self, key: str) -> set[str]:
        """Return the private libraries that define a name which this file defines or imports."""
        survey = self._survey
        names = self._names.intersection([*survey.names[key], *(symbol.name for symbol in survey.imports[key])])
        return {one.key for name in names for one in survey.definitions[name] if one.key in self._private}

    def _takes_versions(self, binary: Binary) -> bool:
        """Tell whether a file's definitions may get private versions. Other wheels may link the wheel's own library."""
        if binary.key in self._private or binary.elf.is_program:
            return True
        return bool(binary.place and binary.key not in self._edges_to and is_extension(binary.place, binary.elf))

    @cached_property
    def _edges_to(self) -> dict[str, Edge]:
        return {e.target: e for binary in self._survey.shipped for e in self._graph.edges[binary.key] if e.target}

    @cached_property
    def _with_other_libraries_names(self) -> set[str]:
        """The files with a name that a library outside the wheel also defines, apart from the C and C++ runtimes."""
        edges = (pair for pair in self._survey.outside_edges() if not is_runtime(pair[1].library))
        names = {name for pair in edges for name in self._survey.defined_outside(*pair) or ()} - MADE_BY_LINKERS
        return {one.key for name in names for one in self._survey.definitions[name]}

    def _version(self, name: str, old: str | None) -> str:
        """Return the private version of a definition or reference that had this one."""
        return self._prefixed(name, old or self._implied(name))

    def _find_implied(self, name: str) -> str | None:
        """Return the old version that stands in for none."""
        taken = taken_by_unversioned(self._survey.definitions[name])
        return taken.version if taken else None

    def _prefixed(self, name: str, old: str | None) -> str:
        return f"{self._prefixes[name]}_{old}" if old else self._prefixes[name]

    def _edge_to_home(self, name: str, key: str) -> Edge | None:
        """Return the edge through which a file takes a unique variable, if it gives up its own instance."""
        home = self._homes.get(name)
        if home is None or home == key or self._graph.binaries[key].elf.is_program:
            return None
        return next((edge for edge in self._graph.edges[key] if edge.target == home), None)

    def _edit(self, binary: Binary) -> None:
        key, survey = binary.key, self._survey
        repeated, old_version = survey.definitions.repeated, binary.elf.symbols.version
        rows: defaultdict[str, list[int]] = defaultdict(list)
        undefine = []
        for name, row in zip(survey.names[key], survey.rows[key], strict=True):
            if name in self._names:
                version = (self._version if name in repeated else self._prefixed)(name, old_version(row))
                if name in self._homes and (edge := self._edge_to_home(name, key)):
                    undefine.append(Import(name, edge.name, version, False))
                else:
                    rows[version].append(row)
        imports = [symbol for symbol in survey.imports[key] if symbol.name in self._names]
        rebind = list(self._rebound(key, imports))
        needs = {symbol.version for symbol in (*undefine, *(new for _, new in rebind)) if symbol.version}
        edit = Edit(
            rebind=tuple(rebind),
            undefine=tuple(undefine),
            demote=frozenset(self._homes.keys() & [*survey.names[key], *(symbol.name for symbol in imports)]),
            define=tuple((version, tuple(found)) for version, found in rows.items()),
            hide=frozenset({*rows, *needs}),
        )
        if rows and not (needs or binary.elf.version_needs):
            # Only a Verneed entry can carry the hidden bit, and every process has this version.
            name = self.pending[key].link(Edge(_LIBC, LibrarySource.SYSTEM))
            edit = edit._replace(require=((name, FIRST_VERSION[self._graph.arch]),))
        if edit != NO_EDIT:
            self.pending[key].add(Rewrite.PRIVATE_SYMBOLS, edit)

    def _rebound(self, key: str, imports: list[Import]) -> Iterator[tuple[Import, Import]]:
        """Pair each of a file's references with its private form, apart from those that stay as they are."""
        edges = self._graph.edges[key]
        outside = {edge.name for edge in edges if not edge.target}
        linked = cache(lambda definers: next((edge for edge in edges if edge.target in definers), None))
        for symbol in imports:
            if symbol.library not in outside:
                version, libraries, definers = self._answer(symbol.name, symbol.version)
                # Before 2.30, glibc ends its search at the library that the version's entry names.
                edge = linked(definers) or self._linked_definer(key, symbol.version is not None, libraries, definers)
                if edge:
                    yield symbol, Import(symbol.name, edge.name, version, symbol.weak)

    def _find_answer(self, name: str, old: str | None) -> _Answer:
        version = self._version(name, old)
        found = [one.key for one in self._survey.definitions[name] if self._version(name, one.version) == version]
        libraries = tuple(key for key in found if key in self._private)
        return _Answer(version, libraries, frozenset(key for key in found if not self._edge_to_home(name, key)))

    def _link_definer(
        self, key: str, is_versioned: bool, libraries: tuple[str, ...], definers: frozenset[str]
    ) -> Edge | None:
        """Link a library that a file uses without a DT_NEEDED entry. If that would change anything, it stays public."""
        graph = self._graph
        if not is_versioned and self._survey.needs_unknown(key):
            return None
        if all(library in self.blocked for library in libraries):
            return None
        scopes = self._distinct_scopes(key)
        # What a plugin finds depends on who opens it.
        is_opened = any(scope[0] in graph.plugins or scope[0] in graph.siblings for scope in scopes)
        reached = [other for other in libraries if is_opened or is_versioned or any(other in s for s in scopes)]
        for library in (other for other in reached if other in definers):
            edge = self._edges_to.get(library)
            if edge and (edge in self._edges_now(key) or self._can_link(key, edge, scopes)):
                if edge not in self.pending[key].edges:
                    self.pending[key].edges.append(edge)
                    self._relinked[key] = tuple(self.pending[key].edges)
                    self._gained[key] = (*self._gained.get(key, ()), library)
                return edge
        self.blocked |= dict.fromkeys(reached, f"{graph.binaries[key].label} uses it without linking it")
        return None

    def _distinct_scopes(self, key: str) -> list[list[str]]:
        """List the scopes that hold a file, with one for all the modules that load the same files in the same way."""
        kinds, gained = self._survey.scope_kinds, self._gained
        return list({(kinds[s[0]], gained.get(s[0])): s for s in self._survey.scopes_with[key]}.values())

    def _edges_now(self, key: str) -> tuple[Edge, ...]:
        return tuple(self.pending[key].edges) if key in self.pending else self._graph.edges[key]

    def _can_link(self, key: str, edge: Edge, scopes: list[list[str]]) -> bool:
        """Tell whether one more DT_NEEDED entry loads the same files, makes no cycle, and changes no binding."""
        if any(other.name == edge.name for other in self._edges_now(key)):
            return False
        graph = self._graph._replace(edges={**self._graph.edges, **self._relinked, key: (*self._edges_now(key), edge)})
        added = graph.reach([edge.target or ""])
        if key in added or not self._with_other_libraries_names.isdisjoint(added):
            return False
        return all(self._binds_alike(scope, graph.reach(scope[:1])) for scope in scopes)

    def _binds_alike(self, before: list[str], after: list[str]) -> bool:
        if before == after or set(before) != set(after):
            return before == after
        # Only the survey's names are known, so only private libraries may overtake other files.
        position = {key: index for index, key in enumerate(after)}
        swapped = [(a, b) for n, a in enumerate(before) for b in before[n:] if position[b] < position[a]]
        names = self._survey.names
        return all(b in self._private and set(names[a]) & set(names[b]) <= MADE_BY_LINKERS for a, b in swapped)
