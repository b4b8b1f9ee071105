"""Find and run the real loader: this machine's, or a sysroot's."""

import errno
import os
import re

from wheelfix._commands.run import Run
from wheelfix._elf.arch import ARCHES, Arch
from wheelfix._loader.host import Candidate, Host
from wheelfix._loader.process import Loaded
from wheelfix._loader.search import Search, SearchScope
from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError
from wheelfix._model.findings import error
from wheelfix._model.options import Options
from wheelfix._platforms.libc import GLIBC, MUSL, Libc, libc_of
from wheelfix._platforms.tables import glibc_minor
from wheelfix._runtime.paths import is_dir
from wheelfix._runtime.process import Completed, execute, which

_TIMEOUT_SECONDS = 120


class System:
    """The loader, system libraries and any emulator for one architecture and libc."""

    def __init__(self, arch: str, libc: Libc, sysroot: str | None, run: Run) -> None:
        """`sysroot` takes the place of --sysroot and of this machine."""
        self.arch, self.libc, self._check = ARCHES[arch], libc, run.runtime.workers.check
        self._host, self.loader = _find_loader(self.arch, libc, sysroot, run)
        self.name = self._host.root or "this machine"
        # No variable and no option adds to the places where the system keeps its libraries.
        self._search = Search(self._host, arch, libc, Options(), {}, lenient=True)
        self._emulator = _emulator(self.arch, self.loader.real, run)
        self.minor = self._host.musl_minor(arch)
        if libc is GLIBC:
            found = self.library("libc.so.6")
            if found is None:
                raise _cannot_run(f"{self.name} has no libc.so.6 for {arch}", "give --sysroot a whole root file system")
            # Prefer the banner to the symbol versions: RHEL 7's glibc 2.17 defines GLIBC_2.18 on aarch64.
            banner = re.search(rb"release version 2\.(\d{1,4})", self._host.read(found.path))
            self.minor = int(banner[1]) if banner else glibc_minor(found.elf.symbols.defined_versions.values())

    def library(self, name: str, dependent: Loaded | None = None) -> Loaded | None:
        """Find a system library, on the search path of `dependent` if one is given."""
        scope, origin = (dependent.scope, dependent.origin) if dependent else (SearchScope(), None)
        for (path, real, elf, _), _ in self._search.hits(name, scope, origin):
            if elf and libc_of(elf) in (None, self.libc):
                folder = os.path.dirname(path)
                return Loaded(path, real, elf, self._search.scope(elf, path, folder, None), folder)
        return None

    def bind(self, program: str, libraries: str, folder: str) -> Completed:
        """Have the loader map and bind a program, and stop. Both paths are relative to `folder`."""
        if self.libc is MUSL:
            variables, flags = {}, ["--list"]
        else:
            variables = dict.fromkeys(("LD_TRACE_LOADED_OBJECTS", "LD_BIND_NOW", "LD_WARN"), "1")
            flags = ["--inhibit-cache"] if (self.minor or 0) >= 16 else []
        command = [self.loader.real, *flags, "--library-path", libraries, program]
        if self._emulator:
            # In its environment, the variables would act on the emulator's own loader.
            settings = [word for name in variables for word in ("-E", f"{name}=1")]
            command, variables = [self._emulator, *settings, *command], {}
        # A damaged hash table can put a loader in an endless loop.
        outcome = execute(command, variables, check=self._check, cwd=folder, timeout=_TIMEOUT_SECONDS)
        if outcome.timed_out:
            return Completed(1, "", f"the loader did not finish in {_TIMEOUT_SECONDS} seconds")
        return outcome


def _cannot_run(reason: str, remedy: str) -> MachineError:
    return MachineError(error(Code.LOAD_IMPOSSIBLE, f"the load check could not run: {reason}", remedy=remedy))


def _find_loader(arch: Arch, libc: Libc, sysroot: str | None, run: Run) -> tuple[Host, Candidate]:
    hosts, path = [Host(sysroot) if sysroot else run.host], libc.loaders[arch.name]
    if sysroot is None and run.options.sysroot is None:
        # Where Debian's cross toolchains keep their C library.
        cross_sysroot = f"/usr/{arch.triplet.replace('i386', 'i686')}"
        hosts += [Host(cross_sysroot)] if is_dir(cross_sysroot) else []
    for host in hosts:
        found = host.library(path, arch.name)
        if found and found.problem:
            raise _cannot_run(f"the loader {host.root}{path} {found.problem}", "give a sound root to --sysroot")
        if found:
            return host, found
    reason = f"{hosts[0].root or 'this machine'} has no loader for {libc} on {arch.name}, which would be {path}"
    raise _cannot_run(reason, f"give --sysroot a root file system of {libc} on {arch.name}")


def _emulator(arch: Arch, loader: str, run: Run) -> str | None:
    """Find qemu, or return None if the kernel runs the loader itself: natively, as 32-bit, or by binfmt_misc."""
    if not os.access(loader, os.X_OK):
        raise _cannot_run(f"the loader {loader} may not be run", "give it the x bit, on a mount without noexec")
    if os.uname().machine == arch.name:
        return None
    try:
        execute([loader], {}, check=run.runtime.workers.check)
    except MachineError as failure:
        if getattr(failure.__cause__, "errno", None) != errno.ENOEXEC:
            raise
        name = arch.qemu
        if found := which(f"{name}-static", run.runtime.environ) or which(name, run.runtime.environ):
            return found
        reason = f"this machine does not run {arch.name} programs, and {name} is not on PATH"
        raise _cannot_run(reason, f"install qemu-user-static, or check the wheel on {arch.name}") from None
    return None
