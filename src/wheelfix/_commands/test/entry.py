"""The two ways into a root: bubblewrap's namespaces, and chroot where a container forbids those.

Both hide this machine from a wheel that looks for its files. Neither is a security sandbox.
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
from wheelfix._model.errors import MachineError
from wheelfix._model.findings import error
from wheelfix._runtime.paths import if_present, is_dir, is_symlink
from wheelfix._runtime.process import execute, which

PROJECT = "/project"
_NOBODY = 65534
_NAMESPACES = ("--unshare-pid", "--unshare-uts", "--hostname", "localhost", "--die-with-parent")
_KERNEL_FOLDERS = ("--proc", "/proc", "--dev", "/dev", "--ro-bind-try", "/sys", "/sys")
#: The root's /etc/passwd cannot know the user, and libraries such as libpq fail for one that it lacks.
_AS_NOBODY = ("--unshare-user", "--uid", str(_NOBODY), "--gid", str(_NOBODY))
#: What a chroot gets of /proc and /sys: the files from which libraries learn of the processors and the memory.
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
    pass  # This container has one user. The root and the project are copies, so it can spoil neither.
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
os.execv(command[0], command)
"""
#: Settings that forbid an ordinary user's namespaces: the value that does, and one that does not.
_SYSCTLS = {
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "user.max_user_namespaces": ("0", "15000"),
}
_INSTALLERS = {"apt-get": "install", "dnf": "install", "zypper": "install", "apk": "add", "pacman": "-S"}


class Entry(Protocol):
    """A way to run programs in a root. `stage` is its top, with the folders that a test may write to."""

    name: str

    def show(self, stage: Path, mounts: Mapping[str, Path]) -> None:
        """Make each of these files and folders appear at its top-level path, where a test cannot change it."""

    def allow_writing(self, folder: Path) -> None:
        """Let a test write to a folder of the stage and to all that is in it now."""

    def command(self, stage: Path, folder: str, words: Sequence[str]) -> list[str]:
        """The command that runs `words` inside, starting in `folder`."""


class Bubblewrap:
    name = "bubblewrap"

    def __init__(self, program: str, options: Sequence[str]) -> None:
        self._program, self._options = program, options
        self._mounts: list[str] = []
        self._writable: dict[Path, None] = {}

    def show(self, stage: Path, mounts: Mapping[str, Path]) -> None:
        for name in ("proc", "dev", "sys"):
            (stage / name).mkdir(exist_ok=True)
        for path, source in mounts.items():
            target = stage / path.lstrip("/")
            if is_symlink(source):
                target.symlink_to(os.readlink(source))
                continue
            if is_dir(source):
                target.mkdir()
            else:
                target.touch()
            self._mounts += ["--ro-bind", os.fspath(source), path]

    def allow_writing(self, folder: Path) -> None:
        self._writable[folder] = None

    def command(self, stage: Path, folder: str, words: Sequence[str]) -> list[str]:
        writable = [word for path in self._writable for word in ("--bind", os.fspath(path), f"/{path.name}")]
        mounts = ["--ro-bind", os.fspath(stage), "/", *self._mounts, *writable]
        return [self._program, *mounts, *self._options, "--chdir", folder, "--", *words]


class Chroot:
    """Without namespaces there are no mounts, so the root is a copy, and /proc holds only a few files."""

    name = "chroot"

    def __init__(self, check: Callable[[], None]) -> None:
        self._check = check

    def show(self, stage: Path, mounts: Mapping[str, Path]) -> None:
        for path, source in mounts.items():
            self._copy(source, stage / path.lstrip("/"), stage)
        _make_dev(stage / "dev")
        for name in _KERNEL_FILES:
            (stage / name).parent.mkdir(parents=True, exist_ok=True)
            with if_present("copy", f"/{name}", skip_forbidden=True):
                (stage / name).write_bytes(Path("/", name).read_bytes())
                (stage / name).chmod(0o644)
            for folder in Path(name).parents:
                (stage / folder).chmod(0o755)

    def _copy(self, source: Path, target: Path, stage: Path) -> None:
        """Copy a tree so that every user can read it and only root can write to it."""
        self._check()
        mode = source.lstat().st_mode
        if stat.S_ISLNK(mode):
            target.symlink_to(os.readlink(source))
        elif stat.S_ISREG(mode):
            shutil.copy2(source, target)
            target.chmod(0o755 if mode & 0o111 else 0o644)
        # TMPDIR may lie in the project.
        elif stat.S_ISDIR(mode) and not source.samefile(stage):
            target.mkdir()
            target.chmod(0o755)
            for child in source.iterdir():
                # Another program may be removing its own files.
                with suppress(FileNotFoundError):
                    self._copy(child, target / child.name, stage)

    def allow_writing(self, folder: Path) -> None:
        # A container with one user cannot give files away, and the test then runs as their owner.
        with suppress(OSError):
            for path in (folder, *folder.rglob("*")):
                os.lchown(path, _NOBODY, _NOBODY)

    def command(self, stage: Path, folder: str, words: Sequence[str]) -> list[str]:
        return [sys.executable, "-I", "-S", "-c", _CHROOT, os.fspath(stage), folder, *words]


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


def choose_entry(environ: Mapping[str, str], check: Callable[[], None]) -> Entry:
    """The first way that works here, found by trying it."""
    reasons = []
    if bwrap := which("bwrap", environ):
        # A setuid bubblewrap works without user namespaces, and then cannot change the user.
        for user in (_AS_NOBODY, ()) if os.geteuid() else ((),):
            options = [*user, *_NAMESPACES, *_KERNEL_FOLDERS]
            trial = execute([bwrap, "--ro-bind", "/", "/", *options, bwrap, "--version"], {}, check=check)
            if not trial.status:
                return Bubblewrap(bwrap, options)
        reasons.append(f"bubblewrap fails: {trial.reason}")
    else:
        reasons.append("bubblewrap is not installed")
    if os.geteuid():
        reasons.append("chroot needs root")
        remedy = _allow_namespaces() if bwrap else f"run `{install_command('bubblewrap', environ)}`"
    else:
        trial = execute([sys.executable, "-I", "-S", "-c", "import os; os.chroot('/')"], environ, check=check)
        if not trial.status:
            return Chroot(check)
        reasons.append(f"chroot fails: {(trial.stderr.splitlines() or [trial.reason])[-1]}")
        remedy = "start the container with `--cap-add SYS_CHROOT`"
    message = "the test could not run: this machine gives no way into a root"
    raise MachineError(error(Code.TEST_IMPOSSIBLE, message, details=tuple(reasons), remedy=remedy))


def _allow_namespaces() -> str:
    for name, (forbids, allows) in _SYSCTLS.items():
        # This only chooses the hint of an error.
        with suppress(OSError):
            if Path("/proc/sys", *name.split(".")).read_text().strip() == forbids:
                return f"run `sudo sysctl -w {name}={allows}`"
    return "run wheelfix as root, which needs no namespaces: for a container, `docker run --user root`"


def install_command(package: str, environ: Mapping[str, str]) -> str:
    """The command that installs a package with this machine's package manager."""
    manager = next((name for name in _INSTALLERS if which(name, environ)), "apt-get")
    return f"{'sudo ' if os.geteuid() else ''}{manager} {_INSTALLERS[manager]} {package}"
