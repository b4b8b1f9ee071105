"""Requires-Dist and Requires-Python, as they apply on a wheel's platform and Pythons."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from packaging import requirements
from packaging.markers import Marker
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from wheelfix._wheel.metadata import Fields, values
from wheelfix._wheel.names import WheelName

#: The minor versions of Python 3 that a wheel with an open-ended tag is assumed to run on.
_MINORS = range(2, 30)
_IMPLEMENTATIONS = {"cp": ("cpython", "CPython"), "pp": ("pypy", "PyPy"), "graalpy": ("graalpy", "GraalVM")}


class Requirement(NamedTuple):
    """One Requires-Dist line that applies in at least one environment that the wheel installs in."""

    text: str
    name: str
    extras: frozenset[str]
    #: Whether it admits only one release.
    pinned: bool
    #: Its marker, if that is false in some of those environments. Empty if the requirement always applies.
    condition: str


def admitted_minors(metadata: Fields) -> list[int]:
    """List the minor versions of Python 3 of which Requires-Python admits some release."""
    text = ",".join(values(metadata, "Requires-Python"))
    if not text:
        return list(_MINORS)
    try:
        specifier = SpecifierSet(text)
    except InvalidSpecifier:
        # Installers ignore an invalid specifier.
        return list(_MINORS)
    return [minor for minor in _MINORS if any(f"3.{minor}.{micro}" in specifier for micro in range(30))]


def admitted_releases(requirement: Requirement, majors: Iterable[int]) -> list[tuple[int, int]]:
    """List the major and minor versions, among these majors, of which a requirement admits some release."""
    specifier = requirements.Requirement(requirement.text).specifier
    # Between them, the ends of a series and the versions that the clauses name fall into any range that they leave.
    named = [clause.version.removesuffix(".*") for clause in specifier if clause.operator != "==="]
    return [
        (major, minor)
        for major in majors
        for minor in range(40)
        for start in [f"{major}.{minor}."]
        if any(specifier.filter([f"{start}0", f"{start}99", *(v for v in named if f"{v}.".startswith(start))]))
    ]


def parse_requirement(line: str) -> requirements.Requirement | None:
    """Parse a Requires-Dist line, or return None where pip cannot."""
    try:
        return requirements.Requirement(line)
    except (requirements.InvalidRequirement, RecursionError):
        return None


class Markers:
    """Evaluates environment markers for every system and Python that a wheel can be installed on."""

    def __init__(self, name: WheelName, metadata: Fields, arch: str) -> None:
        self._name, self._metadata, self._arch = name, metadata, arch

    def requirements(self, metadata: Fields, extras: Collection[str] | None = None) -> list[Requirement]:
        """Read a distribution's requirements under these extras, or under any that a user may choose."""
        lines = values(metadata, "Requires-Dist")
        return [requirement for line in lines if (requirement := self._parse(line, extras))]

    def _parse(self, line: str, extras: Collection[str] | None) -> Requirement | None:
        parsed = parse_requirement(line)
        if parsed is None:
            return None
        condition = ""
        if marker := parsed.marker:
            results = self._evaluate(marker, extras or ())
            # METADATA need not list its extras, so every string in the marker is tried as one.
            possible = re.findall(r'"([^"]*)"', str(marker)) if extras is None else ()
            if not any(results) and not any(self._evaluate(marker, possible)):
                return None
            condition = "" if all(results) else line.partition(";")[2].strip()
        exact = any(clause.operator in ("==", "===") and "*" not in clause.version for clause in parsed.specifier)
        asked = frozenset(map(canonicalize_name, parsed.extras))
        return Requirement(line, canonicalize_name(parsed.name), asked, exact or bool(parsed.url), condition)

    def _evaluate(self, marker: Marker, extras: Collection[str]) -> list[bool]:
        text = str(marker)
        if "platform_release" in text or "platform_version" in text:
            # These describe a user's kernel, which the tags say nothing about.
            return [True, False]
        environments = self._environments if "python" in text or "implementation" in text else self._environments[:1]
        try:
            return [any(marker.evaluate({**env, "extra": extra}) for extra in ("", *extras)) for env in environments]
        except (ValueError, KeyError):
            return [True, False]

    @cached_property
    def _environments(self) -> list[dict[str, str]]:
        system = {"os_name": "posix", "sys_platform": "linux", "platform_system": "Linux"}
        return [
            {
                **system,
                "platform_machine": self._arch,
                "implementation_name": name,
                "platform_python_implementation": title,
                "python_version": version,
                "python_full_version": f"{version}.{micro}",
                "implementation_version": f"{version}.{micro}",
            }
            for (name, title), version in dict.fromkeys(self._pythons())
            for micro in (0, 99)
        ]

    def _pythons(self) -> Iterator[tuple[tuple[str, str], str]]:
        for tag in self._name.interpreters:
            match = re.fullmatch(r"([a-z]+)(\d)(\d*)", tag)
            kind, major, minor = match.groups() if match else ("py", "3", "")
            versions = [f"{major}.{minor or 7}"]
            if major == "3" and (kind == "py" or not minor or any(abi.startswith("abi3") for abi in self._name.abis)):
                later = [f"3.{n}" for n in admitted_minors(self._metadata) if n >= int(minor or 0)]
                versions = later or versions
            kinds = [_IMPLEMENTATIONS[kind]] if kind in _IMPLEMENTATIONS else _IMPLEMENTATIONS.values()
            yield from ((implementation, version) for implementation in kinds for version in versions)
