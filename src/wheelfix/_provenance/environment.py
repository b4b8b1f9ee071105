"""The target environment: its interpreter, its installed distributions, and their dependencies."""

import csv
import importlib.metadata
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfix._model.errors import usage
from wheelfix._model.options import StrPath
from wheelfix._runtime.paths import is_dir, list_folder, read_if_present, real_path
from wheelfix._runtime.process import execute, which
from wheelfix._runtime.workers import Memo
from wheelfix._wheel.metadata import Fields, parse_fields, values
from wheelfix._wheel.requirements import Markers, Requirement


class _DistInfo(importlib.metadata.Distribution):
    """A .dist-info folder. PathDistribution takes a forbidden file for an absent one, and fails on other encodings."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)

    def read_text(self, filename: str) -> str:
        return read_if_present(self._folder / filename).decode("utf-8", "replace")

    def locate_file(self, path: StrPath) -> Path:
        return self._folder.parent / path


class Distribution:
    """An installed distribution, read lazily from its .dist-info folder."""

    def __init__(self, name: str, site: str, folder: str) -> None:
        self.name, self.site, self.folder = name, site, os.path.join(site, folder)
        self._dist_info = _DistInfo(self.folder)

    @property
    def environment(self) -> "Environment":
        return Environment([self.site])

    @cached_property
    def metadata(self) -> Fields:
        return parse_fields(self._dist_info.read_text("METADATA"))

    def field(self, key: str) -> str:
        """Return the first value of a METADATA field, or ""."""
        return next(iter(values(self.metadata, key)), "")

    @cached_property
    def files(self) -> list[importlib.metadata.PackagePath]:
        """The files in its RECORD, relative to site-packages."""
        # Any distribution's RECORD may be read in search of an owner. A malformed one proves no ownership.
        with suppress(csv.Error, TypeError, ValueError):
            return self._dist_info.files or []
        return []

    def copies_of(self, library: str) -> list[str]:
        """List its shared libraries of this name. Most RECORDs do not mention it, and so need not be parsed."""
        return self.libraries.get(library, []) if library.replace('"', '""') in self._record else []

    @cached_property
    def _record(self) -> str:
        return self._dist_info.read_text("RECORD")

    @cached_property
    def libraries(self) -> dict[str, list[str]]:
        """Its shared libraries under site-packages, by file name. No fixed RPATH could reach one outside."""
        found: dict[str, list[str]] = {}
        for path in self.files:
            if ".so" in path.name and path.parts[0] not in ("..", "/"):
                found.setdefault(path.name, []).append(str(path))
        return found


class Environment:
    """The distributions installed in some site-packages folders. The first of each name wins."""

    def __init__(self, sites: Sequence[str]) -> None:
        self._sites = sites

    @cached_property
    def _distributions(self) -> dict[str, Distribution]:
        found: dict[str, Distribution] = {}
        for site in self._sites:
            folders = [name for name in list_folder(site) if name.endswith(".dist-info")]
            real = real_path(site) if folders else site
            for folder in folders:
                name = canonicalize_name(folder.removesuffix(".dist-info").rpartition("-")[0])
                found.setdefault(name, Distribution(name, real, folder))
        return found

    def get(self, name: str) -> Distribution | None:
        """Return the distribution with this normalised name."""
        return self._distributions.get(name)

    def all(self) -> Iterable[Distribution]:
        """Return every distribution."""
        return self._distributions.values()


class Distributions:
    """The target environment, and the distribution that owns a file in any other. Each is read when first needed."""

    def __init__(self, sites: Callable[[], Sequence[str]]) -> None:
        self._sites = sites
        self._by_site: Memo[str, Environment] = Memo()

    @cached_property
    def environment(self) -> Environment:
        return Environment(self._sites())

    def owner_of(self, path: str) -> Distribution | None:
        """Find the distribution whose RECORD, in a folder above this file, lists it."""
        site = path
        while (site := os.path.dirname(site)) != os.path.dirname(site):
            # The system's library folders are long to list, and never a site-packages.
            if site.endswith("-linux-gnu") or site in ("/usr", "/usr/lib", "/usr/lib64"):
                continue
            here = self._by_site.get(site, lambda: Environment([site]))
            relative = os.path.relpath(path, site) if here.all() else ""
            # Most distributions are named after their top-level package, which avoids reading every RECORD.
            top = canonicalize_name(relative.partition("/")[0].removesuffix(".libs"))
            for distribution in sorted(here.all(), key=lambda d: not d.name.startswith(top)):
                if relative in distribution.copies_of(os.path.basename(path)):
                    return distribution
        return None


def interpreter(python: StrPath | None, environ: Mapping[str, str]) -> str:
    """Return the path of the Python that --python names, or else of the running one."""
    if python is None:
        return sys.executable
    given = os.fspath(python)
    found = which(os.path.join(given, "bin/python") if is_dir(given) else given, environ)
    if found is None:
        raise usage(f"--python {given} is not a program", "give an interpreter, or a virtual environment")
    return found


def module_search_path(python: StrPath | None, environ: Mapping[str, str]) -> list[str]:
    """Return the sys.path of the Python that --python names, or else of the running one."""
    if python is None:
        return [path for path in sys.path if path]
    code = "import sys; sys.stdout.write('\\0' + '\\0'.join(sys.path))"
    outcome = execute([interpreter(python, environ), "-c", code], environ)
    if outcome.status or "\0" not in outcome.stdout:
        raise usage(f"--python {python} does not run as Python: {outcome.reason}")
    return [path for path in outcome.stdout.split("\0")[1:] if path]


def required(
    direct: Iterable[Requirement], environment: Environment, markers: Markers
) -> dict[str, tuple[Requirement, ...]]:
    """Map each direct or transitive dependency to a chain of requirements, preferring one without markers."""
    chains: dict[str, tuple[Requirement, ...]] = {}
    unconditional: deque[tuple[Requirement, ...]] = deque()
    conditional: deque[tuple[Requirement, ...]] = deque()
    for requirement in direct:
        (conditional if requirement.condition else unconditional).append((requirement,))
    seen = set()
    while unconditional or conditional:
        chain = (unconditional or conditional).popleft()
        last = chain[-1]
        chains.setdefault(last.name, chain)
        distribution = environment.get(last.name)
        if distribution is None or (last.name, last.extras) in seen:
            continue
        seen.add((last.name, last.extras))
        for requirement in markers.requirements(distribution.metadata, last.extras):
            longer = (*chain, requirement)
            (conditional if any(step.condition for step in longer) else unconditional).append(longer)
    return chains
