"""The order in which glibc's and musl's loaders look for a library."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, takewhile
from typing import NamedTuple

from wheelfix._elf.facts import Elf
from wheelfix._loader.host import Candidate, Host
from wheelfix._loader.steps import SearchRule, Step
from wheelfix._model.options import Options
from wheelfix._platforms.libc import Libc

_TOKEN = re.compile(r"\$(?:\{(ORIGIN|LIB|PLATFORM)\}|(ORIGIN|LIB|PLATFORM)(?!\w))")
_ORIGIN = re.compile(r"\$(?:\{ORIGIN\}|ORIGIN(?!\w))")
CACHE = Step(SearchRule.CACHE)


def after_origin(entry: str) -> str | None:
    """Return what follows a leading $ORIGIN, or None where the entry does not start with one."""
    match = _ORIGIN.match(entry)
    return entry[match.end() :] if match else None


def is_expandable(entry: str, libc: Libc) -> bool:
    """Tell whether the loader can expand a search path entry. musl drops the whole path where it cannot."""
    return libc.expands_all_tokens or "$" not in _ORIGIN.sub("", entry)


class SearchDirectory(NamedTuple):
    """Where a search path entry leads: a directory of the build machine, or one of the installed wheel."""

    path: str
    in_wheel: bool = False


class SearchScope(NamedTuple):
    """A file's search paths: its own entries, and those inherited from the files that loaded it."""

    own: tuple[Step, ...] = ()
    has_runpath: bool = False
    no_defaults: bool = False
    #: The same directories as `own`, as the files that this one loads see them.
    passed_on: tuple[Step, ...] = ()
    inherited: tuple[Step, ...] = ()

    @classmethod
    def of(
        cls, elf: Elf, label: str, folders: Iterable[SearchDirectory], parent: "SearchScope | None", libc: Libc
    ) -> "SearchScope":
        """Build the scope of a file whose entries lead to these folders, and that `parent` loaded."""
        rule, inherited_rule = SearchRule.RPATH, SearchRule.INHERITED_RPATH
        if elf.runpath is not None:
            rule, inherited_rule = SearchRule.RUNPATH, SearchRule.INHERITED_RUNPATH
        own = tuple(Step(rule, folder.path, in_wheel=folder.in_wheel) for folder in folders)
        has_runpath = elf.runpath is not None and not libc.runpath_is_rpath
        is_dropped = not all(is_expandable(entry, libc) for entry in elf.search_path)
        # glibc never inherits a RUNPATH, but builds that auditwheel repairs rely on that, so it is a last resort.
        ignored = has_runpath or is_dropped
        passed_on = tuple(step._replace(rule=inherited_rule, last_resort=ignored, subject=label) for step in own)
        inherited = parent.inherited if parent else ()
        if parent and parent.passed_on:
            nearest = {(step.directory, step.last_resort, step.in_wheel) for step in parent.passed_on}
            rest = (step for step in inherited if (step.directory, step.last_resort, step.in_wheel) not in nearest)
            inherited = (*parent.passed_on, *rest)
        if is_dropped:
            own, inherited = (), (*passed_on, *inherited)
        return cls(own, has_runpath, elf.no_default_directories, passed_on, inherited)

    @property
    def inherited_rpath(self) -> list[Step]:
        """The inherited entries that the loader searches. A file with a RUNPATH ignores them all."""
        return [] if self.has_runpath else [step for step in self.inherited if not step.last_resort]


class SearchResult(NamedTuple):
    """A file that a search found, and the step that found it."""

    candidate: Candidate
    step: Step


