"""Running other programs. Arguments are always a list: no shell ever sees a user's text."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from wheelfix._errors import doing


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def reason(self) -> str:
        """Why it failed, in one line."""
        if self.status < 0:
            import signal

            return f"it was stopped by signal {-self.status} ({signal.strsignal(-self.status)})"
        lines = (self.stderr.strip() or self.stdout.strip()).splitlines()
        return "; ".join(lines[-3:]) or f"it exited with status {self.status}"


def which(program: str, environ: Mapping[str, str]) -> str | None:
    folders = [""] if os.sep in program else environ.get("PATH", os.defpath).split(os.pathsep)
    for folder in folders:
        path = os.path.abspath(os.path.join(folder, program))
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    return None


def execute(command: Sequence[str], environ: Mapping[str, str], stdin: bytes = b"") -> Outcome:
    import subprocess

    with doing("run", command[0]):
        done = subprocess.run(command, env=environ, input=stdin, capture_output=True, check=False)
    return Outcome(done.returncode, os.fsdecode(done.stdout), os.fsdecode(done.stderr))
