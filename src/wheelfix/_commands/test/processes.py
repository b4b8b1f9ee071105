"""Run a test's process within a time limit, and leave nothing of it behind."""

import math
import os
import select
import shutil
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen, TimeoutExpired
from typing import NamedTuple

from wheelfix._model.errors import doing

_PATIENCE = 0.1
_OUTPUT_BYTES = 4 << 20
#: How long to wait for killed processes to go.
_GRACE = 10
_SIGNALS_THAT_END = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGILL, signal.SIGTRAP, signal.SIGABRT, signal.SIGBUS),
    *(signal.SIGFPE, signal.SIGKILL, signal.SIGSEGV, signal.SIGPIPE, signal.SIGALRM, signal.SIGTERM, signal.SIGSYS),
}


class Finished(NamedTuple):
    #: As a shell gives it, with 128 added to a signal's number. None where the time ran out.
    status: int | None
    #: Standard output and standard error, in the order of writing.
    output: str

    @property
    def signal(self) -> signal.Signals | None:
        return next((number for number in _SIGNALS_THAT_END if self.status == 128 + number), None)


def run_limited(words: Sequence[str], environ: Mapping[str, str], seconds: int, check: Callable[[], None]) -> Finished:
    """Run a command for at most `seconds`, or without a limit for 0. `check` ends it early by raising."""
    start, output = time.monotonic(), _Output()
    with (
        doing("run", words[0]),
        Popen(words, env=environ, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, start_new_session=True) as process,
    ):
        assert process.stdout is not None
        try:
            # A daemon that it started may hold the pipe open for ever, so its own end is what counts.
            while process.poll() is None and time.monotonic() - start < (seconds or math.inf):
                check()
                if not output.read(process.stdout.fileno(), _PATIENCE) and output.closed:
                    with suppress(TimeoutExpired):
                        process.wait(_PATIENCE)
            status = process.poll()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        output.read(process.stdout.fileno(), 0)
    return Finished(status if status is None or status >= 0 else 128 - status, output.text())


class _Output:
    """The end of what comes through a pipe."""

    def __init__(self) -> None:
        self._data, self._dropped, self.closed = bytearray(), 0, False

    def read(self, pipe: int, patience: float) -> bool:
        """Take all that the pipe holds, and say whether there was any."""
        waiting = select.poll()
        waiting.register(pipe, select.POLLIN)
        if not waiting.poll(patience * 1000):
            return False
        chunk = os.read(pipe, 1 << 20)
        self.closed = not chunk
        self._data += chunk
        self._dropped += max(0, len(self._data) - _OUTPUT_BYTES)
        del self._data[:-_OUTPUT_BYTES]
        return bool(chunk)

    def text(self) -> str:
        start = f"[the first {self._dropped:,} bytes are left out]\n" if self._dropped else ""
        return start + self._data.decode(errors="replace")


def clear_stage(stage: Path) -> None:
    """Kill every process whose root is this stage, then remove it.

    The test's result is known by now, and processes come and go meanwhile, so failures are ignored.
    """
    deadline = time.monotonic() + _GRACE
    while (pids := _processes_in(stage)) and time.monotonic() < deadline:
        for pid in pids:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
    shutil.rmtree(stage, ignore_errors=True)
    # What remains is in folders that the test made read-only.
    for folder, names, _ in os.walk(stage):
        for path in (os.path.join(folder, name) for name in names):
            if not os.path.islink(path):
                with suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(stage, ignore_errors=True)


def _processes_in(stage: Path) -> list[int]:
    pids = []
    with suppress(OSError):
        for name in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError):
                if stage.samefile(f"/proc/{name}/root"):
                    pids.append(int(name))
    return pids
