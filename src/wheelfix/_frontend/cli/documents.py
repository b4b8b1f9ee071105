"""Build the JSON reports, which docs/reference/report.schema.json describes."""

import json
from dataclasses import asdict
from typing import Any

from wheelfix._commands.batch import Failure
from wheelfix._frontend.cli.reports import Outcome

VERSION = 1


def wheel_entry(outcome: Outcome) -> dict[str, Any]:
    """Return one wheel's entry in the report."""
    entry: dict[str, Any] = {"input": outcome.input, "status": "failed", "output": None, "tag": None}
    if isinstance(outcome, Failure):
        return entry | {"findings": [asdict(finding) for finding in outcome.error.findings]}
    return entry | asdict(outcome)


def document(**parts: Any) -> str:
    """Serialise a report as ASCII, so that no name reaches a terminal unescaped."""
    text = json.dumps({"version": VERSION, **parts}, indent=2, default=str)
    return text.replace("\x7f", "\\u007f") + "\n"
