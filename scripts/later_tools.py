#!/usr/bin/env python3
"""Count the real libraries that a later strip or patchelf breaks after wheelfix has edited them, and not before.

Each input is a folder or a wheel, and makes one column. Every library in it is loaded, so trust the inputs.
The exit status is 1 if an edit fails or a result is broken. docs/reference/editing.md has the method.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from wheelfix._elf import patch
from wheelfix._elf.edit import Edit
from wheelfix._elf.facts import Elf, read_elf
from wheelfix._elf.image import ElfError
from wheelfix._elf.symbols import Import
from wheelfix._elf.tools import find_patchelf
from wheelfix._model.errors import WheelfixError
from wheelfix._platforms.libraries import FIRST_VERSION, is_libc
from wheelfix._runtime.runtime import Runtime

OUTPUTS = ("plain", "retargeted", "redirected", "private", "appended")
NO_TOOL = "no later tool"
#: Binds every symbol, looks one up, and finds the dynamic section through the ELF header, as unwinders do.
LOADER = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>
int main(int count, char **words) {
    struct link_map *map;
    Dl_info info;
    void *library = dlopen(words[1], RTLD_NOW);
    if (!library || (count > 2 && !dlsym(library, words[2]))) _exit(1);
    if (dlinfo(library, RTLD_DI_LINKMAP, &map) || !dladdr(map->l_ld, &info)) _exit(1);
    ElfW(Ehdr) *header = info.dli_fbase;
    ElfW(Phdr) *segments = (void *)((char *)header + header->e_phoff);
    for (int row = 0; row < header->e_phnum; row++)
        if (segments[row].p_type == PT_DYNAMIC) _exit(map->l_addr + segments[row].p_vaddr != (ElfW(Addr))map->l_ld);
    _exit(1);
}
"""
REDIRECTOR = "#include <stdio.h>\nFILE *redirected_fopen(char *path, char *mode) { return fopen(path, mode); }"


class Tool(NamedTuple):
    """A tool that edits a repaired file again. Its command takes the file to write and the file to read."""

    name: str
    command: tuple[str, ...]


class Outcome(NamedTuple):
    output: str
    tool: str
    #: Empty if the result loads.
    problem: str


