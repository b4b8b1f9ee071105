"""The file system in which libraries are searched for: this machine's, or a sysroot."""

import os
import re
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

from wheelfix._elf.arch import ARCHES
from wheelfix._elf.facts import Elf, read_elf
from wheelfix._elf.image import MAGIC, ElfError
from wheelfix._loader.ldcache import parse_cache
from wheelfix._model.errors import doing, usage
from wheelfix._model.options import StrPath
from wheelfix._platforms.libc import MUSL, Libc
from wheelfix._runtime.paths import (
    FileStamp,
    exists,
    if_present,
    is_dir,
    is_file,
    is_symlink,
    list_folder,
    read_if_present,
    real_path,
    stamp_of,
)
from wheelfix._runtime.workers import Memo

_MAX_SYMLINK_HOPS = 40


class Candidate(NamedTuple):
    """A file that has the wanted name. It has either `elf` or a `problem`, which completes "FILE ..."."""

    #: The path as the loader sees it, which gives $ORIGIN.
    path: str
    #: The file on our disk, with symlinks resolved.
    real: str
    elf: Elf | None
    problem: str | None = None


class Host:
    """This machine's files, or a sysroot's. Paths are as a process inside it sees them, except those called `real`."""

    def __init__(self, sysroot: StrPath | None = None) -> None:
        if sysroot is not None and not is_dir(sysroot):
            raise usage(f"--sysroot {sysroot} is not a folder", "give the top of a root file system")
        self.root = real_path(sysroot).rstrip("/") if sysroot else ""
        self._spellings = (self.root, os.path.abspath(sysroot)) if sysroot and self.root else ()
        self._files: Memo[str, tuple[FileStamp | None, Elf | None, str | None]] = Memo()

    def inside(self, path: str) -> str:
        """Make a path absolute inside the sysroot. Cross builds and users include the sysroot's prefix, so strip it."""
        if not path.startswith("/"):
            with doing("find", "the current folder"):
                path = os.path.join(os.getcwd(), path) if path else os.getcwd()
        for root in self._spellings:
            if f"{path}/".startswith(f"{root}/"):
                return path[len(root) :] or "/"
        return path

    def real(self, path: str) -> str | None:
        """Resolve a path to an existing file on disk, or None. No symlink or `..` leads out of a sysroot."""
        path = on_disk(path)
        if not self.root:
            return real_path(path) if exists(path) else None
        done, todo, hops = self.root, path.split("/")[::-1], 0
        while todo:
            part = todo.pop()
            if not is_dir(done):
                return None
            if part == "..":
                done = done if done == self.root else os.path.dirname(done)
            elif part not in ("", "."):
                if not is_symlink(f"{done}/{part}"):
                    done = f"{done}/{part}"
                    continue
                with doing("examine", f"{done}/{part}"):
                    target, hops = os.readlink(f"{done}/{part}"), hops + 1
                if hops > _MAX_SYMLINK_HOPS:
                    return None
                done = self.root if target.startswith("/") else done
                todo += target.split("/")[::-1]
        return done if exists(done) else None

    def read(self, path: str, *, skip_forbidden: bool = False) -> bytes:
        """Return a regular file's content, or b"" if there is no such file. A failed read is a MachineError."""
        real = self.real(path)
        return read_if_present(real, skip_forbidden=skip_forbidden) if real else b""

    def listing(self, directory: str) -> list[str]:
        """Return a folder's sorted names, or [] if it is not there or we may not list it."""
        real = self.real(directory)
        return list_folder(real) if real else []

    def library(self, path: str, arch: str) -> Candidate | None:
        """Return the file at this path, or None if the loader would skip it."""
        real = self.real(path)
        if real is None:
            return None
        _, elf, problem = self.first_seen(real)
        if problem is None and (elf is None or elf.arch != arch):
            return None
        if elf and elf.is_program:
            elf, problem = None, "is a program, not a library"
        return Candidate(path, real, elf, problem)

    def first_seen(self, real: str) -> tuple[FileStamp | None, Elf | None, str | None]:
        """Return a file's stat stamp from just before its first read, and its facts or why it is no library."""
        return self._files.get(real, lambda: (stamp_of(real), *_examine(real)))

    @cached_property
    def cache(self) -> dict[str, list[str]]:
        """The paths in ld.so.cache, by library name."""
        return parse_cache(self.read("/etc/ld.so.cache"))

    @cached_property
    def configured_directories(self) -> list[str]:
        """The directories in ld.so.conf and the files that it includes."""
        directories: list[str] = []
        seen = set()

        def follow(path: str) -> None:
            if (real := self.real(path)) in seen:
                return
            seen.add(real)
            # Only ldconfig reads these, so they may be private to root. This machine's cache has what they list.
            for line in os.fsdecode(self.read(path, skip_forbidden=not self.root)).splitlines():
                words = line.partition("#")[0].split()
                if words[:1] == ["include"]:
                    for pattern in words[1:]:
                        for included in self.glob(os.path.join(os.path.dirname(path), pattern)):
                            follow(included)
                elif words and words[0].startswith("/"):
                    directories.append(line.partition("#")[0].strip())

        follow("/etc/ld.so.conf")
        return directories

    def glob(self, pattern: str) -> list[str]:
        """Expand a shell-style pattern inside the sysroot."""
        paths = [""]
        for part in filter(None, pattern.split("/")):
            if set(part) & set("*?["):
                paths = [f"{p}/{n}" for p in paths for n in self.listing(p or "/") if fnmatchcase(n, part)]
            else:
                paths = [f"{path}/{part}" for path in paths]
        return [path for path in paths if self.real(path)]

    def default_directories(self, arch: str, libc: Libc) -> list[str]:
        """List the directories that the loader searches last."""
        known = ARCHES.get(arch)
        if libc is MUSL:
            text = os.fsdecode(self.read(f"/etc/ld-musl-{known.musl_name}.path")) if known else ""
            return list(filter(None, re.split("[:\n]", text))) or ["/lib", "/usr/local/lib", "/usr/lib"]
        folder = self.lib_folder(arch)
        return list(dict.fromkeys([f"/{folder}", f"/usr/{folder}", "/lib", "/usr/lib"]))

    def lib_folder(self, arch: str) -> str:
        """Return the value of $LIB in this system's loader."""
        known = ARCHES.get(arch)
        if known and (self.real(f"/lib/{known.triplet}") or self.real(f"/usr/lib/{known.triplet}")):
            return f"lib/{known.triplet}"
        return "lib64" if known and known.bits == 64 else "lib"

    def musl_minor(self, arch: str) -> int | None:
        """Return the Y of musl 1.Y, from the version string in its loader."""
        match = re.search(rb"\x001\.(\d)\.\d+(?:[-_][\w.-]+)?\x00", self.read(MUSL.loaders[arch]))
        return int(match[1]) if match else None


