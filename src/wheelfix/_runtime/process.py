"""Run other programs. Arguments are always a list, so no shell ever sees a user's text."""

import os
import signal
from collections.abc import Callable, Mapping, Sequence
from subprocess import PIPE, Popen, TimeoutExpired
from typing import NamedTuple

from wheelfix._model.errors import doing

_POLL_SECONDS = 0.2


class Completed(NamedTuple):
    """A finished program's exit status and output."""

    status: int
    stdout: str
    stderr: str

    @property
    def reason(self) -> str:
        """Why the program failed, in one line."""
        if self.status < 0:
            return f"it was stopped by signal {-self.status} ({signal.strsignal(-self.status)})"
        lines = (self.stderr.strip() or self.stdout.strip()).splitlines()
        return "; ".join(lines[-3:]) or f"it exited with status {self.status}"


def which(program: str, environ: Mapping[str, str]) -> str | None:
    """Find a program on the PATH of `environ`, or at its path if it has a slash."""
    folders = [""] if os.sep in program else environ.get("PATH", os.defpath).split(os.pathsep)
    for folder in folders:
        path = os.path.abspath(os.path.join(folder, program))
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    return None


def execute(
    command: Sequence[str], environ: Mapping[str, str], stdin: bytes = b"", check: Callable[[], None] | None = None
) -> Completed:
    """Run a program and capture its output.

    `check` is polled while it runs, and ends it by raising, since a signal reaches only the main thread. With `check`,
    `stdin` must fit in a pipe, since subprocess does not resume writing.
    """
    with doing("run", command[0]), Popen(command, env=environ, stdin=PIPE, stdout=PIPE, stderr=PIPE) as process:
        try:
            while True:
                try:
                    stdout, stderr = process.communicate(stdin, _POLL_SECONDS if check else None)
                    return Completed(process.returncode, os.fsdecode(stdout), os.fsdecode(stderr))
                except TimeoutExpired:
                    stdin = b""
                    if check:
                        check()
        finally:
            # It must be gone before its temporary files are removed.
            process.kill()
            process.wait()
