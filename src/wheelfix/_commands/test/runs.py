"""Run the user's test command or import every module, and explain a failure."""

import signal
from collections.abc import Sequence
from typing import NamedTuple

from wheelfix._commands.test.dependencies import only_for_the_test, set_aside
from wheelfix._commands.test.diagnose import diagnose
from wheelfix._commands.test.guest import Guest
from wheelfix._commands.test.isolation import PROJECT
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error, note
from wheelfix._model.options import Options, matches
from wheelfix._model.text import abbreviate
from wheelfix._roots.modules import IMPORT, IMPORTED, Modules, parents
from wheelfix._roots.processes import ProcessResult
from wheelfix._runtime.runtime import Runtime
from wheelfix._stages.resolve.policy import unmatched_pattern
from wheelfix._wheel.wheel import Wheel

#: How much of a failed import's output its finding shows. The result's log has all of it.
_IMPORT_LINES = 12
_COMMAND_NOT_FOUND = 127
#: Hints for the messages that come from a difference between the sysroot and a developer's machine.
_HINTS = {
    "Read-only file system": "a test can write only under /tmp",
    "No module named": "the sysroot has only what the wheel requires, and what --test-requires adds",
}
_TIMEOUT_REMEDY = "allow more with --test-timeout, or 0 for no limit"
#: Runs its arguments as the lines of a script, with a check after each line that completes a statement. `-e` alone
#: passes over `false && true` on any line but the last. The braces make an unfinished here-document a syntax error too.
_LINE_BY_LINE = """
script= statement=
for line do
    statement="$statement$line\n"
    if "$0" -n -c "{ :\n$statement}" 2>/dev/null; then script="$script$statement(exit \\$?)\n" statement=; fi
done
exec "$0" -e -o pipefail -c "$script$statement"
"""


class RunResult(NamedTuple):
    """The output and findings of a test command, or of importing the modules."""

    log: str
    findings: list[Finding]
    imported: tuple[str, ...] = ()
    exit_status: int | None = None


def run_test_command(command: str, wheel: Wheel, guest: Guest, seconds: int, where: str) -> RunResult:
    """Run the command in the project's folder. `where` describes the system, for messages."""
    shell, lines = guest.sysroot.shell, command.strip("\n").split("\n")
    script = lines if len(lines) == 1 else [_LINE_BY_LINE, shell, *lines]
    finished = guest.run([shell, "-e", "-o", "pipefail", "-c", *script], PROJECT, seconds)
    log = _log(finished)
    if finished.status == 0:
        return RunResult(log, [], exit_status=0)
    causes = [*_abnormal_exit(finished, "the command", seconds), *diagnose(log, wheel.binaries, guest)]
    remedy = _hint(log)
    if finished.status == _COMMAND_NOT_FOUND and not causes:
        remedy = "the sysroot has only Python and a shell's small programs; --test-requires adds packages"
    status = f" with status {finished.status}" if finished.status and not finished.signal else ""
    failed = error(Code.TEST_FAILED, f"the command failed{status} on {where}", details=_lines(log), remedy=remedy)
    return RunResult(log, [failed, *causes], exit_status=finished.status)


def choose_imports(modules: Modules, main: str, options: Options) -> tuple[Modules, list[Finding]]:
    """Leave out what --skip-import names. Beside a command, only `main`, the extensions and their packages are left."""
    names = sorted({*modules.outermost, *modules.extensions})
    skipped: dict[str, None] = {}
    findings = []
    for pattern in options.skip_import:
        matched = [name for name in names if any(matches(part, [pattern]) for part in (name, *parents(name)))]
        skipped |= dict.fromkeys(matched)
        findings += [] if matched else [unmatched_pattern("skip_import", pattern, names)]
    if skipped:
        message = f"--skip-import leaves {abbreviate(list(skipped))} untested"
        findings.append(note(Code.IMPORT_SKIPPED, message, details=tuple(skipped)))
    extensions = {name: place for name, place in modules.extensions.items() if name not in skipped}
    outermost = [name for name in modules.outermost if name not in skipped]
    if options.test_command is not None:
        packages = {parent for name in extensions for parent in parents(name)}
        outermost = [name for name in outermost if name in packages or name.lower() == main]
    return modules._replace(outermost=outermost, extensions=extensions), findings


