"""What a file asks of this processor, kernel and glibc, besides libraries and symbols."""

import os
from collections.abc import Iterator

from wheelfix._diagnose.process import Loaded, Process
from wheelfix._findings import Finding, error
from wheelfix._policy.tables import glibc_minor

#: The flags in /proc/cpuinfo that each level adds, after the x86-64 psABI.
_LEVELS = {
    2: "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    3: "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    4: "avx512f avx512bw avx512cd avx512dq avx512vl",
}
_ALSO_RUNS = {"x86_64": "i686", "aarch64": "armv7l", "armv8l": "armv7l"}


def runs_here(arch: str) -> bool:
    machine = os.uname().machine
    return arch in (machine, _ALSO_RUNS.get(machine))


def machine_faults(process: Process, file: Loaded, is_opened: bool) -> Iterator[Finding]:
    """`is_opened` means that dlopen loads the file, not the start of a program."""
    elf, path = file.elf, file.path
    evidence = {"file": path, "chain": file.chain}
    if elf.alignment < (page := os.sysconf("SC_PAGESIZE")):
        message = f"{path} is aligned for pages of {elf.alignment:,} bytes, and this kernel's have {page:,}"
        yield error("page-alignment", message, remedy=f"link it with -Wl,-z,max-page-size={page}", **evidence)
    libc = next((other for other in process.files if other.elf.soname == "libc.so.6"), None)
    minor = glibc_minor(libc.elf.symbols.defined_versions.values()) if libc else None
    if minor is None:
        return
    if elf.executable_stack and is_opened and minor >= 41:
        message = f"{path} asks for an executable stack, so glibc 2.{minor} will not dlopen it"
        remedy = "run `patchelf --clear-execstack` on it, if no code runs on its stack"
        yield error("executable-stack", message, remedy=remedy, **evidence)
    if elf.packed_relocations and minor < 36:
        message = f"{path} has packed relocations, which glibc 2.{minor} does not apply"
        yield error("packed-relocations", message, remedy="link it with -Wl,-z,nopack-relative-relocs", **evidence)
    if elf.isa_level > 1 and minor >= 33:
        flags = set(os.fsdecode(process.search.host.read("/proc/cpuinfo")).split())
        needed = [flag for level in range(2, elf.isa_level + 1) for flag in _LEVELS[level].split()]
        if flags and (lacking := [flag for flag in needed if flag not in flags]):
            message = f"{path} needs x86-64-v{elf.isa_level}, and this processor lacks {', '.join(lacking)}"
            yield error("isa-level", message, remedy="rebuild it with -march=x86-64", **evidence)
