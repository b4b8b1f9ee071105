"""The Python distributions installed in the target environment, read from their .dist-info folders.

importlib.metadata and packaging.requirements would add half again to the time of a small repair.
"""

import csv
import os
import re
import sys
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from wheelfix._model.errors import usage
from wheelfix._runtime.process import execute, which
from wheelfix._runtime.run import Run
from wheelfix._wheel.metadata import Fields, parse_fields, values
from wheelfix._wheel.names import canonical


class Requirement(NamedTuple):
    text: str
    name: str
    extras: frozenset[str]
    pinned: bool
    marker: str

    @classmethod
    def parse(cls, text: str) -> "Requirement | None":
        match = re.fullmatch(r"\s*([A-Za-z0-9][\w.-]*)\s*(?:\[([^]]*)\])?([^;]*)(?:;(.*))?", text)
        if match is None:
            return None
        extras = frozenset(canonical(extra.strip()) for extra in (match[2] or "").split(","))
        pinned = "@" in match[3] or ("==" in match[3] and "*" not in match[3])
        return cls(text.strip(), canonical(match[1]), extras, pinned, (match[4] or "").strip())

    @property
    def under_extras(self) -> set[str]:
        return set(map(canonical, re.findall(r"""extra\s*==\s*["']([^"']*)""", self.marker)))

    def with_extra_granted(self) -> "Requirement":
        """Once its extra is asked for, a requirement with no other condition is certain."""
        if re.fullmatch(r"""extra\s*==\s*["'][^"']*["']""", self.marker):
            return self._replace(text=self.text.partition(";")[0].strip(), marker="")
        return self


class Distribution:
    def __init__(self, name: str, site: str, folder: str) -> None:
        self.name, self.site, self.folder = name, site, os.path.join(site, folder)

    def _read(self, name: str) -> str:
        with suppress(OSError), open(os.path.join(self.folder, name), "rb") as file:
            return file.read().decode("utf-8", "replace")
        return ""

    @property
    def environment(self) -> "Environment":
        return Environment([self.site])

    @cached_property
    def _metadata(self) -> Fields:
        return parse_fields(self._read("METADATA"))

    def field(self, key: str) -> str:
        return next(iter(values(self._metadata, key)), "")

    @cached_property
    def requirements(self) -> list[Requirement]:
        lines = values(self._metadata, "Requires-Dist")
        return [requirement for requirement in map(Requirement.parse, lines) if requirement]

    @cached_property
    def libraries(self) -> dict[str, list[str]]:
        """Its shared libraries under site-packages, by file name. No fixed path leads to any outside."""
        found: dict[str, list[str]] = {}
        with suppress(csv.Error):
            for path, *_ in csv.reader(line for line in self._read("RECORD").splitlines() if ".so" in line):
                if not path.startswith(("../", "/")):
                    found.setdefault(os.path.basename(path), []).append(path)
        return found


class Environment:
    def __init__(self, sites: Sequence[str]) -> None:
        self._sites = sites

    @classmethod
    def of(cls, run: Run) -> "Environment":
        return run.memo.get("environment", lambda: cls(_search_path(run)))

    @cached_property
    def _distributions(self) -> dict[str, Distribution]:
        found: dict[str, Distribution] = {}
        for site in self._sites:
            with suppress(OSError):
                for folder in sorted(name for name in os.listdir(site) if name.endswith(".dist-info")):
                    name = canonical(folder.removesuffix(".dist-info").rpartition("-")[0])
                    found.setdefault(name, Distribution(name, os.path.realpath(site), folder))
        return found

    def get(self, name: str) -> Distribution | None:
        return self._distributions.get(name)

    def all(self) -> Iterable[Distribution]:
        return self._distributions.values()


def interpreter(run: Run) -> str:
    """The path of the target environment's Python."""
    if run.options.python is None:
        return sys.executable
    given = os.fspath(run.options.python)
    found = which(os.path.join(given, "bin/python") if os.path.isdir(given) else given, run.environ)
    if found is None:
        raise usage(f"--python {given} is not a program", "give an interpreter, or a virtual environment")
    return found


def _search_path(run: Run) -> list[str]:
    if run.options.python is None:
        return [path for path in sys.path if path]
    code = "import sys; sys.stdout.write('\\0' + '\\0'.join(sys.path))"
    outcome = execute([interpreter(run), "-c", code], run.environ)
    if outcome.status or "\0" not in outcome.stdout:
        raise usage(f"--python {run.options.python} does not run as Python: {outcome.reason}")
    return [path for path in outcome.stdout.split("\0")[1:] if path]


def required(direct: Iterable[Requirement], environment: Environment) -> dict[str, tuple[Requirement, ...]]:
    """Every distribution that these requirements lead to, by a chain without conditions where there is one."""
    chains: dict[str, tuple[Requirement, ...]] = {}
    certain: deque[tuple[Requirement, ...]] = deque()
    doubtful: deque[tuple[Requirement, ...]] = deque()
    for requirement in direct:
        (doubtful if requirement.marker else certain).append((requirement,))
    seen = set()
    while certain or doubtful:
        chain = (certain or doubtful).popleft()
        last = chain[-1]
        chains.setdefault(last.name, chain)
        distribution = environment.get(last.name)
        if distribution is None or (last.name, last.extras) in seen:
            continue
        seen.add((last.name, last.extras))
        for requirement in distribution.requirements:
            if not requirement.under_extras or requirement.under_extras & last.extras:
                longer = (*chain, requirement.with_extra_granted())
                (doubtful if any(link.marker for link in longer) else certain).append(longer)
    return chains


def owner_of(path: str, run: Run) -> Distribution | None:
    """The distribution whose RECORD, in a folder above this file, lists it."""
    site = path
    while (site := os.path.dirname(site)) != os.path.dirname(site):
        # The system's library folders are long to list, and never a site-packages.
        if site.endswith("-linux-gnu") or site in ("/usr", "/usr/lib", "/usr/lib64"):
            continue
        here = run.memo.get(("site", site), lambda: Environment([site]))
        relative = os.path.relpath(path, site) if here.all() else ""
        # Most distributions are named after their top folder, which spares reading every RECORD.
        top = canonical(relative.partition("/")[0].removesuffix(".libs"))
        for distribution in sorted(here.all(), key=lambda d: not d.name.startswith(top)):
            if relative in distribution.libraries.get(os.path.basename(path), ()):
                return distribution
    return None
