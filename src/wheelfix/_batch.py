"""Many wheels at once. One failure never stops the rest, and no output overwrites another or an input."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from wheelfix._archive.names import canonical, parse_name
from wheelfix._errors import BadWheelError, MachineError, RefusedError, UsageError, WheelfixError
from wheelfix._findings import error, warning
from wheelfix._plan.apply import Draft
from wheelfix._record import replace
from wheelfix._repair import prepare
from wheelfix._results import RepairResult
from wheelfix._run import Run
from wheelfix._scratch import same_bytes

Result = TypeVar("Result")


class Input(NamedTuple):
    path: str
    #: True where it came from a folder, not by its own name.
    listed: bool = False
    #: Why a folder gave no wheels.
    problem: str | None = None


class Failure(NamedTuple):
    input: Path
    error: WheelfixError


def expand(paths: Iterable[str]) -> list[Input]:
    """The wheels that these files and folders stand for, each once."""
    inputs: dict[str, Input] = {}
    for path in paths:
        found = [Input(path)]
        if os.path.isdir(path):
            try:
                names = sorted(n for n in os.listdir(path) if n.endswith(".whl") and not n.startswith("."))
                found = [Input(os.path.join(path, name), True) for name in names]
                found = found or [Input(path, problem=f"the folder {path} has no .whl file")]
            except OSError as cause:
                found = [Input(path, problem=f"cannot read the folder {path}: {cause.strerror}")]
        for item in found:
            inputs.setdefault(os.path.normpath(item.path), item)
    return list(inputs.values())


def attempt(work: Callable[[str, Run, bool], Result], item: Input, run: Run) -> Result | Failure:
    """Wrong usage concerns every wheel, so it alone is raised."""
    try:
        if item.problem:
            raise BadWheelError(error("unreadable", item.problem, file=item.path, remedy="check the path"))
        return work(item.path, run, item.listed)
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
    work: Callable[[str, Run, bool], Result],
    inputs: Sequence[Input],
    run: Run,
    done: Callable[[Result | Failure], None],
) -> list[Result | Failure]:
    def one(item: Input) -> Result | Failure:
        outcome = attempt(work, item, run)
        done(outcome)
        return outcome

    return run.workers.map(one, inputs)


def repair_all(
    inputs: Sequence[Input], run: Run, done: Callable[[RepairResult | Failure], None]
) -> list[RepairResult | Failure]:
    """The outcomes in input order. `done` hears of each as soon as it is final, from any thread."""
    protected = {identity: item.path for item in inputs if (identity := _identity(item.path))}

    def repair_group(group: list[Input]) -> dict[Input, RepairResult | Failure]:
        prepared = dict(zip(group, run.workers.map(lambda item: attempt(prepare, item, run), group), strict=True))
        outcomes: dict[Input, RepairResult | Failure] = {}
        rivals: defaultdict[Path, dict[Input, tuple[RepairResult, Draft | None]]] = defaultdict(dict)
        for item, outcome in prepared.items():
            if isinstance(outcome, Failure):
                outcomes[item] = outcome
            else:
                rivals[outcome[0].output][item] = outcome
        for output, drafts in rivals.items():
            outcomes |= _settle(output, drafts, protected)
        for item in group:
            done(outcomes[item])
        return outcomes

    merged = {
        item: outcome for part in run.workers.map(repair_group, _groups(inputs)) for item, outcome in part.items()
    }
    return [merged[item] for item in inputs]


def _groups(inputs: Sequence[Input]) -> list[list[Input]]:
    """Wheels that might get one output name are settled together, before any is renamed into place."""
    releases: defaultdict[object, list[tuple[Input, tuple[str, ...]]]] = defaultdict(list)
    for item in inputs:
        try:
            name = parse_name(os.path.basename(item.path))[0]
            releases[canonical(name.stem), name.build].append((item, name.abis))
        except BadWheelError:
            releases[item].append((item, ()))
    groups: defaultdict[object, list[Input]] = defaultdict(list)
    for release, members in releases.items():
        # A wheel tagged py3-none may turn out to be for any interpreter.
        open_ended = any(abis == ("none",) for _, abis in members)
        for item, abis in members:
            groups[release, () if open_ended else abis].append(item)
    return list(groups.values())


def _identity(path: str | Path) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return None


def _settle(
    output: Path, rivals: dict[Input, tuple[RepairResult, Draft | None]], protected: dict[tuple[int, int], str]
) -> dict[Input, RepairResult | Failure]:
    drafts = [draft for _, draft in rivals.values() if draft]
    names = " and ".join(item.path for item in rivals)
    results: dict[Input, RepairResult | Failure] = {item: result for item, (result, _) in rivals.items()}
    if not drafts:
        if len(rivals) > 1:
            doubt = warning("output-collision", f"{names} get one name, which fails unless their results are identical")
            return {item: replace(result, findings=(*result.findings, doubt)) for item, (result, _) in rivals.items()}
        return results
    try:
        first = drafts[0]
        if not all(same_bytes(first.path, other.path) for other in drafts[1:]):
            message = f"{names} would both become {output}, and their results differ"
            remedy = "repair them into different folders, or give each a build tag or a local version"
            raise RefusedError(error("output-collision", message, file=str(output), remedy=remedy))
        victim = protected.get(_identity(output) or (-1, -1))
        if victim and not same_bytes(first.path, victim):
            message = f"the repair of {names} would replace the input {victim} with other bytes"
            raise RefusedError(
                error("would-replace-input", message, file=victim, remedy="choose another folder with -w")
            )
        first.commit()
    except WheelfixError as failure:
        return {item: Failure(Path(item.path), failure) for item in rivals}
    finally:
        for draft in drafts:
            draft.discard()
    return results
