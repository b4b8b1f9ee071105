"""Assemble the sysroot for a test, from conda-forge's cached layers or from the one given with --sysroot."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from wheelfix._elf.facts import Elf, read_elf
from wheelfix._elf.image import ElfError
from wheelfix._loader.host import Host
from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError, doing
from wheelfix._model.findings import error
from wheelfix._platforms.libc import GLIBC, MUSL, Libc
from wheelfix._platforms.tags import Tag
from wheelfix._roots.catalog import PYTHON, SHELL, glibc_for
from wheelfix._roots.store import SysrootStore
from wheelfix._runtime.paths import exists, is_file, is_symlink

_MAX_SYMLINKS = 40
#: Where the loader finds stand-ins and lent libraries, and where a stand-in records that it was called.
LIBRARIES, CALLS = "/borrowed", "/called"
#: The folders that are created for each test, and not taken from the sysroot.
FRESH_FOLDERS = {"dev", "proc", "sys", "tmp", "venv", "project", LIBRARIES[1:], CALLS[1:]}
#: A wheel that sets no lower bound claims these too, but they are not tested.
_BEFORE_PYTHON_3_7 = {f"cp3{minor}m" for minor in range(7)}
_PROGRAM_FOLDERS = ("/usr/local/bin", "/usr/bin", "/bin")
_PYTHON_FOLDERS = (*_PROGRAM_FOLDERS, "/*/bin", "/opt/*/bin", "/opt/python/*/bin")


class Sysroot(NamedTuple):
    """A root file system with a Python and a shell. Paths that are strings are as a program inside sees them."""

    #: Where each file and folder comes from. None lies inside another.
    mounts: dict[str, Path]
    arch: str
    libc: Libc
    abi: str
    python: str
    shell: str
    #: The folders for PATH.
    programs: tuple[str, ...]
    #: The Y of glibc 2.Y in a sysroot from conda-forge, and None in one from --sysroot.
    conda_glibc: int | None


class MountedHost(Host):
    """The guest's files, read from outside: a path comes from `mounts`, or else from `rootfs` if there is one yet."""

    def __init__(self, mounts: Mapping[str, Path], rootfs: Path | None = None) -> None:
        super().__init__(rootfs)
        # No file lies under a device.
        self._rootfs, self._mounts = rootfs or Path(os.devnull), mounts
        self._mount_parents = {os.fspath(parent) for path in mounts for parent in Path(path).parents}

    def binary(self, path: str) -> Elf | None:
        real = self.real(path)
        with suppress(ElfError):
            return read_elf(real) if real and is_file(real) else None
        return None

    def real(self, path: str) -> str | None:
        inside = self.resolve(path)
        return os.fspath(self._on_disk(inside)) if inside else None

    def resolve(self, path: str) -> str | None:
        """Resolve symlinks as a program inside would. Return None if there is no such file."""
        done, todo, hops = "/", path.split("/")[::-1], 0
        while todo and hops <= _MAX_SYMLINKS:
            step = os.path.normpath(os.path.join(done, todo.pop()))
            if is_symlink(self._on_disk(step)):
                target, hops = os.readlink(self._on_disk(step)), hops + 1
                done = "/" if target.startswith("/") else done
                todo += target.split("/")[::-1]
            elif step in self._mount_parents or exists(self._on_disk(step)):
                done = step
            else:
                return None
        return None if todo else done

    def _on_disk(self, inside: str) -> Path:
        mount = inside
        while mount and mount not in self._mounts:
            mount = mount.rpartition("/")[0]
        return self._mounts.get(mount, self._rootfs) / inside[len(mount) + 1 :]


def python_name(abi: str) -> str:
    """Return the name of the interpreter and of its folder under lib/, as in python3.13t for cp313t."""
    return f"python3.{abi.removeprefix('cp3').removesuffix('m')}"


def oldest_sysroot(tags: Sequence[Tag], abis: Sequence[str], store: SysrootStore) -> Sysroot:
    """Assemble the oldest system that conda-forge has for the first of these tags and of these Pythons."""
    tag = tags[0] if tags else Tag(GLIBC, 0, os.uname().machine)
    minor = glibc_for(tag)
    abi = _oldest_available(abis)
    python = store.python(tag.arch, abi)
    minor = max(minor, python.contents.glibc)
    mounts = _top_level(store.system(tag.arch, minor).folder) | {PYTHON: python.folder} | _shell_mounts(store)
    return Sysroot(mounts, tag.arch, GLIBC, abi, f"{PYTHON}/bin/python", "/bin/sh", ("/usr/bin", "/bin"), minor)


def given_sysroot(host: Host, tags: Sequence[Tag], abis: Sequence[str], store: SysrootStore) -> Sysroot:
    """Use the sysroot of --sysroot, adding conda-forge's Python or shell only if it has no suitable one."""
    arch, libc = _platform(host, tags)
    mounts = _top_level(Path(host.root or "/"))
    found = ((abi, path) for abi in abis for top in _PYTHON_FOLDERS for path in host.glob(f"{top}/{python_name(abi)}"))
    abi, python = next(found, (_oldest_available(abis), None))
    if python is None:
        if libc is not GLIBC:
            message = f"{host.root} has no {python_name(abi)}, and conda-forge has none for {libc}"
            raise MachineError(error(Code.NO_ROOT, message, remedy="install it in that sysroot's /usr or /usr/local"))
        mounts[PYTHON], python = store.python(arch, abi).folder, f"{PYTHON}/bin/python"
    if host.real("/bin/sh") and arch == os.uname().machine:
        # A test needs pipefail, which dash lacks.
        shell = "/bin/bash" if host.real("/bin/bash") else "/bin/sh"
        if shell == "/bin/sh" and os.path.basename(host.real(shell) or "") not in ("bash", "busybox"):
            mounts[SHELL], shell = store.shell().folder, f"{SHELL}/bin/sh"
        return Sysroot(mounts, arch, libc, abi, python, shell, _PROGRAM_FOLDERS, None)
    mounts = _shell_mounts(store) | mounts | {SHELL: store.shell().folder}
    return Sysroot(mounts, arch, libc, abi, python, f"{SHELL}/bin/sh", (f"{SHELL}/bin", *_PROGRAM_FOLDERS), None)


def _oldest_available(abis: Sequence[str]) -> str:
    return next((abi for abi in abis if abi not in _BEFORE_PYTHON_3_7), abis[-1])


def _platform(host: Host, tags: Sequence[Tag]) -> tuple[str, Libc]:
    """Return the first architecture and C library that the wheel claims and that the sysroot has a loader for."""
    claims = tags or [Tag(None, 0, os.uname().machine)]
    wanted = [(tag.arch, libc) for tag in claims for libc in (GLIBC, MUSL) if tag.libc in (None, libc)]
    for arch, libc in wanted:
        if arch in libc.loaders and host.real(libc.loaders[arch]):
            return arch, libc
    arch, libc = wanted[0]
    message = f"{host.root or '/'} has no loader for {libc} on {arch}"
    raise MachineError(error(Code.NO_ROOT, message, remedy=f"give --sysroot a root file system of {libc} on {arch}"))


def _shell_mounts(store: SysrootStore) -> dict[str, Path]:
    folder = store.shell().folder
    return {SHELL: folder, "/bin": folder / "bin"}


def _top_level(sysroot: Path) -> dict[str, Path]:
    with doing("read", os.fspath(sysroot)):
        return {f"/{path.name}": path for path in sorted(sysroot.iterdir()) if path.name not in FRESH_FOLDERS}
