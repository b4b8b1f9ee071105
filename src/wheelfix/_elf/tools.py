"""Find patchelf and strip."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress

from wheelfix._elf.arch import ARCHES
from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError, doing
from wheelfix._model.findings import error
from wheelfix._model.options import StrPath
from wheelfix._runtime.process import execute, which
from wheelfix._runtime.runtime import Runtime

OLDEST_PATCHELF = (0, 19, 3)
_INSTALL = "run `python -m pip install --force-reinstall 'patchelf>=0.19.3'` in wheelfix's environment"


def find_patchelf(given: StrPath | None, runtime: Runtime) -> str:
    """Return the path of the given patchelf, or of the one installed with wheelfix, after checking its version."""
    candidates = _installed_patchelfs() if given is None else [os.fspath(given)]
    path = next(filter(None, (which(candidate, runtime.environ) for candidate in candidates)), None)
    if path is None:
        message = "patchelf is not installed" if given is None else f"--patchelf {given} is not a program"
        raise MachineError(error(Code.TOOL_MISSING, message, remedy=_INSTALL))
    outcome = execute([path, "--version"], runtime.environ, check=runtime.workers.check)
    match = re.match(r"patchelf (\d+(?:\.\d+)*)", outcome.stdout)
    if outcome.status or match is None:
        raise MachineError(
            error(Code.TOOL_FAILED, f"{path} does not work: {outcome.reason}", file=path, remedy=_INSTALL)
        )
    if tuple(map(int, match[1].split("."))) < OLDEST_PATCHELF:
        message = f"{path} is patchelf {match[1]}, which is too old: before 0.19.3 it damages some files"
        raise MachineError(error(Code.TOOL_TOO_OLD, message, file=path, remedy=_INSTALL))
    return path


def find_strip(arch: str, environ: Mapping[str, str]) -> str:
    """Return the path of a strip program that knows this architecture."""
    names = ["strip", "llvm-strip"]
    if arch != os.uname().machine:
        names = [f"{ARCHES[arch].triplet}-strip", "llvm-strip", "strip"]
    if environ.get("STRIP"):
        names = [environ["STRIP"]]
    path = next(filter(None, (which(name, environ) for name in names)), None)
    if path is None:
        remedy = "install binutils, or name a strip program in STRIP"
        raise MachineError(error(Code.TOOL_MISSING, f"stripping needs {names[0]}, which is not on PATH", remedy=remedy))
    return path


def _installed_patchelfs() -> Iterator[str]:
    """Yield the paths to try, the patchelf distribution's first, since PATH often has an older one."""
    for site in filter(None, sys.path):
        # sys.path may name a folder that is not there, or a zip file.
        with doing("read", site), suppress(FileNotFoundError, NotADirectoryError):
            for name in os.listdir(site):
                if re.fullmatch(r"patchelf-[^-]+\.dist-info", name):
                    # pip --target moves bin/ into the site folder, and leaves RECORD as it was.
                    yield os.path.join(site, "bin", "patchelf")
                    with open(os.path.join(site, name, "RECORD"), encoding="utf-8", errors="replace") as record:
                        paths = [line.partition(",")[0] for line in record]
                    yield from (os.path.join(site, path) for path in paths if path.endswith("bin/patchelf"))
    yield os.path.join(os.path.dirname(sys.executable), "patchelf")
    yield "patchelf"
