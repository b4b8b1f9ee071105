"""Run a test's process within a time limit, and clean up its processes and files."""

import math
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from wheelfix._runtime.process import execute

_OUTPUT_BYTES = 4 << 20
#: How long to wait for killed processes to go.
_KILL_WAIT_SECONDS = 10
_FATAL_SIGNALS = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGILL, signal.SIGTRAP, signal.SIGABRT, signal.SIGBUS),
    *(signal.SIGFPE, signal.SIGKILL, signal.SIGSEGV, signal.SIGPIPE, signal.SIGALRM, signal.SIGTERM, signal.SIGSYS),
}


class ProcessResult(NamedTuple):
    #: As a shell gives it, with 128 added to a signal's number. None where the time ran out.
    status: int | None
    #: Standard output and standard error, in the order of writing.
    output: str

    @property
    def signal(self) -> signal.Signals | None:
        return next((number for number in _FATAL_SIGNALS if self.status == 128 + number), None)


def run_with_timeout(
    argv: Sequence[str], environ: Mapping[str, str], seconds: int, check: Callable[[], None]
) -> ProcessResult:
    """Run a command for at most `seconds`, or without a limit for 0. `check` is polled, and stops it by raising."""
    timeout = seconds if 0 < seconds < sys.float_info.max else math.inf
    done = execute(argv, environ, check=check, timeout=timeout, new_session=True, log_bytes=_OUTPUT_BYTES)
    status = done.status if done.status >= 0 else 128 - done.status
    # The output is shown, not used as paths, so bytes that are not UTF-8 need not survive.
    return ProcessResult(None if done.timed_out else status, os.fsencode(done.stdout).decode(errors="replace"))


def remove_rootfs(rootfs: Path) -> None:
    """Kill every process whose root directory is this folder, then remove it.

    The test's result is known by now, and processes come and go meanwhile, so failures are ignored.
    """
    deadline = time.monotonic() + _KILL_WAIT_SECONDS
    while (pids := _processes_in(rootfs)) and time.monotonic() < deadline:
        for pid in pids:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
    shutil.rmtree(rootfs, ignore_errors=True)
    # What remains is in folders that the test made read-only.
    for folder, names, _ in os.walk(rootfs):
        for path in (os.path.join(folder, name) for name in names):
            if not os.path.islink(path):
                with suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(rootfs, ignore_errors=True)


def _processes_in(rootfs: Path) -> list[int]:
    pids = []
    with suppress(OSError):
        for name in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError):
                if rootfs.samefile(f"/proc/{name}/root"):
                    pids.append(int(name))
    return pids
