"""Build the small C libraries that wheelfix adds to a wheel."""

import os
import shlex
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress

from wheelfix._elf.arch import ARCHES
from wheelfix._elf.dynamic_tables import rewrite_tables
from wheelfix._elf.facts import Elf, read_elf
from wheelfix._elf.image import ElfError
from wheelfix._loader.graph import Binary, Edge, LibrarySource
from wheelfix._platforms.libc import GLIBC, Libc
from wheelfix._runtime.paths import if_present, is_file
from wheelfix._runtime.process import execute, which
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.workers import Memo
from wheelfix._stages.rewrite.pending import PendingFile

#: For a library that must load on any system that the wheel's tag allows, and build to the same bytes anywhere.
PORTABLE_FLAGS = (
    *("-shared", "-fPIC", "-O2", "-std=gnu11"),
    # Builtins and fortification could import a function that an old C library lacks.
    *("-fno-builtin", "-U_FORTIFY_SOURCE"),
    # Thread cancellation and C++ exceptions unwind through these functions.
    "-fasynchronous-unwind-tables",
    *("-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"),
    # No build path ends up in the output, and no start file brings in the build machine's ISA level.
    *("-g0", "-s", "-nostartfiles", "-static-libgcc"),
    # It is never unloaded: the shim registers destructors, and the redirector never frees its table.
    "-Wl,-z,nodelete",
    "-Wl,-z,noexecstack,-z,relro,-z,now",
)
#: The oldest processor that a wheel of each architecture may meet.
_BASELINE = {
    "x86_64": ["-march=x86-64"],
    "i686": ["-m32", "-march=i686"],
    "aarch64": ["-march=armv8-a"],
    "armv7l": ["-march=armv7-a", "-mfpu=vfpv3-d16"],
    "ppc64": ["-mcpu=powerpc64"],
    "ppc64le": ["-mcpu=power8"],
    "s390x": ["-march=z196"],
    "riscv64": ["-march=rv64gc"],
    "loongarch64": ["-march=loongarch64"],
}
#: What the kernel may call the machine inside a 32-bit container.
_KERNEL_NAMES = {"i686": ("x86_64", "i586", "i386"), "armv7l": ("aarch64", "armv8l")}


class CompileError(Exception):
    """A library could not be built. The message is a whole clause."""


class Compiler:
    """Runs the C compiler for an architecture, and caches the libraries that one run builds."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._libraries: Memo[Hashable, PendingFile] = Memo()

    def once(self, key: Hashable, build: Callable[[], PendingFile]) -> PendingFile:
        """Build a library, unless another wheel of this run has needed the same one."""
        return self._libraries.get(key, build)

    def compile(self, arch: str, soname: str, arguments: Sequence[str], libc: Libc = GLIBC) -> tuple[str, Elf]:
        """Compile and link for the architecture's baseline processor. Return the output's path, and the parsed file."""
        compiler, output = self._find(arch, libc), self.runtime.scratch.path()
        pages = [f"-Wl,-z,max-page-size={size}"] if (size := ARCHES[arch].largest_page) > 4096 else []
        command = [*compiler, *_BASELINE[arch], *pages, f"-Wl,-soname,{soname}", "-o", output, *arguments]
        environ = {name: value for name, value in self.runtime.environ.items() if name != "LD_RUN_PATH"}
        outcome = execute(command, environ, check=self.runtime.workers.check)
        if outcome.status:
            raise CompileError(f"the C compiler {compiler[0]} failed for {arch}: {outcome.reason}")
        elf = None
        with if_present("read", output), suppress(ElfError):
            elf = read_elf(output)
        if elf is None or elf.arch != arch or elf.soname != soname:
            raise CompileError(f"the C compiler did not make a library for {arch}")
        return output, elf

    def locate(self, arch: str, name: str) -> str:
        """Return the path of a library that the compiler would link against."""
        command = [*self._find(arch), f"-print-file-name={name}"]
        outcome = execute(command, self.runtime.environ, check=self.runtime.workers.check)
        # For a file that it does not find, it prints the name as it was given.
        path = outcome.stdout.strip()
        if outcome.status or not (os.path.dirname(path) and is_file(path)):
            raise CompileError(f"the C compiler {command[0]} has no {name}")
        return path

    def _find(self, arch: str, libc: Libc = GLIBC) -> list[str]:
        environ = self.runtime.environ
        try:
            given = shlex.split(environ.get("CC", ""))
        except ValueError as cause:
            raise CompileError(f"CC cannot be read as a command ({cause})") from None
        names = given[:1] or _usual_names(arch, libc)
        path = next(filter(None, (which(name, environ) for name in names)), None)
        if path is None:
            source = " (from CC)" if given else ""
            raise CompileError(f"there is no C compiler: {' or '.join(names[:3])}{source} is not on PATH")
        return [path, *given[1:]]


def _usual_names(arch: str, libc: Libc) -> list[str]:
    """List the names that a compiler for this target may have, the likeliest first."""
    machine, triplet = os.uname().machine, ARCHES[arch].triplet.replace("i386", "i686")
    cross = [f"{triplet}-gcc"] if libc is GLIBC else [f"{triplet.replace('-gnu', '-musl')}-gcc"]
    native = ["cc", "gcc", "clang"]
    if arch == machine:
        return [*native, *cross] if libc is GLIBC else ["musl-gcc", *cross, *native]
    return cross + native * (machine in _KERNEL_NAMES.get(arch, ()))


def generated_library(key: str, path: str, elf: Elf) -> PendingFile:
    """Describe a library that was just compiled. All its DT_NEEDED entries are system libraries."""
    binary = Binary(key, elf.soname or key, elf, path=path, generated=True)
    return PendingFile(binary, [Edge(needed.name, LibrarySource.SYSTEM) for needed in elf.needed])


def with_edit_applied(file: PendingFile) -> PendingFile:
    """Apply a generated library's pending edit in place, so that it can be cached and added to any graph."""
    binary = file.binary
    assert binary.path is not None
    try:
        return PendingFile(binary._replace(elf=rewrite_tables(binary.path, binary.elf, file.edit)), file.edges)
    except ElfError as cause:
        raise CompileError(f"the C compiler's output {cause}") from None
