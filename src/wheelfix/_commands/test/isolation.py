"""Run programs inside a sysroot: with bubblewrap, or with chroot where a container forbids namespaces.

Both hide the build machine's files from the wheel. Neither is a security sandbox.
"""

import os
import shutil
import stat
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError, doing
from wheelfix._model.findings import error
from wheelfix._runtime.paths import files_under, if_present, is_dir, is_symlink
from wheelfix._runtime.process import execute, which

PROJECT = "/project"
_NOBODY = 65534
_NAMESPACES = ("--unshare-pid", "--unshare-uts", "--hostname", "localhost", "--die-with-parent")
_KERNEL_FOLDERS = ("--proc", "/proc", "--dev", "/dev", "--ro-bind-try", "/sys", "/sys")
#: The sysroot's /etc/passwd does not list the caller's uid, and libraries such as libpq fail for an unlisted one.
_AS_NOBODY = ("--unshare-user", "--uid", str(_NOBODY), "--gid", str(_NOBODY))
#: What a chroot gets of /proc and /sys: the files that libraries read for the CPU count and the memory size.
_KERNEL_FILES = (
    *(f"proc/{name}" for name in ("cpuinfo", "meminfo", "stat")),
    *(f"sys/devices/system/cpu/{name}" for name in ("online", "possible", "present")),
)
_DEVICES = {"null": (1, 3), "zero": (1, 5), "full": (1, 7), "random": (1, 8), "urandom": (1, 9)}
_CHROOT = f"""
import os, signal, sys
root, folder, *command = sys.argv[1:]
os.chroot(root)
os.chdir(folder)
try:
    os.setgroups([])
    os.setgid({_NOBODY})
    os.setuid({_NOBODY})
except OSError:
    pass  # This container has one user. The sysroot and the project are copies, so it can spoil neither.
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
os.execv(command[0], command)
"""
#: The sysctls that control unprivileged user namespaces, each with a value that forbids and one that allows them.
_SYSCTLS = {
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "user.max_user_namespaces": ("0", "15000"),
}
_PACKAGE_MANAGERS = {"apt-get": "install", "dnf": "install", "zypper": "install", "apk": "add", "pacman": "-S"}


class Isolation(Protocol):
    """A way to run programs in a sysroot. `rootfs` is the folder that becomes /, and holds the writable folders."""

    name: str

    def mount(self, rootfs: Path, mounts: Mapping[str, Path]) -> None:
        """Make each of these files and folders appear, read-only, at its path."""

    def lend_device(self, rootfs: Path, device: Path) -> None:
        """Let a test use a device of this machine, or a folder of them, at its path under /dev."""

    def allow_writing(self, folder: Path) -> None:
        """Let a test write to a top-level folder of `rootfs` and to its current contents."""

    def command(self, rootfs: Path, folder: str, argv: Sequence[str]) -> list[str]:
        """Return the command that runs `argv` inside, with `folder` as its working directory."""


class Bubblewrap:
    name = "bubblewrap"

    def __init__(self, program: str, options: Sequence[str]) -> None:
        self._program, self._options = program, options
        self._mounts: list[str] = []
        self._devices: list[str] = []
        self._writable: dict[Path, None] = {}

    def mount(self, rootfs: Path, mounts: Mapping[str, Path]) -> None:
        for name in ("proc", "dev", "sys"):
            (rootfs / name).mkdir(exist_ok=True)
        for path, source in mounts.items():
            target = rootfs / path.lstrip("/")
            target.parent.mkdir(parents=True, exist_ok=True)
            if is_symlink(source):
                target.symlink_to(os.readlink(source))
                continue
            if is_dir(source):
                target.mkdir()
            else:
                target.touch()
            self._mounts += ["--ro-bind", os.fspath(source), path]

    def lend_device(self, rootfs: Path, device: Path) -> None:
        self._devices += ["--dev-bind", os.fspath(device), os.fspath(device)]

    def allow_writing(self, folder: Path) -> None:
        self._writable[folder] = None

    def command(self, rootfs: Path, folder: str, argv: Sequence[str]) -> list[str]:
        writable = [word for path in self._writable for word in ("--bind", os.fspath(path), f"/{path.name}")]
        mounts = ["--ro-bind", os.fspath(rootfs), "/", *writable, *self._mounts]
        return [self._program, *mounts, *self._options, *self._devices, "--chdir", folder, "--", *argv]


