"""The system under test: a mounted sysroot with a virtual environment, ready to run programs."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from wheelfix._commands.test.isolation import PROJECT, Isolation
from wheelfix._commands.test.processor import QEMU, Processor
from wheelfix._commands.test.sysroot import CALLS, LIBRARIES, MountedHost, Sysroot, python_name
from wheelfix._roots.processes import ProcessResult, remove_rootfs, run_with_timeout
from wheelfix._roots.virtualenv import VirtualEnvironment
from wheelfix._runtime.paths import exists, list_folder
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.scratch import writing

_VENV = "/venv"
#: ctypes.util.find_library and cffi look a library up in the output of `/sbin/ldconfig -p`.
_LDCONFIG = """#!/bin/sh
for path in {lent} /lib64/lib*.so*; do
    [ -e "$path" ] && printf '\\t%s (libc6,{flag}) => %s\\n' "${{path##*/}}" "$path"
done
exit 0
"""
_LDCONFIG_FLAGS = {"x86_64": "x86-64", "aarch64": "AArch64", "ppc64le": "64bit"}


class Guest:
    """Stands in for a user's machine. `rootfs` is the folder that a program inside sees as /."""

    def __init__(
        self, sysroot: Sysroot, processor: Processor, isolation: Isolation, rootfs: Path, runtime: Runtime
    ) -> None:
        self.sysroot, self.processor, self.isolation = sysroot, processor, isolation
        self.rootfs, self._runtime = rootfs, runtime
        self.environment = VirtualEnvironment(rootfs / _VENV.lstrip("/"), _VENV, python_name(sysroot.abi))
        self.files = MountedHost(sysroot.mounts, rootfs)

    def outside(self, path: str) -> Path:
        """Return where a path in one of the folders that are made for this test lies on this machine."""
        return self.rootfs / path.lstrip("/")

    def run(self, argv: Sequence[str], folder: str, seconds: int) -> ProcessResult:
        """Run a program inside, with none of the build machine's environment variables."""
        environ = {
            "PATH": ":".join([f"{_VENV}/bin", *self.sysroot.programs]),
            "HOME": "/tmp",
            "VIRTUAL_ENV": _VENV,
            # After a crash or a timeout, the output still shows how far the test came.
            "PYTHONFAULTHANDLER": "1",
            "PYTHONUNBUFFERED": "1",
            # pytest keeps its cache there, and not in the project, where it would warn that it cannot write.
            "TOX_ENV_DIR": "/tmp",
            "COVERAGE_FILE": "/tmp/.coverage",
            # pytest finds a package's own tests in the project, and would object to getting the wheel's copies.
            "PY_IGNORE_IMPORTMISMATCH": "1",
        }
        if list_folder(self.outside(LIBRARIES)):
            environ["LD_LIBRARY_PATH"] = LIBRARIES
        return run_with_timeout(
            self.isolation.command(self.rootfs, folder, argv), environ, seconds, self._runtime.workers.check
        )

    @property
    def comes_with_setuptools(self) -> bool:
        """`python -m venv` installed it until 3.12, and packages count on that."""
        return int(python_name(self.sysroot.abi).removeprefix("python3.").removesuffix("t")) < 12

    def seed_setuptools(self) -> None:
        """Add the setuptools that `python -m venv` would."""
        site, name = self.environment.site_packages, python_name(self.sysroot.abi)
        if not self.comes_with_setuptools or exists(site / "setuptools"):
            return
        prefix = os.path.dirname(os.path.dirname(self.files.resolve(self.sysroot.python) or ""))
        # Debian and Fedora keep it apart from Python.
        folders = (f"{prefix}/lib*/{name}/ensurepip/_bundled", "/usr/share/python-wheels")
        wheels = (self.files.real(path) for folder in folders for path in self.files.glob(f"{folder}/setuptools-*.whl"))
        if wheel := next(wheels, None):
            self.environment.install(Path(wheel), self._runtime.workers.check)

    def allow_writing(self) -> None:
        """Let the test write to /tmp and to the environment as it is now."""
        for folder in (self.outside("/tmp"), self.outside(CALLS), self.environment.folder):
            self.isolation.allow_writing(folder)


def _add_ldconfig(rootfs: Path, sysroot: Sysroot) -> None:
    """Give a sysroot from conda-forge, which has no ld.so.cache, an ldconfig that lists its libraries."""
    program = rootfs / "sbin/ldconfig"
    program.parent.mkdir()
    # The stand-ins are not listed: code that looks for a driver must find none, as on a machine without it.
    lent = shlex.join(path for path in sysroot.mounts if path.startswith(f"{LIBRARIES}/"))
    program.write_bytes(os.fsencode(_LDCONFIG.format(lent=lent, flag=_LDCONFIG_FLAGS[sysroot.arch])))
    for path in (program.parent, program):
        path.chmod(0o755)


@contextmanager
def start_guest(
    sysroot: Sysroot,
    processor: Processor,
    isolation: Isolation,
    project: Path | None,
    devices: Sequence[Path],
    runtime: Runtime,
) -> Iterator[Guest]:
    """Set up a guest with `project` mounted at /project. On exit, its processes are killed and its files removed."""
    rootfs = Path(runtime.scratch.path())
    extras = {path: source for path, source in ((PROJECT, project), (QEMU, processor.qemu)) if source}
    try:
        with writing(os.fspath(rootfs)):
            for name, mode in (("tmp", 0o1777), (CALLS[1:], 0o1777), (LIBRARIES[1:], 0o755)):
                (rootfs / name).mkdir(parents=True)
                (rootfs / name).chmod(mode)
            if sysroot.conda_glibc and not any(f"{path}/".startswith("/sbin/") for path in sysroot.mounts):
                _add_ldconfig(rootfs, sysroot)
            isolation.mount(rootfs, sysroot.mounts | extras)
        for device in devices:
            isolation.lend_device(rootfs, device)
        guest = Guest(sysroot, processor, isolation, rootfs, runtime)
        guest.environment.create(sysroot.python, processor.command, sysroot.shell)
        guest.allow_writing()
        yield guest
    finally:
        try:
            remove_rootfs(rootfs)
        except BaseException:
            # A signal interrupted the clean-up. Further ones are ignored, so this time it finishes.
            remove_rootfs(rootfs)
            raise
