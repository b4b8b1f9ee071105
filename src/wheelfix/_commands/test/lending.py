"""--lend: let a test use this machine's own libraries, devices and folders."""

import os
import posixpath
import stat
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from wheelfix._commands.test.sysroot import FRESH_FOLDERS, LIBRARIES, MountedHost, Sysroot
from wheelfix._elf.facts import Elf
from wheelfix._loader.host import Host
from wheelfix._loader.process import Loaded, Process
from wheelfix._loader.search import Search, SearchScope
from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError
from wheelfix._model.findings import Finding, error, note
from wheelfix._model.options import Options
from wheelfix._model.text import count
from wheelfix._platforms.libraries import is_libc, is_libpython
from wheelfix._platforms.tables import newest_version
from wheelfix._runtime.paths import file_status, files_under, is_dir, real_path


class Loan(NamedTuple):
    """What a test borrows from this machine."""

    #: The sysroot, with the libraries in LIBRARIES and the other files at their own paths.
    sysroot: Sysroot
    devices: tuple[Path, ...] = ()
    findings: tuple[Finding, ...] = ()


def lend(patterns: Sequence[str], sysroot: Sysroot, environ: Mapping[str, str]) -> Loan:
    """Find what the patterns name, and the libraries that it needs and the sysroot lacks."""
    if not patterns:
        return Loan(sysroot)
    lender = _Lender(sysroot, environ)
    named = list(dict.fromkeys(name for pattern in patterns for name in lender.add(pattern)))
    dependencies = lender.add_dependencies()
    mounts = sysroot.mounts | {f"{LIBRARIES}/{name}": Path(real) for name, real in lender.libraries.items()}
    # A folder comes before what lies in it, which then is there already.
    for path in sorted(lender.files):
        mounts = _with_mount(mounts, path)
    message = f"the test used this machine's {', '.join(named)}"
    message += f", with {count(len(dependencies), 'more library')} that this needs" if dependencies else ""
    details = tuple(f"{name} is {real}" for name, real in lender.libraries.items())
    return Loan(sysroot._replace(mounts=mounts), tuple(lender.devices), (note(Code.LENT, message, details=details),))