class Chroot:
    """Without namespaces there are no mounts, so the sysroot is copied, and /proc holds only a few files."""

    name = "chroot"

    def __init__(self, check: Callable[[], None]) -> None:
        self._check = check

    def mount(self, rootfs: Path, mounts: Mapping[str, Path]) -> None:
        for path, source in mounts.items():
            _make_parents(rootfs, path)
            self._copy(source, rootfs / path.lstrip("/"), rootfs)
        _make_dev(rootfs / "dev")
        for name in _KERNEL_FILES:
            _make_parents(rootfs, name)
            with if_present("copy", f"/{name}", skip_forbidden=True):
                (rootfs / name).write_bytes(Path("/", name).read_bytes())
                (rootfs / name).chmod(0o644)

    def lend_device(self, rootfs: Path, device: Path) -> None:
        remedy = "a chroot needs CAP_MKNOD for that, and a TMPDIR that is not mounted with nodev"
        for path in files_under(device) if is_dir(device) else [os.fspath(device)]:
            with doing("lend", path, remedy):
                status, node = os.stat(path), rootfs / path.lstrip("/")
                if os.statvfs(rootfs).f_flag & os.ST_NODEV:
                    raise OSError("the sysroot's file system allows no devices")
                if status.st_rdev and not node.exists():
                    _make_parents(rootfs, path)
                    os.mknod(node, status.st_mode, status.st_rdev)
                    # The test runs as nobody. No other user can enter the temporary folder.
                    node.chmod(0o666)

    def _copy(self, source: Path, target: Path, rootfs: Path) -> None:
        """Copy a tree so that every user can read it and only root can write to it."""
        self._check()
        mode = source.lstat().st_mode
        if stat.S_ISLNK(mode):
            target.symlink_to(os.readlink(source))
        elif stat.S_ISREG(mode):
            shutil.copy2(source, target)
            target.chmod(0o755 if mode & 0o111 else 0o644)
        # TMPDIR may lie in the project.
        elif stat.S_ISDIR(mode) and not source.samefile(rootfs):
            target.mkdir()
            target.chmod(0o755)
            for child in source.iterdir():
                # Another program may be removing its own files.
                with suppress(FileNotFoundError):
                    self._copy(child, target / child.name, rootfs)

    def allow_writing(self, folder: Path) -> None:
        # A container with one user cannot chown files, and the test then runs as their owner.
        with suppress(OSError):
            for path in (folder, *folder.rglob("*")):
                os.lchown(path, _NOBODY, _NOBODY)

    def command(self, rootfs: Path, folder: str, argv: Sequence[str]) -> list[str]:
        return [sys.executable, "-I", "-S", "-c", _CHROOT, os.fspath(rootfs), folder, *argv]


def choose_isolation(environ: Mapping[str, str], check: Callable[[], None]) -> Isolation:
    """Return bubblewrap or else chroot, whichever works when it is tried."""
    reasons = []
    if bwrap := which("bwrap", environ):
        # A setuid bubblewrap works without user namespaces, and then cannot change the user.
        for user in (_AS_NOBODY, ()) if os.geteuid() else ((),):
            options = [*user, *_NAMESPACES, *_KERNEL_FOLDERS]
            probe = execute([bwrap, "--ro-bind", "/", "/", *options, bwrap, "--version"], {}, check=check)
            if not probe.status:
                return Bubblewrap(bwrap, options)
        reasons.append(f"bubblewrap fails: {probe.reason}")
    else:
        reasons.append("bubblewrap is not installed")
    if os.geteuid():
        reasons.append("chroot needs root")
        remedy = _namespace_remedy() if bwrap else f"run `{install_command('bubblewrap', environ)}`"
    else:
        probe = execute([sys.executable, "-I", "-S", "-c", "import os; os.chroot('/')"], environ, check=check)
        if not probe.status:
            return Chroot(check)
        reasons.append(f"chroot fails: {(probe.stderr.splitlines() or [probe.reason])[-1]}")
        remedy = "start the container with `--cap-add SYS_CHROOT`"
    message = "the test could not run: this machine gives no way into a sysroot"
    raise MachineError(error(Code.TEST_IMPOSSIBLE, message, details=tuple(reasons), remedy=remedy))


def install_command(package: str, environ: Mapping[str, str]) -> str:
    """Return the command that installs a package with this machine's package manager."""
    manager = next((name for name in _PACKAGE_MANAGERS if which(name, environ)), "apt-get")
    return f"{'sudo ' if os.geteuid() else ''}{manager} {_PACKAGE_MANAGERS[manager]} {package}"


def _make_parents(rootfs: Path, path: str) -> None:
    """Create the folders above a path so that every user can enter them, whatever the umask."""
    for parent in reversed(Path(path.lstrip("/")).parents):
        (rootfs / parent).mkdir(exist_ok=True)
        (rootfs / parent).chmod((rootfs / parent).stat().st_mode | 0o755)


def _make_dev(folder: Path) -> None:
    (folder / "shm").mkdir(parents=True, exist_ok=True)
    folder.chmod(0o755)
    (folder / "shm").chmod(0o1777)
    for name, number in _DEVICES.items():
        device = folder / name
        try:
            os.mknod(device, stat.S_IFCHR, os.makedev(*number))
            # A file system mounted with nodev holds devices that cannot be opened.
            device.open("rb").close()
        except OSError:
            device.unlink(missing_ok=True)
            if name != "null":
                continue
            device.touch()
        device.chmod(0o666)


def _namespace_remedy() -> str:
    for name, (forbids, allows) in _SYSCTLS.items():
        # This only chooses the hint of an error.
        with suppress(OSError):
            if Path("/proc/sys", *name.split(".")).read_text().strip() == forbids:
                return f"run `sudo sysctl -w {name}={allows}`"
    return "run wheelfix as root, which needs no namespaces: for a container, `docker run --user root`"
