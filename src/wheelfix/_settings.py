"""[tool.wheelfix] in pyproject.toml, and how it ranks: flags, then the file, then AUDITWHEEL_*."""

import os
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from wheelfix._errors import usage
from wheelfix._options import SPECS, Options, Spec, checked, nearest
from wheelfix._policy.choices import check_patterns
from wheelfix._policy.target import parse_plat

COMMANDS = ("repair", "show", "check", "doctor", "lddtree")
#: Options of the command line alone.
OUTPUT_SPECS = {
    "json": Spec("flag", COMMANDS, "print one JSON document and nothing else on standard output"),
    "quiet": Spec("flag", COMMANDS, "print only errors", short="-q"),
    "verbose": Spec("count", COMMANDS, "list every file and symbol", short="-v"),
}
#: Settings of the build hooks alone.
HOOK_SPECS = {
    "backend": Spec("text", (), "the PEP 517 backend that wheelfix.backend wraps"),
    "hook": Spec(
        "text", (), "always, or on-request to repair only under WHEELFIX_HOOK=1", choices=("always", "on-request")
    ),
}
ALL_SPECS = {**SPECS, **OUTPUT_SPECS, **HOOK_SPECS}


class Settings(NamedTuple):
    path: str
    values: Mapping[str, Any]


def load_settings(config: str | None = None) -> Settings:
    """The settings in this file, or in the current folder's pyproject.toml if there is one."""
    path = "pyproject.toml" if config is None else config
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError as cause:
        if config is None and isinstance(cause, FileNotFoundError):
            return Settings(path, {})
        raise usage(f"cannot read the settings in {path}: {cause.strerror}") from cause
    try:
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except UnicodeDecodeError as cause:
        if config is None and b"wheelfix" not in data.lower():
            return Settings(path, {})
        raise usage(f"{path} is not UTF-8 (byte {cause.start})", "save it as UTF-8") from cause
    # Another tool's file is none of our business, even where it is broken.
    if config is None and "wheelfix" not in text.lower():
        return Settings(path, {})
    table = _table(_parse(text, path), path, required=config is not None)
    values: dict[str, Any] = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in ALL_SPECS:
            known = nearest(key.lower(), (name.replace("_", "-") for name in ALL_SPECS))
            raise usage(f"{path}: [tool.wheelfix] has no setting {key}", f"the nearest is {known}")
        if name in values:
            raise usage(f"{path}: {key} is set twice, once with - and once with _", "keep one")
        spec = ALL_SPECS[name]
        if spec.kind == "count" and isinstance(value, bool):
            value = int(value)
        if spec.kind == "search-path" and isinstance(value, list) and all(isinstance(v, str) for v in value):
            value = ":".join(value)
        values[name] = _anchored(name, spec, checked(f"{path}: {key}", spec, value), os.path.dirname(path))
    return Settings(path, values)


def _parse(text: str, path: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as cause:
        raise usage(f"{path} is not valid TOML: {cause}") from cause


def _table(document: dict[str, Any], path: str, required: bool) -> dict[str, Any]:
    for top, tools in document.items():
        names = tools if isinstance(tools, dict) and top.lower() in ("tool", "tools") else {}
        for heading in [top, *(f"{top}.{name}" for name in names)]:
            if heading.lower().rpartition(".")[2] == "wheelfix" and heading != "tool.wheelfix":
                raise usage(f"{path} has [{heading}], which nothing reads", "call it [tool.wheelfix]")
    tools = document.get("tool")
    table = tools.get("wheelfix") if isinstance(tools, dict) else None
    if table is None and not required:
        return {}
    if not isinstance(table, dict):
        raise usage(f"{path} has no [tool.wheelfix] table", "put the settings under that heading")
    return table


def _anchored(name: str, spec: Spec, value: Any, folder: str) -> Any:
    """Paths in the file are relative to the file."""

    def path(text: str) -> str:
        return os.path.join(folder, os.path.expanduser(text))

    if spec.kind == "path" or (spec.kind == "program" and "/" in value):
        return path(value)
    if spec.kind == "paths" or name == "include":
        return tuple(path(text) if spec.kind == "paths" or "/" in text else text for text in value)
    return ":".join(path(text) for text in value.split(":") if text) if spec.kind == "search-path" else value


def combine(
    command: str, flags: Mapping[str, Any], settings: Settings, environ: Mapping[str, str]
) -> tuple[Options, dict[str, str]]:
    """The options of one command, and the origin of each that is not from a flag."""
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
    # A flag beats the file here too, rather than contradict it.
    for one, other in (("clear_execstack", "allow_execstack"), ("allow_execstack", "clear_execstack")):
        if flags.get(one) and other in origins:
            del values[other]
    # manylinux images export AUDITWHEEL_PLAT whether or not the user wants it.
    if values.get("retarget") and origins.get("plat") == "AUDITWHEEL_PLAT":
        del values["plat"], origins["plat"]
    options = Options(**values)
    parse_plat(options.plat, origins.get("plat", "--plat"))
    check_patterns(options)
    return options, origins
