"""Run the user's test command or import every module, and explain a failure."""

import os
import signal
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from wheelfix._commands.doctor.alternatives import Alternatives
from wheelfix._commands.doctor.symptoms import Binder, missing_libraries
from wheelfix._commands.test.entry import PROJECT
from wheelfix._commands.test.machine import Machine
from wheelfix._loader.definitions import Definitions
from wheelfix._loader.process import Process, lookup_scope
from wheelfix._loader.search import Search
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error
from wheelfix._model.options import Options
from wheelfix._roots.modules import IMPORT, IMPORTED, Modules, parents
from wheelfix._roots.processes import Finished
from wheelfix._runtime.runtime import Runtime
from wheelfix._wheel.places import Place
from wheelfix._wheel.wheel import Wheel

#: What glibc's and musl's loaders say when they fail.
_LOAD_ERRORS = (
    "cannot open shared object file",
    "' not found (required by",
    "undefined symbol",
    "not defined in file",
    "Error loading shared library",
    "Error relocating",
)
#: doctor's own advice is for a user, who has to change the machine. A maintainer has to change the wheel.
_REMEDIES: dict[str, str] = {
    Code.MISSING_LIBRARY: "repair the wheel so that it ships the library; if a distribution has it, require that one",
    Code.MISSING_VERSION: "the wheel's tag is false: repair it, with --retarget to keep the tag",
    Code.UNDEFINED_SYMBOL: "link the library that defines them, or build against the oldest one that the wheel claims",
}


def diagnose(output: str, binaries: Iterable[Place], machine: Machine) -> list[Finding]:
    """Explain the load errors in a test's output by the faults of these files of the wheel."""
    errors = "\n".join(line for line in output.splitlines() if any(phrase in line for phrase in _LOAD_ERRORS))
    if not errors:
        return []
    definitions = Definitions(machine.root.libc)
    found: dict[tuple[object, ...], Finding] = {}
    for place in binaries:
        path = machine.environment.path_of(place)
        for fault in _faults(path, definitions, machine):
            # A file that the test never loaded may have faults too, which explain nothing.
            if any(name and name in errors for name in (fault.version, *fault.symbols, _missing_name(fault))):
                found.setdefault((fault.code, fault.library, fault.version, fault.symbols), _advised(fault, machine))
    return list(found.values())


def _missing_name(fault: Finding) -> str | None:
    return fault.library if fault.code in (Code.MISSING_LIBRARY, Code.UNUSABLE_LIBRARY) else None


def _advised(fault: Finding, machine: Machine) -> Finding:
    root = machine.root
    if fault.code == Code.MISSING_LIBRARY and root.libc.first_allowing(root.arch, fault.library or "") is not None:
        remedy = "a tag may allow it, but this root lacks it: give one that has it to `wheelfix test --sysroot`"
        return replace(fault, remedy=remedy)
    return replace(fault, remedy=_REMEDIES.get(fault.code, fault.remedy))


def _faults(path: str, definitions: Definitions, machine: Machine) -> Iterator[Finding]:
    """Resolve a program as the loader would start it, or a library as it would open it in the root's Python."""
    root, host = machine.root, machine.files
    python, binary = host.binary(root.python), host.binary(path)
    if python is None or binary is None:
        return
    first = binary if binary.is_program else python
    process = Process(Search(host, root.arch, root.libc, Options(), {}, lenient=False), first)
    file = program = process.start(host.resolve(path if binary.is_program else root.python) or path, first, "")
    resident = set() if binary.is_program else set(process.files)
    if not binary.is_program:
        file = process.open(path, host.real(path) or path, binary, os.path.dirname(path), program)
    alternatives = Alternatives(process, program, {}, ())
    yield from missing_libraries(process, file, alternatives)
    binder = Binder(process, process.files, alternatives, definitions)
    for member in lookup_scope(file):
        if member not in resident:
            yield from binder.faults(member)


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
    failed = error(Code.TEST_FAILED, f"the command failed{status} on {where}", details=_lines(log), remedy=remedy)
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
        findings.append(error(Code.IMPORT_FAILED, message, file=file, details=details, remedy=remedy))
        findings += _ending(finished, f"the import of {name}", seconds)
    findings += diagnose("\n".join(finished.output for finished in failed.values()), wheel.binaries, machine)
    log = "".join(dict.fromkeys(map(_log, runs.values())))
    return Trial(log, findings, imported=tuple(sorted(runs.keys() - failed.keys())))


def _hint(output: str) -> str | None:
    return next((hint for symptom, hint in _HINTS.items() if symptom in output), None)


def _ending(finished: Finished, subject: str, seconds: int) -> list[Finding]:
    """Why a process ended, where that was not its own choice."""
    if finished.status is None:
        return [error(Code.TEST_TIMEOUT, f"{subject} was stopped after {seconds} s", remedy=_MORE_TIME)]
    if (number := finished.signal) is None:
        return []
    remedy = None
    if number is signal.SIGILL:
        remedy = "this processor lacks an instruction: build without -march=native, or choose the code at run time"
    return [error(Code.TEST_CRASHED, f"{subject} died of {number.name} ({signal.strsignal(number)})", remedy=remedy)]


def _log(finished: Finished) -> str:
    # Under its usual heading, the test's traceback reads as a crash of wheelfix, to people and to CI's log scanners.
    return finished.output.replace("Traceback (most recent call last):", "In the test (most recent call last):")


def _lines(log: str) -> tuple[str, ...]:
    return tuple(log.expandtabs().rstrip().splitlines())
