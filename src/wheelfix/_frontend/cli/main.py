"""The command line's entry point: reads arguments, handles signals and turns errors into an exit status.

The pipeline is imported only once a command is chosen. By then Ctrl-C is handled, and other systems have been told
that the commands need Linux.
"""

import os
import signal
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from types import FrameType
from typing import NoReturn

from wheelfix._frontend.cli.arguments import parse_arguments
from wheelfix._frontend.cli.console import Console, Line
from wheelfix._frontend.cli.text import Session, Style
from wheelfix._frontend.settings import OUTPUT_SPECS, combine, load_settings, refuse_idle_test_options
from wheelfix._model.errors import UsageError, WheelfixError, usage

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Signalled(BaseException):
    """Raised by the signal handler, so that clean-up runs before the process ends."""


def main(words: Sequence[str], console: Console, environ: Mapping[str, str]) -> int:
    """Run one command and return its exit status."""
    output = {"json": "--json" in words, "quiet": False, "verbose": 0}
    try:
        command, operands, flags = parse_arguments(words)
        settings = load_settings(flags.get("config"))
        given = {**settings.values, **flags}
        output = {name: given.get(name, False) for name in OUTPUT_SPECS}
        if sys.platform != "linux":
            raise usage("wheelfix's commands run only on Linux")
        options, origins = combine(command, flags, settings, environ)
        if command == "check" and "sysroot" in flags and not options.load:
            raise usage("check uses --sysroot only with --load", "add --load")
        if command == "repair":
            refuse_idle_test_options(options, flags)
        quiet = bool(output["quiet"]) and not ("verbose" in flags and "quiet" not in flags)
        style = Style(bool(output["verbose"]), environ)
        session = Session(options, origins, environ, console, style, bool(output["json"]), quiet, tuple(words))
        if command in ("doctor", "lddtree"):
            from wheelfix._frontend.cli import files

            return files.run_command(command, operands, session)
        from wheelfix._frontend.cli import wheels

        return wheels.run_command(command, operands, session)
    except WheelfixError as failure:
        if output["json"]:
            console.say_json(findings=[asdict(finding) for finding in failure.findings])
        console.say(err=Style(bool(output["verbose"]), environ).findings(failure.findings))
        return 2 if isinstance(failure, UsageError) else 1


def run() -> NoReturn:
    """Run the command line and exit with its status. After a signal, clean up and die of that signal."""
    console = Console(sys.stdout, sys.stderr, os.environ)
    try:
        for number in _SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, _stop)
        status = main(sys.argv[1:], console, dict(os.environ))
        if isinstance(console.failure, BrokenPipeError):
            status = status or 128 + signal.SIGPIPE
        elif console.failure:
            console.say(err=[Line("error: ", f"cannot write the report: {console.failure.strerror}", "error")])
            status = status or 1
        if console.failure:
            # Python flushes the streams again at exit, and would report the same failure with status 120.
            for fd in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), fd)
        sys.exit(status)
    except _Signalled as stopped:
        (number,) = stopped.args
        console.say(err=[Line("wheelfix: ", f"stopped by {signal.Signals(number).name}", "error")])
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
        sys.exit(128 + number)


def _stop(number: int, frame: FrameType | None) -> NoReturn:
    # A second signal must not cut the clean-up short.
    for other in _SIGNALS:
        signal.signal(other, signal.SIG_IGN)
    raise _Signalled(number)