def on_disk(path: str) -> str:
    """Re-encode a path from an ELF file, which is read as UTF-8, so that it keeps its bytes in any locale."""
    try:
        os.fsencode(path)
    except UnicodeEncodeError:
        return os.fsdecode(path.encode("utf-8", "surrogateescape"))
    return path


def read_if_elf(real: str) -> tuple[bytes, Elf | None]:
    """Return a regular file's first bytes and, if it is a shared library or a program, its facts.

    Raises OSError if it cannot be read, and ElfError if it is damaged.
    """
    with open(real, "rb") as file:
        start = file.read(4096)
    return start, read_elf(real) if start.startswith(MAGIC) else None


def _examine(real: str) -> tuple[Elf | None, str | None]:
    """Return a file's ELF facts, or why it is no library. One that we may not read has neither: the loader skips it."""
    if not is_file(real):
        return None, "is not a regular file"
    with if_present("read", real, skip_forbidden=True):
        try:
            start, elf = read_if_elf(real)
        except ElfError as cause:
            return None, str(cause)
        if start.startswith(MAGIC):
            return elf, None if elf else "is ELF, but not a shared library"
        is_script = re.search(rb"\b(?:GROUP|INPUT|OUTPUT_FORMAT)\s*\(", start)
        return None, "is a linker script, not a library" if is_script else "is not an ELF file"
    return None, None
