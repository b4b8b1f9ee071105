"""doctor: explain why a file or module does not load on this machine, in this environment."""

import os
import re
from collections.abc import Iterator, Mapping

from wheelfix._commands.doctor.alternatives import Alternatives
from wheelfix._commands.doctor.binary import read_binary
from wheelfix._commands.doctor.machine import dlopen_faults, machine_faults, runs_here
from wheelfix._commands.doctor.python import Python, ask_python, start_python
from wheelfix._commands.doctor.symptoms import Binder, missing_libraries
from wheelfix._commands.doctor.tree import Report, report
from wheelfix._commands.run import Run
from wheelfix._elf.facts import Elf
from wheelfix._loader.definitions import Definitions
from wheelfix._loader.host import Host
from wheelfix._loader.process import Process, lookup_scope
from wheelfix._loader.search import Search
from wheelfix._model.codes import Code
from wheelfix._model.errors import RefusedError, usage
from wheelfix._model.findings import Finding, error
from wheelfix._model.options import Options
from wheelfix._model.text import abbreviate
from wheelfix._platforms.libc import GLIBC, MUSL, is_for_android, libc_of
from wheelfix._provenance.environment import interpreter
from wheelfix._runtime.paths import exists, files_under, is_file, real_path

_TAGGED = re.compile(r"\.(?:cpython|pypy|graalpy)[\w-]*\.so$")
_LIBRARY = re.compile(r"\.so(?:\.\d+)*$")


def doctor(given: str, run: Run) -> list[Report]:
    """Return one report for a file or extension module, or one for each extension module of a package."""
    environ = run.runtime.environ
    is_name = all(part.isidentifier() for part in given.split(".")) and not _LIBRARY.search(given)
    if is_name and not is_file(given):
        python = ask_python(interpreter(run.options.python, environ), environ, given)
        paths = _extension_modules(given, python)
    else:
        elf = read_binary(given, given)
        if elf.is_program:
            return [_diagnose_program(given, elf, environ)]
        python = ask_python(interpreter(run.options.python, environ), environ)
        paths = [os.path.join(os.getcwd(), given)]
    examiner = _LibraryExaminer(python)
    return [examiner.examine(given, path, must_import=path == python.origin) for path in paths]


def _extension_modules(module: str, python: Python) -> list[str]:
    """Return the extension modules that a module or package name stands for."""
    if python.origin is None:
        raise RefusedError(_not_found(module, python))
    paths = [python.origin] if python.origin.endswith(".so") else []
    files = [path for top in python.folders for path in sorted(files_under(top), key=os.path.split)]
    paths += [path for path in files if _is_module(path, python)]
    if not paths:
        if foreign := sorted(filter(_TAGGED.search, map(os.path.basename, files))):
            raise RefusedError(_wrong_python(foreign, python))
        what = {"built-in": "is built into the interpreter"}.get(python.origin, "has no extension module")
        raise usage(f"{module} {what}, so there is no binary to examine", "name the module or file that fails")
    return list(dict.fromkeys(os.path.join(os.getcwd(), path) for path in paths))


def _is_module(path: str, python: Python) -> bool:
    stem, _, suffix = os.path.basename(path).partition(".")
    if suffix != "so":
        return f".{suffix}" in python.suffixes and stem.isidentifier()
    try:
        return _has_init_function(path, read_binary(path, path))
    except RefusedError as refusal:
        # A file that cannot be read may be a module, so it gets a report.
        return isinstance(refusal.__cause__, OSError) and exists(path)


def _has_init_function(path: str, elf: Elf) -> bool:
    folder, name = os.path.split(path)
    stem = os.path.basename(folder) if name.startswith("__init__.") else name.partition(".")[0]
    # The init function of a non-ASCII module has a Punycode name.
    return not stem.isascii() or any(elf.symbols.defines(start + stem) for start in ("PyInit_", "PyModExport_"))


def _not_found(module: str, python: Python) -> Finding:
    start, folders = f"{module.rpartition('.')[2]}.", python.folders or ([] if "." in module else python.path)
    paths = (os.path.join(folder, name) for folder in folders for name in Host().listing(folder or "."))
    if foreign := [path for path in paths if os.path.basename(path).startswith(start) and path.endswith(".so")]:
        return _wrong_python(foreign, python)
    message = f"{module} is neither a file nor a module that {python.name} can find"
    return error(Code.MODULE_NOT_FOUND, message, remedy="check the name, or name another interpreter with --python")


