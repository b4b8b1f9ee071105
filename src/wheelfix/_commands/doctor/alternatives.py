"""Find copies of a library that the loader shadows or never searches, and advise how to make it take one."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from wheelfix._loader.process import Dependency, Loaded, Process
from wheelfix._loader.search import Search, SearchResult
from wheelfix._loader.steps import SearchRule, Step
from wheelfix._model.options import Options
from wheelfix._provenance.environment import Environment


class Alternatives:
    """Searches for other copies of a library than the one that the loader takes."""

    def __init__(self, process: Process, program: Loaded, environ: Mapping[str, str], sites: Sequence[str]) -> None:
        self._process, self._program, self._environ = process, program, environ
        self._installed = Environment([site for site in sites if site])
        search = process.search
        self._lenient = Search(search.host, search.arch, search.libc, Options(), {}, lenient=True)

    def copies(self, needed: Dependency) -> list[SearchResult]:
        """List each other usable copy: those on the search path, then those off it, marked `last_resort`."""
        dependent, cause = needed.dependent, needed.target.cause if needed.target else None
        on_path = chain(self._process.copies(needed), self._process.copies(cause) if cause else ())
        off_path = chain(self._lenient.hits(needed.name, dependent.scope, dependent.origin), self._nearby(needed))
        found: dict[str, SearchResult] = {}
        for hit in chain(
            on_path, (SearchResult(hit.candidate, hit.step._replace(last_resort=True)) for hit in off_path)
        ):
            if hit.candidate.elf and not (needed.target and needed.target.real == hit.candidate.real):
                found.setdefault(hit.candidate.real, hit)
        return list(found.values())

    def _nearby(self, needed: Dependency) -> Iterator[SearchResult]:
        search, name = self._process.search, os.path.basename(needed.name)
        for step in self._likely_folders(needed, name):
            if candidate := search.host.library(os.path.join(step.directory, name), search.arch):
                yield SearchResult(candidate, step)

    def _likely_folders(self, needed: Dependency, name: str) -> Iterator[Step]:
        yield Step(SearchRule.BESIDE_DEPENDENT, os.path.dirname(needed.dependent.path))
        for distribution in self._installed.all():
            for path in distribution.libraries.get(name, ()):
                folder = os.path.dirname(os.path.join(distribution.site, path))
                yield Step(SearchRule.DISTRIBUTION, folder, subject=distribution.name)
        if prefix := self._environ.get("CONDA_PREFIX"):
            yield Step(SearchRule.CONDA_PREFIX, os.path.join(prefix, "lib"))
        # A compiler that a cluster's module put on PATH has its own runtime beside it.
        for folder in filter(os.path.isabs, self._environ.get("PATH", "").split(":")):
            for lib in ("lib64", "lib"):
                beside = os.path.join(os.path.dirname(folder.rstrip("/")), lib)
                yield Step(SearchRule.BESIDE_PROGRAMS, beside, subject=folder)

    def how_to_select(self, better: SearchResult, needed: Dependency) -> str:
        """Describe the change that makes the loader take this copy instead of the current one."""
        folder, path = (shlex.quote(text) for text in (better.step.directory, better.candidate.path))
        first = needed.target.cause if needed.target and needed.target.cause else needed
        step, preload = first.step, f"run with LD_PRELOAD={path}"
        if step is None and better.step.rule is SearchRule.DISTRIBUTION:
            return f"add {folder} to LD_LIBRARY_PATH, or import {better.step.subject} first if that loads the library"
        if "/" in needed.name:
            return f"make {needed.name} that copy, or {preload}"
        if step and step.rule is SearchRule.LD_LIBRARY_PATH:
            wrong = shlex.quote(step.directory)
            return f"put {folder} before {wrong} in LD_LIBRARY_PATH, or take {wrong} out of it"
        if step and step.rule in (SearchRule.LD_PRELOAD, SearchRule.PRELOAD_FILE):
            return f"take it out of {step.reason}, or name {path} there"
        # On glibc an RPATH outranks LD_LIBRARY_PATH, and a RUNPATH does not.
        if step and step.rule.is_rpath and not self._process.search.libc.runpath_is_rpath:
            prefix = os.path.dirname(os.path.dirname(self._program.path))
            update = f"update the copy in {os.path.normpath(step.directory)}"
            if os.path.isdir(os.path.join(prefix, "conda-meta")) and needed.name == "libstdc++.so.6":
                update = f"run `conda install -p {shlex.quote(prefix)} -c conda-forge libstdcxx-ng`"
            return f"LD_LIBRARY_PATH cannot outrank an RPATH: {update}, or {preload}"
        return f"put {folder} first in LD_LIBRARY_PATH"
