"""The file system in which libraries are searched for: this machine's, or a sysroot."""

import os
import re
import struct
import sys
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

from wheelfix._elf.arch import ARCHES
from wheelfix._elf.facts import Elf, read_elf
from wheelfix._elf.image import MAGIC, ElfError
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
    """A root file system. Paths are as a process inside it would write them, except those called `real`."""

    def __init__(self, sysroot: StrPath | None = None) -> None:
        if sysroot is not None and not is_dir(sysroot):
            raise usage(f"--sysroot {sysroot} is not a folder", "give the top of a root file system")
        self.root = real_path(sysroot).rstrip("/") if sysroot else ""
        self._spellings = (self.root, os.path.abspath(sysroot)) if sysroot and self.root else ()
        self._files: Memo[str, tuple[FileStamp | None, Elf | None, str | None]] = Memo()

    def inside(self, path: str) -> str:
        """Make a path absolute within the root. Cross builds and users write the sysroot's prefix, so strip it."""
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
        """Return a file's stamp from just before it was first read, and its facts or why it is no library."""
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
            # Only ldconfig reads these, so root may keep them to itself. This machine's cache has what they list.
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
        """Expand a shell-style pattern within the root."""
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
    """Spell a path so that the file system gets its bytes. Names in ELF are read as UTF-8, whatever the locale."""
    try:
        os.fsencode(path)
    except UnicodeEncodeError:
        return os.fsdecode(path.encode("utf-8", "surrogateescape"))
    return path


def _examine(real: str) -> tuple[Elf | None, str | None]:
    """Return a file's ELF facts, or why it is no library. One that we may not read has neither: the loader skips it."""
    if not is_file(real):
        return None, "is not a regular file"
    with if_present("read", real, skip_forbidden=True):
        with open(real, "rb") as file:
            start = file.read(4096)
        if not start.startswith(MAGIC):
            is_script = re.search(rb"\b(?:GROUP|INPUT|OUTPUT_FORMAT)\s*\(", start)
            return None, "is a linker script, not a library" if is_script else "is not an ELF file"
        try:
            elf = read_elf(real)
        except ElfError as cause:
            return None, str(cause)
        return elf, None if elf else "is ELF, but not a shared library"
    return None, None


_OLD, _NEW = b"ld.so-1.7.0", b"glibc-ld.so.cache1.1"
_OLD_HEADER, _OLD_ENTRY, _NEW_HEADER, _NEW_ENTRY = 16, 12, 48, 24
_LONGEST_PATH = 4096


def parse_cache(data: bytes) -> dict[str, list[str]]:
    """Map each library name to its paths, in the loader's order. Like the loader, ignore what is damaged."""
    if data.startswith(_NEW):
        return _parse_new(data, 0)
    if not data.startswith(_OLD) or not (counted := _count(data, 12, _OLD_HEADER, _OLD_ENTRY)):
        return {}
    order, number = counted
    end = _OLD_HEADER + number * _OLD_ENTRY
    if (start := data.find(_NEW, end, end + 8 + len(_NEW))) >= 0:
        return _parse_new(data, start)
    rows = struct.iter_unpack(order + "4xII", data[_OLD_HEADER:end])
    return _collect(data, end, list(rows))


def _parse_new(data: bytes, start: int) -> dict[str, list[str]]:
    first = start + _NEW_HEADER
    if not (counted := _count(data, start + len(_NEW), first, _NEW_ENTRY)):
        return {}
    order, number = counted
    rows = struct.iter_unpack(order + "4xII4xQ", data[first : first + number * _NEW_ENTRY])
    # An entry with hardware capabilities is a build for some processors only.
    return _collect(data, start, [(name, path) for name, path, capabilities in rows if not capabilities])


def _count(data: bytes, at: int, first: int, entry_size: int) -> tuple[str, int] | None:
    """Return the byte order, which may differ in a sysroot, and the number of entries."""
    if len(data) < first:
        return None
    number, order = min((struct.unpack_from(order + "I", data, at)[0], order) for order in "<>")
    return (order, number) if first + number * entry_size <= len(data) else None


def _collect(data: bytes, base: int, rows: list[tuple[int, int]]) -> dict[str, list[str]]:
    paths: dict[str, list[str]] = {}
    encoding = sys.getfilesystemencoding()
    for name, path in rows:
        name_end = data.find(b"\0", base + name, base + name + _LONGEST_PATH)
        path_end = data.find(b"\0", base + path, base + path + _LONGEST_PATH)
        if name_end >= 0 and path_end >= 0:
            key = data[base + name : name_end].decode(encoding, "surrogateescape")
            paths.setdefault(key, []).append(data[base + path : path_end].decode(encoding, "surrogateescape"))
    return paths
