"""Read [tool.wheelfix] from pyproject.toml and merge it: flags win, then the file, then AUDITWHEEL_*."""

import io
import json
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import tomli

from wheelfix._model.errors import OptionError, UsageError, usage
from wheelfix._model.findings import Finding
from wheelfix._model.options import COMMANDS, EXCLUSIVE_OPTIONS, SPECS, Options, Spec, checked, flag, nearest

#: Options of the command line alone.
OUTPUT_SPECS = {
    "json": Spec("flag", COMMANDS, "print one JSON document and nothing else on standard output"),
    "quiet": Spec("flag", COMMANDS, "print only errors", short="-q"),
    "verbose": Spec("count", COMMANDS, "list every file and symbol", short="-v"),
}
#: Settings of the build hooks alone.
HOOK_SPECS = {
    "backend": Spec("text", (), "the PEP 517 backend that wheelfix.backend wraps"),
    # Front ends take [build-system]'s backend-path to mean that wheelfix.backend itself is in the project.
    "backend_path": Spec("paths", (), "the folders of the project that hold that backend"),
    "hook": Spec(
        "text", (), "always, or on-request to repair only under WHEELFIX_HOOK=1", choices=("always", "on-request")
    ),
}
ALL_SPECS = {**SPECS, **OUTPUT_SPECS, **HOOK_SPECS}
_OUR_NAMES = ("wheelfix", "wheel-fix", "wheel_fix")


class Settings(NamedTuple):
    """The validated values of [tool.wheelfix], and the file that they came from."""

    path: str
    values: Mapping[str, Any]


def load_settings(config: str | None = None, folder: str = "") -> Settings:
    """Load the settings in `config`, or else in the pyproject.toml of `folder` if there is one."""
    path = os.path.join(folder, "pyproject.toml") if config is None else config
    text = _read(path, required=config is not None)
    table = _table(_parse(text, path), path, required=config is not None) if text is not None else {}
    values: dict[str, Any] = {}
    problems: list[Finding] = []
    for key, value in table.items():
        name = key.replace("-", "_")
        try:
            if name not in ALL_SPECS:
                raise _unknown_key_error(key, value, path)
            if name in values:
                raise usage(f"{path}: {key} is set twice, once with - and once with _", "keep one")
            values[name] = _resolve_paths(name, _validated(f"{path}: {key}", ALL_SPECS[name], value), path)
        except UsageError as problem:
            problems += problem.findings
    if problems:
        raise UsageError(*problems)
    return Settings(path, values)


def combine(
    command: str, flags: Mapping[str, Any], settings: Settings, environ: Mapping[str, str]
) -> tuple[Options, dict[str, str]]:
    """Merge flags, settings and variables. Return the options, and the origin of each that is not from a flag."""
    # The hooks read settings on every system, and this import needs Linux.
    from wheelfix._frontend.dispatch import validate

    values, origins = {}, {}
    for name, spec in SPECS.items():
        if command not in spec.commands:
            continue
        if name in flags:
            values[name] = flags[name]
        elif name in settings.values:
            values[name], origins[name] = settings.values[name], settings.path
        elif spec.variable and (text := environ.get(spec.variable)):
            number = spec.kind == "number" and text.strip().removeprefix("-").isdecimal()
            values[name] = checked(spec.variable, spec, int(text) if number else text)
            origins[name] = spec.variable
    _drop_conflicting_settings(flags, values, origins)
    # manylinux images export AUDITWHEEL_PLAT whether or not the user wants it.
    if values.get("retarget") and origins.get("plat") == "AUDITWHEEL_PLAT":
        del values["plat"], origins["plat"]
    try:
        options = Options(**values)
        validate(options, origins)
    except OptionError as failure:
        raise _with_origins(failure, origins) from None
    return options, origins


def refuse_idle_test_options(options: Options, given: Mapping[str, Any]) -> None:
    """Refuse test options without --test, since the repair's success would be mistaken for a passed test."""
    if options.test or "test" in given:
        return
    shared_with_trace = () if options.trace else ("test_command", "test_requires", "test_timeout")
    for name in (*shared_with_trace, "skip_import", "lend", "cpu"):
        if given.get(name):
            raise usage(f"repair uses {flag(name)} only with --test", "add --test")


def _read(path: str, required: bool) -> str | None:
    """Return the file's text, or None if it is optional and does not mention wheelfix.

    A file meant only for other tools is not parsed, so it may even be broken.
    """
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError as cause:
        if not required and isinstance(cause, FileNotFoundError):
            return None
        raise usage(f"cannot read the settings in {path}: {cause.strerror}") from cause
    # Without its NULs, the ASCII of UTF-16 and UTF-32 is found too.
    plain = data.replace(b"\0", b"").lower()
    if not required and not any(name.encode() in plain for name in _OUR_NAMES):
        return None
    try:
        # Windows tools save UTF-16 or add a byte order mark. TOML starts with ASCII, as JSON does, so its rule applies.
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read().lstrip("\ufeff")
    except UnicodeDecodeError as cause:
        line = cause.object.count(b"\n", 0, cause.start) + 1
        raise usage(f"{path} is not UTF-8 (line {line})", "save it as UTF-8") from cause