class LibraryTrial:
    """One library, with a folder for its edited copies. `helpers` holds the compiled LOADER and REDIRECTOR."""

    def __init__(self, library: Path, elf: Elf, helpers: Path, folder: Path, runtime: Runtime) -> None:
        self.library, self.elf, self.helpers, self.folder, self.runtime = library, elf, helpers, folder, runtime
        origin = str(library.parent)
        self.search_path = [origin, *(entry.replace("$ORIGIN", origin) for entry in elf.search_path)]
        unversioned = (
            symbol.name for symbol in elf.symbols.exports() if symbol.name not in elf.symbols.defined_versions
        )
        self.symbol = [name for name in [next(unversioned, None)] if name]
        if not self.loads(library):
            # Not every export can be looked up by its name alone.
            self.symbol = []

    def loads(self, file: Path) -> bool:
        environ = {"LD_LIBRARY_PATH": ":".join([*self.search_path, str(self.helpers)])}
        command = [self.helpers / "load", file, *self.symbol]
        with suppress(subprocess.TimeoutExpired):
            return not subprocess.run(command, env=environ, cwd=self.folder, capture_output=True, timeout=60).returncode
        return False

    def problem_after(self, tool: Tool, file: Path) -> str:
        result = self.folder / "later.so"
        result.unlink(missing_ok=True)
        done = subprocess.run([*tool.command, result, file], capture_output=True, text=True, errors="replace")
        if done.returncode:
            return f"the tool failed: {done.stderr.strip()}"
        return "" if self.loads(result) else "does not load"

    def names(self) -> Edit:
        """Return what a repair does to a vendored library: a new SONAME, RPATH and DT_NEEDED names."""
        renames = {}
        for name in {entry.name for entry in self.elf.needed if not is_libc(entry.name) and "/" not in entry.name}:
            if found := next((path for f in self.search_path if (path := Path(f, name)).exists()), None):
                renames[name] = name.replace(".so", "-0123abcd.so", 1)
                with suppress(FileExistsError):
                    (self.folder / renames[name]).symlink_to(found)
        return Edit(soname="libedited-0123abcd.so", search_path=("$ORIGIN",), renames=tuple(sorted(renames.items())))

    def tables(self, output: str) -> Edit:
        """Return an edit of the kind that --retarget or --include-data makes, which loads on this machine."""
        needed, imports = [entry.name for entry in self.elf.needed], self.elf.symbols.imports
        if output == "retargeted":
            rebind = [(old, old._replace(version="GLIBC_2.2.5")) for old in imports if old.version == "GLIBC_2.14"]
            rebind = [pair for pair in rebind if pair[0].name == "memcpy"]
            needed += ["libpthread.so.0", "libdl.so.2"]
        else:
            rebind = [(old, Import("redirected_fopen", None, None, old.weak)) for old in imports if old.name == "fopen"]
            needed += ["libredirector.so"]
        return Edit(
            needed_names=tuple(dict.fromkeys(needed)), rebind=tuple(rebind), plain_relocations=output == "retargeted"
        )

    def private_versions(self) -> Edit:
        """Return the edit that gives a library's exports private versions. Its imports keep theirs, made hidden."""
        symbols, needed = self.elf.symbols, [entry.name for entry in self.elf.needed]
        rows = defaultdict(list)
        for name, row in zip(*symbols.definitions(), strict=True):
            # A dependency may call back into the library by one of its old versions.
            if not symbols.defined_versions or name in self.symbol:
                rows[f"WHEELFIX_0123abcd_{symbols.version_numbers[row]}"].append(row)
        return Edit(
            needed_names=tuple(dict.fromkeys([*needed, "libc.so.6"])),
            define=tuple((version, tuple(found)) for version, found in rows.items()),
            require=(("libc.so.6", FIRST_VERSION[self.elf.arch]),),
            hide=frozenset({*rows, *(need.version for need in self.elf.version_needs)}),
        )

    def edited(self, output: str) -> Path:
        patcher, scratch = patch.Patcher(self.runtime), self.runtime.scratch
        source, elf, label = str(self.library), self.elf, self.library.name
        if output in ("retargeted", "redirected"):
            rewritten, elf = patcher.rewrite(source, label, elf, self.tables(output), scratch)
            source = rewritten.path
        edit = self.names()
        if output == "private":
            versions = self.private_versions()
            edit = edit.with_tables_of(versions)._replace(needed_names=versions.needed_names)
        largest = 0 if output == "appended" else patch.LARGEST_FOR_PATCHELF
        with (
            mock.patch.object(patch, "LARGEST_FOR_PATCHELF", largest),
            patcher.patched(source, label, elf, edit, scratch) as (file, _),
        ):
            (result := self.folder / "edited.so").write_bytes(file.read_at(0, file.size))
        return result


def try_library(library: Path, helpers: Path, tools: list[Tool]) -> list[Outcome]:
    """Return an outcome for each output and each tool that the library survives as it is."""
    elf, outcomes = read_elf(str(library)), []
    assert elf is not None
    with tempfile.TemporaryDirectory() as folder, closing(Runtime(os.environ, jobs=1)) as runtime:
        trial = LibraryTrial(library, elf, helpers, Path(folder), runtime)
        if not trial.loads(library):
            return []
        survived = [tool for tool in tools if not trial.problem_after(tool, library)]
        for output in OUTPUTS:
            try:
                file = trial.edited(output)
            except (ElfError, WheelfixError) as cause:
                outcomes.append(Outcome(output, NO_TOOL, f"refused: {cause}"))
                continue
            outcomes.append(Outcome(output, NO_TOOL, "" if trial.loads(file) else "does not load"))
            outcomes += [Outcome(output, tool.name, trial.problem_after(tool, file)) for tool in survived]
    return outcomes


