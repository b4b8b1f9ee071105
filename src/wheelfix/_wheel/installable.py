"""What pip or uv refuses to install, in a wheel's METADATA, entry points and scripts."""

import configparser
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error, warning
from wheelfix._wheel.metadata import values
from wheelfix._wheel.names import canonical
from wheelfix._wheel.requirements import parse_requirement

if TYPE_CHECKING:
    from wheelfix._wheel.wheel import Wheel

SCRIPT_GROUPS = ("console_scripts", "gui_scripts")
_REMEDY = "correct the project's metadata, and build the wheel again"
#: The slips in version specifiers that uv forgives, each with a correction.
_FORGIVEN_BY_UV = (
    (r"""["']""", ""),
    (r"(?<=\d)(?=[<>=~!])(?![~!]\d)", ","),
    (r"!=~", "!="),
    (r"(?<=\d)\.?\*", ""),
    (r">dev", ">0.dev0"),
    (r"(\d(?:a|b|rc)\d+)\.0", r"\1"),
)
_CALLABLE = re.compile(r"[\w.]+\s*:\s*[\w.]+\s*(\[.*\])?")


class _Problem(NamedTuple):
    text: str
    #: True where pip and uv both refuse the wheel, false where one of them may take it.
    stops_both: bool


def review_installability(wheel: "Wheel") -> Iterator[Finding]:
    """Find what a repair cannot mend: an error where pip and uv both refuse it, and a warning where one does."""
    info = f"{wheel.name.stem}.dist-info"
    in_metadata = (*_release_problems(wheel), *_requirement_problems(wheel), *_encoding_problems(wheel))
    for file, problems in (("METADATA", in_metadata), ("entry_points.txt", _entry_point_problems(wheel))):
        for text, stops_both in problems:
            report, who = (error, "pip and uv refuse") if stops_both else (warning, "pip or uv refuses")
            yield report(
                Code.UNINSTALLABLE, f"{file} {text}, so {who} the wheel", file=f"{info}/{file}", remedy=_REMEDY
            )
    if nested := [place for place in wheel.members if place.scheme == "scripts" and "/" in place.path]:
        message = f"{nested[0]} lies in a folder under scripts, so uv refuses the wheel"
        yield warning(Code.UNINSTALLABLE, message, file=str(nested[0]), remedy="move it into the package")


def installer_faults(wheel: "Wheel") -> Iterator[Finding]:
    """Give an error for all that even one installer refuses."""
    return (replace(finding, severity="error") for finding in review_installability(wheel))


class _EntryPointParser(configparser.ConfigParser):
    def optionxform(self, optionstr: str) -> str:
        """Keep the case of names."""
        return optionstr


def read_entry_points(wheel: "Wheel") -> configparser.ConfigParser:
    """Parse entry_points.txt, which may be absent. Raises UnicodeDecodeError or configparser.Error."""
    parser = _EntryPointParser(delimiters=("=",), interpolation=None)
    parser.read_string((wheel.read_metadata("entry_points.txt") or b"").decode(), "entry_points.txt")
    return parser


def _release_problems(wheel: "Wheel") -> Iterator[_Problem]:
    name, version = (next(iter(values(wheel.metadata, key)), "") for key in ("Name", "Version"))
    if canonical(name) != canonical(wheel.name.distribution):
        yield _Problem(f"has the name {name!r}, but the file name says {wheel.name.distribution}", stops_both=True)
    try:
        if Version(version) != Version(wheel.name.version):
            # pip takes such a wheel by its path, though not from an index.
            yield _Problem(f"has the version {version}, but the file name says {wheel.name.version}", stops_both=False)
    except InvalidVersion:
        yield _Problem(f"has the version {version!r}, which does not follow PEP 440", stops_both=True)


def _encoding_problems(wheel: "Wheel") -> Iterator[_Problem]:
    try:
        if (wheel.read_metadata("METADATA") or b"").decode().startswith("\ufeff"):
            yield _Problem("starts with a byte order mark", stops_both=True)
    except UnicodeDecodeError:
        yield _Problem("is not UTF-8", stops_both=False)


def _requirement_problems(wheel: "Wheel") -> Iterator[_Problem]:
    for line in values(wheel.metadata, "Requires-Python"):
        try:
            SpecifierSet(_without_forgiven_slips(line))
        except InvalidSpecifier:
            yield _Problem(f"has Requires-Python: {line}, which is no version specifier", stops_both=False)
    for line in values(wheel.metadata, "Requires-Dist"):
        if not parse_requirement(line):
            text = f"has Requires-Dist: {line}, which is no valid requirement"
            yield _Problem(text, stops_both=not parse_requirement(_without_forgiven_slips(line)))


def _without_forgiven_slips(line: str) -> str:
    """Correct the versions of a requirement or a specifier, and leave any name and marker as they are."""
    name_and_versions, semicolon, marker = line.partition(";")
    name, versions = re.split(r"(?![\w.\s-])", name_and_versions, maxsplit=1)
    for slip, correction in _FORGIVEN_BY_UV:
        versions = re.sub(slip, correction, versions)
    return name + versions + semicolon + marker


def _entry_point_problems(wheel: "Wheel") -> Iterator[_Problem]:
    try:
        parser = read_entry_points(wheel)
    except (UnicodeDecodeError, configparser.Error) as cause:
        # pip takes repeated names and groups, and text before the first group.
        stops_pip = type(cause) in (UnicodeDecodeError, configparser.ParsingError)
        yield _Problem(f"is malformed ({' '.join(str(cause).split())})", stops_both=stops_pip)
        return
    for group in filter(parser.has_section, SCRIPT_GROUPS):
        for name, value in parser[group].items():
            if not _CALLABLE.fullmatch(value):
                text = f"has the script {name} = {value}, which is not MODULE:FUNCTION"
                function = value.partition("[")[0].partition(":")[2].strip()
                yield _Problem(text, stops_both=not function)
            elif "/" in name:
                leads_out = name.startswith(("/", "../"))
                yield _Problem(f"has the script {name}, whose name is a path", stops_both=leads_out)
