"""Give the sysroot a stand-in for each library that is left out on purpose, and report the calls into them."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from wheelfix._commands.test.guest import Guest
from wheelfix._commands.test.sysroot import CALLS, LIBRARIES
from wheelfix._elf.arch import ARCHES
from wheelfix._elf.facts import Elf, read_if_elf
from wheelfix._elf.image import ElfError
from wheelfix._elf.standin import STT_OBJECT, Definition, stand_in_library
from wheelfix._elf.symbols import Import
from wheelfix._loader.definitions import Definitions, is_python_symbol
from wheelfix._loader.graph import LibrarySource
from wheelfix._loader.process import Loaded, Process, lookup_scope
from wheelfix._loader.search import Search, SearchScope
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error, note
from wheelfix._model.options import Options
from wheelfix._platforms.libraries import driver_reason
from wheelfix._provenance.history import SBOM_PATH, parse_history
from wheelfix._runtime.paths import files_under, is_file, list_folder, read_if_present
from wheelfix._runtime.scratch import writing


class StandIns:
    """The stand-ins of one test. Creating this writes them, so the wheel and its requirements must be installed."""

    def __init__(self, guest: Guest) -> None:
        self._guest, self._definitions = guest, Definitions(guest.sysroot.libc)
        binaries = dict(_installed_binaries(guest))
        needed = {entry.name for elf in binaries.values() for entry in elf.needed if "/" not in entry.name}
        # A package may load another's library before its own needs it, so no search path has to lead there.
        folders = dict.fromkeys(posixpath.dirname(path) for path in binaries if posixpath.basename(path) in needed)
        options = Options(lib_dir=[LIBRARIES, *folders])
        self._search = Search(guest.files, guest.sysroot.arch, guest.sysroot.libc, options, {}, lenient=False)
        recorded = set(_left_out(guest.environment.site_packages))
        absent = (name for name in sorted(needed) if name in recorded or driver_reason(name))
        self.names = [name for name in absent if not self._search.find(name, SearchScope(), None)]
        #: Each symbol, and the libraries that it may belong to. Only a version tells which.
        self._symbols: defaultdict[Definition, set[str]] = defaultdict(set)
        if self.names:
            for path, elf in binaries.items():
                if posixpath.basename(path) not in needed:
                    self._add_symbols(path, elf)
            self._write(list(binaries.values()))

    def _add_symbols(self, path: str, elf: Elf) -> None:
        """Collect what this program or module, and the libraries that it loads, import from the absent ones."""
        host, python = self._guest.files, self._guest.sysroot.python
        program = elf if elf.is_program else host.binary(python)
        if program is None:
            return
        process = Process(self._search, program)
        start = process.start(path if elf.is_program else host.resolve(python) or python, program, "")
        if not elf.is_program:
            start = process.open(path, host.real(path) or path, elf, posixpath.dirname(path), start)
        if not (in_process := self._absent_under(start)):
            return
        for file in lookup_scope(start):
            others = [other.elf for other in process.files if other is not file]
            direct = {needed.name for needed in file.needed} & in_process
            for symbol, kind in _references(file.elf):
                definition = Definition(symbol.name, symbol.version, kind)
                if symbol.library in self.names:
                    self._symbols[definition].add(symbol.library or "")
                elif symbol.library or symbol.weak or is_python_symbol(symbol.name):
                    continue
                elif not any(self._definitions.defines(other, symbol) for other in others):
                    self._symbols[definition] |= direct or in_process

    def _absent_under(self, start: Loaded) -> set[str]:
        return {needed.name for file in lookup_scope(start) for needed in file.needed if needed.name in self.names}

    def _write(self, binaries: Sequence[Elf]) -> None:
        arch = ARCHES[self._guest.sysroot.arch]
        evidence = {symbol: f"{CALLS}/{number}" for number, symbol in enumerate(self._symbols)}
        for name in self.names:
            versions = {need.version for elf in binaries for need in elf.version_needs if need.library == name}
            symbols = {symbol: folder for symbol, folder in evidence.items() if name in self._symbols[symbol]}
            versions |= {symbol.version for symbol in symbols if symbol.version}
            path = self._guest.outside(f"{LIBRARIES}/{name}")
            with writing(os.fspath(path)):
                path.write_bytes(stand_in_library(arch, name, sorted(versions), symbols))
                path.chmod(0o755)

    def calls(self) -> list[Finding]:
        """Return an error for each library that was called so far, even if the test went on without that process."""
        called: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
        numbers = set(list_folder(self._guest.outside(CALLS)))
        for number, (symbol, libraries) in enumerate(self._symbols.items()):
            if str(number) in numbers:
                called[tuple(sorted(libraries))].append(symbol.name)
        return [
            error(
                Code.STAND_IN_CALLED,
                f"the test called into {' or '.join(libraries)}, of which the sysroot has only a stand-in",
                library=libraries[0],
                symbols=tuple(symbols),
                remedy=f"on a machine that has it, add --lend {' --lend '.join(libraries)}; or leave that test out",
            )
            for libraries, symbols in called.items()
        ]

    def notes(self) -> Iterator[Finding]:
        for name in self.names:
            message = f"calls into {name} were not tested: it is left out on purpose, and the sysroot had a stand-in"
            symbols = tuple(sorted({symbol.name for symbol, owners in self._symbols.items() if name in owners}))
            remedy = f"--lend {name} tests with this machine's"
            yield note(Code.STAND_IN, message, library=name, symbols=symbols, remedy=remedy)


def _left_out(site_packages: Path) -> Iterator[str]:
    """Yield the libraries that the installed distributions' records leave to the user's machine."""
    for folder in list_folder(site_packages):
        if folder.endswith(".dist-info") and (data := read_if_present(site_packages / folder / SBOM_PATH)):
            reasons = parse_history(data, f"{folder}/{SBOM_PATH}").left_out
            # A shared library has to come from the distribution that provides it.
            yield from (name for name, reason in reasons.items() if reason != LibrarySource.SHARED.value)


def _installed_binaries(guest: Guest) -> Iterator[tuple[str, Elf]]:
    """Yield each program and library of the virtual environment, under its path in the sysroot."""
    for path in files_under(guest.environment.folder):
        if not path.endswith((".py", ".pyc", ".pyi", ".h")) and not Path(path).is_symlink() and is_file(path):
            with suppress(ElfError):
                if (elf := read_if_elf(path)) and elf.arch == guest.sysroot.arch:
                    yield f"/{os.path.relpath(path, guest.rootfs)}", elf


def _references(elf: Elf) -> Iterator[tuple[Import, int]]:
    """Yield the symbols that the loader looks up for a file, each with its type."""
    symbols = elf.symbols
    types = {symbols.name(row): info & 15 for row, info in enumerate(symbols.infos)}
    yield from ((symbol, types[symbol.name]) for symbol in symbols.imports)
    # A copy relocation defines a library's variable in the program, and the library still has to have it.
    for export in symbols.exports() if elf.is_program else ():
        if types[export.name] == STT_OBJECT:
            yield Import(export.name, None, None, weak=False), STT_OBJECT