def libraries_in(source: Path, unpacked: Path, largest: int) -> Iterator[Path]:
    """Yield the shared libraries in a folder or a wheel, and those in the folder's wheels."""
    for path in sorted(source.rglob("*")) if source.is_dir() else [source]:
        if path.suffix == ".whl":
            with zipfile.ZipFile(path) as wheel:
                wheel.extractall(unpacked / path.stem, [name for name in wheel.namelist() if ".so" in name])
            yield from libraries_in(unpacked / path.stem, unpacked, largest)
        elif ".so" in path.name and path.is_file() and not path.is_symlink() and path.stat().st_size <= largest:
            # A linker script may have such a name too.
            with suppress(ElfError):
                elf = read_elf(str(path))
                if elf and elf.needed and elf.has_sections and not elf.is_program and not is_libc(elf.soname or ""):
                    yield path.absolute()


def later_tools(patchelfs: list[str]) -> list[Tool]:
    tools = [Tool("GNU strip", ("strip", "-o")), Tool("eu-strip", ("eu-strip", "-o"))]
    tools.append(Tool("llvm-strip", ("llvm-strip", "-o")))
    with closing(Runtime(os.environ)) as runtime:
        for program in [find_patchelf(None, runtime), *patchelfs]:
            name = subprocess.run([program, "--version"], capture_output=True, text=True, check=True).stdout.strip()
            tools.append(Tool(name, (program, "--set-rpath", "$ORIGIN:/a/longer/path" + "/x" * 50, "--output")))
    if missing := [tool.command[0] for tool in tools if not shutil.which(tool.command[0])]:
        sys.exit(f"install {' and '.join(missing)} first")
    return tools


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+", type=Path, metavar="FOLDER_OR_WHEEL")
    parser.add_argument("--most", type=int, default=150, help="libraries to try of each input, evenly spread")
    parser.add_argument("--largest", type=float, default=3, help="leave out libraries over this many MB")
    parser.add_argument("--patchelf", action="append", default=[], help="another later patchelf, such as an old one")
    arguments = parser.parse_args()
    tools = later_tools(arguments.patchelf)
    tried: Counter[tuple[Path, str, str]] = Counter()
    broken: Counter[tuple[Path, str, str]] = Counter()
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor() as pool:
        helpers = Path(folder)
        for name, code, flags in ("load", LOADER, ["-ldl"]), ("libredirector.so", REDIRECTOR, ["-shared", "-fPIC"]):
            subprocess.run(["cc", "-o", helpers / name, "-x", "c", "-", *flags], input=code, text=True, check=True)
        for source in arguments.inputs:
            found = list(libraries_in(source, helpers / "wheels", int(arguments.largest * 1e6)))
            number = min(arguments.most, len(found))
            chosen = [found[row * len(found) // number] for row in range(number)]
            results = pool.map(partial(try_library, helpers=helpers, tools=tools), chosen)
            for library, outcomes in zip(chosen, results, strict=True):
                for output, tool, problem in outcomes:
                    tried[source, output, tool] += 1
                    if problem:
                        broken[source, output, tool] += 1
                        print(f"{library}: {output}, {tool}: {problem}", file=sys.stderr)

    print("| Output | Later tool |", *(f"{source.name} |" for source in arguments.inputs))
    print("|---|---|" + "--:|" * len(arguments.inputs))
    for output in OUTPUTS:
        for tool in (NO_TOOL, *(tool.name for tool in tools)):
            cells = (f"{broken[s, output, tool]} of {tried[s, output, tool]} |" for s in arguments.inputs)
            print(f"| {output} | {tool} |", *cells)
    return 1 if broken or not tried else 0


if __name__ == "__main__":
    sys.exit(main())
