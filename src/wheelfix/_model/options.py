"""The definition of every option. The command line, the settings and the reference page are generated from it."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from wheelfix._model.codes import ANY_WARNING, CODES
from wheelfix._model.errors import OptionError, usage
from wheelfix._model.text import parse_size

StrPath = str | os.PathLike[str]


class Spec(NamedTuple):
    """How an option is spelt and read. `kind` is one of the keys of KINDS."""

    kind: str
    commands: tuple[str, ...]
    help: str
    metavar: str | None = None
    short: str | None = None
    variable: str | None = None
    choices: tuple[str | int, ...] = ()


KINDS = {
    "flag": "true or false",
    "count": "a whole number from 0",
    "number": "a whole number",
    "size": "a size, such as 100MB or 1.5GiB",
    "text": "a string",
    "texts": "a list of strings",
    "path": "a path",
    "paths": "a list of paths",
    "search-path": "a string of folders joined by colons",
    "program": "a program's name or path",
}
#: Pairs of mutually exclusive options.
EXCLUSIVE_OPTIONS = (
    ("clear_execstack", "allow_execstack"),
    ("retarget", "no_update_tags"),
    ("strip", "strip_debug"),
    ("oldest", "sysroot"),
)
COMMANDS = ("repair", "show", "check", "test", "doctor", "lddtree")
_REPAIR = ("repair",)
_PLAN = ("repair", "show")
_WHEELS = ("repair", "show", "check")
_TEST = ("repair", "test")
_SEARCH = ("repair", "show", "lddtree")


def _option(default: Any, kind: str, commands: tuple[str, ...], help: str, *spelling: Any, **more: Any) -> Any:
    return field(default=default, metadata={"spec": Spec(kind, commands, help, *spelling, **more)})


@dataclass(frozen=True, kw_only=True)
class Options:
    """What to do with a wheel. Each field has its flag's name; docs/reference/options.md describes them."""

    wheel_dir: StrPath = _option("wheelhouse", "path", _REPAIR, "where to write repaired wheels", "DIR", "-w")
    plat: str = _option(
        "auto",
        "text",
        _PLAN,
        "the tag that the wheel must satisfy, or auto for the best one",
        "TAG",
        variable="AUDITWHEEL_PLAT",
    )
    only_plat: bool = _option(False, "flag", _PLAN, "give the wheel no tag but the one in --plat")
    no_update_tags: bool = _option(False, "flag", _PLAN, "keep the input's platform tags")
    retarget: bool = _option(False, "flag", _PLAN, "lower the binaries to the glibc of --plat, or to manylinux_2_28")
    lib_dir: Sequence[StrPath] = _option((), "paths", _SEARCH, "look here for libraries first", "DIR")
    ldpaths: str | None = _option(
        None, "search-path", _SEARCH, "search these folders instead of LD_LIBRARY_PATH and the system's", "DIRS"
    )
    sysroot: StrPath | None = _option(
        None,
        "path",
        (*_SEARCH, "check", "test"),
        "use this folder as the system's /, to take libraries from or to load in",
        "DIR",
    )
    exclude: Sequence[str] = _option((), "texts", _WHEELS, "leave these libraries out on purpose", "PATTERN")
    include: Sequence[str] = _option(
        (), "texts", _PLAN, "also ship these libraries, which are opened by name with dlopen", "PATTERN"
    )
    include_data: Sequence[StrPath] = _option(
        (),
        "paths",
        _PLAN,
        "also ship this file or folder; auto adds optional plugins, and none drops the data that ships by default",
        "PATH",
    )
    exclude_data: Sequence[str] = _option((), "texts", _PLAN, "leave out the data and plugins that match", "PATTERN")
    trace: bool = _option(False, "flag", _REPAIR, "run --test-command on the input here, and ship what it opens")
    vendor: Sequence[str] = _option(
        (), "texts", _PLAN, "copy these although the system or another distribution has them", "PATTERN"
    )
    keep_name: Sequence[str] = _option(
        (), "texts", _PLAN, "vendor these under their own names, with public symbols", "PATTERN"
    )
    deny: Sequence[str] = _option((), "texts", _WHEELS, "fail if one of these libraries is needed", "PATTERN")
    provided_by: Sequence[str] = _option(
        (),
        "texts",
        _WHEELS,
        "share the libraries of this distribution, kept in DIR under site-packages",
        "DIST[:DIR]",
    )
    python: StrPath | None = _option(
        None, "program", (*_WHEELS, "doctor"), "the interpreter of the target environment", "PYTHON"
    )
    keep_rpath: Sequence[str] = _option(
        (), "texts", _PLAN, "keep these search path entries although they leave the wheel", "PATTERN"
    )
    lib_sdir: str = _option(
        ".libs", "text", _PLAN, "vendored libraries go to the distribution's name plus this", "SUFFIX", "-L"
    )
    strip: bool = _option(False, "flag", _PLAN, "strip symbols from every shipped binary")
    strip_debug: bool = _option(False, "flag", _PLAN, "strip only debug sections, so that backtraces keep their names")
    debug_dir: StrPath | None = _option(None, "path", _REPAIR, "keep what is stripped under DIR/.build-id", "DIR")
    dedupe: bool = _option(False, "flag", _PLAN, "keep one copy of a library, and a stub under each of its other names")
    max_size: int | str | None = _option(None, "size", _WHEELS, "fail if the wheel is larger", "SIZE")
    clear_execstack: bool = _option(False, "flag", _PLAN, "clear a library's request for an executable stack")
    allow_execstack: bool = _option(False, "flag", _WHEELS, "accept libraries with an executable stack")
    disable_isa_ext_check: bool = _option(False, "flag", _WHEELS, "accept binaries that need more than baseline x86-64")
    allow_pure_python_wheel: bool = _option(False, "flag", _PLAN, "copy a wheel without binaries through")
    zip_compression_level: int | None = _option(
        None,
        "number",
        _REPAIR,
        "recompress every member at this level, from 0 to 9",
        "LEVEL",
        "-z",
        variable="AUDITWHEEL_ZIP_COMPRESSION_LEVEL",
        choices=tuple(range(-1, 10)),
    )
    patcher: str = _option(
        "patchelf",
        "text",
        _REPAIR,
        "patchelf, or none to fail rather than change a binary",
        "NAME",
        variable="AUDITWHEEL_PATCHER",
        choices=("patchelf", "none"),
    )
    patchelf: StrPath | None = _option(
        None, "program", _REPAIR, "use this patchelf, not wheelfix's own, and for files over 100 MB too", "PROGRAM"
    )
    dry_run: bool = _option(False, "flag", _REPAIR, "print the plan and write nothing")
    load: bool = _option(False, "flag", ("check",), "also let a real loader bind every symbol")
    oldest: bool = _option(False, "flag", ("check",), "as --load, with the oldest glibc available for the tag")
    test: bool = _option(False, "flag", _REPAIR, "test each repaired wheel, and write only those that pass")
    test_command: str | None = _option(
        None, "text", _TEST, "the shell command that tests a wheel, after its extensions are imported", "CMD"
    )
    test_requires: Sequence[str] = _option((), "texts", _TEST, "also install this requirement for the test", "REQ")
    test_timeout: int = _option(3600, "number", _TEST, "stop a test after this long; 0 is never", "SECONDS")
    skip_import: Sequence[str] = _option(
        (), "texts", _TEST, "do not import these optional modules in the test", "PATTERN"
    )
    lend: Sequence[str] = _option(
        (), "texts", _TEST, "let the test use these libraries, devices or folders of this machine", "PATTERN"
    )
    cpu: str | None = _option(
        None,
        "text",
        _TEST,
        "test under qemu on this processor: baseline, x86-64-v2 or x86-64-v3",
        "LEVEL",
        choices=("baseline", "x86-64", "x86-64-v2", "x86-64-v3"),
    )
    conda_mirror: str | None = _option(
        None,
        "text",
        (*_TEST, "check"),
        "fetch sysroots from this URL or folder, not from conda-forge",
        "URL",
        variable="WHEELFIX_CONDA_MIRROR",
    )
    pypi: bool = _option(False, "flag", ("check",), "also fail on whatever an upload to PyPI would")
    fail_on: Sequence[str] = _option(
        (), "texts", COMMANDS, "make errors of the findings with this code; the word warning means all warnings", "CODE"
    )
    ignore: Sequence[str] = _option((), "texts", COMMANDS, "drop the warnings and notes with this code", "CODE")
    jobs: int = _option(0, "number", (*_WHEELS, "test"), "threads to work on; 0 is one per available CPU", "N", "-j")

    def __post_init__(self) -> None:
        for name, spec in SPECS.items():
            value = getattr(self, name)
            if value is not None or getattr(Options, name) is not None:
                object.__setattr__(self, name, checked(flag(name), spec, value))
        self._check_values()
        self._check_codes()
        self._check_contradictions()

    def _check_values(self) -> None:
        if self.jobs < 0:
            raise OptionError(f"--jobs must be 0 or more, not {self.jobs}", options=["jobs"])
        if self.test_timeout < 0:
            raise OptionError(f"--test-timeout must be 0 or more, not {self.test_timeout}", options=["test_timeout"])
        if self.trace and self.sysroot is not None:
            message = "--trace runs on this machine, so it cannot see what --sysroot's libraries open"
            raise OptionError(message, "use --include-data auto", options=["trace", "sysroot"])
        if self.trace and self.test_command is None:
            raise OptionError("--trace needs a command to run", "give one with --test-command", options=["trace"])
        if self.test_command is not None and not self.test_command.strip():
            raise OptionError("--test-command is empty", "leave it out to import each module", options=["test_command"])
        if self.conda_mirror is not None and "/" not in self.conda_mirror:
            # conda would read a bare word as the name of somebody's channel.
            message = f"--conda-mirror {self.conda_mirror} is neither a URL nor a path"
            raise OptionError(message, f"for a folder, write ./{self.conda_mirror}", options=["conda_mirror"])
        parts = f"name{self.lib_sdir}".split("/")
        if {"..", "."} & set(parts) or set(self.lib_sdir) & set(":$\\") or not self.lib_sdir.isprintable():
            message = f"--lib-sdir {self.lib_sdir!r} is not a usable folder name"
            raise OptionError(message, "use one like .libs", options=["lib_sdir"])
        if parts[0].endswith((".data", ".dist-info")):
            message = f"--lib-sdir {self.lib_sdir} has a meaning to installers"
            raise OptionError(message, "use one like .libs", options=["lib_sdir"])
        for value in self.provided_by:
            name, colon, folder = value.partition(":")
            if not name or (colon and (folder[:1] in ("", "/") or ".." in folder.split("/"))):
                raise OptionError(
                    f"--provided-by {value} is neither DIST nor DIST:DIR",
                    "give DIR relative to site-packages, as in torch:torch/lib",
                    options=["provided_by"],
                )

    def _check_codes(self) -> None:
        for name, known in (("fail_on", (*CODES, ANY_WARNING)), ("ignore", CODES)):
            for code in getattr(self, name):
                if code not in known:
                    guess = nearest(code.lower(), known, 0.7)
                    remedy = f"the nearest is {guess}" if guess else "--json shows each finding's code"
                    remedy = f"repeat {flag(name)} for each code" if "," in code else remedy
                    raise OptionError(f"{flag(name)} {code} names no finding code", remedy, options=[name])

    def _check_contradictions(self) -> None:
        for one, other in EXCLUSIVE_OPTIONS:
            if getattr(self, one) and getattr(self, other):
                raise OptionError(f"{flag(one)} contradicts {flag(other)}", "choose one", options=[one, other])
        if self.debug_dir is not None and not (self.strip or self.strip_debug):
            message = "--debug-dir keeps what is stripped, and nothing is"
            raise OptionError(message, "add --strip-debug or --strip", options=["debug_dir"])
        for adding in ("include", "vendor", "keep_name"):
            for removing in ("exclude", "deny"):
                self._check_overlap(adding, removing)
        self._check_overlap("exclude", "deny")
        self._check_overlap("fail_on", "ignore")

    def _check_overlap(self, one: str, other: str) -> None:
        # A wide pattern with a narrow exception (--keep-name '*' --exclude libfoo.so) is no contradiction.
        for pattern in getattr(self, one):
            for other_pattern in getattr(self, other):
                if fnmatchcase(pattern, other_pattern):
                    message = f"{flag(one)} {pattern} contradicts {flag(other)} {other_pattern}"
                    raise OptionError(message, "drop one of them", options=[one, other])


