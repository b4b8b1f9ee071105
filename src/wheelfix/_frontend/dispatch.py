"""The front ends' gateway to the commands that take wheels.

This module imports the pipeline, which needs Linux. The modules that must load on every system import it when they
first have work for it. Each command is imported only when it is chosen.
"""

import os
from collections.abc import Callable, Mapping, Sequence

from wheelfix._commands.batch import Failure, Outcome, Tolerance, WheelInput, WheelResult, attempt_all
from wheelfix._commands.run import Run
from wheelfix._model.options import Options
from wheelfix._stages.resolve.policy import check_patterns
from wheelfix._stages.resolve.target import parse_plat


def validate(options: Options, origins: Mapping[str, str]) -> None:
    """Check the options that only the pipeline can: the library patterns and the platform tag."""
    check_patterns(options)
    parse_plat(options.plat, origins.get("plat", "--plat"))


def run_on_wheels(
    command: str, inputs: Sequence[WheelInput], run: Run, done: Callable[[Outcome], None]
) -> Sequence[Outcome]:
    """Run a command and return the outcomes in input order. `done` gets each as it finishes, from any thread."""
    if command == "repair":
        from wheelfix._commands.wheelhouse import repair_all

        return repair_all(inputs, run, done)
    if command == "test":
        from wheelfix._commands.test.command import test_all

        return test_all(inputs, run, done)
    if command == "show":
        from wheelfix._commands.show import show

        return attempt_all(show, inputs, run, done)
    from wheelfix._commands.check.command import check

    return attempt_all(check, inputs, run, done)


def run_on_wheel(
    command: str, path: str, options: Options, origins: Mapping[str, str], *, allow_no_binaries: bool = False
) -> WheelResult:
    """Run a command on one wheel, and return its result or raise its error."""
    item = WheelInput(path, Tolerance(no_binaries=allow_no_binaries))
    with Run(options, os.environ, origins) as run:
        (outcome,) = run_on_wheels(command, [item], run, lambda _: None)
    if isinstance(outcome, Failure):
        raise outcome.error
    return outcome
