"""Find and run the real loader, this machine's or a sysroot's, and parse its output."""

import errno
import os
import re
from typing import NamedTuple

from wheelfix._commands.run import Run
from wheelfix._elf.arch import ARCHES, Arch
from wheelfix._loader.host import Candidate, Host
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


def impossible(reason: str, remedy: str) -> MachineError:
    """Return the error for a load check that cannot run."""
    return MachineError(error(Code.LOAD_IMPOSSIBLE, f"the load check could not run: {reason}", remedy=remedy))


class System:
    """The loader, system libraries and any emulator for one architecture and libc."""

    def __init__(self, arch: str, libc: Libc, root: str | None, run: Run) -> None:
        """`root` is a folder to use in place of --sysroot or this machine."""
        self.arch, self.libc, self._check = ARCHES[arch], libc, run.runtime.workers.check
        self._host, self.loader = _find_loader(self.arch, libc, root, run)
        self.name = self._host.root or "this machine"
        # No variable and no option adds to the places where the system keeps its libraries.
        self._search = Search(self._host, arch, libc, Options(), {}, lenient=True)
        self._emulator = _emulator(self.arch, self.loader.real, run)
        self.minor = self._host.musl_minor(arch)
        if libc is GLIBC:
            found = self.library("libc.so.6")
            if found is None or found.elf is None:
                raise impossible(f"{self.name} has no libc.so.6 for {arch}", "give a whole root to --sysroot")
            # Prefer the banner to the symbol versions: RHEL 7's glibc 2.17 defines GLIBC_2.18 on aarch64.
            banner = re.search(rb"release version 2\.(\d{1,4})", self._host.read(found.path))
            self.minor = int(banner[1]) if banner else glibc_minor(found.elf.symbols.defined_versions.values())

    def library(self, name: str, dependent: Candidate | None = None) -> Candidate | None:
        """Find a system library, following the search path of `user` if one is given."""
        origin = os.path.dirname(dependent.path) if dependent else None
        scope = (
            self._search.scope(dependent.elf, dependent.path, origin, None)
            if dependent and dependent.elf
            else SearchScope()
        )
        found = (hit.candidate for hit in self._search.hits(name, scope, origin))
        return next((one for one in found if one.elf and libc_of(one.elf) in (None, self.libc)), None)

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
        # A damaged hash table can send a loader round in circles.
        outcome = execute(command, variables, check=self._check, cwd=folder, timeout=_TIMEOUT_SECONDS)
        if outcome.timed_out:
            return Completed(1, "", f"the loader did not finish in {_TIMEOUT_SECONDS} seconds")
        return outcome


def _find_loader(arch: Arch, libc: Libc, root: str | None, run: Run) -> tuple[Host, Candidate]:
    hosts, path = [Host(root) if root else run.host], libc.loaders[arch.name]
    if root is None and run.options.sysroot is None:
        # Where Debian's cross toolchains keep their C library.
        crossed = f"/usr/{arch.triplet.replace('i386', 'i686')}"
        hosts += [Host(crossed)] if is_dir(crossed) else []
    for host in hosts:
        found = host.library(path, arch.name)
        if found and found.problem:
            raise impossible(f"the loader {host.root}{path} {found.problem}", "give a sound root to --sysroot")
        if found:
            return host, found
    reason = f"{hosts[0].root or 'this machine'} has no loader for {libc} on {arch.name}, which would be {path}"
    raise impossible(reason, f"give --sysroot a root file system of {libc} on {arch.name}")


def _emulator(arch: Arch, loader: str, run: Run) -> str | None:
    """Find qemu, or return None if the kernel runs the loader itself: natively, as 32-bit, or by binfmt_misc."""
    if not os.access(loader, os.X_OK):
        raise impossible(f"the loader {loader} may not be run", "give it the x bit, on a mount without noexec")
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
        raise impossible(reason, f"install qemu-user-static, or check the wheel on {arch.name}") from None
    return None


_LISTED = re.compile(r"\t(?:(.*?) => )?(.*?) ?\(0x[0-9a-f]+\)")
_NOT_FOUND = re.compile(r"\t(.*) => not found")
_SYMBOLS = [
    re.compile(r"undefined symbol: (?P<name>.*?)(?:, version (?P<version>\S+))?\t\((?P<file>.*)\)"),
    re.compile(r"symbol (?P<name>.*?),? version (?P<version>\S+) not defined in file .*\t\((?P<file>.*)\)"),
    re.compile(r"Error relocating (?P<file>.*): (?P<name>.*): symbol not found(?P<version>)"),
]
_VERSION = re.compile(r".*?: (.*): version [`'](.*)' not found \(required by (.*)\)")
#: The loader says these and goes on to load the file.
_HARMLESS = re.compile(r"no version information available|weak version|has different size in shared object")


class Unbound(NamedTuple):
    """A symbol that the loader could not bind, and the file that needs it."""

    file: str
    name: str
    version: str | None


class Transcript(NamedTuple):
    """The parsed output of one run of the loader."""

    #: The name that each file was asked for by, by its path.
    loaded: dict[str, str]
    unbound: list[Unbound]
    #: The library, the version that it lacks, and the file that needs it.
    absent_versions: list[tuple[str, ...]]
    #: Everything else. A line that is not understood is never taken for a success.
    complaints: list[str]


def read_transcript(outcome: Completed, libc: Libc) -> Transcript:
    """Sort the loader's lines into loaded files, unbound symbols, missing versions and other errors."""
    transcript = Transcript({}, [], [], [])
    for line in [*outcome.stdout.split("\n"), *outcome.stderr.split("\n")]:
        if match := _LISTED.fullmatch(line):
            if "/" in match[2]:
                transcript.loaded[match[2]] = match[1] or match[2]
        elif match := _NOT_FOUND.fullmatch(line):
            transcript.complaints.append(f"{match[1]} is not found")
        elif match := next(filter(None, (pattern.fullmatch(line) for pattern in _SYMBOLS)), None):
            transcript.unbound.append(Unbound(match["file"], match["name"], match["version"] or None))
        elif match := _VERSION.fullmatch(line):
            transcript.absent_versions.append(match.groups())
        elif line.strip() and not _HARMLESS.search(line):
            transcript.complaints.append(line.strip())
    # musl fails on any unbound symbol, even one that the interpreter will provide.
    expected = 127 if libc is MUSL and transcript.unbound else 0
    if outcome.status != expected and (outcome.status < 0 or not transcript.complaints):
        transcript.complaints.append(Completed(outcome.status, "", "").reason)
    return transcript
