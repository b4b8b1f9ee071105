"""Have a real loader bind each of a wheel's entry points, and report the symbols left unbound."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property

from wheelfix._commands.check.load.installation import Installation, LoadPlan, plan_load
from wheelfix._commands.check.load.interpreter import Interpreter
from wheelfix._commands.check.load.system import System
from wheelfix._commands.check.load.transcript import Transcript, Unbound, read_transcript
from wheelfix._commands.check.preloads import Preloads
from wheelfix._commands.run import Run
from wheelfix._loader.definitions import is_python_symbol
from wheelfix._loader.graph import Binary, Graph
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error, note, warning
from wheelfix._model.options import matches
from wheelfix._model.text import abbreviate, count
from wheelfix._platforms.libc import GLIBC, MUSL
from wheelfix._platforms.tags import Tag
from wheelfix._roots.catalog import GLIBC_MINORS, glibc_for, has_sysroots
from wheelfix._roots.store import SysrootStore
from wheelfix._stages.resolve.binding import entry_points
from wheelfix._wheel.wheel import Wheel

_FIRST_GLIBC_WITH_RELR = 36
_UNDEFINED_REMEDY = "link the library that defines them, or leave it out on purpose with --exclude"


class _UnboundReason(Enum):
    """Why the loader left a symbol unbound."""

    #: It may come from a library that an empty stub replaced.
    STUBBED = auto()
    #: A binary of the wheel that is not a dependency defines it, and may be loaded first.
    UNLINKED = auto()
    #: It has Python's prefix, but the interpreter does not define it.
    NOT_IN_PYTHON = auto()
    UNDEFINED = auto()


def load_check(
    wheel: Wheel, graph: Graph, preloads: Preloads, claimed: list[Tag], run: Run
) -> tuple[bool, list[Finding]]:
    """Run the load check. Return whether a loader ran, and the findings; raise MachineError if none can."""
    starts = [binary for binary in entry_points(graph) if binary.elf.needed or not binary.elf.is_program]
    if not starts:
        return False, [note(Code.NOTHING_TO_LOAD, "its programs are static, so a loader has nothing to bind")]
    store = SysrootStore(run.runtime, run.options, wheel.path)
    oldest = _oldest_sysroot(graph, claimed, store) if run.options.oldest else None
    system = run.cached((System, (graph.arch, graph.libc, oldest)), lambda: System(graph.arch, graph.libc, oldest, run))
    check = _LoadCheck(wheel, graph, preloads, system, run)
    processes = [plan_load(entry_point, graph, preloads, system, check.installation) for entry_point in starts]
    transcripts = run.runtime.workers.map(check.load, processes, lambda process: process.entry_point.elf.size)
    for process, transcript in zip(processes, transcripts, strict=True):
        check.review(process, transcript)
    ran = any(transcript.loaded for transcript in transcripts)
    notes = [_loaded_by_note(system, claimed, len(starts))] if ran else []
    return ran, [*check.findings(), *store.findings, *notes]


def _oldest_sysroot(graph: Graph, claimed: list[Tag], store: SysrootStore) -> str:
    """Return the oldest available sysroot for the wheel's tags, after downloading it if need be."""
    fitting = [tag for tag in claimed if (tag.libc, tag.arch) == (graph.libc, graph.arch)]
    minor = glibc_for(min(fitting, key=lambda tag: tag.minor, default=Tag(None, 0, graph.arch)))
    return str(store.system(graph.arch, minor).folder)


def _loaded_by_note(system: System, claimed: list[Tag], processes: int) -> Finding:
    """Return the note that says which loader ran."""
    release = system.libc.release(system.minor) if system.minor else system.libc.name
    oldest = min((tag for tag in claimed if tag.libc == system.libc), key=lambda tag: tag.minor, default=None)
    remedy = None
    if oldest and system.minor and oldest.minor < system.minor:
        nearer = next((minor for minor in GLIBC_MINORS if oldest.minor <= minor < system.minor), None)
        ways = "only --sysroot can supply it"
        if nearer and has_sysroots(oldest):
            ways = f"--oldest loads with {system.libc.release(nearer)}, and --sysroot with your own"
        remedy = f"{oldest} promises an older one; {ways}"
    message = f"{count(processes, 'file')} loaded by the {release} of {system.name}"
    return note(Code.LOADED_BY, message, file=system.loader.real, remedy=remedy)


