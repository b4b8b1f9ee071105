"""repair --test: test each repaired wheel before it is put in place."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from wheelfix._commands.batch import Failure, WheelInput, attempt, with_findings
from wheelfix._commands.run import Run
from wheelfix._commands.test.command import TESTED_IN_BUILD_SYSROOT
from wheelfix._commands.test.steps import test_wheel
from wheelfix._model.codes import Code
from wheelfix._model.errors import RefusedError
from wheelfix._model.findings import note
from wheelfix._model.results import RepairResult
from wheelfix._platforms.libc import MUSL
from wheelfix._platforms.tags import linux_tags
from wheelfix._roots.store import SysrootStore, require_extra
from wheelfix._roots.virtualenv import link_as
from wheelfix._stages.write.draft import Draft
from wheelfix._wheel.names import parse_name
from wheelfix._wheel.wheel import open_wheel


def test_drafts(
    results: Mapping[WheelInput, RepairResult], drafts: Mapping[WheelInput, Draft], run: Run
) -> dict[WheelInput, RepairResult | Failure]:
    """Test each result's draft, and add the test to the result. A wheel whose test fails becomes a failure."""
    links = {
        item: link_as(drafts[item].path, result.output.name, run.runtime)
        for item, result in results.items()
        if item in drafts
    }

    def test(item: WheelInput, run: Run) -> RepairResult:
        result = results[item]
        if item not in drafts:
            return with_findings(result, note(Code.NOT_TESTED, "a dry run writes no wheel to test"))
        if parse_name(result.output.name)[0].for_other_system:
            return with_findings(result, note(Code.NOT_TESTED, "it is not for Linux, so it was not tested"))
        return _tested(result, links[item], list(links.values()), run)

    return {item: attempt(test, item, run) for item in results}


def _tested(result: RepairResult, file: Path, siblings: list[Path], run: Run) -> RepairResult:
    require_extra("installer")
    # The user knows the wheel by its input's path, not by the draft's.
    runtime = copy.copy(run.runtime)
    runtime.progress = lambda _, stage, total: run.runtime.progress(str(result.input), stage, total)
    with open_wheel(str(file), runtime) as wheel:
        # A repair's --sysroot holds the build's libraries, so it is used only for musl, which conda-forge lacks.
        is_musl = any(tag.libc is MUSL for tag in linux_tags(wheel.name.platforms))
        sysroot = run.host if is_musl and run.options.sysroot is not None else None
        store = SysrootStore(runtime, run.options, wheel.path)
        test = test_wheel(wheel, file, siblings, sysroot, run.options, store, runtime)
    if not test.ok:
        raise RefusedError(*test.findings, *(finding for finding in result.findings if finding.severity == "warning"))
    if sysroot:
        result = with_findings(result, TESTED_IN_BUILD_SYSROOT)
    return replace(with_findings(result, *test.findings), test=replace(test, input=result.output))
