"""Find what would make pip or uv refuse a wheel, in its METADATA, entry points and scripts."""

import configparser
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error, warning
from wheelfix._wheel.metadata import values
from wheelfix._wheel.requirements import parse_requirement

if TYPE_CHECKING:
    from wheelfix._wheel.wheel import Wheel

SCRIPT_GROUPS = ("console_scripts", "gui_scripts")
_REMEDY = "correct the project's metadata, and build the wheel again"
_OBJECT_REFERENCE = re.compile(r"[\w.]+\s*:\s*[\w.]+\s*(\[.*\])?")


class _Problem(NamedTuple):
    text: str
    #: True where pip and uv both refuse the wheel, false where one of them may accept it.
    both_refuse: bool


class _EntryPointParser(configparser.ConfigParser):
    def optionxform(self, optionstr: str) -> str:
        """Keep the case of names."""
        return optionstr


def review_installability(wheel: "Wheel") -> Iterator[Finding]:
    """Report what a repair cannot fix: an error where pip and uv both refuse it, and a warning where one does."""
    in_metadata = (*_name_and_version_problems(wheel), *_requirement_problems(wheel), *_encoding_problems(wheel))
    for file, problems in (("METADATA", in_metadata), ("entry_points.txt", _entry_point_problems(wheel))):
        for text, both_refuse in problems:
            report, who = (error, "pip and uv refuse") if both_refuse else (warning, "pip or uv refuses")
            yield report(
                Code.UNINSTALLABLE,
                f"{file} {text}, so {who} the wheel",
                file=wheel.dist_info_path(file),
                remedy=_REMEDY,
            )
    if nested := [place for place in wheel.members if place.scheme == "scripts" and "/" in place.path]:
        message = f"{nested[0]} lies in a folder under scripts, so uv refuses the wheel"
        yield warning(Code.UNINSTALLABLE, message, file=str(nested[0]), remedy="move it into the package")


def installer_errors(wheel: "Wheel") -> Iterator[Finding]:
    """Like `review_installability`, but every finding is an error."""
    return (replace(finding, severity="error") for finding in review_installability(wheel))


def read_entry_points(wheel: "Wheel") -> configparser.ConfigParser:
    """Parse entry_points.txt, which may be absent. Raises UnicodeDecodeError or configparser.Error."""
    parser = _EntryPointParser(delimiters=("=",), interpolation=None)
    parser.read_string((wheel.read_metadata("entry_points.txt") or b"").decode(), "entry_points.txt")
    return parser


def _name_and_version_problems(wheel: "Wheel") -> Iterator[_Problem]:
    name, version = (next(iter(values(wheel.metadata, key)), "") for key in ("Name", "Version"))
    if canonicalize_name(name) != canonicalize_name(wheel.name.distribution):
        yield _Problem(f"has the name {name!r}, but the file name says {wheel.name.distribution}", both_refuse=True)
    try:
        if Version(version) != Version(wheel.name.version):
            # pip installs such a wheel from a path, though not from an index.
            yield _Problem(f"has the version {version}, but the file name says {wheel.name.version}", both_refuse=False)
    except InvalidVersion:
        yield _Problem(f"has the version {version!r}, which does not follow PEP 440", both_refuse=True)


def _encoding_problems(wheel: "Wheel") -> Iterator[_Problem]:
    try:
        if (wheel.read_metadata("METADATA") or b"").decode().startswith("\ufeff"):
            yield _Problem("starts with a byte order mark", both_refuse=True)
    except UnicodeDecodeError:
        yield _Problem("is not UTF-8", both_refuse=False)


def _requirement_problems(wheel: "Wheel") -> Iterator[_Problem]:
    for line in values(wheel.metadata, "Requires-Python"):
        try:
            SpecifierSet(line)
        except InvalidSpecifier:
            yield _Problem(f"has Requires-Python: {line}, which is no version specifier", both_refuse=False)
    for line in values(wheel.metadata, "Requires-Dist"):
        if not parse_requirement(line):
            yield _Problem(f"has Requires-Dist: {line}, which is no valid requirement", both_refuse=True)


def _entry_point_problems(wheel: "Wheel") -> Iterator[_Problem]:
    try:
        parser = read_entry_points(wheel)
    except (UnicodeDecodeError, configparser.Error) as cause:
        # pip accepts repeated names and groups, and text before the first group.
        pip_refuses = type(cause) in (UnicodeDecodeError, configparser.ParsingError)
        yield _Problem(f"is malformed ({' '.join(str(cause).split())})", both_refuse=pip_refuses)
        return
    for group in filter(parser.has_section, SCRIPT_GROUPS):
        for name, value in parser[group].items():
            if not _OBJECT_REFERENCE.fullmatch(value):
                text = f"has the script {name} = {value}, which is not MODULE:FUNCTION"
                function = value.partition("[")[0].partition(":")[2].strip()
                yield _Problem(text, both_refuse=not function)
            elif "/" in name:
                escapes = name.startswith(("/", "../"))
                yield _Problem(f"has the script {name}, whose name is a path", both_refuse=escapes)