class Search:
    """Searches this machine or a sysroot for libraries.

    With `lenient`, it also looks where only auditwheel does: in an ancestor's RUNPATH and in ld.so.conf.
    """

    def __init__(
        self, host: Host, arch: str, libc: Libc, options: Options, environ: Mapping[str, str], lenient: bool
    ) -> None:
        self.host, self.arch, self.libc, self._lenient = host, arch, libc, lenient
        self._lib_dirs = [Step(SearchRule.LIB_DIR, host.inside(os.fspath(path))) for path in options.lib_dir]
        variables = [SearchRule.AUDITWHEEL_LD_LIBRARY_PATH] if lenient else []
        # LD_LIBRARY_PATH describes this machine, not a sysroot.
        variables += [SearchRule.LD_LIBRARY_PATH] if options.ldpaths is None and not host.root else []
        self._environment = [
            Step(variable, self.expand(entry, None) or "")
            for variable in variables
            if environ.get(variable.value)
            for entry in re.split(f"[{libc.path_separators}]", environ[variable.value])
            if not _ORIGIN.search(entry)
        ]
        self._ldpaths = None
        if options.ldpaths is not None:
            self._ldpaths = [Step(SearchRule.LDPATHS, host.inside(e)) for e in options.ldpaths.split(":") if e]
        self._defaults = [Step(SearchRule.DEFAULT, path) for path in host.default_directories(arch, libc)]
        self._probes: dict[str, Candidate | None] = {}

    def expand(self, entry: str, origin: str | None) -> str | None:
        """Expand a search path entry. Return None if it uses $ORIGIN and the file has no `origin` on this machine."""
        if "$" in entry:
            if origin is None and _ORIGIN.search(entry):
                return None
            values = {"ORIGIN": origin or "", "LIB": self.host.lib_folder(self.arch), "PLATFORM": self.arch}
            entry = _TOKEN.sub(lambda match: values[match[1] or match[2]], entry)
        return self.host.inside(entry)

    def scope(self, elf: Elf, label: str, origin: str | None, parent: SearchScope | None) -> SearchScope:
        """Build the scope of a file outside the wheel, whose $ORIGIN is `origin`."""
        paths = (self.expand(entry, origin) for entry in elf.search_path)
        return SearchScope.of(elf, label, (SearchDirectory(path) for path in paths if path), parent, self.libc)

    def steps(self, scope: SearchScope) -> Iterator[Step]:
        """Yield the places to search in the loader's order, those inside the wheel included."""
        yield from self._lib_dirs
        if self.libc.runpath_is_rpath or scope.has_runpath:
            yield from chain(self._environment, scope.own, scope.inherited_rpath)
        else:
            yield from chain(scope.own, scope.inherited_rpath, self._environment)
        uses_system = self._ldpaths is None and not scope.no_defaults
        yield from self._ldpaths or ()
        if uses_system:
            yield from [CACHE, *self._defaults] if self.libc.has_cache else self._defaults
        if self._lenient:
            ignored = (step for step in scope.inherited if step.last_resort or scope.has_runpath)
            yield from (step._replace(last_resort=True) for step in ignored)
            if uses_system and self.libc.has_cache:
                yield from (Step(SearchRule.LD_SO_CONF, path, True) for path in self.host.configured_directories)

    def hits(self, name: str, scope: SearchScope, origin: str | None) -> Iterator[SearchResult]:
        """Yield every file of that name, in search order. The loader takes the first, and fails if it is unusable."""
        if "/" in name:
            # musl expands no token in a DT_NEEDED entry.
            path = (
                self.expand(name, origin) if self.libc.expands_all_tokens or self._lenient else self.host.inside(name)
            )
            if path and (candidate := self._probe(path)):
                yield SearchResult(candidate, Step(SearchRule.PATH, os.path.dirname(path)))
            return
        for step in self._steps_outside_wheel(scope):
            if step is CACHE:
                for path in self.host.cache.get(name, ()):
                    if candidate := self._probe(path):
                        yield SearchResult(candidate, Step(CACHE.rule, os.path.dirname(path)))
            elif candidate := self._probe(os.path.join(step.directory, name)):
                yield SearchResult(candidate, step)

    def find(self, name: str, scope: SearchScope, origin: str | None) -> SearchResult | None:
        """Return the file that the loader would take."""
        return next(self.hits(name, scope, origin), None)

    def tried(self, name: str, scope: SearchScope) -> tuple[Step, ...]:
        """List the places outside the wheel that were searched for a missing library."""
        if "/" in name:
            return (Step(SearchRule.PATH, os.path.dirname(name)),)
        first: dict[str, Step] = {}
        for step in self._steps_outside_wheel(scope):
            first.setdefault(step.directory, step)
        return tuple(first.values())

    def names(self, scope: SearchScope) -> list[str]:
        """List every name that a search from this scope could find."""
        listings = (
            self.host.cache if s is CACHE else self.host.listing(s.directory) for s in self._steps_outside_wheel(scope)
        )
        return sorted({name for listing in listings for name in listing if ".so" in name})

    def hits_before(self, name: str, scope: SearchScope, limit: Step) -> Iterator[SearchResult]:
        """Yield the files outside the wheel that the real loader would find before it reaches the step `limit`."""
        for step in takewhile(limit.__ne__, self.steps(scope)):
            is_repair_only = step.rule in (SearchRule.LIB_DIR, SearchRule.AUDITWHEEL_LD_LIBRARY_PATH)
            if not (step.in_wheel or is_repair_only) and (candidate := self._probe(os.path.join(step.directory, name))):
                yield SearchResult(candidate, step)

    def _steps_outside_wheel(self, scope: SearchScope) -> Iterator[Step]:
        return (step for step in self.steps(scope) if not step.in_wheel)

    def _probe(self, path: str) -> Candidate | None:
        if path not in self._probes:
            self._probes[path] = self.host.library(path, self.arch)
        return self._probes[path]
