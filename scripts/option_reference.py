#!/usr/bin/env python3
"""Write docs/reference/options.md from the option tables. With --check, only tell whether it is current."""

import argparse
import json
import sys
from pathlib import Path

from wheelfix._frontend.cli.arguments import opposite
from wheelfix._frontend.settings import HOOK_SPECS, OUTPUT_SPECS
from wheelfix._model.options import COMMANDS, KINDS, SPECS, Options, Spec, flag

PAGE = Path(__file__).parents[1] / "docs/reference/options.md"
TEMPLATE = """\
<!-- Written by scripts/option_reference.py. Edit _model/options.py or _frontend/settings.py, then run it. -->

# Options

An option has one name: `--only-plat` on the command line, `only-plat` in [`[tool.wheelfix]`](settings.md), and
`only_plat` in the [API](api.md). Where the value is a list, repeat the flag. A `PATTERN` is a shell-style
wildcard, such as `'libcuda*'`. A switch has an opposite that undoes a setting: `{strip}`, `{tags}`.

## Work

{work}

## Output

These are not in the API.

{output}

`--config FILE` reads the settings from that file. `-V` prints the version, and `-h` a command's options.

## Build hooks

These exist only in `[tool.wheelfix]`. See [Build hooks](../guides/hooks.md).

{hooks}

## Variables

A flag beats the settings file, which beats these. The API ignores them.

{variables}
"""


def table(heading: list[str], rows: list[list[str]]) -> str:
    """Format a Markdown table."""
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def meaning(spec: Spec) -> str:
    """Return an option's help, with the flags in it marked as code."""
    words = (f"`{word}`" if word.startswith("--") else word for word in spec.help.replace(",", " ,").split())
    return " ".join(words).replace(" ,", ",")


def row(name: str, spec: Spec) -> list[str]:
    """Return an option's cells in the table."""
    spellings = ", ".join(f"`{text}`" for text in (spec.short, f"{flag(name)} {spec.metavar or ''}".strip()) if text)
    value = KINDS[spec.kind]
    if name in SPECS and (default := getattr(Options(), name)) not in (None, (), "") and default is not False:
        value += f"; default `{json.dumps(default)}`"
    return [spellings, meaning(spec), value, "all" if spec.commands == COMMANDS else ", ".join(spec.commands)]


def render() -> str:
    """Return the whole page."""
    heading = ["Option", "Meaning", "Value", "Commands"]
    hooks = [[f"`{flag(name)[2:]}`", meaning(spec), KINDS[spec.kind]] for name, spec in HOOK_SPECS.items()]
    variables = [[f"`{spec.variable}`", f"`{flag(name)}`"] for name, spec in SPECS.items() if spec.variable]
    return TEMPLATE.format(
        strip=opposite("strip"),
        tags=opposite("no_update_tags"),
        work=table(heading, [row(*item) for item in SPECS.items()]),
        output=table(heading, [row(*item) for item in OUTPUT_SPECS.items()]),
        hooks=table(["Setting", "Meaning", "Value"], hooks),
        variables=table(["Variable", "Stands for"], variables),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="exit 1 if the page is stale")
    parser.add_argument("page", nargs="?", type=Path, default=PAGE)
    arguments = parser.parse_args()
    if not arguments.check:
        arguments.page.parent.mkdir(exist_ok=True)
        arguments.page.write_text(render(), encoding="utf-8")
    elif not arguments.page.exists() or arguments.page.read_text(encoding="utf-8") != render():
        sys.exit(f"{arguments.page} is stale; run scripts/option_reference.py")


if __name__ == "__main__":
    main()
