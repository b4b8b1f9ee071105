"""Build the small C libraries that wheelfix adds to a wheel."""

import os
import shlex
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress

from wheelfix._elf.arch import ARCHES
from wheelfix._elf.facts import Elf, read_elf
from wheelfix._elf.image import ElfError
from wheelfix._runtime.paths import if_present, is_file
from wheelfix._runtime.process import execute, which
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.workers import Memo
from wheelfix._stages.rewrite.pending import PendingFile

_BASELINE = {"x86_64": ["-march=x86-64"], "aarch64": ["-march=armv8-a", "-Wl,-z,max-page-size=65536"]}


class CompileError(Exception):
    """A library could not be built. The message is a whole clause."""


class Compiler:
    """Runs the C compiler for an architecture, and remembers the libraries of one run."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._libraries: Memo[Hashable, PendingFile] = Memo()

    def once(self, key: Hashable, build: Callable[[], PendingFile]) -> PendingFile:
        """Build a library, unless another wheel of this run has needed the same one."""
        return self._libraries.get(key, build)

    def compile(self, arch: str, soname: str, arguments: Sequence[str]) -> tuple[str, Elf]:
        """Compile and link for the architecture's baseline processor. Return the new file and its facts."""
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
