"""Install the input wheel, run its test command under the tracer, and read the tracer's log."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError, RefusedError, doing
from wheelfix._model.findings import error
from wheelfix._model.options import Options, StrPath
from wheelfix._platforms.tags import Tag
from wheelfix._provenance.environment import interpreter
from wheelfix._roots.modules import modules_of
from wheelfix._roots.processes import run_with_timeout
from wheelfix._roots.virtualenv import InstallTarget, VirtualEnvironment, install_with_requirements, link_as
from wheelfix._runtime.paths import file_status
from wheelfix._runtime.process import execute
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.scratch import writing
from wheelfix._stages.resolve.target import Target
from wheelfix._stages.rewrite.compiler import CompileError, Compiler
from wheelfix._wheel.places import Place
from wheelfix._wheel.requirements import Markers
from wheelfix._wheel.wheel import Wheel

_TRACER = "libwheelfix-trace.so"
_FLAGS = ["-shared", "-fPIC", "-O2", "-foptimize-sibling-calls", "-U_FORTIFY_SOURCE"]
#: Prints the base interpreter for a virtual environment, its version, its ABI tag and glibc's minor version.
_PROBE = """
import os, sys
try:
    libc = os.confstr("CS_GNU_LIBC_VERSION").split(".")[1]
except (OSError, ValueError, AttributeError):
    libc = 2
abi = "cp%d%d" % sys.version_info[:2] + sys.abiflags
print("", os.path.realpath(sys._base_executable), "%d.%d.%d" % sys.version_info[:3], abi, libc, sep="\\0")
"""
_OUTPUT_LINES = 8


class Call(NamedTuple):
    """One call of a function that takes a path."""

    #: The calling binary: its `Place` if it is a member of the wheel, or else its real path.
    caller: Place | str
    #: "read", "load", or "write" where the file has changed since the run began.
    action: str
    #: An absolute path outside the installed wheel, or the name of a library.
    path: str


def observe(wheel: Wheel, target: Target, options: Options, compiler: Compiler, runtime: Runtime) -> list[Call]:
    """Run the test command, and return each distinct call. The wheel is refused if the command fails."""
    if target.arch != os.uname().machine:
        raise _cannot_trace(f"{wheel.name} is for {target.arch}, and this machine is not", "use --include-data")
    folder = Path(os.path.realpath(runtime.scratch.path()))
    if set(os.fspath(folder)) & set(": "):
        raise _cannot_trace(f"LD_PRELOAD cannot name a file in {folder}", "choose a TMPDIR without a space or colon")
    environment = _install(wheel, target, folder / "venv", options, runtime)
    try:
        source = os.path.join(os.path.dirname(__file__), "tracer.c")
        tracer, _ = compiler.compile(target.arch, _TRACER, [*_FLAGS, source, "-ldl"])
    except CompileError as cause:
        raise _cannot_trace(str(cause), "install a C compiler, or name one in CC") from None
    with writing(os.fspath(folder)):
        os.replace(tracer, folder / _TRACER)
        (folder / "log").touch()
        started = (folder / "log").stat().st_mtime_ns

    runtime.progress(wheel.path, "tracing", 1)
    assert options.test_command is not None, "Options requires one with --trace"
    environ = _environment(runtime.environ, environment, folder / _TRACER, options)
    finished = run_with_timeout(
        ["/bin/sh", "-c", options.test_command], environ, options.test_timeout, runtime.workers.check
    )
    if finished.status != 0:
        how = f"exited with status {finished.status}" if finished.status else f"ran over {options.test_timeout} s"
        raise RefusedError(
            error(
                Code.TRACE_FAILED,
                f"the test command {how} on the unrepaired wheel, so the trace is incomplete",
                details=tuple(finished.output.splitlines()[-_OUTPUT_LINES:]),
                remedy="make it pass on this machine; --test-requires and --lib-dir give it packages and libraries",
            )
        )
    with doing("read", os.fspath(folder / "log")):
        fields = os.fsdecode((folder / "log").read_bytes()).split("\0")
    if len(fields) < 3:
        raise _cannot_trace("no program of the command loaded the tracer", "TMPDIR must allow programs to run")
    members = {os.path.realpath(environment.path_of(place)): place for place in wheel.binaries}
    records = sorted(set(zip(fields[::3], fields[1::3], fields[2::3], strict=False)))
    callers = {caller: os.path.realpath(caller) for caller in {record[0] for record in records}}
    calls = (
        Call(members.get(callers[caller], callers[caller]), _action(action, path, started), os.path.normpath(path))
        for caller, action, path in records
        if path.startswith("/") or (action == "load" and path and "/" not in path)
    )
    return [call for call in dict.fromkeys(calls) if not call.path.startswith(f"{folder}/")]


def _action(logged: str, path: str, started: int) -> str:
    """Count a call as a read if it changed nothing. SQLite, for one, opens for writing what it only reads."""
    status = file_status(path) if logged == "write" else None
    return "read" if status and status.st_mtime_ns < started else logged


def _cannot_trace(cause: str, remedy: str) -> MachineError:
    return MachineError(error(Code.TRACE_FAILED, f"--trace cannot run: {cause}", remedy=remedy))


def _install(wheel: Wheel, target: Target, folder: Path, options: Options, runtime: Runtime) -> VirtualEnvironment:
    python = interpreter(options.python, runtime.environ)
    outcome = execute([python, "-c", _PROBE], runtime.environ)
    if outcome.status or outcome.stdout.count("\0") < 4:
        raise _cannot_trace(f"{python} does not run as Python: {outcome.reason}", "name another with --python")
    base, version, abi, libc = outcome.stdout.strip().split("\0")[-4:]
    destination = InstallTarget(Tag(target.libc, int(libc), target.arch), abi, version)
    if not destination.takes(str(wheel.name)):
        raise _cannot_trace(f"Python {version} does not take {wheel.name}", "name one that does with --python")
    name = f"python{version.rpartition('.')[0]}{'t' if abi.endswith('t') else ''}"
    environment = VirtualEnvironment(folder, os.fspath(folder), name)
    environment.create(base)
    file = link_as(wheel.path, str(wheel.name), runtime)
    if options.test_requires or Markers(wheel.name, wheel.metadata, target.arch).requirements(
        wheel.metadata, extras=()
    ):
        install_with_requirements(file, options.test_requires, environment, destination, runtime)
    else:
        environment.install(file, runtime.workers.check)
    environment.prefer_installed(modules_of(wheel.members, wheel.binaries).top_level)
    return environment


def _environment(
    inherited: Mapping[str, str], environment: VirtualEnvironment, tracer: Path, options: Options
) -> dict[str, str]:
    """Return the test command's environment, in which the loader finds the same libraries as the repair."""
    environ = {name: value for name, value in inherited.items() if name != "PYTHONHOME"}
    libraries = [*map(os.path.abspath, options.lib_dir), inherited.get("AUDITWHEEL_LD_LIBRARY_PATH"), options.ldpaths]
    prepended: dict[str, Sequence[StrPath | None]] = {
        "PATH": [environment.folder / "bin"],
        "LD_PRELOAD": [tracer],
        "LD_LIBRARY_PATH": libraries,
    }
    for name, entries in prepended.items():
        usual = os.defpath if name == "PATH" else None
        if joined := ":".join(os.fspath(entry) for entry in (*entries, inherited.get(name, usual)) if entry):
            environ[name] = joined
    return environ | {"VIRTUAL_ENV": os.fspath(environment.folder)}
