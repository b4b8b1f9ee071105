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
from wheelfix._provenance.history import read_history
from wheelfix._runtime.paths import file_status
from wheelfix._runtime.scratch import same_bytes
from wheelfix._stages.write.draft import Draft
from wheelfix._wheel.names import parse_name
from wheelfix._wheel.wheel import open_wheel

#: A device and an inode.
_FileId = tuple[int, int]
_Outcomes = dict[WheelInput, RepairResult | Failure]
_Results = Mapping[WheelInput, RepairResult]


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
        return result

    outcomes = dict(zip(group, attempt_all(write_draft, group, run, lambda _: None), strict=True))
    written = _results(outcomes)
    outcomes |= {item: attempt(partial(_warn_of_rivals, written), item, run) for item in written}
    if run.options.test:
        from wheelfix._commands.test.drafts import test_drafts

        outcomes |= test_drafts(_results(outcomes), drafts, run)
    by_output: defaultdict[Path, dict[WheelInput, RepairResult]] = defaultdict(dict)
    for item, outcome in outcomes.items():
        if not isinstance(outcome, Failure):
            by_output[outcome.output][item] = outcome
        elif item in drafts:
            # Kept until now, so that no other wheel's test installs the index's release in its place.
            drafts[item].discard()
    for output, results in by_output.items():
        try:
            outcomes |= _settle(output, results, drafts, protected, run)
        except WheelfixError as failure:
            outcomes |= {item: Failure(Path(item.path), failure) for item in results}
        finally:
            for item in results.keys() & drafts.keys():
                drafts[item].discard()
    return outcomes


def _results(outcomes: _Outcomes) -> _Results:
    return {item: outcome for item, outcome in outcomes.items() if not isinstance(outcome, Failure)}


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


def _warn_of_rivals(results: _Results, item: WheelInput, run: Run) -> RepairResult:
    """Warn of the wheels that will outrank an output, once these results are in place."""
    leaving = {os.path.basename(other.path) for other, result in results.items() if _moves(other, result)}
    return with_findings(results[item], *originals.review_rivals(item, results[item], leaving))


def _moves(item: WheelInput, result: RepairResult) -> bool:
    return originals.gives_way(item, result.output) and originals.is_replaced(item, result)


def _warn_of_collision(results: _Results, item: WheelInput, run: Run) -> RepairResult:
    """Warn that these results share an output name, since a dry run has no drafts to compare."""
    names = " and ".join(other.path for other in results)
    message = f"{names} get one name, which fails unless their results are identical"
    return with_findings(results[item], warning(Code.OUTPUT_COLLISION, message))


def _contenders(output: Path, results: _Results, run: Run) -> list[WheelInput]:
    """List the inputs that compete for one output name.

    An earlier run's output gives way to the repair of an input beside it, which `pip wheel` may have built again.
    """
    if len(results) == 1 or not all(originals.gives_way(item, output) for item in results):
        return list(results)
    replaced = [item for item in results if originals.is_replaced(item, results[item])]
    if returned := [item for item in replaced if originals.was_replaced_before(item)]:
        return returned
    fresh = [item for item in results if not _was_repaired(item, run)]
    return fresh if any(item in replaced for item in fresh) else list(results)


def _was_repaired(item: WheelInput, run: Run) -> bool:
    """Tell whether a wheel has the record of a repair. One that only got a new tag has none."""
    with open_wheel(item.path, run.runtime) as wheel:
        return read_history(wheel).document is not None


def _settle(
    output: Path, results: _Results, drafts: Mapping[WheelInput, Draft], protected: Mapping[_FileId, str], run: Run
) -> _Outcomes:
    """Commit the drafts that share one output name, and move aside the inputs that it replaces.

    A dry run only says what would move. Drafts that differ fail, as does one that would replace a named input.
    """
    contenders = _contenders(output, results, run)
    movable = [item for item in results if originals.gives_way(item, output)]
    in_the_way = next((item for item in movable if os.path.basename(item.path) == output.name), None)
    if run.options.dry_run:
        is_overwritten = in_the_way is not None and _moves(in_the_way, results[in_the_way])
    else:
        draft = _only_draft(output, contenders, drafts)
        replaced_input = protected.get(_file_id(output) or (-1, -1))
        is_overwritten = replaced_input is not None and not same_bytes(draft.path, replaced_input)
        if is_overwritten and in_the_way is None:
            message = f"the repair of {_names(contenders)} would replace the input {replaced_input} with other bytes"
            remedy = "choose another folder with -w"
            raise RefusedError(error(Code.WOULD_REPLACE_INPUT, message, file=replaced_input, remedy=remedy))
    places = {
        item: originals.place_for(item.path, is_superseded=item not in contenders)
        for item in movable
        if item is not in_the_way or is_overwritten
    }
    notes = {item: run.triage.apply([originals.moved_note(place)]) for item, place in places.items()}
    results = {item: with_findings(result, *notes.get(item, ())) for item, result in results.items()}
    if run.options.dry_run:
        collide = results if len(contenders) > 1 else ()
        return {**results, **{item: attempt(partial(_warn_of_collision, results), item, run) for item in collide}}
    if in_the_way in places:
        originals.copy_aside(in_the_way.path, places.pop(in_the_way), run.runtime)
    # The output comes first, so that after an interrupt the folder has one or both, and the next run finishes.
    draft.commit()
    for item, place in places.items():
        originals.move_aside(item.path, place)
    return dict(results)


def _only_draft(output: Path, contenders: Sequence[WheelInput], drafts: Mapping[WheelInput, Draft]) -> Draft:
    """Return one of the contenders' drafts, or refuse if they differ."""
    first, *others = (drafts[item] for item in contenders)
    if all(same_bytes(first.path, other.path) for other in others):
        return first
    message = f"{_names(contenders)} would both become {output}, and their results differ"
    remedy = "repair them into different folders, or give each a build tag or a local version"
    if all(originals.lies_beside(item.path, output) for item in contenders):
        remedy = "take the one that you do not want out of the folder"
    raise RefusedError(error(Code.OUTPUT_COLLISION, message, file=str(output), remedy=remedy))


def _names(items: Sequence[WheelInput]) -> str:
    return " and ".join(item.path for item in items)
