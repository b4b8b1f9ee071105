"""Put together the system to test a wheel on, from the cached layers or around the user's own root."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from wheelfix._commands.test.claims import python_name
from wheelfix._loader.host import Host
from wheelfix._model.errors import MachineError, doing
from wheelfix._model.findings import error
from wheelfix._platforms.libc import GLIBC, MUSL, Libc
from wheelfix._platforms.tags import Tag
from wheelfix._roots.root import PYTHON, SHELL, glibc_for
from wheelfix._roots.store import RootStore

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
            raise MachineError(error("no-root", message, remedy="install it in that root's /usr or /usr/local"))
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
    raise MachineError(error("no-root", message, remedy=f"give --sysroot a root file system of {libc} on {arch}"))


def _shell_mounts(store: RootStore) -> dict[str, Path]:
    folder = store.shell().folder
    return {SHELL: folder, "/bin": folder / "bin"}


def _top_level(root: Path) -> dict[str, Path]:
    with doing("read", os.fspath(root)):
        return {f"/{path.name}": path for path in sorted(root.iterdir()) if path.name not in _REPLACED}
