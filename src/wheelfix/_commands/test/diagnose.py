"""Explain the loader errors in a test's output, by resolving the wheel's binaries as `doctor` does."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace

from wheelfix._commands.doctor.alternatives import Alternatives
from wheelfix._commands.doctor.symptoms import Binder, missing_libraries
from wheelfix._commands.test.guest import Guest
from wheelfix._commands.test.sysroot import LIBRARIES
from wheelfix._loader.definitions import Definitions
from wheelfix._loader.process import Process, lookup_scope
from wheelfix._loader.search import Search
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding
from wheelfix._model.options import Options
from wheelfix._wheel.places import Place

#: Phrases from the error messages of glibc's and musl's loaders.
_LOAD_ERRORS = (
    "cannot open shared object file",
    "' not found (required by",
    "undefined symbol",
    "not defined in file",
    "Error loading shared library",
    "Error relocating",
)
#: doctor's own advice is for a user, who has to change the machine. A maintainer has to change the wheel.
_REMEDIES: dict[str, str] = {
    Code.MISSING_LIBRARY: "repair the wheel so that it ships the library; if a distribution has it, require that one",
    Code.MISSING_VERSION: "the wheel's tag is false: repair it, with --retarget to keep the tag",
    Code.UNDEFINED_SYMBOL: "link the library that defines them, or build against the oldest one that the wheel claims",
}


def diagnose(output: str, binaries: Iterable[Place], guest: Guest) -> list[Finding]:
    """Return the faults of these binaries that the loader errors in `output` mention."""
    errors = "\n".join(line for line in output.splitlines() if any(phrase in line for phrase in _LOAD_ERRORS))
    if not errors:
        return []
    definitions = Definitions(guest.sysroot.libc)
    found: dict[tuple[object, ...], Finding] = {}
    for place in binaries:
        path = guest.environment.path_of(place)
        for fault in _faults(path, definitions, guest):
            # A file that the test never loaded may have faults too, which explain nothing.
            if any(name and name in errors for name in (fault.version, *fault.symbols, _missing_name(fault))):
                found.setdefault(
                    (fault.code, fault.library, fault.version, fault.symbols), _with_maintainer_remedy(fault, guest)
                )
    return list(found.values())


def _missing_name(fault: Finding) -> str | None:
    return fault.library if fault.code in (Code.MISSING_LIBRARY, Code.UNUSABLE_LIBRARY) else None


def _with_maintainer_remedy(fault: Finding, guest: Guest) -> Finding:
    sysroot = guest.sysroot
    if (
        fault.code == Code.MISSING_LIBRARY
        and sysroot.libc.first_allowing(sysroot.arch, fault.library or "") is not None
    ):
        remedy = "a tag may allow it, but this sysroot lacks it: give one that has it to `wheelfix test --sysroot`"
        return replace(fault, remedy=remedy)
    return replace(fault, remedy=_REMEDIES.get(fault.code, fault.remedy))


def _faults(path: str, definitions: Definitions, guest: Guest) -> Iterator[Finding]:
    """Resolve a program as the loader would start it, or a library as the sysroot's Python would dlopen it."""
    sysroot, host = guest.sysroot, guest.files
    python, binary = host.binary(sysroot.python), host.binary(path)
    if python is None or binary is None:
        return
    first = binary if binary.is_program else python
    options = Options(lib_dir=[LIBRARIES] if host.listing(LIBRARIES) else [])
    process = Process(Search(host, sysroot.arch, sysroot.libc, options, {}, lenient=False), first)
    file = program = process.start(host.resolve(path if binary.is_program else sysroot.python) or path, first, "")
    resident = set() if binary.is_program else set(process.files)
    if not binary.is_program:
        file = process.open(path, host.real(path) or path, binary, os.path.dirname(path), program)
    alternatives = Alternatives(process, program, {}, ())
    yield from missing_libraries(process, file, alternatives)
    binder = Binder(process, process.files, alternatives, definitions)
    for member in lookup_scope(file):
        if member not in resident:
            yield from binder.faults(member)
