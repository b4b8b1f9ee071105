"""What pip or uv refuses to install, in a wheel's METADATA and entry points."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from wheelfix._model.findings import Finding, error
from wheelfix._wheel.contents import Contents
from wheelfix._wheel.metadata import values
from wheelfix._wheel.names import canonical
from wheelfix._wheel.wheel import Wheel

if TYPE_CHECKING:
    from configparser import ConfigParser

SCRIPT_GROUPS = ("console_scripts", "gui_scripts")
_REMEDY = "correct the project's metadata, and build the wheel again"
_PLAIN_VERSION = re.compile(r"\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?", re.ASCII)
#: Installers forgive old slips such as >=3.6.* and a missing comma.
_LENIENT_CLAUSE = re.compile(r"(===|[~=!<>]=|[<>])\s*v?\d[\w.*+-]*")
_CALLABLE = re.compile(r"[\w.-]+\s*:\s*[\w.-]+\s*(\[.*\])?")


def installer_faults(wheel: Wheel) -> Iterator[Finding]:
    """Find all that an installer refuses and a repair cannot mend."""
    yield from release_faults(wheel)
    for problem in (*_requirement_problems(wheel), *_encoding_problems(wheel)):
        yield _fault(wheel, "METADATA", problem)
    for problem in _entry_point_problems(wheel):
        yield _fault(wheel, "entry_points.txt", problem)


def release_faults(wheel: Contents) -> Iterator[Finding]:
    """Find where METADATA is not for the release that the file name says."""
    name, version = (next(iter(values(wheel.metadata, key)), "") for key in ("Name", "Version"))
    if canonical(name) != canonical(wheel.name.distribution):
        yield _fault(wheel, "METADATA", f"has the name {name!r}, but the file name says {wheel.name.distribution}")
    if version == wheel.name.version and _PLAIN_VERSION.fullmatch(version):
        return
    from packaging.version import InvalidVersion, Version

    try:
        # Old tools wrote 1.0-1 as 1.0_1 in a file name.
        named = Version(wheel.name.version.replace("_", "-"))
        is_same = Version(version) == named
    except InvalidVersion:
        problem = f"has the version {version!r} and the file name {wheel.name.version}; both must follow PEP 440"
        yield _fault(wheel, "METADATA", problem)
        return
    if not is_same:
        yield _fault(wheel, "METADATA", f"has the version {version}, but the file name says {wheel.name.version}")


def read_entry_points(wheel: Wheel) -> "ConfigParser | None":
    """Parse entry_points.txt, if there is one. Raises ValueError where it is no INI file in UTF-8."""
    data = wheel.read_metadata("entry_points.txt")
    if data is None:
        return None
    import configparser

    class CaseSensitiveParser(configparser.ConfigParser):
        def optionxform(self, optionstr: str) -> str:
            return optionstr

    parser = CaseSensitiveParser(delimiters=("=",), interpolation=None)
    try:
        parser.read_string(data.decode(), "entry_points.txt")
    except configparser.Error as cause:
        raise ValueError(" ".join(cause.message.split())) from cause
    return parser


def _fault(wheel: Contents, file: str, problem: str) -> Finding:
    member = f"{wheel.name.stem}.dist-info/{file}"
    return error("uninstallable", f"{file} {problem}, so pip or uv refuses the wheel", file=member, remedy=_REMEDY)


def _encoding_problems(wheel: Wheel) -> Iterator[str]:
    try:
        if (wheel.read_metadata("METADATA") or b"").decode().startswith("\ufeff"):
            yield "starts with a byte order mark"
    except UnicodeDecodeError:
        yield "is not UTF-8"


def _requirement_problems(wheel: Contents) -> Iterator[str]:
    for line in values(wheel.metadata, "Requires-Python"):
        if _LENIENT_CLAUSE.sub("", line).strip(" ,\"'"):
            yield f"has Requires-Python: {line}, which is no version specifier"
    for line in values(wheel.metadata, "Requires-Dist"):
        from packaging.requirements import InvalidRequirement, Requirement

        try:
            Requirement(line)
        except (InvalidRequirement, RecursionError):
            yield f"has Requires-Dist: {line}, which is no valid requirement"


def _entry_point_problems(wheel: Wheel) -> Iterator[str]:
    try:
        parser = read_entry_points(wheel)
    except ValueError as cause:
        yield f"is malformed ({cause})"
        return
    for group in SCRIPT_GROUPS:
        for name, value in parser[group].items() if parser and group in parser else ():
            if not _CALLABLE.fullmatch(value):
                yield f"has the script {name} = {value}, which is not MODULE:FUNCTION"
            elif name.startswith("/") or ".." in name.split("/"):
                yield f"has the script {name}, whose name leads out of the scripts' folder"
