"""Choose between a library on the build machine and the wheel's own copy.

A repair takes the library that the build machine's loader takes. A member of the wheel replaces it only on evidence,
never by its name alone.
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wheelfix._elf.facts import Elf
from wheelfix._loader.graph import Binary, Edge, LibrarySource
from wheelfix._loader.host import Candidate
from wheelfix._loader.process import Process, lookup_scope
from wheelfix._loader.search import Search, SearchResult
from wheelfix._loader.steps import SearchRule, Step
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, warning
from wheelfix._stages.resolve.binding import imports_defined_by
from wheelfix._stages.resolve.builds import Builds
from wheelfix._stages.resolve.members import OwnBinaries, WheelMatch
from wheelfix._stages.resolve.policy import Policy
from wheelfix._stages.resolve.resolution import MappedBinary, Original, Resolution, needed_as, unreachable_edge
from wheelfix._wheel.loading_code import LoadingCode


class OtherCopy(NamedTuple):
    """A file on the build machine that matches a DT_NEEDED entry, but that the output does not use for it."""

    hit: SearchResult
    #: The file and, unless it is the operating system's own build, its dependencies.
    files: Sequence[Elf]
    #: Whether it is the one that the build machine's loader takes.
    is_loaded_here: bool


class BuildMachine:
    """The source of the libraries that one repair vendors. It counts on DT_NEEDED and RPATH being rewritten."""

    def __init__(self, search: Search, policy: Policy, own: OwnBinaries, builds: Builds, code: LoadingCode) -> None:
        self.search, self._policy, self._own, self._builds, self._code = search, policy, own, builds, code
        self._libc = policy.target.libc
        #: The keys of what the extension modules load. Empty until they have all been resolved.
        self.imported: set[str] = set()
        #: For each library in the wheel that lost to one from outside: the dependents' keys and DT_NEEDED names.
        self.skipped: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
        #: A warning for each name that two different builds have.
        self.warnings: dict[str, Finding] = {}
        self._preferred: set[str] = set()
        #: The files chosen so far, by DT_NEEDED name and real path.
        self._chosen: defaultdict[str, dict[str, SearchResult]] = defaultdict(dict)
        self._closures: dict[str, list[Elf] | None] = {}

    def prefer(self, keys: set[str]) -> None:
        """Start another pass, in which these libraries of the wheel win over any from outside."""
        self._preferred |= keys
        self.imported, self.skipped, self.warnings = set(), defaultdict(set), {}

    def choose(self, name: str, dependent: MappedBinary, match: WheelMatch | None, left_out: Edge | None) -> Resolution:
        """Resolve a DT_NEEDED entry.

        `match` is what the search path finds inside the wheel. `left_out` is set for a library that is never vendored.
        """
        if match is None:
            return self._leave_out(name, dependent, left_out) if left_out else self._search_outside(name, dependent)
        if match.searched:
            return self._check_shadowing(match.edge, dependent, *match.searched, left_out)
        if match.edge.kind is LibrarySource.MISSING and name not in self._own.by_name:
            # A member that is no library ends the search, but a DT_NEEDED entry for another file name avoids it.
            copies = self._own.copies(name, dependent.binary)
            return Resolution(unreachable_edge(name, copies) if copies else match.edge)
        return Resolution(match.edge)

    def find(self, name: str, dependent: MappedBinary) -> SearchResult | None:
        """Return the first file of this name on the dependent's search path, outside the wheel."""
        return self.search.find(name, dependent.scope, dependent.origin)

    def is_same_build(self, binary: Binary, candidate: Candidate) -> bool:
        real, elf = candidate.real, candidate.elf
        return elf is not None and self._builds.same(binary, Binary(real, real, elf, path=real))

    def closure(self, path: str, elf: Elf | None) -> list[Elf] | None:
        """List a library and all its dependencies, or return None if one of them is missing."""
        if elf and path not in self._closures:
            files = lookup_scope(Process(self.search, elf).open(path, path, elf, posixpath.dirname(path)))
            is_complete = all(needed.target or needed.optional for file in files for needed in file.needed)
            self._closures[path] = [file.elf for file in files] if is_complete else None
        return self._closures.get(path)

    def other_copies(self, dependent: MappedBinary, edge: Edge) -> Iterator[OtherCopy]:
        """Yield the files that match this edge's DT_NEEDED entry, apart from the one that it leads to."""
        seen = {edge.target, edge.provider.path if edge.provider else None}
        # The file chosen for another extension module counts too, since that module may be imported first.
        hits = (*self.search.hits(edge.name, dependent.scope, dependent.origin), *self._chosen[edge.name].values())
        first = self.find(edge.name, dependent)
        for hit in hits:
            path, real, elf, _ = hit.candidate
            if elf and real not in seen:
                seen.add(real)
                # Users' builds of a library may well have the same dependencies as this operating system's.
                is_private = hit.step.rule not in (SearchRule.CACHE, SearchRule.DEFAULT)
                files = self.closure(path, elf) if is_private else None
                yield OtherCopy(hit, files or [elf], hit == first and not hit.step.last_resort)

    def _check_shadowing(
        self, edge: Edge, dependent: MappedBinary, own: Binary, step: Step, left_out: Edge | None
    ) -> Resolution:
        """Resolve an entry that `step` finds inside the wheel, unless the loader finds another file before that."""
        name = edge.name
        earlier = list(self.search.hits_before(name, dependent.scope, step))
        if not earlier or (hit := earlier[0]).candidate.elf is None:
            return Resolution(edge)
        if all(one.step.rule is SearchRule.LD_LIBRARY_PATH for one in earlier):
            # The variable is no part of the wheel: without it, the input too loads its own copy.
            if not self.is_same_build(own, hit.candidate):
                self._warn_of_other_build(dependent, name, own.label, f"{hit.candidate.path} ({hit.step.reason})")
            return Resolution(edge)
        if self._replacement(name, dependent, [own], hit):
            return Resolution(edge, self._original(own, hit))
        return self._leave_out(name, dependent, left_out) if left_out else self._vendor(name, dependent, [own], hit)

    def _leave_out(self, name: str, dependent: MappedBinary, edge: Edge) -> Resolution:
        """Resolve an entry for a library that is never vendored. The wheel may have its own copy of a system one."""
        is_system, is_excluded = edge.kind is LibrarySource.SYSTEM, edge.kind is LibrarySource.EXCLUDED
        copies = self._own.copies(posixpath.basename(name), dependent.binary) if is_system else []
        hit = self.find(name, dependent) if copies or (is_excluded and not edge.step) else None
        if own := self._replacement(name, dependent, copies, hit):
            return Resolution(unreachable_edge(name, [own]), self._original(own, hit))
        self._skip(name, dependent, copies, f"the system's {edge.name}")
        return Resolution(needed_as(name, edge._replace(step=hit.step) if hit and is_excluded else edge))

    def _search_outside(self, name: str, dependent: MappedBinary) -> Resolution:
        """Resolve an entry that the dependent's search path does not find inside the wheel."""
        copies, hit = self._own.copies(posixpath.basename(name), dependent.binary), self.find(name, dependent)
        if copies and not (hit and hit.candidate.elf):
            return Resolution(unreachable_edge(name, self._most_complete(copies, dependent.binary)))
        if own := self._replacement(name, dependent, copies, hit):
            return Resolution(unreachable_edge(name, [own]), self._original(own, hit))
        return self._vendor(name, dependent, copies, hit)

    def _vendor(self, name: str, dependent: MappedBinary, copies: list[Binary], hit: SearchResult | None) -> Resolution:
        """Take `hit` rather than the wheel's `copies`, and vendor it unless it is shared, left out or unusable."""
        base = posixpath.basename(name)
        if hit:
            self._skip(name, dependent, copies, f"{hit.candidate.path} ({hit.step.reason})")
        scope = dependent.scope if dependent.binary.place and base == name else None
        if edge := self._policy.shared(base, hit.candidate.real if hit else None, dependent.elf, scope):
            return Resolution(needed_as(name, edge))
        if hit is None or hit.candidate.elf is None:
            problem = f"{hit.candidate.path} ({hit.step.reason}) {hit.candidate.problem}" if hit else None
            tried = self.search.tried(name, dependent.scope)
            return Resolution(Edge(name, LibrarySource.MISSING, tried=tried, problem=problem))
        path, real, elf = hit.candidate.path, hit.candidate.real, hit.candidate.elf
        # The file may turn out to be a system library under another name, such as libz.so.
        if edge := self._policy.left_out(posixpath.basename(elf.soname or base), real):
            return Resolution(needed_as(name, edge._replace(step=hit.step)))
        self._chosen[name].setdefault(real, hit)
        original, vendored = Original(elf, posixpath.dirname(path)), Binary(real, base, elf, path=real)
        return Resolution(Edge(name, LibrarySource.HOST, real, hit.step), original, vendored)

    def _replacement(
        self, name: str, dependent: MappedBinary, copies: list[Binary], hit: SearchResult | None
    ) -> Binary | None:
        """Find the wheel's copy that is known to serve this entry, although the loader's search ends at `hit`."""
        for copy in copies:
            if copy.key in self._preferred or (hit and self.is_same_build(copy, hit.candidate)):
                return copy
        return next((copy for copy in copies if self._is_preloaded(name, dependent, copy)), None)

    def _is_preloaded(self, name: str, dependent: MappedBinary, copy: Binary) -> bool:
        """Tell whether the process loads the wheel's copy before the dependent, so that the loader does not search."""
        assert copy.place is not None
        if dependent.in_program or copy.place.is_test_data:
            return False
        # A dependent that no extension module loads is opened by code that is already running.
        if copy.key in self.imported and name in (copy.place.name, copy.elf.soname):
            return True
        matches_soname = self._libc.matches_sonames and name == copy.elf.soname
        return matches_soname and any(not source.is_test_data for source in self._code.openers(copy.place))

    def _original(self, copy: Binary, hit: SearchResult | None) -> Original | None:
        if hit and hit.candidate.elf and self.is_same_build(copy, hit.candidate):
            return Original(hit.candidate.elf, posixpath.dirname(hit.candidate.path))
        return None

    def _most_complete(self, copies: list[Binary], dependent: Binary) -> list[Binary]:
        """Drop each copy that defines a strict subset of what another defines for this dependent."""
        if len(copies) == 1:
            return copies
        defined = [imports_defined_by(copy, dependent, self._libc) for copy in copies]
        return [copy for copy, ours in zip(copies, defined, strict=True) if not any(ours < other for other in defined)]

    def _skip(self, name: str, dependent: MappedBinary, copies: list[Binary], taken: str) -> None:
        """Record that the wheel's copies lost to `taken`, and warn if the dependent could have used one."""
        for copy in copies:
            self.skipped[copy.key].add((dependent.key, name))
            if imports_defined_by(copy, dependent.binary, self._libc):
                self._warn_of_other_build(dependent, name, taken, f"the wheel's {copy.label}")

    def _warn_of_other_build(self, dependent: MappedBinary, name: str, taken: str, other: str) -> None:
        finding = warning(
            Code.NAMESAKE,
            f"{dependent.binary.label} gets {taken}, not {other}, which is another build of {name}",
            file=dependent.binary.label,
            library=name,
            remedy="if that is the wrong one, build with an $ORIGIN search path and no other; or else remove the spare",
        )
        self.warnings.setdefault(name, finding)