def _wrong_python(paths: list[str], python: Python) -> Finding:
    message = f"{python.name} does not import {abbreviate(paths)}: the suffix is another Python's"
    details = (f"it imports {', '.join(f'*{suffix}' for suffix in python.suffixes)}",)
    remedy = "install the build for this Python, or name the other interpreter with --python"
    return error(Code.WRONG_INTERPRETER, message, file=paths[0], details=details, remedy=remedy)


def _diagnose_program(given: str, elf: Elf, environ: Mapping[str, str]) -> Report:
    """Diagnose a program as if it were started by itself."""
    real = real_path(given)
    process = Process(Search(Host(), elf.arch, libc_of(elf) or GLIBC, Options(), environ, lenient=False), elf)
    program = process.start(real, elf, environ.get("LD_PRELOAD", "") if elf.interpreter else "")
    if not runs_here(elf.arch):
        message = f"{given} is built for {elf.arch}, and this machine is {os.uname().machine}"
        findings = [error(Code.WRONG_ARCHITECTURE, message, file=given, remedy="install the build for this machine")]
    elif elf.interpreter and process.loader is None:
        message = f"{given} asks for the loader {elf.interpreter}, which this machine does not have"
        findings = [error(Code.FOREIGN_LOADER, message, file=given, remedy="install the build for this C library")]
    else:
        alternatives = Alternatives(process, program, environ, ())
        binder = Binder(process, process.files, alternatives, Definitions(process.search.libc))
        findings = list(missing_libraries(process, program, alternatives))
        for file in lookup_scope(program):
            findings += [*binder.faults(file), *machine_faults(process, file)]
    if not os.access(real, os.X_OK):
        findings.append(error(Code.MISSING_MODE, f"{given} may not be run", file=given, remedy="give it the x bit"))
    return report(given, process, program, findings)


class _LibraryExaminer:
    """Opens each library in a fresh process of one interpreter, as an import or ctypes would."""

    def __init__(self, python: Python) -> None:
        self._python, self._host = python, Host()
        self._definitions: Definitions | None = None

    def examine(self, given: str, path: str, must_import: bool) -> Report:
        python = self._python
        try:
            elf = read_binary(path, path)
        except RefusedError as refusal:
            return Report(input=given, path=path, status="failed", python=python.name, findings=refusal.findings)
        process, program = start_python(python, self._host)
        resident = {file.real for file in process.files}
        file = process.open(path, real_path(path), elf, os.path.dirname(path), program)
        findings = list(self._platform_mismatches(path, elf, process))
        if not findings:
            alternatives = Alternatives(process, program, python.environ, python.path)
            self._definitions = self._definitions or Definitions(process.search.libc)
            binder = Binder(process, process.files, alternatives, self._definitions)
            findings += missing_libraries(process, file, alternatives)
            added = [member for member in lookup_scope(file) if member.real not in resident]
            for member in added:
                findings += [*binder.faults(member), *machine_faults(process, member)]
            findings += dlopen_faults(process, added, python.environ.get("GLIBC_TUNABLES", ""))
        if must_import and not _has_init_function(path, elf):
            message = f"{path} has no function PyInit_{given.rpartition('.')[2]}, so it cannot be imported"
            remedy = "give the file the name that it was built under"
            findings.append(error(Code.MISSING_ENTRY_POINT, message, file=path, remedy=remedy))
        return report(given, process, file, findings, python.name)

    def _platform_mismatches(self, path: str, elf: Elf, process: Process) -> Iterator[Finding]:
        python, search = self._python, process.search
        if elf.arch != search.arch:
            message = f"{path} is built for {elf.arch}, and {python.name} for {search.arch}"
            yield error(Code.WRONG_ARCHITECTURE, message, file=path, remedy=f"install the build for {search.arch}")
        elif is_for_android(elf):
            message = f"{path} is built for Android, and {python.name} for {search.libc}"
            yield error(Code.WRONG_PLATFORM, message, file=path, remedy="install a build for Linux")
        elif libc_of(elf) is MUSL and search.libc is not MUSL:
            message = f"{path} is built for musl, and {python.name} for {search.libc}"
            yield error(Code.WRONG_PLATFORM, message, file=path, remedy="install a manylinux build")
        elif (match := _TAGGED.search(path)) and match[0] not in python.suffixes:
            yield _wrong_python([path], python)
