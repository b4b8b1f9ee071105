"""Choose the processor to test on: this machine's own, or one that qemu emulates."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from wheelfix._commands.test.isolation import install_command
from wheelfix._elf.arch import ARCHES
from wheelfix._elf.facts import read_elf
from wheelfix._elf.image import ElfError
from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError, RefusedError
from wheelfix._model.findings import Finding, error, warning
from wheelfix._runtime.paths import if_present, real_path
from wheelfix._runtime.process import which

#: The emulator's path inside the sysroot.
QEMU = "/qemu"
#: qemu's model for each level. The baseline has SSE3 as well, which conda-forge's builds use.
#: Haswell's features that qemu does not emulate are turned off, since it would warn of them.
_X86_MODELS = {
    "x86-64": "qemu64",
    "x86-64-v2": "Nehalem",
    "x86-64-v3": "Haswell-noTSX,-pcid,-x2apic,-tsc-deadline,-invpcid",
}
_BASELINES = {"aarch64": ("armv8.0-a", "cortex-a53"), "ppc64le": ("POWER8", "power8")}
#: conda-forge takes glibc 2.34 and 2.39 from rebuilds of RHEL 9 and 10, which do not start below these levels.
_GLIBC_MINIMUM_LEVELS = {34: "x86-64-v2", 39: "x86-64-v3"}
_ALSO_RUNS = {"x86_64": "i686"}


class Processor(NamedTuple):
    name: str
    #: The emulator on this machine, and the start of a command that runs a program under it in the sysroot.
    qemu: Path | None = None
    command: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()


def choose_processor(arch: str, level: str | None, conda_glibc: int | None, environ: Mapping[str, str]) -> Processor:
    """Choose the processor for a wheel's architecture.

    `level` is the value of --cpu. `conda_glibc` is the Y of glibc 2.Y, where the sysroot is conda-forge's.
    """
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
    needed = _GLIBC_MINIMUM_LEVELS.get(conda_glibc or 0, levels[0])
    if levels.index(needed) <= levels.index(wanted):
        return wanted, ()
    reason = f"conda-forge's glibc 2.{conda_glibc} does not start on {wanted}"
    remedy = "lower the tag with `wheelfix repair --retarget`, or give Debian's sysroot to `wheelfix test --sysroot`"
    # x86-64-v2 still lacks AVX, which is what nearly every such test is looking for.
    if needed == "x86-64-v2":
        return needed, (warning(Code.NEWER_PROCESSOR, f"{reason}, so the test ran on {needed}", remedy=remedy),)
    raise MachineError(error(Code.TEST_IMPOSSIBLE, f"the test could not run: {reason}", remedy=remedy))


def _find_qemu(arch: str, environ: Mapping[str, str]) -> Path:
    """Find a statically linked qemu. A dynamic one would not find its libraries inside the sysroot."""
    name = ARCHES[arch].qemu
    for path in filter(None, (which(f"{name}-static", environ), which(name, environ))):
        with if_present("read", path, skip_forbidden=True), suppress(ElfError):
            if (elf := read_elf(path)) and not elf.interpreter:
                return Path(real_path(path))
    message = f"the test could not run: it needs a static {name}, and PATH has none"
    raise MachineError(
        error(Code.TOOL_MISSING, message, remedy=f"run `{install_command('qemu-user-static', environ)}`")
    )