SPECS: dict[str, Spec] = {option.name: option.metadata["spec"] for option in fields(Options)}


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Tell whether a name matches any of an option's shell-style patterns."""
    names, prefixes, others = _by_kind(tuple(patterns))
    if name in names or name.startswith(prefixes):
        return True
    return any(name.startswith(start) and fnmatchcase(name, pattern) for start, pattern in others)


@lru_cache(maxsize=4096)
def _by_kind(patterns: tuple[str, ...]) -> tuple[frozenset[str], tuple[str, ...], tuple[tuple[str, str], ...]]:
    """Sort patterns into plain names, prefixes before a last *, and the others with what precedes their wildcard.

    The tables have hundreds of patterns, and fnmatch would compile each.
    """
    pairs = [(re.split(r"[*?[]", pattern)[0], pattern) for pattern in patterns]
    return (
        frozenset(start for start, pattern in pairs if pattern == start),
        tuple(start for start, pattern in pairs if pattern == f"{start}*"),
        tuple((start, pattern) for start, pattern in pairs if pattern not in (start, f"{start}*")),
    )


def flag(name: str) -> str:
    """Return an option's command-line spelling."""
    return "--" + name.replace("_", "-")


def nearest(name: str, names: Iterable[str], cutoff: float = 0) -> str | None:
    """Return the name most similar to a misspelt one."""
    return next(iter(get_close_matches(name, sorted(set(names)), n=1, cutoff=cutoff)), None)


