"""The public functions. They never print, exit or change directory, and threads may call them at once."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from wheelfix import _repair
from wheelfix._batch import Failure, Input, attempt, repair_all
from wheelfix._errors import usage
from wheelfix._options import SPECS, Options, StrPath, nearest
from wheelfix._policy.choices import check_patterns
from wheelfix._results import CheckResult, RepairResult, ShowResult
from wheelfix._run import Run

Result = TypeVar("Result")


def repair(
    wheel: StrPath, wheel_dir: StrPath | None = None, options: Options | None = None, **overrides: Any
) -> RepairResult:
    """Write a portable copy of `wheel` to `wheel_dir`, or raise a WheelfixError and write nothing.

    Keyword arguments are fields of Options, and take precedence over `options`.
    """
    if wheel_dir is not None:
        overrides["wheel_dir"] = wheel_dir
    with _run(options, overrides) as run:
        (outcome,) = repair_all([Input(os.fspath(wheel))], run, lambda _: None)
    return _unwrapped(outcome)


def show(wheel: StrPath, options: Options | None = None, **overrides: Any) -> ShowResult:
    """Tell what `repair` would do, and why the tag is no older. See `ok` for whether it would refuse."""
    return _examine(_repair.show, wheel, options, overrides)


def check(wheel: StrPath, options: Options | None = None, **overrides: Any) -> CheckResult:
    """Tell whether `wheel`, as it stands, is true to its tags. A failed check is a result: see `ok`."""
    from wheelfix import _check

    return _examine(_check.check, wheel, options, overrides)


def _examine(
    work: Callable[[str, Run, bool], Result], wheel: StrPath, options: Options | None, overrides: dict[str, Any]
) -> Result:
    with _run(options, overrides) as run:
        return _unwrapped(attempt(work, Input(os.fspath(wheel)), run))


def _run(options: Options | None, overrides: dict[str, Any]) -> Run:
    for name in overrides.keys() - SPECS.keys():
        raise usage(f"{name} is not an option", f"the nearest is {nearest(name, SPECS)}")
    options = replace(options or Options(), **overrides)
    check_patterns(options)
    return Run(options, os.environ)


def _unwrapped(outcome: Result | Failure) -> Result:
    if isinstance(outcome, Failure):
        raise outcome.error
    return outcome
