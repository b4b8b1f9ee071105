"""Run a command on many wheels, where one failure never stops the rest, and apply --fail-on and --ignore."""

import os
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

from wheelfix._commands.run import Run
from wheelfix._model.codes import Code
from wheelfix._model.errors import BadWheelError, MachineError, UsageError, WheelfixError, doing, refuse_on_errors
from wheelfix._model.findings import Finding, Triage, error, has_errors
from wheelfix._model.results import CheckResult, RepairResult, ShowResult, TestResult


class HasFindings(Protocol):
    """The result of any command: a dataclass with a `status` and findings."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def findings(self) -> tuple[Finding, ...]: ...


Result = TypeVar("Result", bound=HasFindings)


class Tolerance(NamedTuple):
    """The checks that are relaxed for a wheel that the user did not name directly."""

    #: A wheel without Linux binaries is copied, not refused.
    no_binaries: bool = False
    #: A --plat for another processor or C library is not applied, rather than refused.
    other_platform: bool = False
    #: A wheel with a portable tag is its publisher's work, and is rewritten only for the sake of that tag.
    published: bool = False
    #: The wheel moves to a subfolder if its output is written beside it.
    movable: bool = False
    #: A pure wheel does not get the libraries of --include.
    no_includes: bool = False


#: A wheelhouse holds other people's wheels too.
IN_A_FOLDER = Tolerance(no_binaries=True, other_platform=True, published=True, movable=True, no_includes=True)


class WheelInput(NamedTuple):
    """One wheel to work on."""

    path: str
    tolerance: Tolerance = Tolerance()
    #: For a folder that yields no wheels, the error message.
    problem: str | None = None
    #: The arguments of the command line that it comes from, so that a hint can give a whole command.
    command: tuple[str, ...] = ()


class Failure(NamedTuple):
    """The error that ended the work on one wheel."""

    input: Path
    error: WheelfixError


WheelResult = RepairResult | ShowResult | CheckResult | TestResult
Outcome = WheelResult | Failure


def expand(paths: Iterable[str]) -> list[WheelInput]:
    """List the wheels that these files and folders stand for, each once. Naming a wheel outweighs its folder."""
    inputs: dict[str, WheelInput] = {}
    for path in paths:
        found = [WheelInput(path)]
        if os.path.isdir(path):
            try:
                names = sorted(n for n in os.listdir(path) if n.endswith(".whl") and not n.startswith("."))
                found = [WheelInput(os.path.join(path, name), IN_A_FOLDER) for name in names]
                found = found or [WheelInput(path, problem=f"the folder {path} has no .whl file")]
            except OSError as cause:
                found = [WheelInput(path, problem=f"cannot read the folder {path}: {cause.strerror}")]
        for item in found:
            folder, name = os.path.split(os.path.normpath(item.path))
            key = os.path.join(os.path.realpath(folder), name)
            if key not in inputs or (item.path == path and inputs[key].tolerance == IN_A_FOLDER):
                inputs[key] = item
    return list(inputs.values())


def attempt(work: Callable[[WheelInput, Run], Result], item: WheelInput, run: Run) -> Result | Failure:
    """Work on one wheel, and return the result or the failure, with --fail-on and --ignore applied.

    A usage error concerns every wheel, so it alone is raised.
    """
    try:
        if item.problem:
            raise BadWheelError(error(Code.UNREADABLE, item.problem, file=item.path, remedy="check the path"))
        with doing("work on", item.path):
            return triaged(work(item, run), run.triage)
    except UsageError:
        raise
    except WheelfixError as failure:
        findings = run.triage.apply(failure.findings)
        return Failure(Path(item.path), failure if findings == failure.findings else type(failure)(*findings))
    except MemoryError:
        message = f"out of memory while working on {item.path}"
        return Failure(Path(item.path), MachineError(error(Code.SYSTEM_ERROR, message, remedy="try -j 1")))
    except ImportError as cause:
        # Python raises this when it lacks the file descriptors or memory to load an extension module.
        message = f"cannot work on {item.path}: {cause}"
        return Failure(Path(item.path), MachineError(error(Code.SYSTEM_ERROR, message, file=item.path)))
    except Exception as cause:
        message = f"wheelfix failed on {item.path}: {cause!r}"
        details = tuple(f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(cause.__traceback__))
        bug = WheelfixError(error(Code.INTERNAL_ERROR, message, details=details[-4:], remedy="please report this"))
        bug.__cause__ = cause
        return Failure(Path(item.path), bug)


def attempt_all(
    work: Callable[[WheelInput, Run], Result],
    inputs: Sequence[WheelInput],
    run: Run,
    done: Callable[[Result | Failure], None],
) -> list[Result | Failure]:
    """Attempt the wheels in parallel. `done` is called with each outcome as it finishes."""

    def one(item: WheelInput) -> Result | Failure:
        outcome = attempt(work, item, run)
        done(outcome)
        return outcome

    return run.runtime.workers.map(one, inputs)


def triaged(result: Result, triage: Triage) -> Result:
    """Apply --fail-on and --ignore to a result's findings and status. A repair that gains an error is refused."""
    changes: dict[str, Any] = {"findings": triage.apply(result.findings)}
    if isinstance(result, RepairResult):
        refuse_on_errors(changes["findings"])
        changes["test"] = result.test and triaged(result.test, triage)
    elif has_errors(changes["findings"]) and not has_errors(result.findings):
        changes["status"] = "refused" if isinstance(result, ShowResult) else "failed"
    return replace(result, **changes)


def with_findings(result: Result, *findings: Finding) -> Result:
    """Return the result with these findings appended."""
    return replace(result, findings=(*result.findings, *findings))
