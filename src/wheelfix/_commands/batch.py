"""Run a command on many wheels. One failure never stops the rest."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from wheelfix._commands.run import Run
from wheelfix._model.errors import BadWheelError, MachineError, UsageError, WheelfixError
from wheelfix._model.findings import error

Result = TypeVar("Result")


class Tolerance(NamedTuple):
    """The checks that are relaxed for a wheel that the user did not name directly."""

    #: A wheel without Linux binaries is copied, not refused.
    no_binaries: bool = False
    #: A --plat for another processor or C library is not applied, rather than refused.
    other_platform: bool = False
    #: A sound wheel whose tags are true is left alone, even where it could have an older one.
    modest_tags: bool = False


#: A wheelhouse holds other people's wheels too.
IN_A_FOLDER = Tolerance(no_binaries=True, other_platform=True, modest_tags=True)


class Input(NamedTuple):
    """One wheel to work on."""

    path: str
    tolerance: Tolerance = Tolerance()
    #: Why a folder gave no wheels.
    problem: str | None = None


class Failure(NamedTuple):
    """The error that ended the work on one wheel."""

    input: Path
    error: WheelfixError


def expand(paths: Iterable[str]) -> list[Input]:
    """List the wheels that these files and folders stand for, each once."""
    inputs: dict[str, Input] = {}
    for path in paths:
        found = [Input(path)]
        if os.path.isdir(path):
            try:
                names = sorted(n for n in os.listdir(path) if n.endswith(".whl") and not n.startswith("."))
                found = [Input(os.path.join(path, name), IN_A_FOLDER) for name in names]
                found = found or [Input(path, problem=f"the folder {path} has no .whl file")]
            except OSError as cause:
                found = [Input(path, problem=f"cannot read the folder {path}: {cause.strerror}")]
        for item in found:
            inputs.setdefault(os.path.normpath(item.path), item)
    return list(inputs.values())


def attempt(work: Callable[[Input, Run], Result], item: Input, run: Run) -> Result | Failure:
    """Work on one wheel, and return any failure. Wrong usage concerns every wheel, so it alone is raised."""
    try:
        if item.problem:
            raise BadWheelError(error("unreadable", item.problem, file=item.path, remedy="check the path"))
        return work(item, run)
    except UsageError:
        raise
    except WheelfixError as failure:
        return Failure(Path(item.path), failure)
    except MemoryError:
        message = f"out of memory while working on {item.path}"
        return Failure(Path(item.path), MachineError(error("system-error", message, remedy="try -j 1")))
    except Exception as cause:
        import traceback

        message = f"wheelfix failed on {item.path}: {cause!r}"
        details = tuple(f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(cause.__traceback__))
        bug = WheelfixError(error("internal-error", message, details=details[-4:], remedy="please report this"))
        bug.__cause__ = cause
        return Failure(Path(item.path), bug)


def examine_all(
    work: Callable[[Input, Run], Result],
    inputs: Sequence[Input],
    run: Run,
    done: Callable[[Result | Failure], None],
) -> list[Result | Failure]:
    """Run `work` on the wheels in parallel. `done` is called with each outcome as it finishes."""

    def one(item: Input) -> Result | Failure:
        outcome = attempt(work, item, run)
        done(outcome)
        return outcome

    return run.runtime.workers.map(one, inputs)
