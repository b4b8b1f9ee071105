"""The steps of one wheel's test: choose a system, start it, install, run, and report."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from wheelfix._commands.test.entry import Chroot, choose_entry
from wheelfix._commands.test.machine import Machine, choose_processor, start_machine
from wheelfix._commands.test.runs import import_modules, run_test_command
from wheelfix._commands.test.system import claimed_abis, claimed_tags, oldest_root, own_root, python_name
from wheelfix._loader.host import Host
from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError, RefusedError, doing, refuse_on_errors
from wheelfix._model.findings import Finding, error, has_errors, note, warning
from wheelfix._model.options import Options
from wheelfix._model.results import TestResult
from wheelfix._platforms.libc import MUSL
from wheelfix._platforms.tags import Tag
from wheelfix._roots.modules import modules_of, path_entries
from wheelfix._roots.store import RootStore
from wheelfix._roots.virtualenv import Destination, install_with_requirements
from wheelfix._runtime.runtime import Runtime
from wheelfix._wheel.installable import installer_faults
from wheelfix._wheel.requirements import Markers
from wheelfix._wheel.wheel import Wheel

#: Prints Python's release and glibc's. musl has no such setting.
_PROBE = """
import os, sys
try:
    libc = os.confstr("CS_GNU_LIBC_VERSION").split(".")[1]
except (OSError, ValueError, AttributeError):
    libc = 0
print("\\n%d.%d.%d" % sys.version_info[:3], libc)
"""
_PROBE_SECONDS = 120


def test_wheel(
    wheel: Wheel,
    file: Path,
    siblings: Sequence[Path],
    sysroot: Host | None,
    options: Options,
    store: RootStore,
    runtime: Runtime,
) -> TestResult:
    """Test `wheel`, which installers find at `file`. Its requirements are taken from `siblings` before an index."""
    tags, abis = claimed_tags(wheel.name, os.uname().machine), claimed_abis(wheel.name, wheel.metadata)
    # The installer used here takes more than pip and uv do.
    refuse_on_errors(list(installer_faults(wheel)))
    modules = modules_of(wheel.members, wheel.binaries, path_entries(wheel))
    command, seconds = options.test_command, options.test_timeout
    if command is None and not modules.top_level:
        message = f"the test could not run: {wheel.name} has no module to import"
        raise RefusedError(error(Code.TEST_IMPOSSIBLE, message, remedy="say what to run with --test-command"))
    with doing("find", "the current folder"):
        project = None if command is None else Path.cwd()

    entry = choose_entry(runtime.environ, runtime.workers.check)
    if isinstance(entry, Chroot) and project == Path("/"):
        message = "the test could not run: a chroot takes a copy of the current folder, which is the whole machine"
        raise MachineError(error(Code.TEST_IMPOSSIBLE, message, remedy="run wheelfix in the project's folder"))
    root = own_root(sysroot, tags, abis, store) if sysroot else oldest_root(tags, abis, store)
    processor = choose_processor(root.arch, options.cpu, root.conda_glibc, runtime.environ)
    runtime.progress(wheel.path, "testing", 1)
    with start_machine(root, processor, entry, project, runtime) as machine:
        python, system = _ask_versions(machine, sysroot, store)
        claim = _claim_met(tags, system, wheel)
        _install(wheel, file, siblings, options.test_requires, machine, system, python, runtime)
        machine.seed_setuptools()
        machine.environment.prefer_installed(modules.top_level)
        machine.allow_writing()
        libc = root.libc.release(system.minor)
        where = f"{libc}, Python {python} and {processor.name}"
        if command is None:
            trial = import_modules(modules, wheel, machine, seconds, where, runtime)
        else:
            trial = run_test_command(command, wheel, machine, seconds, where)
    return TestResult(
        input=Path(wheel.path),
        status="failed" if has_errors(trial.findings) else "passed",
        tag=str(claim) if claim else None,
        libc=libc,
        python=python,
        cpu=processor.name,
        command=command,
        exit_status=trial.exit_status,
        imported=trial.imported,
        log=trial.log,
        findings=(*trial.findings, *processor.findings, *_reservations(wheel, machine, claim, system, abis[0])),
    )


def _ask_versions(machine: Machine, sysroot: Host | None, store: RootStore) -> tuple[str, Tag]:
    """Start the root's Python. Returns its release, and the newest tag that the root takes."""
    root = machine.root
    finished = machine.run([machine.environment.python, "-c", _PROBE], "/tmp", _PROBE_SECONDS)
    if finished.status != 0:
        remedy = f"TMPDIR must allow programs to run; if the cache is damaged, remove {store.folder}"
        raise MachineError(
            error(
                Code.TEST_IMPOSSIBLE,
                f"the test could not run: {root.python} does not start in the root, under {machine.entry.name}",
                details=tuple(finished.output.splitlines()[-5:]),
                remedy="give --sysroot a whole root file system" if sysroot else remedy,
            )
        )
    python, glibc = finished.output.split()[-2:]
    minor = (sysroot.musl_minor(root.arch) or 1) if sysroot and root.libc is MUSL else int(glibc)
    return python, Tag(root.libc, minor, root.arch)


def _claim_met(tags: Sequence[Tag], system: Tag, wheel: Wheel) -> Tag | None:
    """The oldest of the wheel's tags that the system takes. Refuses where an installer there would."""
    met = (t for t in tags if t.arch == system.arch and t.libc in (None, system.libc) and t.minor <= system.minor)
    if (claim := next(met, None)) or not tags:
        return claim
    message = f"the test could not run: the root takes tags up to {system}, so it would not install {wheel.name}"
    raise MachineError(error(Code.TEST_IMPOSSIBLE, message, remedy="give a newer root to --sysroot, or lower the tag"))


def _install(
    wheel: Wheel,
    file: Path,
    siblings: Sequence[Path],
    requires: Sequence[str],
    machine: Machine,
    system: Tag,
    python: str,
    runtime: Runtime,
) -> None:
    # Starting pip would take longer than all the rest of a small wheel's test.
    if not requires and not Markers(wheel.name, wheel.metadata, system.arch).requirements(wheel.metadata, extras=()):
        machine.environment.install(file, runtime.workers.check)
        return
    destination = Destination(system, machine.root.abi, python)
    install_with_requirements(file, requires, machine.environment, destination, runtime, siblings)


def _reservations(wheel: Wheel, machine: Machine, claim: Tag | None, system: Tag, oldest_abi: str) -> Iterator[Finding]:
    """Where the test falls short of what the wheel claims."""
    root = machine.root
    if claim and claim.libc and claim.minor < system.minor:
        message = f"the tag claims {root.libc.release(claim.minor)}, and the root has {root.libc.release(system.minor)}"
        yield note(Code.NEWER_THAN_CLAIMED, f"{message}, the oldest to be had" if root.conda_glibc else message)
    if root.abi != oldest_abi:
        message = f"the wheel claims {python_name(oldest_abi)}, and the root has {python_name(root.abi)}"
        yield note(Code.NEWER_THAN_CLAIMED, message, remedy="set requires-python to the oldest Python that it supports")
    if not any(elf.is_program for elf in wheel.binaries.values()):
        return
    if machine.processor.qemu:
        yield warning(Code.PROGRAMS_UNTESTED, "qemu runs only Python, and none of the wheel's own programs")
    if isinstance(machine.entry, Chroot):
        message = "a chroot has no /proc, without which the wheel's programs cannot find libraries by $ORIGIN"
        yield warning(Code.PROGRAMS_UNTESTED, message, remedy="test them where bubblewrap works")
