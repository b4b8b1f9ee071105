"""The threads, temporary files and environment of one call of wheelfix. Nothing here outlives it."""

from collections.abc import Callable, Mapping

from wheelfix._runtime.scratch import Scratch, discard
from wheelfix._runtime.workers import Allowance, Budget, Workers

#: Called with a wheel's path, a stage's name and its total bytes. Returns a callback for the bytes completed.
Progress = Callable[[str, str, int], Callable[[int], None]]
_ALWAYS_IN_MEMORY = 4 << 10


def no_progress(wheel: str, stage: str, total: int) -> Callable[[int], None]:
    """Ignore progress reports."""
    return lambda done: None


class Runtime:
    """The environment, threads, temporary files and progress reports that the stages share."""

    def __init__(self, environ: Mapping[str, str], jobs: int = 0, progress: Progress = no_progress) -> None:
        self.environ = dict(environ)
        self.progress = progress
        self.workers = Workers(jobs)
        self.scratch = Scratch(self.environ.get("TMPDIR") or "/tmp")
        #: Unfinished outputs, which are outside the scratch folder.
        self.drafts: set[str] = set()
        #: Bounds the memory used for compression. Two 30 MB libraries fit, so that neither thread has to wait.
        self.buffers = Budget(192 << 20)
        self._kept = Allowance(24 << 20)

    def keep(self, data: bytes | bytearray | memoryview, scratch: Scratch) -> bytes | str:
        """Store bytes for `fetch`. The first few megabytes of a run stay in memory, and the rest go to files."""
        return bytes(data) if len(data) <= _ALWAYS_IN_MEMORY or self._kept.take(len(data)) else scratch.write(data)

    def close(self) -> None:
        """Stop the threads, and remove the temporary files and any unfinished output."""
        self.workers.close()
        self.scratch.close()
        for draft in self.drafts:
            discard(draft)
