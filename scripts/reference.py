#!/usr/bin/env python3
"""Write the reference pages of options and findings from the code. With --check, only tell whether they are current."""

import argparse
import json
import sys
from pathlib import Path

from wheelfix._frontend.cli.arguments import GROUPS, opposite
from wheelfix._frontend.settings import ALL_SPECS, HOOK_SPECS, OUTPUT_SPECS
from wheelfix._model.codes import Code
from wheelfix._model.options import COMMANDS, KINDS, SPECS, Options, Spec, flag

FOLDER = Path(__file__).parents[1] / "docs/reference"
OPTIONS_PAGE = """\
<!-- Written by scripts/reference.py. Edit _model/options.py or _frontend/settings.py, then run it. -->

# Options

An option has one name: `--only-plat` on the command line, `only-plat` in [`[tool.wheelfix]`](settings.md), and
`only_plat` in the [API](api.md). Where the value is a list, repeat the flag. A `PATTERN` is a shell-style
wildcard, such as `'libcuda*'`. A switch has an opposite that undoes a setting: `{strip}`, `{tags}`.

{groups}

`--config FILE` reads the settings from that file. `-V` prints the version, and `-h` a command's options.
The API has none of these three, nor {output}.

## Build hooks

These exist only in `[tool.wheelfix]`. See [Build hooks](../guides/hooks.md).

{hooks}

## Variables

A flag beats the settings file, which beats these. The API ignores them.

{variables}
"""
FINDINGS_INTRODUCTION = """\
<!-- Written by scripts/reference.py. Edit _model/codes.py, then run it. -->

# Findings

Everything that wheelfix reports is a finding: a code, a severity and its evidence. Match on the code, which keeps its
meaning in every release; messages change and new codes appear.

An **error** (E) stops a repair or fails a check. A **warning** (W) may hurt users. A **note** (N) says what was
decided. Where two are given, the command or the case decides.

`--fail-on CODE` makes a warning or note an error, and `--fail-on warning` all warnings; a repair then writes nothing.
`--ignore CODE` drops a warning or note, from the JSON too, and beats `--fail-on warning`. It never drops an error.
"""
#: The first code of each section, with its heading and any text before its table.
FINDINGS_SECTIONS = {
    Code.UNREADABLE: "Broken input",
    Code.WRONG_RECORD: "Untidy input"
    "\n\nA repair corrects these, in a Linux wheel with binaries. `check` fails on those that break an installer.",
    Code.MISSING_LIBRARY: "Libraries",
    Code.TAG_OUT_OF_REACH: "The tag\n\nWith a `linux_ARCH` target, what only rules out a portable tag is a warning.",
    Code.CANNOT_RETARGET: "Retargeting",
    Code.FILE_COLLISION: "Writing",
    Code.PYPI_NAME: "`check`, `doctor` and `lddtree`",
    Code.TEST_FAILED: "Testing",
    Code.USAGE: "The machine and the options",
}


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


def options_page() -> str:
    heading = ["Option", "Meaning", "Value", "Commands"]
    hooks = [[f"`{flag(name)[2:]}`", meaning(spec), KINDS[spec.kind]] for name, spec in HOOK_SPECS.items()]
    variables = [[f"`{spec.variable}`", f"`{flag(name)}`"] for name, spec in SPECS.items() if spec.variable]
    return OPTIONS_PAGE.format(
        strip=opposite("strip"),
        tags=opposite("no_update_tags"),
        groups="\n\n".join(
            f"## {title.capitalize()}\n\n{table(heading, [row(name, ALL_SPECS[name]) for name in names.split()])}"
            for title, names in GROUPS.items()
        ),
        output=", ".join(f"`{flag(name)}`" for name in OUTPUT_SPECS),
        hooks=table(["Setting", "Meaning", "Value"], hooks),
        variables=table(["Variable", "Stands for"], variables),
    )


def findings_page() -> str:
    sections: list[tuple[str, list[list[str]]]] = []
    for code in Code:
        if code in FINDINGS_SECTIONS:
            sections.append((FINDINGS_SECTIONS[code], []))
        sections[-1][1].append([f"`{code}`", code.severities, code.meaning])
    tables = (f"\n## {heading}\n\n{table(['Code', 'Severity', 'Meaning'], rows)}\n" for heading, rows in sections)
    return FINDINGS_INTRODUCTION + "".join(tables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="exit 1 if a page is stale")
    parser.add_argument("folder", nargs="?", type=Path, default=FOLDER)
    arguments = parser.parse_args()
    for name, text in (("options.md", options_page()), ("findings.md", findings_page())):
        page = arguments.folder / name
        if not arguments.check:
            page.write_text(text, encoding="utf-8")
        elif not page.exists() or page.read_text(encoding="utf-8") != text:
            sys.exit(f"{page} is stale; run scripts/reference.py")


if __name__ == "__main__":
    main()
