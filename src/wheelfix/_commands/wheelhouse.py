"""Repair many wheels into one folder, where no output may overwrite another or an input."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from wheelfix._commands.batch import Failure, WheelInput, attempt
from wheelfix._commands.repair import repair
from wheelfix._commands.run import Run
from wheelfix._model.codes import Code
from wheelfix._model.errors import BadWheelError, RefusedError, WheelfixError, refuse_on_errors
from wheelfix._model.findings import Triage, error, has_errors, warning
from wheelfix._model.results import RepairResult
from wheelfix._runtime.paths import file_status
from wheelfix._runtime.scratch import same_bytes
from wheelfix._stages.write.draft import Draft
from wheelfix._wheel.names import canonical, parse_name


def repair_all(
    inputs: Sequence[WheelInput], run: Run, done: Callable[[RepairResult | Failure], None]
) -> list[RepairResult | Failure]:
    """Repair the wheels and return the outcomes in input order.

    `done` is called with each outcome as soon as it is final, from any thread.
    """
    workers = run.runtime.workers
    protected = {identity: item.path for item in inputs if (identity := _identity(item.path))}

    def repair_group(group: list[WheelInput]) -> dict[WheelInput, RepairResult | Failure]:
        prepared = dict(zip(group, workers.map(lambda item: attempt(_triaged_repair, item, run), group), strict=True))
        if run.options.test:
            from wheelfix._commands.test.drafts import test_drafts

            prepared = test_drafts(prepared, run)
        outcomes: dict[WheelInput, RepairResult | Failure] = {}
        contenders: defaultdict[Path, dict[WheelInput, tuple[RepairResult, Draft | None]]] = defaultdict(dict)
        for item, outcome in prepared.items():
            if isinstance(outcome, Failure):
                outcomes[item] = outcome
            else:
                contenders[outcome[0].output][item] = outcome
        for output, drafts in contenders.items():
            outcomes |= _commit_output(output, drafts, protected, run.triage)
        for item in group:
            done(outcomes[item])
        return outcomes

    # A wheel's test may need any other wheel of the run.
    groups = [list(inputs)] if run.options.test else _groups(inputs)
    merged = {item: outcome for part in workers.map(repair_group, groups) for item, outcome in part.items()}
    return [merged[item] for item in inputs]


def _triaged_repair(item: WheelInput, run: Run) -> tuple[RepairResult, Draft | None]:
    """Apply --fail-on and --ignore to a repair, whose last findings are known only once the draft is written."""
    result, draft = repair(item, run)
    findings = run.triage.apply(result.findings)
    if draft and has_errors(findings):
        draft.discard()
    refuse_on_errors(findings)
    return replace(result, findings=findings), draft


def _groups(inputs: Sequence[WheelInput]) -> list[list[WheelInput]]:
    """Group the wheels that might get one output name, so that they are compared before any is committed."""
    releases: defaultdict[object, list[tuple[WheelInput, tuple[str, ...]]]] = defaultdict(list)
    for item in inputs:
        try:
            name = parse_name(os.path.basename(item.path))[0]
            releases[canonical(name.stem), name.build].append((item, name.abis))
        except BadWheelError:
            releases[item].append((item, ()))
    groups: defaultdict[object, list[WheelInput]] = defaultdict(list)
    for release, members in releases.items():
        # A wheel tagged py3-none may turn out to be for any interpreter.
        open_ended = any(abis == ("none",) for _, abis in members)
        for item, abis in members:
            groups[release, () if open_ended else abis].append(item)
    return list(groups.values())


def _identity(path: str | Path) -> tuple[int, int] | None:
    status = file_status(path)
    return (status.st_dev, status.st_ino) if status else None


def _commit_output(
    output: Path,
    contenders: dict[WheelInput, tuple[RepairResult, Draft | None]],
    protected: dict[tuple[int, int], str],
    triage: Triage,
) -> dict[WheelInput, RepairResult | Failure]:
    """Commit the drafts that share one output name, unless they differ or would replace an input."""
    drafts = [draft for _, draft in contenders.values() if draft]
    names = " and ".join(item.path for item in contenders)
    if not drafts:
        message = f"{names} get one name, which fails unless their results are identical"
        doubts = triage.apply([warning(Code.OUTPUT_COLLISION, message)] if len(contenders) > 1 else [])
        if has_errors(doubts):
            return {item: Failure(Path(item.path), RefusedError(*doubts)) for item in contenders}
        return {item: replace(result, findings=(*result.findings, *doubts)) for item, (result, _) in contenders.items()}
    try:
        first = drafts[0]
        if not all(same_bytes(first.path, other.path) for other in drafts[1:]):
            message = f"{names} would both become {output}, and their results differ"
            remedy = "repair them into different folders, or give each a build tag or a local version"
            raise RefusedError(error(Code.OUTPUT_COLLISION, message, file=str(output), remedy=remedy))
        replaced_input = protected.get(_identity(output) or (-1, -1))
        if replaced_input and not same_bytes(first.path, replaced_input):
            message = f"the repair of {names} would replace the input {replaced_input} with other bytes"
            raise RefusedError(
                error(Code.WOULD_REPLACE_INPUT, message, file=replaced_input, remedy="choose another folder with -w")
            )
        first.commit()
    except WheelfixError as failure:
        return {item: Failure(Path(item.path), failure) for item in contenders}
    finally:
        for draft in drafts:
            draft.discard()
    return {item: result for item, (result, _) in contenders.items()}