def _parse(text: str, path: str) -> dict[str, Any]:
    try:
        return tomli.loads(text)
    except (ValueError, RecursionError) as cause:
        line = ""
        if isinstance(cause, tomli.TOMLDecodeError) and cause.pos < len(cause.doc):
            line = text.split("\n")[cause.lineno - 1].strip()[:200]
        remedy = "write plain quotes and spaces" if set(line) & set("\u2018\u2019\u201c\u201d\xa0") else None
        (finding,) = usage(f"{path} is not valid TOML: {cause}", remedy).findings
        raise UsageError(replace(finding, details=(line,) if line else ())) from cause


def _table(document: dict[str, Any], path: str, required: bool) -> dict[str, Any]:
    """Return the [tool.wheelfix] table, refusing a misspelt heading."""
    for top, tools in document.items():
        names = tools if isinstance(tools, dict) and top.lower() in ("tool", "tools") else {}
        for keys in [(top,), *((top, name) for name in names)]:
            if keys[-1].lower().rpartition(".")[2] in _OUR_NAMES and keys != ("tool", "wheelfix"):
                heading = ".".join(f'"{key}"' if "." in key else key for key in keys)
                raise usage(f"{path} has [{heading}], which nothing reads", "call it [tool.wheelfix]")
    tools = document.get("tool")
    table = tools.get("wheelfix") if isinstance(tools, dict) else None
    if table is None and not required:
        return {}
    if not isinstance(table, dict):
        raise usage(f"{path} has no [tool.wheelfix] table", "put the settings under that heading, in single brackets")
    return table


def _unknown_key_error(key: str, value: object, path: str) -> UsageError:
    if key in COMMANDS and isinstance(value, dict):
        remedy = "put its settings in [tool.wheelfix]; each command takes those that it knows"
        return usage(f"{path} has [tool.wheelfix.{key}], which nothing reads", remedy)
    by_letter = {spec.short[1:]: name for name, spec in ALL_SPECS.items() if spec.short}
    known = by_letter.get(key.lstrip("-")) or nearest(key.lower().replace("-", "_"), ALL_SPECS) or ""
    return usage(f"{path}: [tool.wheelfix] has no setting {key}", f"the nearest is {known.replace('_', '-')}")


def _validated(label: str, spec: Spec, value: Any) -> Any:
    """Validate one setting, converting the unambiguous alternative forms, such as a list for a search path."""
    if spec.kind == "count" and isinstance(value, bool):
        value = int(value)
    if spec.kind == "search-path" and isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = ":".join(value)
    if spec.kind in ("flag", "number", "count") and isinstance(value, str):
        plain = value.strip().lower()
        if plain in ("true", "false") if spec.kind == "flag" else plain.isdecimal():
            raise usage(f'{label} is the string "{value}"', f"write {plain}, without quotes")
    value = checked(label, spec, value)
    # Such a pattern would match nothing, and the libraries that it means would be vendored.
    for item in value if spec.kind == "texts" else ():
        # A comma before an operator or in a marker belongs to a requirement, as in numpy>=1,<3.
        if re.search(r",(?!\s*[<>=!~])", item.partition(";")[0]) and "/" not in item and "[" not in item:
            items = ", ".join(f'"{part.strip()}"' for part in item.split(",") if part.strip())
            raise usage(f'{label} has a comma in "{item}"', f"write a list: [{items}]")
    return value


def _resolve_paths(name: str, value: Any, file: str) -> Any:
    """Resolve a setting's relative paths against the settings file's folder."""
    kind, folder = ALL_SPECS[name].kind, os.path.dirname(file)
    if name in ("include", "exclude_data", "lend"):
        # These are patterns, so glob characters in the folder's name are escaped.
        folder = re.sub(r"[*?[]", r"[\g<0>]", folder)

    def path(text: str) -> str:
        return os.path.join(folder, os.path.expanduser(text))

    if kind == "path" or (kind == "program" and "/" in value):
        return path(value)
    if name == "include_data":
        return tuple(text if text in ("auto", "none") else path(text) for text in value)
    if name == "exclude_data":
        return tuple(path(text) if "/" in text and text[0] != "*" else text for text in value)
    if kind == "paths" or name in ("include", "lend"):
        return tuple(path(text) if kind == "paths" or "/" in text else text for text in value)
    if kind == "search-path":
        entries = [path(text) for text in value.split(":") if text]
        if sys.platform == "linux" and any(":" in entry for entry in entries):
            raise usage(f"{file}: {name} cannot be relative to a folder with a colon in its name", "use lib-dir")
        return ":".join(entries)
    return value


def _drop_conflicting_settings(flags: Mapping[str, Any], values: dict[str, Any], origins: dict[str, str]) -> None:
    """Remove the values from the settings or variables that contradict a flag."""
    for one, other in (*EXCLUSIVE_OPTIONS, *(pair[::-1] for pair in EXCLUSIVE_OPTIONS)):
        if flags.get(one) and other in origins:
            del values[other], origins[other]
    for one, other in (("ignore", "fail_on"), ("fail_on", "ignore")):
        if one in flags and other in origins:
            values[other] = tuple(code for code in values[other] if code not in flags[one])
    strips = ("strip", "strip_debug")
    if "debug_dir" in origins and any(name in flags for name in strips) and not any(map(values.get, strips)):
        del values["debug_dir"], origins["debug_dir"]


def _with_origins(failure: OptionError, origins: Mapping[str, str]) -> UsageError:
    """Say where the options of an error were set. Its message speaks of flags, which the user may never have typed."""
    sources = tuple(f"{flag(name)[2:]} is set in {origins[name]}" for name in origins if name in failure.options)
    return UsageError(*(replace(finding, details=(*finding.details, *sources)) for finding in failure.findings))
