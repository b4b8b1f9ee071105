"""test: install a wheel on the oldest system that it claims, and run it there."""

import os
from collections.abc import Callable, Iterator, Sequence

from wheelfix._commands.batch import Failure, WheelInput, attempt, with_findings
from wheelfix._commands.run import Run
from wheelfix._commands.test.steps import test_wheel
from wheelfix._model.codes import Code
from wheelfix._model.errors import BadWheelError
from wheelfix._model.findings import warning
from wheelfix._model.results import TestResult
from wheelfix._roots.store import SysrootStore, require_extra
from wheelfix._roots.virtualenv import link_as
from wheelfix._wheel.names import parse_name
from wheelfix._wheel.wheel import open_wheel

TESTED_IN_BUILD_SYSROOT = warning(
    Code.TESTED_IN_SYSROOT,
    "the test ran in the repair's sysroot, where the build's libraries and data are in sight",
    remedy="also run `wheelfix test --sysroot` with a bare one",
)


def test_all(
    inputs: Sequence[WheelInput], run: Run, done: Callable[[TestResult | Failure], None]
) -> list[TestResult | Failure]:
    """Test the wheels one after another, since a project's tests may not expect a second copy of themselves."""
    sysroot = None if run.options.sysroot is None else run.host
    names = dict(_wheel_names(inputs))

    def test(item: WheelInput, run: Run) -> TestResult:
        require_extra("installer")
        with open_wheel(item.path, run.runtime) as wheel:
            links = {path: link_as(path, name, run.runtime) for path, name in names.items()}
            store = SysrootStore(run.runtime, run.options, item.path)
            options = run.options
            result = test_wheel(wheel, links[item.path], list(links.values()), sysroot, options, store, run.runtime)
        # `repair` reads the same settings, so a sysroot that no flag gave is the repair's too.
        return with_findings(result, TESTED_IN_BUILD_SYSROOT) if "sysroot" in run.origins else result

    outcomes: list[TestResult | Failure] = []
    for item in inputs:
        outcomes.append(attempt(test, item, run))
        done(outcomes[-1])
    return outcomes


def _wheel_names(inputs: Sequence[WheelInput]) -> Iterator[tuple[str, str]]:
    """Yield each input's path and wheel file name. An invalid name is skipped here, and reported by its own test."""
    for item in inputs:
        try:
            yield item.path, str(parse_name(os.path.basename(item.path))[0])
        except BadWheelError:
            continue