def checked(label: str, spec: Spec, value: object) -> Any:
    """Validate and normalise an option's value. A usage error calls the option `label`."""
    if spec.kind in ("texts", "paths"):
        items = [value] if isinstance(value, str | os.PathLike) else value
        if isinstance(items, list | tuple) and all(isinstance(item, str | os.PathLike) for item in items):
            return tuple(_text(label, item) for item in items)
    elif spec.kind == "flag":
        if isinstance(value, bool):
            return value
    elif spec.kind == "size":
        if isinstance(value, int | str) and (size := parse_size(str(value))):
            return size
    elif spec.kind in ("number", "count"):
        if isinstance(value, int) and not isinstance(value, bool) and (spec.kind == "number" or value >= 0):
            return _chosen(label, spec, value)
    elif isinstance(value, str | os.PathLike):
        return _chosen(label, spec, _text(label, value))
    raise usage(f"{label} must be {KINDS[spec.kind]}, not {value!r}")


def _text(label: str, value: StrPath) -> str:
    text = os.fsdecode(value)
    if "\0" in text:
        raise usage(f"{label} must not hold a NUL character")
    return text


def _chosen(label: str, spec: Spec, value: str | int) -> str | int:
    if spec.choices and value not in spec.choices:
        raise usage(f"{label} must be one of {', '.join(map(str, spec.choices))}, not {value!r}")
    return value
