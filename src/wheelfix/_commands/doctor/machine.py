"""Check what a file needs of this processor, kernel and glibc, besides libraries and symbols."""

import os
import shlex
from collections.abc import Iterator
from contextlib import suppress

from wheelfix._elf import image as elf_format
from wheelfix._elf.image import ElfError, Image
from wheelfix._loader.process import Loaded, Process
from wheelfix._model.findings import Finding, error
from wheelfix._platforms.tables import glibc_minor

#: The flags in /proc/cpuinfo that each level adds, after the x86-64 psABI.
_LEVELS = {
    2: "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    3: "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    4: "avx512f avx512bw avx512cd avx512dq avx512vl",
}
_DF_1_NOOPEN = 0x40
#: The relocation of an initial-exec variable, on x86_64 and aarch64.
_STATIC_TLS_RELOCATION = {62: 18, 183: 1030}
#: glibc reserves under 2 KB of static TLS for all the libraries that are opened later.
_STATIC_TLS_RESERVE = 2048
_ALSO_RUNS = {"x86_64": "i686", "aarch64": "armv7l", "armv8l": "armv7l"}


def runs_here(arch: str) -> bool:
    """Tell whether this machine runs binaries of that architecture natively."""
    machine = os.uname().machine
    return arch in (machine, _ALSO_RUNS.get(machine))


def machine_faults(process: Process, file: Loaded) -> Iterator[Finding]:
    """Yield errors for a page alignment, relocation format or ISA level that this machine cannot load."""
    elf, path = file.elf, file.path
    evidence = {"file": path, "chain": file.chain}
    if elf.alignment < (page := os.sysconf("SC_PAGESIZE")):
        message = f"{path} is aligned for pages of {elf.alignment:,} bytes, and this kernel's have {page:,}"
        yield error("page-alignment", message, remedy=f"link it with -Wl,-z,max-page-size={page}", **evidence)
    if (minor := _glibc_of(process)) is None:
        return
    if elf.packed_relocations and minor < 36:
        message = f"{path} has packed relocations, which glibc 2.{minor} does not apply"
        yield error("packed-relocations", message, remedy="link it with -Wl,-z,nopack-relative-relocs", **evidence)
    if elf.isa_level > 1 and minor >= 33:
        flags = set(os.fsdecode(process.search.host.read("/proc/cpuinfo")).split())
        needed = [flag for level in range(2, elf.isa_level + 1) for flag in _LEVELS[level].split()]
        if flags and (lacking := [flag for flag in needed if flag not in flags]):
            message = f"{path} needs x86-64-v{elf.isa_level}, and this processor lacks {', '.join(lacking)}"
            yield error("isa-level", message, remedy="rebuild it with -march=x86-64", **evidence)


def dlopen_faults(process: Process, file: Loaded, tunables: str) -> Iterator[Finding]:
    """Yield errors for what glibc accepts at start-up but refuses in dlopen. `tunables` is GLIBC_TUNABLES."""
    if (minor := _glibc_of(process)) is None:
        return
    path, evidence = file.path, {"file": file.path, "chain": file.chain}
    if file.elf.executable_stack and minor >= 41 and "glibc.rtld.execstack=2" not in tunables:
        message = f"{path} asks for an executable stack, so glibc 2.{minor} will not dlopen it"
        remedy = "run `patchelf --clear-execstack` on it, if no code runs on its stack"
        yield error("executable-stack", message, remedy=remedy, **evidence)
    preload = f"or run with LD_PRELOAD={shlex.quote(path)}"
    with suppress(ElfError), open(file.real, "rb") as stream:
        image = Image.of_descriptor(stream.fileno())
        if image.tags.get(elf_format.DT_FLAGS_1, 0) & _DF_1_NOOPEN:
            message = f"{path} is marked as not to be opened with dlopen"
            yield error("no-dlopen", message, remedy=f"link it without -z nodlopen, {preload}", **evidence)
        if "glibc.rtld.optional_static_tls" not in tunables and (size := _excess_static_tls(image)):
            message = f"{path} needs {size:,} bytes of static thread-local storage, more than glibc keeps for dlopen"
            yield error("static-tls", message, remedy=f"build it without the initial-exec model, {preload}", **evidence)


def _glibc_of(process: Process) -> int | None:
    libc = next((file for file in process.files if file.elf.soname == "libc.so.6"), None)
    return glibc_minor(libc.elf.symbols.defined_versions.values()) if libc else None


def _excess_static_tls(image: Image) -> int | None:
    """Return the size of the file's static TLS if it exceeds glibc's reserve.

    One initial-exec variable puts all of a file's thread-local storage into the reserve.
    """
    block, kind = image.segment(elf_format.PT_TLS), _STATIC_TLS_RELOCATION.get(image.machine)
    if not (block and kind and block.memory_size > _STATIC_TLS_RESERVE and elf_format.DT_RELA in image.tags):
        return None
    table, symbols = image.table(elf_format.DT_RELA, "relocations"), image.table(elf_format.DT_SYMTAB, "symbols")
    for _, info, _ in image.rows("3Q", table, image.tags.get(elf_format.DT_RELASZ, 0) // 24, "relocations"):
        row = info >> 32
        # It is the file's own if it has no name, or a name with a section.
        if info & 0xFFFFFFFF == kind and (not row or image.unpack("H", symbols + row * 24 + 6, "symbols")[0]):
            return block.memory_size
    return None
