"""The steps of one wheel's test: choose a sysroot, start it, install, run, and report."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from wheelfix._commands.test.claims import claimed_abis, claimed_tags
from wheelfix._commands.test.guest import Guest, start_guest
from wheelfix._commands.test.isolation import PROJECT, Chroot, choose_isolation
from wheelfix._commands.test.lending import lend
from wheelfix._commands.test.processor import choose_processor
from wheelfix._commands.test.runs import (
    RunResult,
    choose_imports,
    import_modules,
    run_test_command,
    undeclared_dependencies,
)
from wheelfix._commands.test.standins import StandIns
from wheelfix._commands.test.sysroot import given_sysroot, oldest_sysroot, python_name
from wheelfix._loader.host import Host
from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError, RefusedError, doing, refuse_on_errors
from wheelfix._model.findings import Finding, error, has_errors, note, warning
from wheelfix._model.options import Options
from wheelfix._model.results import TestResult
from wheelfix._platforms.libc import MUSL
from wheelfix._platforms.tags import Tag
from wheelfix._roots.modules import Modules, main_module, modules_of, path_entries, promised_modules
from wheelfix._roots.store import SysrootStore
from wheelfix._roots.virtualenv import InstallTarget, install_with_requirements
from wheelfix._runtime.runtime import Runtime
from wheelfix._wheel.installable import installer_errors
from wheelfix._wheel.requirements import Markers
from wheelfix._wheel.wheel import Wheel

#: Prints Python's version and glibc's minor version, or 0 on musl, which has no such confstr.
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
    given: Host | None,
    options: Options,
    store: SysrootStore,
    runtime: Runtime,
) -> TestResult:
    """Test `wheel`, which installers find at `file`, in the sysroot `given` or else in the oldest that it claims.

    Its requirements are taken from `siblings` before an index.
    """
    tags, abis = claimed_tags(wheel.name, os.uname().machine), claimed_abis(wheel.name, wheel.metadata)
    # The `installer` package accepts some wheels that pip and uv reject.
    refuse_on_errors(list(installer_errors(wheel)))
    modules = modules_of(wheel.members, wheel.binaries, path_entries(wheel))
    modules, skips = choose_imports(modules, main_module(wheel), options)
    command = options.test_command
    if command is None and not (modules.outermost or modules.extensions):
        message = f"the test could not run: {wheel.name} has no module to import"
        raise RefusedError(error(Code.TEST_IMPOSSIBLE, message, remedy="say what to run with --test-command"))
    with doing("find", "the current folder"):
        project = None if command is None else Path.cwd()
    if project:
        modules = modules._replace(top_level=[*modules.top_level, *promised_modules(wheel, project)])

    isolation = choose_isolation(runtime.environ, runtime.workers.check)
    if isinstance(isolation, Chroot) and project == Path("/"):
        message = "the test could not run: a chroot takes a copy of the current folder, which is the whole machine"
        raise MachineError(error(Code.TEST_IMPOSSIBLE, message, remedy="run wheelfix in the project's folder"))
    sysroot = given_sysroot(given, tags, abis, store) if given else oldest_sysroot(tags, abis, store)
    processor = choose_processor(sysroot.arch, options.cpu, sysroot.conda_glibc, runtime.environ)
    loan = lend(options.lend, sysroot, runtime.environ)
    runtime.progress(wheel.path, "testing", 1)
    with start_guest(loan.sysroot, processor, isolation, project, loan.devices, runtime) as guest:
        python, system = _probe_versions(guest, given)
        claim = _oldest_accepted_tag(tags, system, wheel)
        _install(wheel, file, siblings, options.test_requires, guest, system, python, runtime)
        guest.seed_setuptools()
        libc = sysroot.libc.release(system.minor)
        where = f"{libc}, Python {python} and {processor.name}"
        run = _run(wheel, modules, guest, where, options, runtime)
    limitations = _limitations(wheel, guest, claim, system, abis[0])
    return TestResult(
        input=Path(wheel.path),
        status="failed" if has_errors(run.findings) else "passed",
        tag=str(claim) if claim else None,
        libc=libc,
        python=python,
        cpu=processor.name,
        command=command,
        exit_status=run.exit_status,
        imported=run.imported,
        log=run.log,
        findings=(*run.findings, *skips, *loan.findings, *processor.findings, *limitations, *store.findings),
    )


def _run(wheel: Wheel, modules: Modules, guest: Guest, where: str, options: Options, runtime: Runtime) -> RunResult:
    """Import the modules, with nothing of the project in sight, and then run the command if there is one."""
    stand_ins = StandIns(guest)
    guest.allow_writing()
    run = import_modules(modules, wheel, guest, options.test_timeout, where, runtime)
    if options.test_command is not None:
        packages = [name for name in modules.outermost if name in run.imported]
        undeclared = undeclared_dependencies(packages, wheel, guest, options.test_timeout)
        code = [place for place in wheel.members if place.in_bin or place.name.endswith((".py", ".so"))]
        guest.environment.prefer_installed(modules.top_level, code, PROJECT)
        guest.allow_writing()
        ran = run_test_command(options.test_command, wheel, guest, options.test_timeout, where)
        findings = dict.fromkeys([*run.findings, *undeclared, *ran.findings])
        run = ran._replace(findings=list(findings), imported=run.imported)
    if calls := stand_ins.calls():
        # A stand-in aborts the process, which is no crash of the wheel's.
        run = run._replace(findings=[*(f for f in run.findings if f.code != Code.TEST_CRASHED), *calls])
    return run._replace(findings=[*run.findings, *stand_ins.notes()])


def _probe_versions(guest: Guest, given: Host | None) -> tuple[str, Tag]:
    """Start the sysroot's Python. Return its version, and the newest platform tag that the sysroot accepts."""
    sysroot = guest.sysroot
    finished = guest.run([guest.environment.python, "-c", _PROBE], "/tmp", _PROBE_SECONDS)
    if finished.status != 0:
        remedy = "TMPDIR must allow programs to run"
        raise MachineError(
            error(
                Code.TEST_IMPOSSIBLE,
                f"the test could not run: {sysroot.python} does not start in the sysroot, under {guest.isolation.name}",
                details=tuple(finished.output.splitlines()[-5:]),
                remedy="give --sysroot a whole root file system" if given else remedy,
            )
        )
    python, glibc = finished.output.split()[-2:]
    minor = (given.musl_minor(sysroot.arch) or 1) if given and sysroot.libc is MUSL else int(glibc)
    return python, Tag(sysroot.libc, minor, sysroot.arch)