class _LoadCheck:
    """Runs the loader for each entry point, and collects the findings."""

    def __init__(self, wheel: Wheel, graph: Graph, preloads: Preloads, system: System, run: Run) -> None:
        self._graph, self._preloads, self._system, self._run = graph, preloads, system, run
        self.installation, self._python = Installation(wheel, graph, run.runtime.workers), Interpreter(wheel.name, run)
        self._found: dict[Finding, None] = {}
        #: For each file and cause: the unbound symbols, each with the first entry point that loaded the file.
        self._symbols: defaultdict[tuple[str, _UnboundReason], dict[str, Binary]] = defaultdict(dict)
        self._stubs: dict[str, None] = {}

    def load(self, process: LoadPlan) -> Transcript:
        """Run the loader on one planned process and parse its output."""
        self._run.runtime.workers.check()
        installation, place = self.installation, process.entry_point.place
        assert place is not None
        program = installation.opener(process.opened) if process.opened else installation.path(place)
        libraries = ":".join(dict.fromkeys([installation.libraries(process.outside), *process.folders]))
        transcript = read_transcript(self._system.bind(program, libraries, installation.folder), self._graph.libc)
        # Silence proves nothing: the loader must list the module, or the program's libraries.
        listed = map(installation.binary, transcript.loaded)
        has_listed = process.entry_point in listed if process.opened else bool(transcript.loaded)
        if not has_listed and not transcript.errors:
            transcript.errors.append("it did not list the file as loaded")
        return transcript

    def review(self, process: LoadPlan, transcript: Transcript) -> None:
        """Turn one run's output into findings."""
        entry_point, system = process.entry_point, self._system
        for name in (name for name in process.lacking if not matches(name, self._run.options.exclude)):
            message = (
                f"the load check is incomplete: {system.name} has no {name} for {system.libc} on {system.arch.name}"
            )
            remedy = "the tag lets a wheel rely on it; install it there, or pass over its symbols with --exclude"
            self._add(error(Code.LOAD_IMPOSSIBLE, message, library=name, remedy=remedy))
        ignores_relr = system.libc is GLIBC and (system.minor or 0) < _FIRST_GLIBC_WITH_RELR
        provided = {system.loader.real, *process.outside.values()}
        for path, name in transcript.loaded.items():
            real = self.installation.real(path)
            is_loader = name == (entry_point.elf.interpreter or system.loader.path) and system.libc is MUSL
            if real not in provided and not real.startswith(f"{self.installation.folder}/") and not is_loader:
                message = f"the loader took {path} from this machine, where no user need have it"
                remedy = "repair the wheel; if /etc/ld.so.preload names that library, check on another machine"
                self._add(error(Code.STRAY_LIBRARY, message, library=os.path.basename(name), remedy=remedy))
            elif ignores_relr and (binary := self.installation.binary(path)) and binary.elf.packed_relocations:
                message = f"{binary.label} has packed relocations, which glibc 2.{system.minor} does not apply"
                self._add(error(Code.LOAD_FAILED, message, file=binary.label))
        if transcript.errors:
            details = tuple(dict.fromkeys(map(self._without_temporary_paths, transcript.errors)))
            message = f"the loader fails on {entry_point.label}"
            self._add(error(Code.LOAD_FAILED, message, file=entry_point.label, details=details))
        absent = {(self._label(dependent), version) for _, version, dependent in transcript.absent_versions}
        for library, version, dependent in transcript.absent_versions:
            label, name = self._label(dependent), os.path.basename(library)
            unbound = {s.name for s in transcript.unbound if (self._label(s.file), s.version) == (label, version)}
            where = self._label(library) if self.installation.binary(library) else f"the {name} of {system.name}"
            self._add(
                error(
                    Code.MISSING_VERSION,
                    f"{label} needs {version}, which {where} does not define",
                    file=label,
                    library=name,
                    version=version,
                    symbols=tuple(sorted(unbound)),
                    chain=self._chain(entry_point, label),
                )
            )
        for symbol in dict.fromkeys(transcript.unbound):
            label = self._label(symbol.file)
            if (label, symbol.version) not in absent and (cause := self._classify_unbound(symbol, process)):
                name = f"{symbol.name}@{symbol.version}" if symbol.version else symbol.name
                self._symbols[label, cause].setdefault(name, entry_point)

    def _classify_unbound(self, symbol: Unbound, process: LoadPlan) -> _UnboundReason | None:
        """Classify a symbol that the loader could not bind. Return None if the interpreter defines it."""
        entry_point, binary = process.entry_point, self.installation.binary(symbol.file)
        stubs = [name for name, file in process.outside.items() if file is None and name not in process.optional]
        if symbol.version and binary:
            owners = {need.library for need in binary.elf.version_needs if need.version == symbol.version}
            stubs = [name for name in stubs if name in owners]
        is_python = not entry_point.elf.is_program and not symbol.version and is_python_symbol(symbol.name)
        if is_python and not self._python.lacks(symbol.name, entry_point):
            return None
        if stubs:
            self._stubs.update(dict.fromkeys(stubs))
            return _UnboundReason.STUBBED
        if not symbol.version and self._preloads.may_bind_late(entry_point.key) and symbol.name in self._exports:
            return _UnboundReason.UNLINKED
        return _UnboundReason.NOT_IN_PYTHON if is_python else _UnboundReason.UNDEFINED

    @cached_property
    def _exports(self) -> set[str]:
        return {export.name for binary in self._graph.shipped() for export in binary.elf.symbols.exports()}

    def findings(self) -> Iterator[Finding]:
        yield from self._found
        trusted: set[str] = set()
        for (label, cause), starts in self._symbols.items():
            evidence = {
                "file": label,
                "symbols": tuple(sorted(starts)),
                "chain": self._chain(starts[min(starts)], label),
            }
            if cause is _UnboundReason.STUBBED:
                trusted |= starts.keys()
            elif cause is _UnboundReason.UNLINKED:
                message = f"{label} loads only after another of the wheel's files, which it does not link, has defined"
                yield warning(Code.UNLINKED_SYMBOL, message, **evidence)
            elif cause is _UnboundReason.NOT_IN_PYTHON:
                message = f"{label} needs symbols that {self._python.name} does not define"
                yield error(Code.UNDEFINED_SYMBOL, message, remedy="rebuild it with the Python of its tag", **evidence)
            else:
                message = f"{label} needs symbols that nothing defines"
                yield error(Code.UNDEFINED_SYMBOL, message, remedy=_UNDEFINED_REMEDY, **evidence)
        if trusted:
            message = f"symbols are taken on trust to come from {abbreviate(list(self._stubs))}"
            yield note(Code.SYMBOLS_ON_TRUST, message, symbols=tuple(sorted(trusted)))

    def _add(self, finding: Finding) -> None:
        self._found[finding] = None

    def _label(self, path: str) -> str:
        binary = self.installation.binary(path)
        return binary.label if binary else os.path.basename(path)

    def _chain(self, entry_point: Binary, label: str) -> tuple[str, ...]:
        graph = self._graph._replace(own=(entry_point.key,))
        key = next((key for key in graph.reach([entry_point.key]) if graph.binaries[key].label == label), None)
        return graph.chains()(key) if key else (entry_point.label, label)

    def _without_temporary_paths(self, line: str) -> str:
        """Remove the names of temporary files from a line of the loader's output."""
        line = re.sub(r"\./python\d+: |\./system\d+/", "", line.replace(f"{self.installation.folder}/", ""))
        return re.sub(r"(?:\./)?prefix/(?:lib/python[\d.t]+/site-packages/)?", "", line)
