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
_BASELINE = {"x86_64": ["-march=x86-64"], "aarch64": ["-march=armv8-a", "-Wl,-z,max-page-size=65536"]}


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

    def compile(self, arch: str, soname: str, arguments: Sequence[str]) -> tuple[str, Elf]:
        """Compile and link for the architecture's baseline processor. Return the output's path, and the parsed file."""
        compiler, output = self._find(arch), self.runtime.scratch.path()
        command = [*compiler, *_BASELINE[arch], f"-Wl,-soname,{soname}", "-o", output, *arguments]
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

    def _find(self, arch: str) -> list[str]:
        environ = self.runtime.environ
        try:
            given = shlex.split(environ.get("CC", ""))
        except ValueError as cause:
            raise CompileError(f"CC cannot be read as a command ({cause})") from None
        cross = f"{ARCHES[arch].triplet}-gcc"
        names = given[:1] or (["cc", "gcc", "clang", cross] if arch == os.uname().machine else [cross])
        path = next(filter(None, (which(name, environ) for name in names)), None)
        if path is None:
            source = " (from CC)" if given else ""
            raise CompileError(f"there is no C compiler: {' or '.join(names[:3])}{source} is not on PATH")
        return [path, *given[1:]]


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
