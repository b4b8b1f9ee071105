"""The public functions. They never print, exit or change directory, and threads may call them at once.

The pipeline is imported at the first call, so that `import wheelfix` works on any system, as the build hooks need.
"""

import os
import sys
from dataclasses import replace
from typing import Any, TypeVar

from wheelfix._frontend.settings import refuse_idle_test_options
from wheelfix._model.errors import usage
from wheelfix._model.options import SPECS, Options, Spec, StrPath, checked, nearest
from wheelfix._model.results import CheckResult, RepairResult, ShowResult, TestResult

Result = TypeVar("Result")
#: The keywords that ask for a proof, with the functions that give it. One that ignored them would seem to have.
_PROOFS = {
    **dict.fromkeys(("pypi", "load", "oldest"), ("check",)),
    **dict.fromkeys(("test", "test_command"), ("repair", "test")),
}


def repair(
    wheel: StrPath, wheel_dir: StrPath | None = None, options: Options | None = None, **overrides: Any
) -> RepairResult:
    """Write a portable copy of `wheel` to `wheel_dir`, or raise a WheelfixError and write nothing.

    Keyword arguments are fields of Options, and take precedence over `options`.
    """
    if wheel_dir is not None:
        overrides["wheel_dir"] = wheel_dir
    return _call("repair", RepairResult, wheel, options, overrides)


def show(wheel: StrPath, options: Options | None = None, **overrides: Any) -> ShowResult:
    """Tell what `repair` would do, and why the tag is no older. See `ok` for whether it would refuse."""
    return _call("show", ShowResult, wheel, options, overrides)


def check(wheel: StrPath, options: Options | None = None, **overrides: Any) -> CheckResult:
    """Tell whether `wheel`, as it stands, is true to its tags. A failed check is a result: see `ok`."""
    return _call("check", CheckResult, wheel, options, overrides)


def test(wheel: StrPath, options: Options | None = None, **overrides: Any) -> TestResult:
    """Run `wheel` on the oldest system that it claims, which is downloaded once. A failed test is a result: see `ok`.

    `test_command` runs in a read-only view of the current folder. This is no security sandbox.
    """
    return _call("test", TestResult, wheel, options, overrides)


# pytest would collect it, by its name, from any test module that imports it.
test.__test__ = False  # type: ignore[attr-defined]


def _call(
    command: str, result_type: type[Result], wheel: StrPath, options: Options | None, overrides: dict[str, Any]
) -> Result:
    """Validate the arguments, and run a command on the wheel."""
    if sys.platform != "linux":
        raise usage("wheelfix reads and repairs wheels only on Linux")
    from wheelfix._frontend.dispatch import run_on_wheel, validate

    if not isinstance(options, Options | None):
        raise usage(f"options must be a wheelfix.Options, not {options!r}", "or pass each option by keyword")
    for name in sorted(overrides.keys() - SPECS.keys()):
        raise usage(f"{name} is not an option", f"the nearest is {nearest(name, SPECS)}")
    for name in (name for name in _PROOFS if overrides.get(name) and command not in _PROOFS[name]):
        raise usage(f"{command} does not take {name}", f"call wheelfix.{_PROOFS[name][-1]} for that")
    options = replace(options or Options(), **overrides)
    validate(options, {})
    if command == "repair":
        changed = {name: value for name in SPECS if (value := getattr(options, name)) != getattr(Options, name)}
        refuse_idle_test_options(options, changed | overrides)
    result = run_on_wheel(command, _path(wheel), options, {})
    assert isinstance(result, result_type)
    return result


def _path(wheel: StrPath) -> str:
    path: str = checked("wheel", Spec("path", (), ""), wheel)
    if os.path.isdir(path):
        remedy = 'loop over Path(folder).glob("*.whl"); or, for a wheelhouse, run `wheelfix repair FOLDER --json`'
        raise usage(f"{path} is a folder, and a call takes one wheel", remedy)
    return path
