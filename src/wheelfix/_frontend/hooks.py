"""Code shared by the two build hooks: deciding whether to repair, repairing, and reporting.

Until a wheel is to be repaired, nothing that needs Linux is imported.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from wheelfix._frontend.cli.console import Console, Line
from wheelfix._frontend.cli.text import Style
from wheelfix._frontend.settings import Settings, combine, load_settings
from wheelfix._model.errors import UsageError, WheelfixError, doing, usage
from wheelfix._model.options import Options
from wheelfix._model.results import RepairResult
from wheelfix._wheel.names import parse_name

_SWITCH = {"1": True, "true": True, "yes": True, "on": True, "0": False, "false": False, "no": False, "off": False}
#: True while a hook further up the stack is going to repair the wheel: the backend may wrap the command.
_outer_hook_active = ContextVar("outer_hook_active", default=False)


def project_settings() -> Settings:
    """Load the project's settings with absolute paths, since a build may leave the project's folder."""
    with doing("find", "the current folder"):
        return load_settings(folder=os.getcwd())


@contextmanager
def failing_the_build() -> Iterator[None]:
    """Report a WheelfixError and exit. For any other exception, front ends bury the report in a traceback."""
    try:
        yield
    except WheelfixError as failure:
        _say(Line("wheelfix: ", "the build stops", "error"), *Style(False, os.environ).findings(failure.findings))
        raise SystemExit(2 if isinstance(failure, UsageError) else 1) from None


class Hook(NamedTuple):
    """A build hook that is going to repair the wheel, with its resolved options."""

    settings: Settings
    options: Options
    origins: dict[str, str]

    @contextmanager
    def staging(self) -> Iterator[str]:
        """Yield a temporary folder to build in, so that no unrepaired wheel is left in dist/, even after a kill."""
        with failing_the_build(), doing("create", "a temporary folder", "point TMPDIR at another folder"):
            folder = tempfile.TemporaryDirectory(prefix="wheelfix-", ignore_cleanup_errors=True)
        token = _outer_hook_active.set(True)
        try:
            with folder:
                yield folder.name
        finally:
            _outer_hook_active.reset(token)

    def deliver(self, wheel: str, destination: str) -> str:
        """Repair a staged wheel into `destination` and return its name there, or end the build."""
        from wheelfix._frontend.cli.reports import repair_report
        from wheelfix._frontend.dispatch import run_on_wheel

        name, verbose = os.path.basename(wheel), bool(self.settings.values.get("verbose"))
        style, title = Style(verbose, os.environ), Line("wheelfix: ", name, "bold")
        with failing_the_build():
            # A wheel that the backend calls pure, or builds for another system, need not have Linux binaries.
            is_for_linux = any("linux" in platform for platform in parse_name(name)[0].platforms)
            options = replace(self.options, wheel_dir=destination)
            try:
                result = run_on_wheel("repair", wheel, options, self.origins, allow_no_binaries=not is_for_linux)
            except UsageError:
                raise
            except WheelfixError as failure:
                _say(
                    title,
                    *style.findings(f for f in failure.findings if f.severity != "note" or verbose),
                    Line("hint: ", "set an option in [tool.wheelfix], under its flag's name", "note"),
                    Line("hint: ", "for a wheel that stays on this machine, WHEELFIX_HOOK=0 skips the repair", "note"),
                )
                raise SystemExit(1) from None
        assert isinstance(result, RepairResult)
        if not self.settings.values.get("quiet"):
            # The front end's temporary folder would tell the reader nothing.
            report = repair_report(replace(result, output=Path(result.output.name)), style)
            _say(title, *report, *style.findings(f for f in result.findings if f.severity == "warning"))
        return result.output.name


def active_hook() -> Hook | None:
    """Return the hook, or None if the wheel passes through unrepaired.

    Wrong settings end the build here, before anything is compiled.
    """
    if sys.platform != "linux" or _outer_hook_active.get():
        return None
    with failing_the_build():
        text = os.environ.get("WHEELFIX_HOOK", "").strip()
        requested = _SWITCH.get(text.lower())
        if text and requested is None:
            raise usage(f"WHEELFIX_HOOK is {text!r}", "set it to 1 to repair the wheel, or to 0 to leave it as built")
        if requested is False:
            return None
        settings = project_settings()
        if settings.values.get("hook") == "on-request" and not requested:
            if not settings.values.get("quiet"):
                _say(Line("wheelfix: ", "this wheel is not repaired; WHEELFIX_HOOK=1 makes it portable", "note"))
            return None
        # A build must deliver a wheel, whatever the file says for the command line.
        return Hook(settings, *combine("repair", {"dry_run": False}, settings, os.environ))


def _say(*lines: Line) -> None:
    # In a merged log, the report must follow the build's output. A failure to flush that is the build's to report.
    with suppress(AttributeError, OSError, ValueError):
        sys.stdout.flush()
    Console(None, sys.stderr, os.environ).say(err=lines)
