"""Ask an interpreter about itself and where it would find a module, without importing any part of that module."""

import ast
import os
from collections.abc import Mapping
from typing import NamedTuple

from wheelfix._commands.doctor.binary import read_binary
from wheelfix._loader.host import Host
from wheelfix._loader.process import Loaded, Process
from wheelfix._loader.search import Search
from wheelfix._model.errors import usage
from wheelfix._model.options import Options
from wheelfix._platforms.libc import GLIBC, libc_of
from wheelfix._runtime.process import execute

_MARK = "\0wheelfix\0"
# The probe imports only built-in modules, since the current folder comes first on sys.path.
_PROBE = r"""
import _imp, posix, sys

def find(name):
    spec = path = None
    parts = name.split(".")
    for end in range(1, len(parts) + 1):
        prefix = ".".join(parts[:end])
        if spec is not None and path is None:
            return None, None
        finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(prefix, path) for finder in finders)), None)
        if spec is None:
            return None, path
        path = spec.submodule_search_locations
        path = None if path is None else list(map(str, path))
        # The finder of a nested namespace package asks for its parent.
        sys.modules.setdefault(prefix, type(sys)(prefix)).__path__ = path
    return str(spec.origin or ""), path

origin, folders = find(sys.argv[1]) if sys.argv[1] else (None, None)
facts = (
    posix.readlink("/proc/self/exe"), _imp.extension_suffixes(), list(map(str, sys.path)),
    sys.version_info[1], dict(posix.environ), origin, folders or [],
)
sys.stdout.write("\0wheelfix\0" + ascii(facts) + "\n")
"""


class Python(NamedTuple):
    """What an interpreter reports about itself and about one module."""

    #: The path or command that the user gave.
    name: str
    #: The binary that runs, after any symlink or wrapper script.
    program: str
    suffixes: list[str]
    path: list[str]
    minor: int
    #: Its own environment, which a wrapper script may have changed.
    environ: dict[str, str]
    #: The module's file, "" for a namespace package, or None where there is no such module.
    origin: str | None
    #: The folders of that package or, where the module is not found, of the last package on the way.
    folders: list[str]


def ask_python(name: str, environ: Mapping[str, str], module: str = "") -> Python:
    """Run the interpreter at `name`, and have it describe itself and find `module`."""
    outcome = execute([name, "-B", "-c", _PROBE, module], environ)
    if outcome.status or _MARK not in outcome.stdout:
        raise usage(f"{name} does not run as Python 3: {outcome.reason}", "name another interpreter with --python")
    python = Python(name, *ast.literal_eval(outcome.stdout.rpartition(_MARK)[2].partition("\n")[0]))
    return python._replace(environ={os.fsdecode(key): os.fsdecode(value) for key, value in python.environ.items()})


def start_python(python: Python, host: Host) -> tuple[Process, Loaded]:
    """Simulate the interpreter's process before any import. Return the process and its program."""
    elf = read_binary(python.program, python.program)
    search = Search(host, elf.arch, libc_of(elf) or GLIBC, Options(), python.environ, lenient=False)
    process = Process(search, elf)
    return process, process.start(python.program, elf, python.environ.get("LD_PRELOAD", ""))
