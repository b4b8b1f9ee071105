"""A sysroot that is ready to run programs, on this machine's processor or under qemu."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from wheelfix._commands.test.entry import PROJECT, Entry, install_command
from wheelfix._commands.test.system import MountedHost, Root, python_name
from wheelfix._elf.arch import ARCHES
from wheelfix._elf.facts import read_elf
from wheelfix._elf.image import ElfError
from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError, RefusedError
from wheelfix._model.findings import Finding, error, warning
from wheelfix._roots.processes import Finished, clear_stage, run_limited
from wheelfix._roots.virtualenv import VirtualEnvironment
from wheelfix._runtime.paths import exists, if_present, real_path
from wheelfix._runtime.process import which
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.scratch import writing

#: Where a root shows the emulator.
QEMU = "/qemu"
#: qemu's model for each level. The baseline has SSE3 as well, which conda-forge's builds use.
#: Haswell goes without the features that qemu does not emulate and would warn of.
_X86_MODELS = {
    "x86-64": "qemu64",
    "x86-64-v2": "Nehalem",
    "x86-64-v3": "Haswell-noTSX,-pcid,-x2apic,-tsc-deadline,-invpcid",
}
_BASELINES = {"aarch64": ("armv8.0-a", "cortex-a53"), "ppc64le": ("POWER8", "power8")}
#: conda-forge takes these from rebuilds of RHEL 9 and 10, whose glibc does not start on an older processor.
_GLIBC_NEEDS = {34: "x86-64-v2", 39: "x86-64-v3"}
_ALSO_RUNS = {"x86_64": "i686"}


class Processor(NamedTuple):
    name: str
    #: The emulator on this machine, and the start of a command that runs a program under it in the root.
    qemu: Path | None = None
    command: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()


def choose_processor(arch: str, level: str | None, conda_glibc: int | None, environ: Mapping[str, str]) -> Processor:
    """`level` is the value of --cpu. `conda_glibc` is the Y of glibc 2.Y, where the root is conda-forge's."""
    machine = os.uname().machine
    if level is None and arch in (machine, _ALSO_RUNS.get(machine)):
        return Processor(f"this machine's {machine}")
    if level is None:
        return Processor(f"{arch} under qemu", _find_qemu(arch, environ), (QEMU,))
    findings: tuple[Finding, ...] = ()
    if arch == "x86_64":
        name, findings = _x86_level("x86-64" if level == "baseline" else level, conda_glibc)
        model = _X86_MODELS[name]
    elif level == "baseline" and arch in _BASELINES:
        name, model = _BASELINES[arch]
    else:
        message = f"the test could not run: wheelfix knows no {level} processor for a wheel for {arch}"
        raise RefusedError(error(Code.TEST_IMPOSSIBLE, message, remedy="test this wheel without --cpu"))
    return Processor(f"{name} under qemu", _find_qemu(arch, environ), (QEMU, "-cpu", model), findings)


def _x86_level(wanted: str, conda_glibc: int | None) -> tuple[str, tuple[Finding, ...]]:
    levels = list(_X86_MODELS)
    needed = _GLIBC_NEEDS.get(conda_glibc or 0, levels[0])
    if levels.index(needed) <= levels.index(wanted):
        return wanted, ()
    reason = f"conda-forge's glibc 2.{conda_glibc} does not start on {wanted}"
    remedy = "lower the tag with `wheelfix repair --retarget`, or give Debian's root to `wheelfix test --sysroot`"
    # x86-64-v2 still lacks AVX, which is what nearly every such test is looking for.
    if needed == "x86-64-v2":
        return needed, (warning(Code.NEWER_PROCESSOR, f"{reason}, so the test ran on {needed}", remedy=remedy),)
    raise MachineError(error(Code.TEST_IMPOSSIBLE, f"the test could not run: {reason}", remedy=remedy))


def _find_qemu(arch: str, environ: Mapping[str, str]) -> Path:
    """It must be static, since it runs inside the root."""
    name = ARCHES[arch].qemu
    for path in filter(None, (which(f"{name}-static", environ), which(name, environ))):
        with if_present("read", path, skip_forbidden=True), suppress(ElfError):
            if (elf := read_elf(path)) and not elf.interpreter:
                return Path(real_path(path))
    message = f"the test could not run: it needs a static {name}, and PATH has none"
    raise MachineError(
        error(Code.TOOL_MISSING, message, remedy=f"run `{install_command('qemu-user-static', environ)}`")
    )


_VENV = "/venv"


class Machine:
    """Stands for a user's machine. `stage` is the folder that a program inside sees as /."""

    def __init__(self, root: Root, processor: Processor, entry: Entry, stage: Path, runtime: Runtime) -> None:
        self.root, self.processor, self.entry, self.stage, self._runtime = root, processor, entry, stage, runtime
        self.environment = VirtualEnvironment(stage / _VENV.lstrip("/"), _VENV, python_name(root.abi))
        self.files = MountedHost(stage, root.mounts)

    def run(self, words: Sequence[str], folder: str, seconds: int) -> Finished:
        """Run a program inside, with none of this machine's variables."""
        environ = {
            "PATH": ":".join([f"{_VENV}/bin", *self.root.programs]),
            "HOME": "/tmp",
            "VIRTUAL_ENV": _VENV,
            # After a crash or a timeout, the output still shows how far the test came.
            "PYTHONFAULTHANDLER": "1",
            "PYTHONUNBUFFERED": "1",
            # pytest keeps its cache there, and not in the project, where it would warn that it cannot write.
            "TOX_ENV_DIR": "/tmp",
        }
        return run_limited(self.entry.command(self.stage, folder, words), environ, seconds, self._runtime.workers.check)

    def seed_setuptools(self) -> None:
        """Add the setuptools that `python -m venv` would. It did until 3.12, and packages count on that."""
        site, name = self.environment.site_packages, python_name(self.root.abi)
        if int(name.removeprefix("python3.").removesuffix("t")) >= 12 or exists(site / "setuptools"):
            return
        prefix = os.path.dirname(os.path.dirname(self.files.resolve(self.root.python) or ""))
        # Debian and Fedora keep it apart from Python.
        folders = (f"{prefix}/lib*/{name}/ensurepip/_bundled", "/usr/share/python-wheels")
        wheels = (self.files.real(path) for folder in folders for path in self.files.glob(f"{folder}/setuptools-*.whl"))
        if wheel := next(wheels, None):
            self.environment.install(Path(wheel), self._runtime.workers.check)

    def allow_writing(self) -> None:
        """Let the test write to /tmp and to the environment as it is now."""
        for folder in (self.stage / "tmp", self.environment.folder):
            self.entry.allow_writing(folder)


@contextmanager
def start_machine(
    root: Root, processor: Processor, entry: Entry, project: Path | None, runtime: Runtime
) -> Iterator[Machine]:
    """Set a machine up, showing `project` at /project. When the block ends, its processes and files are gone."""
    stage = Path(runtime.scratch.path())
    extras = {path: source for path, source in ((PROJECT, project), (QEMU, processor.qemu)) if source}
    try:
        with writing(os.fspath(stage)):
            (stage / "tmp").mkdir(parents=True)
            (stage / "tmp").chmod(0o1777)
            entry.show(stage, root.mounts | extras)
        machine = Machine(root, processor, entry, stage, runtime)
        machine.environment.create(root.python, processor.command, root.shell)
        machine.allow_writing()
        yield machine
    finally:
        try:
            clear_stage(stage)
        except BaseException:
            # A signal came meanwhile. Further ones are ignored, so this time it finishes.
            clear_stage(stage)
            raise
