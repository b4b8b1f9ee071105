"""The two kinds of test, the user's command and the import of every module, and what to say when one fails."""

import signal
from collections.abc import Sequence
from typing import NamedTuple

from wheelfix._commands.test.diagnosis import diagnose
from wheelfix._commands.test.entry import PROJECT
from wheelfix._commands.test.machine import Machine
from wheelfix._model.findings import Finding, error
from wheelfix._roots.modules import IMPORT, IMPORTED, Modules, parents
from wheelfix._roots.processes import Finished
from wheelfix._runtime.runtime import Runtime
from wheelfix._wheel.wheel import Wheel

#: How much of a failed import's output its finding shows. The result's log has all of it.
_IMPORT_LINES = 12
_NOT_FOUND = 127
#: What a test's output may show of the ways in which a root differs from a developer's machine.
_HINTS = {
    "Read-only file system": "a test can write only under /tmp",
    "import file mismatch": "tests inside the package run from its installed copy: use `pytest --pyargs PACKAGE`",
    "No module named": "the root has only what the wheel requires, and what --test-requires adds",
}
_MORE_TIME = "allow more with --test-timeout, or 0 for no limit"


class Trial(NamedTuple):
    """What came of running a test."""

    log: str
    findings: list[Finding]
    imported: tuple[str, ...] = ()
    exit_status: int | None = None


def run_test_command(command: str, wheel: Wheel, machine: Machine, seconds: int, where: str) -> Trial:
    """Run the command in the project's folder. `where` describes the system, for messages."""
    finished = machine.run([machine.root.shell, "-c", command], PROJECT, seconds)
    log = _log(finished)
    if finished.status == 0:
        return Trial(log, [], exit_status=0)
    causes = [*_ending(finished, "the command", seconds), *diagnose(log, wheel.binaries, machine)]
    remedy = _hint(log)
    if finished.status == _NOT_FOUND and not causes:
        remedy = "the root has only Python and a shell's small programs; --test-requires adds packages"
    status = f" with status {finished.status}" if finished.status and not finished.signal else ""
    failed = error("test-failed", f"the command failed{status} on {where}", details=_lines(log), remedy=remedy)
    return Trial(log, [failed, *causes], exit_status=finished.status)


def import_modules(
    modules: Modules, wheel: Wheel, machine: Machine, seconds: int, where: str, runtime: Runtime
) -> Trial:
    """Import each module in a process of its own, so that none relies on a library that another has loaded."""
    advance = runtime.progress(wheel.path, "testing", len({*modules.outermost, *modules.extensions}))

    def import_all(names: Sequence[str]) -> dict[str, Finished]:
        return dict(zip(names, runtime.workers.map(import_one, names), strict=True))

    def import_one(name: str) -> Finished:
        files = [machine.environment.path_of(modules.extensions[name])] if name in modules.extensions else []
        status, output = machine.run([machine.environment.python, "-c", IMPORT, name, *files], "/tmp", seconds)
        advance(1)
        if status == 0 and IMPORTED not in output:
            return Finished(1, f"{output}{name} ends the process while it is imported\n")
        return Finished(status, output.replace(IMPORTED, ""))

    runs = import_all(modules.outermost)
    # Where a package fails, each of its modules would only repeat that.
    broken = {name for name, finished in runs.items() if finished.status != 0}
    runs |= import_all([name for name in modules.extensions if name not in runs and broken.isdisjoint(parents(name))])
    failed = {name: finished for name, finished in runs.items() if finished.status != 0}
    findings = []
    for name, finished in failed.items():
        place, details = modules.extensions.get(name), _lines(_log(finished))[-_IMPORT_LINES:]
        message = f"{name} cannot be imported on {where}"
        file, remedy = str(place) if place else None, _hint(finished.output)
        findings.append(error("import-failed", message, file=file, details=details, remedy=remedy))
        findings += _ending(finished, f"the import of {name}", seconds)
    findings += diagnose("\n".join(finished.output for finished in failed.values()), wheel.binaries, machine)
    log = "".join(dict.fromkeys(map(_log, runs.values())))
    return Trial(log, findings, imported=tuple(sorted(runs.keys() - failed.keys())))


def _hint(output: str) -> str | None:
    return next((hint for symptom, hint in _HINTS.items() if symptom in output), None)


def _ending(finished: Finished, subject: str, seconds: int) -> list[Finding]:
    """Why a process ended, where that was not its own choice."""
    if finished.status is None:
        return [error("test-timeout", f"{subject} was stopped after {seconds} s", remedy=_MORE_TIME)]
    if (number := finished.signal) is None:
        return []
    remedy = None
    if number is signal.SIGILL:
        remedy = "this processor lacks an instruction: build without -march=native, or choose the code at run time"
    return [error("test-crashed", f"{subject} died of {number.name} ({signal.strsignal(number)})", remedy=remedy)]


def _log(finished: Finished) -> str:
    # Under its usual heading, the test's traceback reads as a crash of wheelfix, to people and to CI's log scanners.
    return finished.output.replace("Traceback (most recent call last):", "In the test (most recent call last):")


def _lines(log: str) -> tuple[str, ...]:
    return tuple(log.expandtabs().rstrip().splitlines())
