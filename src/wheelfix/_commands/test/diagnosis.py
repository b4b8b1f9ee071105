"""What `doctor` makes of a load error inside a root."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace

from wheelfix._commands.doctor.alternatives import Alternatives
from wheelfix._commands.doctor.symptoms import Binder, missing_libraries
from wheelfix._commands.test.machine import Machine
from wheelfix._loader.definitions import Definitions
from wheelfix._loader.process import Process, lookup_scope
from wheelfix._loader.search import Search
from wheelfix._model.findings import Finding
from wheelfix._model.options import Options
from wheelfix._wheel.places import Place

#: What glibc's and musl's loaders say when they fail.
_LOAD_ERRORS = (
    "cannot open shared object file",
    "' not found (required by",
    "undefined symbol",
    "not defined in file",
    "Error loading shared library",
    "Error relocating",
)
#: doctor's own advice is for a user, who has to change the machine. A maintainer has to change the wheel.
_REMEDIES = {
    "missing-library": "repair the wheel so that it ships the library; if a distribution has it, require that one",
    "missing-version": "the wheel's tag is false: repair it, with --retarget to keep the tag",
    "undefined-symbol": "link the library that defines them, or build against the oldest one that the wheel claims",
}


def diagnose(output: str, binaries: Iterable[Place], machine: Machine) -> list[Finding]:
    """Explain the load errors in a test's output by the faults of these files of the wheel."""
    errors = "\n".join(line for line in output.splitlines() if any(phrase in line for phrase in _LOAD_ERRORS))
    if not errors:
        return []
    definitions = Definitions(machine.root.libc)
    found: dict[tuple[object, ...], Finding] = {}
    for place in binaries:
        path = machine.environment.path_of(place)
        for fault in _faults(path, definitions, machine):
            # A file that the test never loaded may have faults too, which explain nothing.
            if any(name and name in errors for name in (fault.version, *fault.symbols, _missing_name(fault))):
                found.setdefault((fault.code, fault.library, fault.version, fault.symbols), _advised(fault, machine))
    return list(found.values())


def _missing_name(fault: Finding) -> str | None:
    return fault.library if fault.code in ("missing-library", "unusable-library") else None


def _advised(fault: Finding, machine: Machine) -> Finding:
    root = machine.root
    if fault.code == "missing-library" and root.libc.first_allowing(root.arch, fault.library or "") is not None:
        remedy = "a tag may allow it, but this root lacks it: give one that has it to `wheelfix test --sysroot`"
        return replace(fault, remedy=remedy)
    return replace(fault, remedy=_REMEDIES.get(fault.code, fault.remedy))


def _faults(path: str, definitions: Definitions, machine: Machine) -> Iterator[Finding]:
    """Resolve a program as the loader would start it, or a library as it would open it in the root's Python."""
    root, host = machine.root, machine.files
    python, binary = host.binary(root.python), host.binary(path)
    if python is None or binary is None:
        return
    first = binary if binary.is_program else python
    process = Process(Search(host, root.arch, root.libc, Options(), {}, lenient=False), first)
    file = program = process.start(host.resolve(path if binary.is_program else root.python) or path, first, "")
    resident = set() if binary.is_program else set(process.files)
    if not binary.is_program:
        file = process.open(path, host.real(path) or path, binary, os.path.dirname(path), program)
    alternatives = Alternatives(process, program, {}, ())
    yield from missing_libraries(process, file, alternatives)
    binder = Binder(process, process.files, alternatives, definitions)
    for member in lookup_scope(file):
        if member not in resident:
            yield from binder.faults(member)
