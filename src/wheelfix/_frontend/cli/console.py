"""Write to the terminal. All text is escaped here, and a block of lines is written in one piece."""

import json
import os
import textwrap
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import NamedTuple, TextIO

from wheelfix._model.text import printable

#: The version of the JSON that docs/reference/report.schema.json describes.
_REPORT_VERSION = 1
_COLOURS = {"error": "1;31", "warning": "1;33", "good": "32", "note": "36", "dim": "2", "bold": "1"}


class Line(NamedTuple):
    """A line of output. `lead` gets the colour; on a terminal, `text` wraps with a hanging indent after it."""

    lead: str
    text: str = ""
    style: str = ""
    #: False where the text holds a command, which a line break would spoil for copying.
    wraps: bool = True


class Console:
    """Standard output and standard error, shared safely by threads."""

    def __init__(self, stdout: TextIO | None, stderr: TextIO | None, environ: Mapping[str, str]) -> None:
        self.stdout, self.stderr, self._environ = stdout, stderr, environ
        self._lock = threading.Lock()
        #: Takes progress bars off the screen while lines are written.
        self.pause: Callable[[], AbstractContextManager[object]] = nullcontext
        #: The first failure to write. The work goes on, and the exit status reports it.
        self.failure: OSError | None = None

    def is_terminal(self, stream: TextIO | None) -> bool:
        """Tell whether a stream is a terminal that understands escape sequences."""
        return stream is not None and stream.isatty() and self._environ.get("TERM") != "dumb"

    def has_colour(self, stream: TextIO | None) -> bool:
        """Tell whether to colour a stream."""
        return self.is_terminal(stream) and not self._environ.get("NO_COLOR")

    def width(self, stream: TextIO | None) -> int | None:
        """Return the terminal's columns, or None if the stream is no terminal."""
        # Without a width, lines are only left unwrapped.
        with suppress(OSError):
            if stream is not None and stream.isatty():
                return os.get_terminal_size(stream.fileno()).columns or None
        return None

    def say(self, out: Iterable[Line] = (), err: Iterable[Line] = ()) -> None:
        """Write a report to standard output, then its warnings and errors to standard error."""
        blocks = [(stream, self._render(lines, stream)) for stream, lines in ((self.stdout, out), (self.stderr, err))]
        with self._lock, self.pause():
            for stream, text in blocks:
                self._write(stream, text)

    def say_json(self, **parts: object) -> None:
        """Write a JSON report to standard output, as ASCII, so that no name reaches a terminal unescaped."""
        text = json.dumps({"version": _REPORT_VERSION, **parts}, indent=2, default=str)
        self._write(self.stdout, text.replace("\x7f", "\\u007f") + "\n")

    def _write(self, stream: TextIO | None, text: str) -> None:
        """Write text as it is. A failure is kept in `failure`, not raised."""
        if stream is None or not text:
            return
        try:
            stream.write(text.encode(stream.encoding or "utf-8", "backslashreplace").decode(stream.encoding or "utf-8"))
            stream.flush()
        except OSError as failure:
            self.failure = self.failure or failure

    def _render(self, lines: Iterable[Line], stream: TextIO | None) -> str:
        width, colour, rendered = self.width(stream), self.has_colour(stream), []
        for line in lines:
            lead, text = printable(line.lead), printable(line.text)
            if line.wraps and width and len(lead) + len(text) > width > len(lead) + 20:
                rows = textwrap.wrap(text, width - len(lead), break_long_words=False, break_on_hyphens=False)
                text = ("\n" + " " * len(lead)).join(rows)
            if colour and line.style:
                lead = f"\x1b[{_COLOURS[line.style]}m{lead}\x1b[0m"
            rendered.append(f"{lead}{text}".rstrip(" ") + "\n")
        return "".join(rendered)
