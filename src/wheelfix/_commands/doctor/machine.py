"""Find what this machine's processor, kernel or C library would refuse in the files of a process."""

import os
import shlex
from collections.abc import Iterator, Sequence

from wheelfix._elf.arch import ARCHES
from wheelfix._loader.process import Loaded, Process
from wheelfix._loader.rejections import Rejection, dlopen_rejections, file_rejections
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error
from wheelfix._platforms.libc import MUSL
from wheelfix._platforms.tables import glibc_minor

#: The flags in /proc/cpuinfo that each level adds, after the x86-64 psABI.
_ISA_LEVEL_FLAGS = {
    2: "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    3: "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    4: "avx512f avx512bw avx512cd avx512dq avx512vl",
}
_ALSO_RUNS = {"x86_64": "i686", "aarch64": "armv7l", "armv8l": "armv7l"}


def runs_here(arch: str) -> bool:
    """Tell whether this machine runs binaries of that architecture natively."""
    machine = os.uname().machine
    return arch in (machine, _ALSO_RUNS.get(machine))


def machine_faults(process: Process, file: Loaded) -> Iterator[Finding]:
    """Yield errors for a page alignment, layout or ISA level that this machine cannot load."""
    elf, path = file.elf, file.path
    evidence = {"file": path, "chain": file.chain}
    if elf.alignment < (page := os.sysconf("SC_PAGESIZE")):
        message = f"{path} is aligned for pages of {elf.alignment:,} bytes, and this kernel's have {page:,}"
        yield error(Code.PAGE_ALIGNMENT, message, remedy=f"link it with -Wl,-z,max-page-size={page}", **evidence)
    minor = _glibc_minor_of(process)
    is_musl = process.search.libc is MUSL and elf.arch in ARCHES
    release = process.search.host.musl_minor(elf.arch) if is_musl else minor
    for rejection in file_rejections(elf, process.search.libc):
        is_accepted = rejection.accepted_from is not None and (release is None or release >= rejection.accepted_from)
        if not (rejection.only_in_dlopen or is_accepted):
            yield _refusal(process, file, rejection)
    if elf.isa_level > 1 and minor and minor >= 33:
        flags = set(os.fsdecode(process.search.host.read("/proc/cpuinfo")).split())
        needed = [flag for level in range(2, elf.isa_level + 1) for flag in _ISA_LEVEL_FLAGS[level].split()]
        if flags and (lacking := [flag for flag in needed if flag not in flags]):
            message = f"{path} needs x86-64-v{elf.isa_level}, and this processor lacks {', '.join(lacking)}"
            yield error(Code.ISA_LEVEL, message, remedy="rebuild it with -march=x86-64", **evidence)


def dlopen_faults(process: Process, files: Sequence[Loaded], tunables: str) -> Iterator[Finding]:
    """Yield errors for what a loader accepts at start-up but refuses in dlopen.

    `files` are those that the call adds to the process, and `tunables` is GLIBC_TUNABLES.
    """
    libc, minor = process.search.libc, _glibc_minor_of(process) or 0
    for file in files:
        if file.elf.executable_stack and minor >= 41 and "glibc.rtld.execstack=2" not in tunables:
            message = f"{file.path} asks for an executable stack, so glibc 2.{minor} will not dlopen it"
            remedy = "run `patchelf --clear-execstack` on it, if no code runs on its stack"
            yield error(Code.EXECUTABLE_STACK, message, remedy=remedy, file=file.path, chain=file.chain)
        yield from (_refusal(process, file, one) for one in file_rejections(file.elf, libc) if one.only_in_dlopen)
    by_path = {file.real: file for file in files}
    for path, rejection in dlopen_rejections({path: file.elf for path, file in by_path.items()}, libc):
        if rejection.code != Code.STATIC_TLS or "glibc.rtld.optional_static_tls" not in tunables:
            yield _refusal(process, by_path[path], rejection)


def _refusal(process: Process, file: Loaded, rejection: Rejection) -> Finding:
    verb, remedy = "load", rejection.remedy
    if rejection.only_in_dlopen:
        verb = "dlopen"
        remedy += "" if file.elf.is_program else f", or run with LD_PRELOAD={shlex.quote(file.path)}"
    message = f"{file.path} has {rejection.what}, so this {process.search.libc} will not {verb} it"
    return error(rejection.code, message, remedy=remedy, file=file.path, chain=file.chain)


def _glibc_minor_of(process: Process) -> int | None:
    libc = next((file for file in process.files if file.elf.soname == "libc.so.6"), None)
    return glibc_minor(libc.elf.symbols.defined_versions.values()) if libc else None
