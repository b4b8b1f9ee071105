"""The public functions. They never print, exit or change directory, and threads may call them at once.

The pipeline is imported at the first call, so that `import wheelfix` works on any system, as the build hooks need.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from wheelfix._frontend.settings import refuse_idle_test_options
from wheelfix._model.errors import usage
from wheelfix._model.options import SPECS, Options, Spec, StrPath, checked, nearest
from wheelfix._model.results import CheckResult, RepairResult, ShowResult, TestResult

if TYPE_CHECKING:
    from wheelfix._commands.batch import Examined, Failure, WheelInput
    from wheelfix._commands.run import Run

Result = TypeVar("Result")


def repair(
    wheel: StrPath, wheel_dir: StrPath | None = None, options: Options | None = None, **overrides: Any
) -> RepairResult:
    """Write a portable copy of `wheel` to `wheel_dir`, or raise a WheelfixError and write nothing.

    Keyword arguments are fields of Options, and take precedence over `options`.
    """
    if wheel_dir is not None:
        overrides["wheel_dir"] = wheel_dir
    with _start(options, overrides) as run:
        from wheelfix._commands.batch import WheelInput
        from wheelfix._commands.wheelhouse import repair_all

        refuse_idle_test_options(run.options, overrides)
        (outcome,) = repair_all([WheelInput(_path(wheel))], run, lambda _: None)
    return _unwrapped(outcome)


def show(wheel: StrPath, options: Options | None = None, **overrides: Any) -> ShowResult:
    """Tell what `repair` would do, and why the tag is no older. See `ok` for whether it would refuse."""
    with _start(options, overrides) as run:
        from wheelfix._commands.show import show

        return _examine(show, wheel, run)


def check(wheel: StrPath, options: Options | None = None, **overrides: Any) -> CheckResult:
    """Tell whether `wheel`, as it stands, is true to its tags. A failed check is a result: see `ok`."""
    with _start(options, overrides) as run:
        from wheelfix._commands.check.command import check

        return _examine(check, wheel, run)


def test(wheel: StrPath, options: Options | None = None, **overrides: Any) -> TestResult:
    """Run `wheel` on the oldest system that it claims, which is downloaded once. A failed test is a result: see `ok`.

    `test_command` runs in a read-only view of the current folder. This is no security sandbox.
    """
    with _start(options, overrides) as run:
        from wheelfix._commands.batch import WheelInput
        from wheelfix._commands.test.command import test_all

        (outcome,) = test_all([WheelInput(_path(wheel))], run, lambda _: None)
    return _unwrapped(outcome)


# pytest would collect it, by its name, from any test module that imports it.
test.__test__ = False  # type: ignore[attr-defined]


def _start(options: Options | None, overrides: dict[str, Any]) -> "Run":
    """Validate the options and create the run."""
    if sys.platform != "linux":
        raise usage("wheelfix reads and repairs wheels only on Linux")
    from wheelfix._commands.run import Run
    from wheelfix._stages.resolve.policy import check_patterns
    from wheelfix._stages.resolve.target import parse_plat

    if not isinstance(options, Options | None):
        raise usage(f"options must be a wheelfix.Options, not {options!r}", "or pass each option by keyword")
    for name in sorted(overrides.keys() - SPECS.keys()):
        raise usage(f"{name} is not an option", f"the nearest is {nearest(name, SPECS)}")
    options = replace(options or Options(), **overrides)
    parse_plat(options.plat, "--plat")
    check_patterns(options)
    return Run(options, os.environ)


def _path(wheel: StrPath) -> str:
    path: str = checked("wheel", Spec("path", (), ""), wheel)
    if os.path.isdir(path):
        raise usage(f"{path} is a folder, and a call takes one wheel", 'loop over Path(folder).glob("*.whl")')
    return path


def _examine(work: "Callable[[WheelInput, Run], Examined]", wheel: StrPath, run: "Run") -> "Examined":
    from wheelfix._commands.batch import WheelInput, examine

    return _unwrapped(examine(work, WheelInput(_path(wheel)), run))


def _unwrapped(outcome: "Result | Failure") -> Result:
    """Return a result, or raise a failure's error."""
    from wheelfix._commands.batch import Failure

    if isinstance(outcome, Failure):
        raise outcome.error
    return outcome
