"""Choose the oldest system that a wheel claims, and assemble it from cached layers or the user's own sysroot."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from wheelfix._elf.facts import Elf, read_elf
from wheelfix._elf.image import ElfError
from wheelfix._loader.host import Host
from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError, RefusedError, doing
from wheelfix._model.findings import error
from wheelfix._platforms.libc import GLIBC, MUSL, Libc
from wheelfix._platforms.pythons import ABI3T_MINOR
from wheelfix._platforms.tags import Tag, linux_tags
from wheelfix._roots.root import PYTHON, SHELL, glibc_for
from wheelfix._roots.store import RootStore
from wheelfix._runtime.paths import exists, is_file, is_symlink
from wheelfix._wheel.metadata import Fields
from wheelfix._wheel.names import WheelName
from wheelfix._wheel.requirements import admitted_minors

#: Where the list of an open-ended claim stops, as the Y of 3.Y.
_NEWEST_PYTHON = 30


def claimed_tags(name: WheelName, machine: str) -> list[Tag]:
    """Its Linux tags, the one to test first. Empty for a wheel that runs anywhere."""
    if name.for_other_system:
        message = f"{name} is for {', '.join(name.platforms)}, not for Linux"
        raise RefusedError(error(Code.OTHER_SYSTEM, message, remedy="test it on that system"))
    tags = linux_tags(name.platforms)
    return sorted(tags, key=lambda t: (t.libc is None, t.libc is not GLIBC, t.arch != machine, t.arch, t.minor))


def claimed_abis(name: WheelName, metadata: Fields) -> list[str]:
    """The ABI tags of the CPythons that would install it, oldest first."""
    minors = {abi: int(match[1]) for abi in name.abis if (match := re.fullmatch(r"cp3(\d{1,2})[mt]?", abi))}
    for interpreter in name.interpreters:
        match = re.fullmatch(r"(cp|py)3(\d{0,2})", interpreter)
        if match and {"abi3", "none"} & set(name.abis):
            first = int(match[2] or 0)
            # cp311-none is for 3.11 alone, while cp311-abi3 and py311-none are for later ones too.
            is_exact = match[1] == "cp" and match[2] and "abi3" not in name.abis
            claimed = [first] if is_exact else range(first, _NEWEST_PYTHON)
            minors |= {f"cp3{minor}{'m' * (minor < 8)}": minor for minor in claimed}
        if match and match[1] == "cp" and "abi3t" in name.abis:
            minors |= {f"cp3{minor}t": minor for minor in range(max(int(match[2] or 0), ABI3T_MINOR), _NEWEST_PYTHON)}
    if not minors:
        message = f"the test could not run: {name} is not for CPython 3, the only Python that wheelfix tests with"
        raise RefusedError(error(Code.TEST_IMPOSSIBLE, message, remedy="`wheelfix check --load` needs no Python"))
    admitted = admitted_minors(metadata)
    abis = [abi for abi, minor in minors.items() if minor in admitted]
    if not abis:
        message = f"no Python would install {name}: its Requires-Python rules out all that its tags name"
        raise RefusedError(error(Code.TEST_IMPOSSIBLE, message, remedy="correct requires-python, and build it again"))
    return sorted(abis, key=minors.__getitem__)


def python_name(abi: str) -> str:
    """The name of the interpreter's program and of its folder under lib/, as in python3.13t for cp313t."""
    return f"python3.{abi.removeprefix('cp3').removesuffix('m')}"


_MOST_HOPS = 40


class MountedHost(Host):
    """A root whose top-level folders are those in `mounts`, and otherwise those in `stage`."""

    def __init__(self, stage: Path, mounts: Mapping[str, Path]) -> None:
        super().__init__(stage)
        self._stage, self._mounts = stage, mounts

    def binary(self, path: str) -> Elf | None:
        real = self.real(path)
        with suppress(ElfError):
            return read_elf(real) if real and is_file(real) else None
        return None

    def real(self, path: str) -> str | None:
        inside = self.resolve(path)
        return os.fspath(self._on_disk(inside)) if inside else None

    def resolve(self, path: str) -> str | None:
        """The path without symlinks, as a program inside would write it. None where there is no such file."""
        done, todo, hops = "/", path.split("/")[::-1], 0
        while todo and hops <= _MOST_HOPS:
            step = os.path.normpath(os.path.join(done, todo.pop()))
            if is_symlink(self._on_disk(step)):
                target, hops = os.readlink(self._on_disk(step)), hops + 1
                done = "/" if target.startswith("/") else done
                todo += target.split("/")[::-1]
            elif exists(self._on_disk(step)):
                done = step
            else:
                return None
        return None if todo else done

    def _on_disk(self, inside: str) -> Path:
        top, _, rest = inside[1:].partition("/")
        return self._mounts.get(f"/{top}", self._stage / top) / rest


