"""What `doctor` makes of a load error inside a root."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from wheelfix._commands.doctor.elsewhere import Elsewhere
from wheelfix._commands.doctor.symptoms import Binder, ExportIndex, missing_libraries
from wheelfix._commands.roots.private import binary_at
from wheelfix._commands.test.machine import Machine
from wheelfix._elf.facts import Elf
from wheelfix._loader.host import Host
from wheelfix._loader.process import Process, family
from wheelfix._loader.search import Search, SearchOptions
from wheelfix._model.findings import Finding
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
_MOST_HOPS = 40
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
    host, exports = _MachineAsHost(machine), ExportIndex()
    found: dict[tuple[object, ...], Finding] = {}
    for place in binaries:
        path = machine.environment.path_of(place)
        for fault in _faults(path, host, exports, machine):
            # A file that the test never loaded may have faults too, which explain nothing.
            if any(name and name in errors for name in (fault.version, *fault.symbols, _missing_name(fault))):
                found.setdefault((fault.code, fault.library, fault.version, fault.symbols), _advised(fault, machine))
    return list(found.values())


def _missing_name(fault: Finding) -> str | None:
    return fault.library if fault.code in ("missing-library", "unusable-library") else None


def _advised(fault: Finding, machine: Machine) -> Finding:
    root = machine.root
    if fault.code == "missing-library" and root.libc.first_allowing(root.arch, fault.library or "") is not None:
        return replace(fault, remedy="a tag may allow it, but this root lacks it: give one that has it to --sysroot")
    return replace(fault, remedy=_REMEDIES.get(fault.code, fault.remedy))


def _faults(path: str, host: "_MachineAsHost", exports: ExportIndex, machine: Machine) -> Iterator[Finding]:
    """Resolve a program as the loader would start it, or a library as it would open it in the root's Python."""
    root = machine.root
    python, binary = host.binary(root.python), host.binary(path)
    if python is None or binary is None:
        return
    first = binary if binary.is_program else python
    process = Process(Search(host, root.arch, root.libc, SearchOptions(), {}, lenient=False), first)
    file = program = process.start(host.resolve(path if binary.is_program else root.python) or path, first, "")
    resident = set() if binary.is_program else set(process.files)
    if not binary.is_program:
        file = process.open(path, host.real(path) or path, binary, os.path.dirname(path), program)
    elsewhere = Elsewhere(process, program, {}, ())
    yield from missing_libraries(process, file, elsewhere)
    binder = Binder(process, process.files, elsewhere, exports)
    for member in family(file):
        if member not in resident:
            yield from binder.faults(member)


class _MachineAsHost(Host):
    """The files that a program inside sees. On our disk they lie in several places."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine.stage)
        self._stage, self._mounts = machine.stage, machine.root.mounts

    def binary(self, path: str) -> Elf | None:
        real = self.real(path)
        return binary_at(Path(real)) if real else None

    def real(self, path: str) -> str | None:
        inside = self.resolve(path)
        return os.fspath(self._on_disk(inside)) if inside else None

    def resolve(self, path: str) -> str | None:
        """The path without symlinks, as a program inside would write it. None where there is no such file."""
        done, todo, hops = "/", path.split("/")[::-1], 0
        while todo and hops <= _MOST_HOPS:
            step = os.path.normpath(os.path.join(done, todo.pop()))
            if self._on_disk(step).is_symlink():
                target, hops = os.readlink(self._on_disk(step)), hops + 1
                done = "/" if target.startswith("/") else done
                todo += target.split("/")[::-1]
            elif self._on_disk(step).exists():
                done = step
            else:
                return None
        return None if todo else done

    def _on_disk(self, inside: str) -> Path:
        top, _, rest = inside[1:].partition("/")
        return self._mounts.get(f"/{top}", self._stage / top) / rest
