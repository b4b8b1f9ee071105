"""Run subprocesses. Arguments are always a list, so no shell ever sees a user's text."""

import math
import os
import select
import selectors
import shutil
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from subprocess import PIPE, STDOUT, Popen, TimeoutExpired
from typing import NamedTuple

from wheelfix._model.errors import doing

_POLL_SECONDS = 0.1
#: The most that a pipe can be made to hold, so one read empties it.
_PIPE_BYTES = 1 << 20


class Completed(NamedTuple):
    """A finished program's exit status and output."""

    status: int
    stdout: str
    stderr: str
    #: Whether it was killed at the timeout.
    timed_out: bool = False

    @property
    def reason(self) -> str:
        """Why the program failed, in one line."""
        if self.status < 0:
            return f"it was stopped by signal {-self.status} ({signal.strsignal(-self.status)})"
        lines = (self.stderr.strip() or self.stdout.strip()).splitlines()
        return "; ".join(lines[-3:]) or f"it exited with status {self.status}"


def which(program: str, environ: Mapping[str, str]) -> str | None:
    """Find a program on the PATH of `environ`, or at its path if it has a slash."""
    path = shutil.which(program, path=environ.get("PATH", os.defpath) or os.curdir)
    return os.path.abspath(path) if path else None


def execute(
    command: Sequence[str],
    environ: Mapping[str, str],
    stdin: bytes = b"",
    check: Callable[[], None] | None = None,
    *,
    cwd: str | None = None,
    timeout: float = math.inf,
    new_session: bool = False,
    log_bytes: int | None = None,
) -> Completed:
    """Run a program and capture its output.

    `check` is called regularly, and may raise to have the program killed. Worker threads need that, since only the
    main thread receives signals. With `new_session`, the whole process group is killed at the end. With `log_bytes`,
    stderr is merged into `stdout`, and only the last so many bytes are kept.
    """
    deadline, stderr = time.monotonic() + timeout, STDOUT if log_bytes else PIPE
    with (
        doing("run", command[0]),
        Popen(
            command, env=environ, cwd=cwd, stdin=PIPE, stdout=PIPE, stderr=stderr, start_new_session=new_session
        ) as process,
    ):
        try:
            pipes = _Pipes(process, stdin, log_bytes)
            # A daemon that it started may hold the pipes open for ever, so wait for its exit, not for end of file.
            while (timed_out := process.poll() is None) and time.monotonic() < deadline:
                if check:
                    check()
                if pipes.are_open:
                    pipes.transfer(_POLL_SECONDS)
                else:
                    with suppress(TimeoutExpired):
                        process.wait(_POLL_SECONDS)
        finally:
            # It must be gone before its temporary files are removed.
            if new_session:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.wait()
        pipes.transfer(0)
    return Completed(process.returncode, pipes.stdout.text(), pipes.stderr.text(), timed_out)


class _Output:
    """What came through a pipe, or its last `limit` bytes."""

    def __init__(self, limit: int | None) -> None:
        self._data, self._limit, self._dropped = bytearray(), limit, 0

    def add(self, chunk: bytes) -> None:
        self._data += chunk
        if self._limit and (excess := len(self._data) - self._limit) > 0:
            self._dropped += excess
            del self._data[:excess]

    def text(self) -> str:
        start = f"[the first {self._dropped:,} bytes are left out]\n" if self._dropped else ""
        return start + os.fsdecode(bytes(self._data))


class _Pipes:
    """A running program's standard streams. Popen.communicate can neither bound the output nor return before EOF."""

    def __init__(self, process: "Popen[bytes]", stdin: bytes, limit: int | None) -> None:
        assert process.stdin is not None
        self.stdout, self.stderr = _Output(limit), _Output(limit)
        self._stdin, self._unsent = process.stdin, memoryview(stdin)
        # Unlike epoll, poll needs no descriptor of its own.
        self._selector = selectors.PollSelector()
        self._selector.register(process.stdin, selectors.EVENT_WRITE)
        for pipe, output in ((process.stdout, self.stdout), (process.stderr, self.stderr)):
            if pipe:
                self._selector.register(pipe, selectors.EVENT_READ, output)

    @property
    def are_open(self) -> bool:
        return bool(self._selector.get_map())

    def transfer(self, seconds: float) -> None:
        """Wait at most this long for the pipes, then read or write those that are ready."""
        for key, _ in self._selector.select(seconds):
            if key.fileobj is self._stdin:
                self._send()
            elif chunk := os.read(key.fd, _PIPE_BYTES):
                key.data.add(chunk)
            else:
                self._selector.unregister(key.fd)

    def _send(self) -> None:
        try:
            self._unsent = self._unsent[os.write(self._stdin.fileno(), self._unsent[: select.PIPE_BUF]) :]
        except BrokenPipeError:
            # The program wants no more input. Its status tells whether that is a failure.
            self._unsent = self._unsent[:0]
        if not self._unsent:
            self._selector.unregister(self._stdin)
            self._stdin.close()