def import_modules(
    modules: Modules, wheel: Wheel, guest: Guest, seconds: int, where: str, runtime: Runtime
) -> RunResult:
    """Import each module in a process of its own, so that none relies on a library that another has loaded."""
    advance = runtime.progress(wheel.path, "testing", len({*modules.outermost, *modules.extensions}))

    def import_all(names: Sequence[str]) -> dict[str, ProcessResult]:
        return dict(zip(names, runtime.workers.map(import_one, names), strict=True))

    def import_one(name: str) -> ProcessResult:
        files = [guest.environment.path_of(modules.extensions[name])] if name in modules.extensions else []
        status, output = guest.run([guest.environment.python, "-c", IMPORT, name, *files], "/tmp", seconds)
        advance(1)
        if status == 0 and IMPORTED not in output:
            return ProcessResult(1, f"{output}{name} ends the process while it is imported\n")
        return ProcessResult(status, output.replace(IMPORTED, ""))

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
        remedy = remedy or (f"if users can do without it, add --skip-import {name}" if place else None)
        findings.append(error(Code.IMPORT_FAILED, message, file=file, details=details, remedy=remedy))
        findings += _abnormal_exit(finished, f"the import of {name}", seconds)
    findings += diagnose("\n".join(finished.output for finished in failed.values()), wheel.binaries, guest)
    log = "".join(dict.fromkeys(map(_log, runs.values())))
    return RunResult(log, findings, imported=tuple(sorted(runs.keys() - failed.keys())))


def undeclared_dependencies(packages: Sequence[str], wheel: Wheel, guest: Guest, seconds: int) -> list[Finding]:
    """Import these packages again, without what only the test requires. pytest alone brings `packaging` and more."""
    if not (packages and (entries := only_for_the_test(wheel, guest))):
        return []
    with set_aside(entries, guest):
        runs = {name: guest.run([guest.environment.python, "-c", IMPORT, name], "/tmp", seconds) for name in packages}
    return [
        error(
            Code.IMPORT_FAILED,
            f"{name} can be imported only with the test's requirements, which its users do not get",
            details=_lines(_log(finished))[-_IMPORT_LINES:],
            remedy=f"add what it imports to the project's dependencies; if it is optional, add --skip-import {name}",
        )
        for name, finished in runs.items()
        if finished.status != 0 and "No module named" in finished.output
    ]


def _hint(output: str) -> str | None:
    return next((hint for symptom, hint in _HINTS.items() if symptom in output), None)


def _abnormal_exit(finished: ProcessResult, subject: str, seconds: int) -> list[Finding]:
    """Report a timeout or a fatal signal."""
    if finished.status is None:
        return [error(Code.TEST_TIMEOUT, f"{subject} was stopped after {seconds} s", remedy=_TIMEOUT_REMEDY)]
    if (number := finished.signal) is None:
        return []
    remedy = None
    if number is signal.SIGILL:
        remedy = "this processor lacks an instruction: build without -march=native, or choose the code at run time"
    if number is signal.SIGPIPE:
        remedy = "every command of a pipe must succeed, so its reader must read to the end, as head and grep -q do not"
    return [error(Code.TEST_CRASHED, f"{subject} died of {number.name} ({signal.strsignal(number)})", remedy=remedy)]


def _log(finished: ProcessResult) -> str:
    # Under its usual heading, the test's traceback reads as a crash of wheelfix, to people and to CI's log scanners.
    return finished.output.replace("Traceback (most recent call last):", "In the test (most recent call last):")


def _lines(log: str) -> tuple[str, ...]:
    return tuple(log.expandtabs().rstrip().splitlines())