#: The folders that each test gets afresh, whatever a root has there.
_REPLACED = {"dev", "proc", "sys", "tmp", "venv", "project"}
#: A wheel that sets no lower bound claims these too.
_BEFORE_PYTHON_3_7 = {f"cp3{minor}m" for minor in range(7)}
_PROGRAM_FOLDERS = ("/usr/local/bin", "/usr/bin", "/bin")
_PYTHON_FOLDERS = (*_PROGRAM_FOLDERS, "/*/bin", "/opt/*/bin", "/opt/python/*/bin")


class Root(NamedTuple):
    """A root file system with a Python and a shell. Paths that are strings are as a program inside sees them."""

    #: Where each top-level file and folder comes from.
    mounts: dict[str, Path]
    arch: str
    libc: Libc
    abi: str
    python: str
    shell: str
    #: The folders for PATH.
    programs: tuple[str, ...]
    #: The Y of glibc 2.Y in a root from conda-forge, and None in the user's own.
    conda_glibc: int | None


def oldest_root(tags: Sequence[Tag], abis: Sequence[str], store: RootStore) -> Root:
    """The oldest system to be had for the first of these tags and the first of these Pythons."""
    tag = tags[0] if tags else Tag(GLIBC, 0, os.uname().machine)
    minor = glibc_for(tag)
    abi = _oldest_to_be_had(abis)
    python = store.python(tag.arch, abi)
    minor = max(minor, python.contents.glibc)
    mounts = _top_level(store.system(tag.arch, minor).folder) | {PYTHON: python.folder} | _shell_mounts(store)
    return Root(mounts, tag.arch, GLIBC, abi, f"{PYTHON}/bin/python", "/bin/sh", ("/usr/bin", "/bin"), minor)


def own_root(host: Host, tags: Sequence[Tag], abis: Sequence[str], store: RootStore) -> Root:
    """The user's root. It gets a Python or a shell from conda-forge only where it has none that will do."""
    arch, libc = _platform(host, tags)
    mounts = _top_level(Path(host.root or "/"))
    found = ((abi, path) for abi in abis for top in _PYTHON_FOLDERS for path in host.glob(f"{top}/{python_name(abi)}"))
    abi, python = next(found, (_oldest_to_be_had(abis), None))
    if python is None:
        if libc is not GLIBC:
            message = f"{host.root} has no {python_name(abi)}, and conda-forge has none for {libc}"
            raise MachineError(error(Code.NO_ROOT, message, remedy="install it in that root's /usr or /usr/local"))
        mounts[PYTHON], python = store.python(arch, abi).folder, f"{PYTHON}/bin/python"
    if host.real("/bin/sh") and arch == os.uname().machine:
        return Root(mounts, arch, libc, abi, python, "/bin/sh", _PROGRAM_FOLDERS, None)
    mounts = _shell_mounts(store) | mounts | {SHELL: store.shell().folder}
    return Root(mounts, arch, libc, abi, python, f"{SHELL}/bin/sh", (f"{SHELL}/bin", *_PROGRAM_FOLDERS), None)


def _oldest_to_be_had(abis: Sequence[str]) -> str:
    return next((abi for abi in abis if abi not in _BEFORE_PYTHON_3_7), abis[-1])


def _platform(host: Host, tags: Sequence[Tag]) -> tuple[str, Libc]:
    """The first architecture and C library that the wheel claims and that the root has a loader for."""
    claims = tags or [Tag(None, 0, os.uname().machine)]
    wanted = [(tag.arch, libc) for tag in claims for libc in (GLIBC, MUSL) if tag.libc in (None, libc)]
    for arch, libc in wanted:
        if arch in libc.loaders and host.real(libc.loaders[arch]):
            return arch, libc
    arch, libc = wanted[0]
    message = f"{host.root or '/'} has no loader for {libc} on {arch}"
    raise MachineError(error(Code.NO_ROOT, message, remedy=f"give --sysroot a root file system of {libc} on {arch}"))


def _shell_mounts(store: RootStore) -> dict[str, Path]:
    folder = store.shell().folder
    return {SHELL: folder, "/bin": folder / "bin"}


def _top_level(root: Path) -> dict[str, Path]:
    with doing("read", os.fspath(root)):
        return {f"/{path.name}": path for path in sorted(root.iterdir()) if path.name not in _REPLACED}
