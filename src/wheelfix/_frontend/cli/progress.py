"""Progress bars. They appear only after a short delay, since rich is slow to import."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from wheelfix._frontend.cli.console import Console
from wheelfix._model.text import printable

if TYPE_CHECKING:
    from rich.live import Live
    from rich.table import Table

_DELAY_SECONDS, _REFRESH_SECONDS = 0.6, 0.1


class Bars:
    """One progress bar for each wheel in progress, drawn by a background thread."""

    def __init__(self, console: Console) -> None:
        self._console = console
        #: For each wheel in progress: its stage, the bytes to do, and the bytes done.
        self._stages: dict[str, tuple[str, int, list[int]]] = {}
        self._lock, self._finished = threading.Lock(), threading.Event()
        self._live: Live | None = None
        self._thread = threading.Thread(target=self._draw, daemon=True)
        self._thread.start()
        console.pause = self._paused

    def stage(self, wheel: str, stage: str, total: int) -> Callable[[int], None]:
        """Start a wheel's next stage, and return the function to call with the bytes done."""
        done: list[int] = []
        self._stages[os.path.normpath(wheel)] = stage, total, done
        return done.append

    def remove(self, wheel: str) -> None:
        """Remove a finished wheel's bar."""
        self._stages.pop(os.path.normpath(wheel), None)

    def close(self) -> None:
        """Stop drawing, and clear the bars."""
        self._finished.set()
        self._thread.join()

    def _table(self) -> "Table":
        from rich.progress_bar import ProgressBar
        from rich.table import Column, Table
        from rich.text import Text

        name = Column(no_wrap=True, overflow="ellipsis", max_width=36)
        table = Table.grid(name, Column(width=8), Column(), Column(width=4, justify="right"), padding=(0, 1))
        for wheel, (stage, total, done) in list(self._stages.items()):
            share = min(1, sum(done) / (total or 1))
            table.add_row(Text(printable(os.path.basename(wheel))), stage, ProgressBar(1, share, 24), f"{share:.0%}")
        return table

    def _draw(self) -> None:
        if self._finished.wait(_DELAY_SECONDS):
            return
        import rich.console
        from rich.live import Live

        stream = self._console.stderr
        screen = rich.console.Console(file=stream, color_system="auto" if self._console.has_colour(stream) else None)
        while not self._finished.wait(_REFRESH_SECONDS):
            with self._lock:
                self._live = self._live or Live(
                    console=screen, get_renderable=self._table, auto_refresh=False, transient=True,
                    redirect_stdout=False, redirect_stderr=False,
                )  # fmt: skip
                self._live.start()
                self._live.refresh()
        with self._paused():
            pass

    @contextmanager
    def _paused(self) -> Iterator[None]:
        """Wipe the bars. The next tick draws them again, below whatever was written meanwhile."""
        with self._lock:
            if self._live:
                self._live.stop()
                self._live = None
            yield