def _oldest_accepted_tag(tags: Sequence[Tag], system: Tag, wheel: Wheel) -> Tag | None:
    """Return the oldest of the wheel's tags that the system accepts. Fail if pip would reject the wheel there."""
    met = (t for t in tags if t.arch == system.arch and t.libc in (None, system.libc) and t.minor <= system.minor)
    if (claim := next(met, None)) or not tags:
        return claim
    message = f"the test could not run: the sysroot takes tags up to {system}, so it would not install {wheel.name}"
    raise MachineError(error(Code.TEST_IMPOSSIBLE, message, remedy="pass a newer one with --sysroot, or lower the tag"))


def _install(
    wheel: Wheel,
    file: Path,
    siblings: Sequence[Path],
    requires: Sequence[str],
    guest: Guest,
    system: Tag,
    python: str,
    runtime: Runtime,
) -> None:
    # Starting pip would take longer than all the rest of a small wheel's test.
    if not requires and not Markers(wheel.name, wheel.metadata, system.arch).requirements(wheel.metadata, extras=()):
        guest.environment.install(file, runtime.workers.check)
        return
    destination = InstallTarget(system, guest.sysroot.abi, python)
    install_with_requirements(file, requires, guest.environment, destination, runtime, siblings)


def _limitations(wheel: Wheel, guest: Guest, claim: Tag | None, system: Tag, oldest_abi: str) -> Iterator[Finding]:
    """Report each way in which the test covers less than the wheel claims."""
    sysroot = guest.sysroot
    if claim and claim.libc and claim.minor < system.minor:
        claimed, tested = sysroot.libc.release(claim.minor), sysroot.libc.release(system.minor)
        message = f"the tag claims {claimed}, and the sysroot has {tested}"
        yield note(Code.NEWER_THAN_CLAIMED, f"{message}, the nearest available" if sysroot.conda_glibc else message)
    if sysroot.abi != oldest_abi:
        message = f"the wheel claims {python_name(oldest_abi)}, and the sysroot has {python_name(sysroot.abi)}"
        yield note(Code.NEWER_THAN_CLAIMED, message, remedy="set requires-python to the oldest Python that it supports")
    if not any(elf.is_program for elf in wheel.binaries.values()):
        return
    if guest.processor.qemu:
        yield warning(Code.PROGRAMS_UNTESTED, "qemu runs only Python, and none of the wheel's own programs")
    if isinstance(guest.isolation, Chroot):
        message = "a chroot has no /proc, without which the wheel's programs cannot find libraries by $ORIGIN"
        yield warning(Code.PROGRAMS_UNTESTED, message, remedy="test them where bubblewrap works")
