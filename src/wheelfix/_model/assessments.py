"""The results of `show` and `check`. The JSON reports are these records, field for field."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from wheelfix._model.findings import Finding
from wheelfix._model.results import AddedFile, DataPath, Library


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
    """An older tag that the wheel misses, with the findings that block it and no later tag."""

    tag: str
    blockers: tuple[Finding, ...]


@dataclass(frozen=True, kw_only=True)
class ShowResult:
    """What a repair would do, and what blocks each older tag."""

    input: Path
    #: What a repair with the same options would do.
    status: Literal["repairable", "unchanged", "refused"]
    #: The tag that it would give or, where it would refuse, the best within reach.
    tag: str | None = None
    reaches: tuple[str, ...] = ()
    vendored: tuple[Library, ...] = ()
    data: tuple[DataPath, ...] = ()
    added: tuple[AddedFile, ...] = ()
    moved: tuple[str, ...] = ()
    #: The output's expected bytes, or None where no wheel can be planned; its largest parts; and what would shrink it.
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
    """Whether a wheel, as it stands, is true to its tags."""

    input: Path
    status: Literal["passed", "failed"]
    #: The best tag that is true of the wheel as it stands, whatever it claims.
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