class _Lender:
    def __init__(self, sysroot: Sysroot, environ: Mapping[str, str]) -> None:
        self._sysroot, self._machine, self._root = sysroot, Host(), MountedHost(sysroot.mounts)
        self._here = Search(self._machine, sysroot.arch, sysroot.libc, Options(), environ, lenient=False)
        self._there = Search(self._root, sysroot.arch, sysroot.libc, Options(), {}, lenient=False)
        #: Each library's real path, by the name that the loader looks for.
        self.libraries: dict[str, str] = {}
        self.devices: dict[Path, None] = {}
        self.files: set[str] = set()
        #: Each binary's path and facts, and whether it must load. One in a folder may be a plugin that nothing uses.
        self._binaries: list[tuple[str, Elf, bool]] = []

    def add(self, pattern: str) -> list[str]:
        """Lend what one pattern matches, and return the names for the report."""
        if "/" in pattern:
            paths = self._machine.glob(os.path.abspath(pattern))
        else:
            names = (name for name in self._here.names(SearchScope()) if fnmatchcase(name, pattern))
            hits = (self._here.find(name, SearchScope(), None) for name in names)
            paths = [hit.candidate.path for hit in hits if hit and hit.candidate.elf]
        if not paths:
            kind = "file" if "/" in pattern else f"library for {self._sysroot.arch}"
            remedy = "give its path, or add its folder to LD_LIBRARY_PATH" if "/" not in pattern else "check the path"
            raise _cannot_lend(pattern, f"this machine has no such {kind}", remedy)
        return [self._add_path(path) for path in paths]

    def _add_path(self, path: str) -> str:
        real, name, status = real_path(path), posixpath.basename(path), file_status(path)
        is_device = status and (stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode))
        if path.startswith("/dev/") and (is_device or (is_dir(path) and not path.startswith("/dev/shm"))):
            self.devices[Path(path)] = None
            return path
        elf = self._binary(real)
        if elf and not elf.is_program:
            if any(is_libc(text) or is_libpython(text) for text in (name, elf.soname or "")):
                raise _cannot_lend(
                    name, "the sysroot's own is what the test is about", "to test another, use --sysroot"
                )
            self.libraries |= dict.fromkeys((name, posixpath.basename(elf.soname or name)), real)
            self._binaries.append((path, elf, True))
            return name
        top = path.split("/")[1]
        if self._root.resolve(path) or path == "/tmp" or (top != "tmp" and top in FRESH_FOLDERS):
            raise _cannot_lend(path, "the sysroot has its own", "name the libraries, devices or folders in it")
        self.files.add(path)
        for file in files_under(path) if is_dir(path) else [path]:
            if (status := file_status(file)) and (".so" in file or status.st_mode & 0o111):
                found = self._binary(real_path(file))
                self._binaries += [(file, found, file == path)] if found else []
        return path

    def _binary(self, real: str) -> Elf | None:
        elf = self._machine.first_seen(real)[1]
        return elf if elf and elf.arch == self._sysroot.arch else None

    def add_dependencies(self) -> list[str]:
        """Lend the libraries that the lent binaries need, where the sysroot has none. Return their names."""
        named = set(self.libraries)
        for path, elf, must_load in self._binaries:
            start = Process(self._here, elf).open(path, real_path(path), elf, posixpath.dirname(path))
            files = [start]
            for file in files:
                if must_load:
                    self._check_versions(path, file, named)
                for needed in file.needed:
                    if needed.target and needed.target not in files and not self._in_root(needed.name):
                        self.libraries.setdefault(posixpath.basename(needed.name), needed.target.real)
                        files.append(needed.target)
        return sorted(self.libraries.keys() - named)

    def _in_root(self, name: str) -> bool:
        return is_libc(name) or self._there.find(name, SearchScope(), None) is not None

    def _check_versions(self, lent: str, file: Loaded, named: set[str]) -> None:
        """Refuse a file that the sysroot's libraries are too old for. Its failure would be blamed on the wheel."""
        for library in dict.fromkeys(need.library for need in file.elf.version_needs if need.library not in named):
            if absent := list(self._absent_versions(file.elf, library)):
                reason = f"{file.path} needs {newest_version(absent)}, which the sysroot's {library} does not define"
                remedy = "pass `wheelfix test --sysroot` a system as new as this machine, or test with the stand-in"
                raise _cannot_lend(lent, reason, remedy if is_libc(library) else f"add --lend {library}")

    def _absent_versions(self, elf: Elf, library: str) -> Iterator[str]:
        hit = self._there.find(library, SearchScope(), None)
        if hit and hit.candidate.elf and (defined := hit.candidate.elf.symbols.defined_versions.values()):
            needs = (need for need in elf.version_needs if need.library == library and not need.weak)
            yield from (need.version for need in needs if need.version not in defined)


def _with_mount(mounts: Mapping[str, Path], path: str) -> dict[str, Path]:
    """Add a file of this machine. A read-only folder can get no mount point, so it is mounted entry by entry."""
    root, mounts = MountedHost(mounts), dict(mounts)
    if root.resolve(path):
        return mounts
    parent, inside = next((parent, found) for parent in Path(path).parents if (found := root.resolve(str(parent))))
    target = Path(inside, Path(path).relative_to(parent))
    for folder in map(str, reversed(target.parents)):
        if source := mounts.pop(folder, None):
            mounts |= {f"{folder}/{entry.name}": entry for entry in source.iterdir()}
    return mounts | {str(target): Path(real_path(path))}


def _cannot_lend(what: str, reason: str, remedy: str) -> MachineError:
    message = f"the test could not run: {what} cannot be lent, since {reason}"
    return MachineError(error(Code.TEST_IMPOSSIBLE, message, remedy=remedy))
