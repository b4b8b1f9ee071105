"""Build the argument parser from the option tables, and parse the command line."""

import argparse
from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

from wheelfix._frontend.settings import ALL_SPECS
from wheelfix._model.errors import usage
from wheelfix._model.options import COMMANDS, Options, Spec, flag
from wheelfix._model.version import VERSION

SUMMARIES = {
    "repair": "make wheels portable: vendor their libraries and give them a true tag",
    "show": "tell what a repair would do, and what keeps the tag from being older",
    "check": "tell whether wheels, as they stand, are true to their tags",
    "test": "run wheels on the oldest system that they claim; this is no security sandbox",
    "doctor": "tell why a binary, a package or an environment does not load on this machine",
    "lddtree": "print a binary's libraries, with the rule that found each",
}
#: The options under each heading of --help and of the reference page. Most people need only the first.
GROUPS = {
    "common options": (
        "wheel_dir plat retarget exclude lib_dir strip test test_command test_requires pypi load oldest verbose"
    ),
    "tags": "only_plat no_update_tags disable_isa_ext_check allow_pure_python_wheel allow_execstack clear_execstack",
    "libraries": "include vendor keep_name deny provided_by python ldpaths sysroot keep_rpath lib_sdir",
    "data and plugins": "include_data exclude_data trace",
    "size": "strip_debug debug_dir dedupe max_size zip_compression_level",
    "testing": "test_timeout skip_import lend cpu conda_mirror",
    "reports": "dry_run json quiet fail_on ignore",
    "other options": "jobs patchelf patcher",
}
EXAMPLES = {
    "repair": ("dist/*.whl -w wheelhouse/", "wheelhouse/ --retarget --plat manylinux2014_x86_64"),
    "show": ("dist/*.whl", "dist/*.whl --retarget -v"),
    "check": ("wheelhouse/ --oldest", "dist/* --pypi"),
    "test": ("wheelhouse/*.whl", "wheelhouse/*.whl --test-requires pytest --test-command 'pytest tests'"),
    "doctor": ("numpy", ".venv"),
    "lddtree": ("build/libfoo.so", "build/libfoo.so --lib-dir /opt/foo/lib"),
}
_OPERANDS = {
    "doctor": ("WHAT", 1, "a shared library, a program, the name of a module or distribution, or an environment"),
    "lddtree": ("FILE", 1, "a shared library or a program"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise usage(message, f"see `{self.prog} --help`")


def opposite(name: str) -> str:
    """Return the flag that turns a switch off again."""
    return flag(name.removeprefix("no_") if name.startswith("no_") else f"no_{name}")


def parse_arguments(words: Sequence[str]) -> tuple[str, list[str], dict[str, Any]]:
    """Return the command, its operands, and only the options that were given."""
    at = next((index for index, word in enumerate(words) if not word.startswith("-")), None)
    if at is None or words[at] not in COMMANDS:
        commands = "".join(f"\n  {name:9}{summary}" for name, summary in SUMMARIES.items())
        epilog = f"commands:{commands}\n\n`wheelfix COMMAND --help` lists its options.\n\n{_examples('repair')}"
        top = _parser("wheelfix", "Make Linux wheels portable.", "wheelfix COMMAND [OPTIONS] PATH...", epilog)
        _add_help(top.add_argument_group("options"))
        top.parse_known_args(words)
        problem = "a command is needed" if at is None else f"{words[at]} is not a command"
        top.error(f"{problem}; choose one of {', '.join(COMMANDS)}")
    command = words[at]
    metavar, number, help = _OPERANDS.get(command, ("PATH", "+", "a wheel, or a folder of wheels"))
    operands = metavar + ("..." if number == "+" else "")
    epilog = f"Every option can also be set in [tool.wheelfix] in pyproject.toml.\n\n{_examples(command)}"
    summary = SUMMARIES[command]
    parser = _parser(
        f"wheelfix {command}", f"{summary[0].upper()}{summary[1:]}.", f"%(prog)s [OPTIONS] {operands}", epilog
    )
    parser.add_argument("operands", nargs=number, metavar=metavar, help=help)
    for title, names in GROUPS.items():
        # argparse does not print a group that stays empty.
        group = parser.add_argument_group(title)
        for name in names.split():
            if command in ALL_SPECS[name].commands:
                _add_option(group, name, ALL_SPECS[name])
    group.add_argument("--config", metavar="FILE", help="read [tool.wheelfix] from this file, not pyproject.toml")
    _add_help(group)
    given, rest = parser.parse_known_args([*words[:at], *words[at + 1 :]])
    # argparse leaves over the operands that follow an option, as in `a.whl -w out b.whl`.
    if rest and (number != "+" or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    flags = vars(given)
    return command, [*flags.pop("operands"), *rest], flags


def _examples(command: str) -> str:
    return "examples:" + "".join(f"\n  wheelfix {command} {arguments}" for arguments in EXAMPLES[command])


def _add_help(group: argparse._ArgumentGroup) -> None:
    group.add_argument("-h", "--help", action="help", help="print this help")
    group.add_argument("-V", "--version", action="version", version=f"wheelfix {VERSION}", help="print the version")


def _add_option(group: argparse._ArgumentGroup, name: str, spec: Spec) -> None:
    spellings = [*filter(None, [spec.short]), flag(name)]
    if spec.kind in ("flag", "count"):
        group.add_argument(*spellings, action="store_true" if spec.kind == "flag" else "count", help=spec.help)
        if spec.kind == "flag":
            group.add_argument(opposite(name), dest=name, action="store_false", help=argparse.SUPPRESS)
    else:
        action = "append" if spec.kind in ("texts", "paths") else "store"
        default = getattr(Options, name)
        help = spec.help + (" (repeatable)" if action == "append" else f" (default: {default})" if default else "")
        kind = int if spec.kind == "number" else str
        group.add_argument(*spellings, action=action, type=kind, metavar=spec.metavar, help=help)


def _parser(prog: str, description: str, usage: str, epilog: str) -> _Parser:
    formatter = partial(argparse.RawDescriptionHelpFormatter, max_help_position=30)
    return _Parser(
        prog, usage, description, epilog, formatter_class=formatter, argument_default=argparse.SUPPRESS, add_help=False
    )
