"""Repair many wheels into one folder, where no output may overwrite another or an input."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfix._commands.batch import Failure, WheelInput, attempt, attempt_all, with_findings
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
        result, draft = repair(item, run)
        if draft:
            drafts[item] = draft
        return result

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
            outcomes |= _commit(output, {item: drafts[item] for item in results}, protected)
        elif len(results) > 1:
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


def _commit(output: Path, drafts: Mapping[WheelInput, Draft], protected: Mapping[_FileId, str]) -> _Outcomes:
    """Commit the drafts that share one output name, unless they differ or would replace an input. Return failures."""
    names = " and ".join(item.path for item in drafts)
    first, *others = drafts.values()
    try:
        if not all(same_bytes(first.path, other.path) for other in others):
            message = f"{names} would both become {output}, and their results differ"
            remedy = "repair them into different folders, or give each a build tag or a local version"
            raise RefusedError(error(Code.OUTPUT_COLLISION, message, file=str(output), remedy=remedy))
        replaced_input = protected.get(_file_id(output) or (-1, -1))
        if replaced_input and not same_bytes(first.path, replaced_input):
            message = f"the repair of {names} would replace the input {replaced_input} with other bytes"
            raise RefusedError(
                error(Code.WOULD_REPLACE_INPUT, message, file=replaced_input, remedy="choose another folder with -w")
            )
        first.commit()
    except WheelfixError as failure:
        return {item: Failure(Path(item.path), failure) for item in drafts}
    finally:
        for draft in drafts.values():
            draft.discard()
    return {}
