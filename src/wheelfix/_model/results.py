"""The results of the commands. The JSON reports are these records, field for field."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from wheelfix._model.findings import Finding


@dataclass(frozen=True, kw_only=True)
class Library:
    """A library that a repair copies into the wheel."""

    name: str
    #: The file that it is copied from, and the step of the loader's search that found that file.
    source: str
    rule: str
    size: int
    #: The shortest chain of DT_NEEDED entries to it, starting at one of the wheel's own files.
    chain: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class DataPath:
    """A path of the build machine that ships, or is redirected."""

    path: str
    #: The last two do not ship: the path leads to the user's own certificates, or settings and plugins.
    kind: Literal["data", "plugins", "sibling", "certificates", "system"]
    #: The binary that is known to open it.
    library: str | None
    files: int
    size: int


@dataclass(frozen=True, kw_only=True)
class AddedFile:
    """A file of the output that the input does not have."""

    #: Its name in the wheel.
    name: str
    #: The file that it is copied from, or "wheelfix" for one that the repair makes.
    source: str


@dataclass(frozen=True, kw_only=True)
class TestResult:
    """Whether a wheel worked on the oldest system that it claims, and what that system was."""

    #: pytest would take it for a test, by its name.
    __test__ = False

    input: Path
    status: Literal["passed", "failed"]
    #: The tag that was tested, or None for a wheel that runs anywhere.
    tag: str | None
    #: As in "glibc 2.28", "3.11.9" and "x86-64-v2 under qemu".
    libc: str
    python: str
    cpu: str
    #: None where the modules were only imported.
    command: str | None = None
    #: The command's exit status, or 128 plus a signal's number. None if no command ran, or it timed out.
    exit_status: int | None = None
    #: The modules that were imported without an error.
    imported: tuple[str, ...] = ()
    #: What the test wrote to standard output and standard error.
    log: str = ""
    findings: tuple[Finding, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether the test ran and passed."""
        return self.status == "passed"


@dataclass(frozen=True, kw_only=True)
class RepairResult:
    """The outcome of a successful repair."""

    input: Path
    status: Literal["repaired", "unchanged"]
    #: With `dry_run`, where the wheel would be written.
    output: Path
    #: The output's size in bytes, or None with `dry_run`.
    size: int | None = None
    #: The best platform tag in its PEP 600 spelling, or None for a wheel that has no Linux binaries.
    tag: str | None = None
    #: The oldest release of some well-known distributions that accepts that tag.
    reaches: tuple[str, ...] = ()
    vendored: tuple[Library, ...] = ()
    data: tuple[DataPath, ...] = ()
    added: tuple[AddedFile, ...] = ()
    #: The top-level names that went from purelib to platlib.
    moved: tuple[str, ...] = ()
    #: The wheel's own files that were edited.
    patched: tuple[str, ...] = ()
    #: The result of testing the output, with the `test` option.
    test: TestResult | None = None
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Part:
    """A large member of a wheel, or the smaller members under one folder, whose name then ends in a slash."""

    name: str
    #: Its compressed bytes.
    size: int
    files: int
    #: For a vendored library, as in Library.
    chain: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Saving:
    """About how many bytes an option would take off a wheel."""

    option: str
    size: int


@dataclass(frozen=True, kw_only=True)
class Rung:
    """An older tag that the wheel cannot have, with the findings that block it but no newer tag."""

    tag: str
    blockers: tuple[Finding, ...]


@dataclass(frozen=True, kw_only=True)
class ShowResult:
    """What a repair would do, and what blocks each older tag."""

    input: Path
    #: What a repair with the same options would do.
    status: Literal["repairable", "unchanged", "refused"]
    #: The tag that it would give or, where it would refuse, the best that the wheel can have.
    tag: str | None = None
    reaches: tuple[str, ...] = ()
    vendored: tuple[Library, ...] = ()
    data: tuple[DataPath, ...] = ()
    added: tuple[AddedFile, ...] = ()
    moved: tuple[str, ...] = ()
    #: The output's estimated size in bytes, or None if no wheel can be planned.
    size: int | None = None
    largest: tuple[Part, ...] = ()
    savings: tuple[Saving, ...] = ()
    #: The older tags, newest first.
    ladder: tuple[Rung, ...] = ()
    findings: tuple[Finding, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether a repair would succeed."""
        return self.status != "refused"


@dataclass(frozen=True, kw_only=True)
class CheckResult:
    """Whether a wheel, without any repair, complies with its tags."""

    input: Path
    status: Literal["passed", "failed"]
    #: The best tag that the unchanged wheel complies with, whatever it claims.
    tag: str | None = None
    #: The platform tags in its name.
    claimed: tuple[str, ...] = ()
    #: Whether a real loader bound its symbols.
    loaded: bool = False
    findings: tuple[Finding, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether the check found no error."""
        return self.status == "passed"
