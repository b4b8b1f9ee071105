"""Copy binaries out of a conda prefix, with the libraries that they need under names that no wheel asks for.

Python's ctypes needs libffi. Under its own name, that copy would also serve a wheel that forgot to ship libffi.
"""

import os
import shutil
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from wheelfix._elf.facts import Elf, read_elf
from wheelfix._elf.image import MAGIC

#: Runs patchelf with these arguments.
RunPatchelf = Callable[[Sequence[str]], None]


def binary_at(path: Path) -> Elf | None:
    """The facts of a program or shared library. None for any other file, and for a symlink."""
    if path.is_symlink() or not path.is_file():
        return None
    with open(path, "rb") as file:
        return read_elf(os.fspath(path)) if file.read(len(MAGIC)) == MAGIC else None


class PrivateLibraries:
    """Takes libraries from `source` to `folder`, with `label` in their names. Those in `public` are left alone."""

    def __init__(self, source: Path, folder: Path, label: str, public: Collection[str], patch: RunPatchelf) -> None:
        self._source, self._folder, self._label, self._public, self._patch = source, folder, label, public, patch

    def serve(self, binary: Path, *edits: str) -> None:
        """Give `binary` its private libraries, and apply these further patchelf arguments to it."""
        elf = binary_at(binary)
        arguments = list(edits)
        for link in elf.links if elf else ():
            if link.name not in self._public and (self._source / link.name).exists():
                arguments += ["--replace-needed", link.name, self._take(link.name)]
        if arguments:
            binary.chmod(0o755)
            self._patch([*arguments, os.fspath(binary)])

    def _take(self, name: str) -> str:
        private = name.replace(".so", f"-{self._label}.so", 1)
        copy = self._folder / private
        if not copy.exists():
            shutil.copyfile(self._source / name, copy)
            self.serve(copy, "--set-soname", private)
        return private
