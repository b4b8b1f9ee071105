"""Parse what glibc's and musl's loaders print when they list and bind a program."""

import re
from typing import NamedTuple

from wheelfix._platforms.libc import MUSL, Libc
from wheelfix._runtime.process import Completed

_LISTED = re.compile(r"\t(?:(.*?) => )?(.*?) ?\(0x[0-9a-f]+\)")
_NOT_FOUND = re.compile(r"\t(.*) => not found")
_SYMBOLS = [
    re.compile(r"undefined symbol: (?P<name>.*?)(?:, version (?P<version>\S+))?\t\((?P<file>.*)\)"),
    re.compile(r"symbol (?P<name>.*?),? version (?P<version>\S+) not defined in file .*\t\((?P<file>.*)\)"),
    re.compile(r"Error relocating (?P<file>.*): (?P<name>.*): symbol not found(?P<version>)"),
]
_VERSION = re.compile(r".*?: (.*): version [`'](.*)' not found \(required by (.*)\)")
#: Warnings, after which the loader still loads the file.
_HARMLESS = re.compile(r"no version information available|weak version|has different size in shared object")


class Unbound(NamedTuple):
    """A symbol that the loader could not bind, and the file that needs it."""

    file: str
    name: str
    version: str | None


class Transcript(NamedTuple):
    """The parsed output of one run of the loader."""

    #: For each loaded path, the name that it was requested by.
    loaded: dict[str, str]
    unbound: list[Unbound]
    #: The library, the version that it lacks, and the file that needs it.
    absent_versions: list[tuple[str, ...]]
    #: Everything else. A line that is not understood is never taken for a success.
    errors: list[str]


def read_transcript(outcome: Completed, libc: Libc) -> Transcript:
    """Sort the loader's lines into loaded files, unbound symbols, missing versions and other errors."""
    transcript = Transcript({}, [], [], [])
    for line in [*outcome.stdout.split("\n"), *outcome.stderr.split("\n")]:
        if match := _LISTED.fullmatch(line):
            if "/" in match[2]:
                transcript.loaded[match[2]] = match[1] or match[2]
        elif match := _NOT_FOUND.fullmatch(line):
            transcript.errors.append(f"{match[1]} is not found")
        elif match := next(filter(None, (pattern.fullmatch(line) for pattern in _SYMBOLS)), None):
            transcript.unbound.append(Unbound(match["file"], match["name"], match["version"] or None))
        elif match := _VERSION.fullmatch(line):
            transcript.absent_versions.append(match.groups())
        elif line.strip() and not _HARMLESS.search(line):
            transcript.errors.append(line.strip())
    # musl fails on any unbound symbol, even one that the interpreter will provide.
    expected = 127 if libc is MUSL and transcript.unbound else 0
    if outcome.status != expected and (outcome.status < 0 or not transcript.errors):
        transcript.errors.append(Completed(outcome.status, "", "").reason)
    return transcript
