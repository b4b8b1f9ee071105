"""Read a shared library or program that the user names."""

import os
import stat

from wheelfix._elf.facts import Elf
from wheelfix._elf.image import MAGIC, ElfError
from wheelfix._loader.host import read_if_elf
from wheelfix._model.codes import Code
from wheelfix._model.errors import RefusedError
from wheelfix._model.findings import error


def read_binary(path: str, real: str) -> Elf:
    """Read the file at `real`, or raise a refusal that calls it `path` and says what it is instead."""
    remedy = "give a shared library or a program"
    try:
        if not stat.S_ISREG(os.stat(real).st_mode):
            raise RefusedError(error(Code.NOT_A_BINARY, f"{path} is not a regular file", file=path, remedy=remedy))
        start, elf = read_if_elf(real)
    except OSError as cause:
        message = f"cannot read {path}: {cause.strerror}"
        raise RefusedError(error(Code.UNREADABLE, message, file=path, remedy="check the path")) from cause
    except ElfError as cause:
        raise RefusedError(error(Code.BROKEN_ELF, f"{path} {cause}", file=path, remedy="install it again")) from cause
    if elf is None:
        what = "ELF, but neither a shared library nor a program" if start.startswith(MAGIC) else "not an ELF file"
        remedy = "`wheelfix check` and `wheelfix show` take wheels" if path.endswith(".whl") else remedy
        raise RefusedError(error(Code.NOT_A_BINARY, f"{path} is {what}", file=path, remedy=remedy))
    return elf
