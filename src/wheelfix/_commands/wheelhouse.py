"""Repair many wheels into one folder, where no output may overwrite another, and no input is lost."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfix._commands import originals
from wheelfix._commands.batch import Failure, WheelInput, attempt, attempt_all, with_findings
from wheelfix._commands.proposals import choose_and_advise
from wheelfix._commands.repair import repair
from wheelfix._commands.run import Run
from wheelfix._model.codes import Code
from wheelfix._model.errors import BadWheelError, RefusedError, WheelfixError
from wheelfix._model.findings import error, warning
from wheelfix._model.results import RepairResult
from wheelfix._runtime.paths import file_status
from wheelfix._runtime.scratch import same_bytes
from wheelfix._stages.write.draft import Draft
from wheelfix._wheel.names import parse_name

#: A device and an inode.
_FileId = tuple[int, int]
_Outcomes = dict[WheelInput, RepairResult | Failure]


def repair_all(
    inputs: Sequence[WheelInput], run: Run, done: Callable[[RepairResult | Failure], None]
) -> list[RepairResult | Failure]:
    """Repair the wheels and return the outcomes in input order.

    `done` is called with each outcome as soon as it is final, from any thread.
    """
    protected = {identity: item.path for item in inputs if (identity := _file_id(item.path))}

    def repair_group(group: list[WheelInput]) -> _Outcomes:
        outcomes = _repair_group(group, protected, run)
        for item in group:
            done(outcomes[item])
        return outcomes

    # A wheel's test may need any other wheel of the run.
    groups = [list(inputs)] if run.options.test else _groups(inputs)
    parts = run.runtime.workers.map(repair_group, groups)
    merged = {item: outcome for part in parts for item, outcome in part.items()}
    return [merged[item] for item in inputs]


def _repair_group(group: list[WheelInput], protected: Mapping[_FileId, str], run: Run) -> _Outcomes:
    """Write a draft of each wheel, test the drafts under --test, and commit those that are left."""
    drafts: dict[WheelInput, Draft] = {}

    def write_draft(item: WheelInput, run: Run) -> RepairResult:
        result, draft = repair(item, run, choose_and_advise)
        if draft:
            drafts[item] = draft
        return with_findings(result, *originals.review_input(item, result))

    outcomes = dict(zip(group, attempt_all(write_draft, group, run, lambda _: None), strict=True))
    if run.options.test:
        from wheelfix._commands.test.drafts import test_drafts

        repaired = {item: outcome for item, outcome in outcomes.items() if not isinstance(outcome, Failure)}
        outcomes |= test_drafts(repaired, drafts, run)
    by_output: defaultdict[Path, dict[WheelInput, RepairResult]] = defaultdict(dict)
    for item, outcome in outcomes.items():
        if not isinstance(outcome, Failure):
            by_output[outcome.output][item] = outcome
        elif item in drafts:
            # Kept until now, so that no other wheel's test installs the index's release in its place.
            drafts[item].discard()
    for output, results in by_output.items():
        if not run.options.dry_run:
            outcomes |= _commit(output, results, drafts, protected, run)
        elif len(_contenders(output, results)) > 1:
            outcomes |= {item: attempt(partial(_warn_of_collision, results), item, run) for item in results}
    return outcomes


def _groups(inputs: Sequence[WheelInput]) -> list[list[WheelInput]]:
    """Group the wheels that might get one output name, so that they are compared before any is committed."""
    releases: defaultdict[object, list[tuple[WheelInput, tuple[str, ...]]]] = defaultdict(list)
    for item in inputs:
        try:
            name = parse_name(os.path.basename(item.path))[0]
            releases[canonicalize_name(name.stem), name.build].append((item, name.abis))
        except BadWheelError:
            releases[item].append((item, ()))
    groups: defaultdict[object, list[WheelInput]] = defaultdict(list)
    for release, members in releases.items():
        # The repair may give a wheel tagged py3-none the tag of any interpreter.
        open_ended = any(abis == ("none",) for _, abis in members)
        for item, abis in members:
            groups[release, () if open_ended else abis].append(item)
    return list(groups.values())


def _file_id(path: str | Path) -> _FileId | None:
    status = file_status(path)
    return (status.st_dev, status.st_ino) if status else None


def _warn_of_collision(results: Mapping[WheelInput, RepairResult], item: WheelInput, run: Run) -> RepairResult:
    """Warn that these results share an output name, since a dry run has no drafts to compare."""
    names = " and ".join(other.path for other in results)
    message = f"{names} get one name, which fails unless their results are identical"
    return with_findings(results[item], warning(Code.OUTPUT_COLLISION, message))


def _contenders(output: Path, results: Mapping[WheelInput, RepairResult]) -> list[WheelInput]:
    """List the inputs that compete for one output name.

    Where `pip wheel` has built an input again, the earlier run's output in the same folder gives way to its repair.
    """
    if not all(originals.gives_way(item, output) for item in results):
        return list(results)
    returned = [
        item for item in results if originals.is_replaced(item, results[item]) and originals.was_replaced_before(item)
    ]
    return returned or list(results)


def _commit(
    output: Path,
    results: Mapping[WheelInput, RepairResult],
    drafts: Mapping[WheelInput, Draft],
    protected: Mapping[_FileId, str],
    run: Run,
) -> _Outcomes:
    """Commit the drafts that share one output name, and move aside the inputs that it replaces.

    Drafts that differ fail, as does one that would replace a named input. Return the outcomes that this changes.
    """
    changed: _Outcomes = {}
    try:
        contenders = _contenders(output, results)
        names = " and ".join(item.path for item in contenders)
        first, *others = (drafts[item] for item in contenders)
        if not all(same_bytes(first.path, other.path) for other in others):
            message = f"{names} would both become {output}, and their results differ"
            remedy = "repair them into different folders, or give each a build tag or a local version"
            raise RefusedError(error(Code.OUTPUT_COLLISION, message, file=str(output), remedy=remedy))
        movable = [item for item in results if originals.gives_way(item, output)]
        in_the_way = next((item for item in movable if os.path.basename(item.path) == output.name), None)
        replaced_input = protected.get(_file_id(output) or (-1, -1))
        if replaced_input and not same_bytes(first.path, replaced_input):
            if in_the_way is None:
                message = f"the repair of {names} would replace the input {replaced_input} with other bytes"
                remedy = "choose another folder with -w"
                raise RefusedError(error(Code.WOULD_REPLACE_INPUT, message, file=replaced_input, remedy=remedy))
            if in_the_way not in contenders:
                moved = run.triage.apply([originals.moved_note(in_the_way.path)])
                changed[in_the_way] = with_findings(results[in_the_way], *moved)
            originals.copy_aside(in_the_way.path, run.runtime)
        # The output comes first, so that after an interrupt the folder has one or both, and the next run finishes.
        first.commit()
        for item in movable:
            if item is not in_the_way:
                originals.move_aside(item.path)
    except WheelfixError as failure:
        return {item: Failure(Path(item.path), failure) for item in results}
    finally:
        for item in results:
            drafts[item].discard()
    return changed
