"""What one call of wheelfix shares among its wheels. Nothing outlives it."""

from collections.abc import Callable, Mapping
from types import TracebackType

from wheelfix._model.options import Options
from wheelfix._runtime.scratch import Scratch, discard
from wheelfix._runtime.workers import Budget, Memo, Workers

#: Called with a wheel's path, a stage's name and its total bytes. Returns what to call with the bytes done.
Progress = Callable[[str, str, int], Callable[[int], None]]


def _no_progress(wheel: str, stage: str, total: int) -> Callable[[int], None]:
    return lambda done: None


class Run:
    def __init__(
        self,
        options: Options,
        environ: Mapping[str, str],
        *,
        origins: Mapping[str, str] | None = None,
        progress: Progress = _no_progress,
    ) -> None:
        self.options = options
        self.environ = dict(environ)
        #: Where each option came from, when that is not its flag.
        self.origins = origins or {}
        self.progress = progress
        self.workers = Workers(options.jobs)
        self.scratch = Scratch(self.environ.get("TMPDIR") or "/tmp")
        self.memo = Memo()
        #: Unfinished outputs, which must not outlive the run.
        self.drafts: set[str] = set()
        self.buffers = Budget(128 << 20)
        # patchelf holds about twice a file's size.
        self.patchelf_memory = Budget(1 << 30)

    def __enter__(self) -> "Run":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.workers.close()
        self.scratch.close()
        for draft in self.drafts:
            discard(draft)
