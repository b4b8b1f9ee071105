"""doctor: explain why a file, a module or the modules of an environment do not load on this machine."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from packaging.utils import canonicalize_name

from wheelfix._commands.doctor.alternatives import Alternatives
from wheelfix._commands.doctor.binary import read_binary
from wheelfix._commands.doctor.machine import dlopen_faults, machine_faults, runs_here
from wheelfix._commands.doctor.modules import (
    is_environment,
    modules_of_environment,
    modules_of_name,
    owners_of,
    tagged_suffix,
    wrong_python,
)
from wheelfix._commands.doctor.providers import ProviderLibraries, lacks_libraries, naming_provider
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
from wheelfix._model.errors import RefusedError
from wheelfix._model.findings import Finding, error, has_errors, warning
from wheelfix._model.options import Options
from wheelfix._platforms.libc import GLIBC, MUSL, is_for_android, libc_of
from wheelfix._platforms.pythons import Suffix, split_suffix
from wheelfix._provenance.environment import Environment, interpreter
from wheelfix._runtime.paths import is_file, real_path
from wheelfix._wheel.contents import built_as, has_init_function, module_name
from wheelfix._wheel.metadata import values
from wheelfix._wheel.requirements import parse_requirement

#: A module's name, or a distribution's.
_NAME = re.compile(r"[\w-]+(?:\.[\w-]+)*")
_FILE_SUFFIX = re.compile(r"\.(?:so(?:\.\d+)*|whl)$")


def doctor(given: str, run: Run) -> list[Report]:
    """Return one report for a file, or one for each extension module of a package, distribution or environment."""
    environ = run.runtime.environ
    if is_environment(given):
        return _diagnose_environment(given, environ)
    if _NAME.fullmatch(given) and not _FILE_SUFFIX.search(given) and not is_file(given):
        python = ask_python(interpreter(run.options.python, environ), environ, given)
        paths = modules_of_name(given, python)
    else:
        elf = read_binary(given, given)
        if elf.is_program:
            return [_diagnose_program(given, elf, environ)]
        python = ask_python(interpreter(run.options.python, environ), environ)
        paths = [os.path.join(os.getcwd(), given)]
    examiner = _LibraryExaminer(python)
    return [examiner.examine(given, path, must_import=path == python.origin) for path in paths]


def _diagnose_environment(given: str, environ: Mapping[str, str]) -> list[Report]:
    """Examine every extension module that is installed in an environment, with its own Python."""
    program = os.path.join(given, "bin/python")
    if not is_file(program):
        message = f"{program} is missing or leads nowhere, so nothing in {given} can be imported"
        remedy = "install the Python that the environment was made from, or make the environment again"
        raise RefusedError(error(Code.UNREADABLE, message, file=program, remedy=remedy))
    python = ask_python(program, environ)
    examiner, installed = _LibraryExaminer(python), Environment([site for site in python.path if site])
    reports = [examiner.examine(given, path, must_import=False) for path in modules_of_environment(python)]
    empty = Report(input=given, path=given, status="passed", python=python.name)
    return [_allowing_preloads(one, installed) for one in reports] or [empty]


def _allowing_preloads(result: Report, installed: Environment) -> Report:
    """Make a warning of a missing library that a requirement installs, since importing that first loads it.

    An extension for PyTorch, for one, has no search path to libtorch.
    """
    if not any(finding.code == Code.MISSING_LIBRARY for finding in result.findings):
        return result
    owners = owners_of(result.path or "", installed)
    lines = (parse_requirement(line) for owner in owners for line in values(owner.metadata, "Requires-Dist"))
    required = filter(None, (installed.get(canonicalize_name(line.name)) for line in lines if line))
    supplied = {library for distribution in required for library in distribution.libraries}
    findings = tuple(
        replace(f, severity="warning") if f.code == Code.MISSING_LIBRARY and f.library in supplied else f
        for f in result.findings
    )
    return replace(result, status="failed" if has_errors(findings) else "passed", findings=findings)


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
        self._providers = ProviderLibraries(python)
        self._definitions: Definitions | None = None

    def examine(self, given: str, path: str, must_import: bool) -> Report:
        python = self._python
        try:
            elf = read_binary(path, path)
        except RefusedError as refusal:
            return Report(input=given, path=path, status="failed", python=python.name, findings=refusal.findings)
        if elf.is_program and not must_import:
            return replace(_diagnose_program(path, elf, python.environ), input=given)
        process, program = start_python(python, self._host)
        resident = {file.real for file in process.files}
        file = process.open(path, real_path(path), elf, os.path.dirname(path), program)
        shared = self._providers.of(path) if lacks_libraries(file) else []
        if shared and process.search.libc.matches_sonames:
            process, program = start_python(python, self._host)
            self._providers.load(shared, process, program)
            file = process.open(path, real_path(path), elf, os.path.dirname(path), program)
        findings = list(self._platform_mismatches(path, elf, process))
        if not findings:
            alternatives = Alternatives(process, program, python.environ, python.path)
            self._definitions = self._definitions or Definitions(process.search.libc)
            binder = Binder(process, process.files, alternatives, self._definitions)
            findings += (naming_provider(one, shared) for one in missing_libraries(process, file, alternatives))
            added = [member for member in lookup_scope(file) if member.real not in resident]
            for member in added:
                findings += [*binder.faults(member), *machine_faults(process, member)]
            findings += dlopen_faults(process, added, python.environ.get("GLIBC_TUNABLES", ""))
        is_misnamed = (split_suffix(path) or (path, Suffix()))[1] != Suffix() and built_as(path, elf)
        if is_misnamed or (must_import and not has_init_function(path, elf)):
            message = f"{path} has no function PyInit_{module_name(path)}, so it cannot be imported"
            remedy = "give the file the name that it was built under"
            # Code may load a file that was not asked for as a module under its true name.
            grade = error if must_import else warning
            findings.append(grade(Code.MISSING_ENTRY_POINT, message, file=path, remedy=remedy))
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
        elif tagged_suffix(path) not in (None, *python.suffixes):
            yield wrong_python([path], python)
