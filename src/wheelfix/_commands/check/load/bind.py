"""Have a real loader bind each program, module and unlinked library, and report the symbols left unbound."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from wheelfix._commands.check.load.installation import Installation, LoadPlan, plan_load
from wheelfix._commands.check.load.system import System, Transcript, Unbound, read_transcript
from wheelfix._commands.check.preloads import Preloads
from wheelfix._commands.doctor.python import Python, ask_python, start_python
from wheelfix._commands.run import Run
from wheelfix._loader.definitions import is_python_symbol
from wheelfix._loader.graph import Binary, Graph
from wheelfix._loader.process import Loaded
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error, note, warning
from wheelfix._model.options import matches
from wheelfix._model.text import abbreviate, count
from wheelfix._platforms.libc import GLIBC, MUSL
from wheelfix._platforms.tags import Tag
from wheelfix._provenance.environment import interpreter
from wheelfix._roots.root import glibc_for
from wheelfix._roots.store import RootStore
from wheelfix._stages.resolve.binding import entry_points
from wheelfix._wheel.contents import is_extension
from wheelfix._wheel.names import WheelName
from wheelfix._wheel.wheel import Wheel

_FIRST_RELR = 36
_REBUILD = "link the library that defines them, or leave it out on purpose with --exclude"


def load_check(
    wheel: Wheel, graph: Graph, preloads: Preloads, claimed: list[Tag], run: Run
) -> tuple[bool, list[Finding]]:
    """Run the load check. Return whether a loader ran, and the findings; raise MachineError if none can."""
    roots = [root for root in entry_points(graph) if root.elf.needed or not root.elf.is_program]
    if not roots:
        return False, [note(Code.NOTHING_TO_LOAD, "its programs are static, so a loader has nothing to bind")]
    oldest = _oldest_root(wheel, graph, claimed, run) if run.options.oldest else None
    system = run.cached((System, (graph.arch, graph.libc, oldest)), lambda: System(graph.arch, graph.libc, oldest, run))
    check = _LoadCheck(wheel, graph, preloads, system, run)
    processes = [plan_load(root, graph, preloads, system, check.installation) for root in roots]
    transcripts = run.runtime.workers.map(check.load, processes, lambda process: process.root.elf.size)
    for process, said in zip(processes, transcripts, strict=True):
        check.review(process, said)
    ran = any(said.loaded for said in transcripts)
    return ran, [*check.findings(), *([_loaded_by_note(system, claimed, len(roots))] if ran else [])]


def _oldest_root(wheel: Wheel, graph: Graph, claimed: list[Tag], run: Run) -> str:
    """Return the folder of the oldest root to be had for the wheel's tags, after downloading it if need be."""
    fitting = [tag for tag in claimed if (tag.libc, tag.arch) == (graph.libc, graph.arch)]
    minor = glibc_for(min(fitting, key=lambda tag: tag.minor, default=Tag(None, 0, graph.arch)))
    return str(RootStore(run.runtime, run.options, wheel.path).system(graph.arch, minor).folder)


def _loaded_by_note(system: System, claimed: list[Tag], processes: int) -> Finding:
    """Return the note that says which loader ran."""
    release = system.libc.release(system.minor) if system.minor else system.libc.name
    oldest = min((tag for tag in claimed if tag.libc == system.libc), key=lambda tag: tag.minor, default=None)
    remedy = None
    if oldest and system.minor and oldest.minor < system.minor:
        remedy = f"{oldest} promises an older one; --oldest loads with the oldest to be had, and --sysroot with any"
    message = f"{count(processes, 'file')} loaded by the {release} of {system.name}"
    return note(Code.LOADED_BY, message, file=system.loader.real, remedy=remedy)


class _LoadCheck:
    """Runs the loader for each root, and collects the findings."""

    def __init__(self, wheel: Wheel, graph: Graph, preloads: Preloads, system: System, run: Run) -> None:
        self._graph, self._preloads, self._system, self._run = graph, preloads, system, run
        self.installation, self._python = Installation(wheel, graph, run.runtime.workers), Interpreter(wheel.name, run)
        self._found: dict[Finding, None] = {}
        #: For each file and each verdict on its symbols: their names, and the first root that loaded the file.
        self._symbols: defaultdict[tuple[str, str], dict[str, Binary]] = defaultdict(dict)
        self._stand_ins: dict[str, None] = {}

    def load(self, process: LoadPlan) -> Transcript:
        """Run the loader on one planned process and parse its output."""
        self._run.runtime.workers.check()
        installation, place = self.installation, process.root.place
        assert place is not None
        program = installation.opener(process.opened) if process.opened else installation.path(place)
        libraries = ":".join(dict.fromkeys([installation.libraries(process.outside), *process.folders]))
        said = read_transcript(self._system.bind(program, libraries, installation.folder), self._graph.libc)
        # Silence proves nothing: the loader must list the module, or the program's libraries.
        has_listed = process.root in map(installation.binary, said.loaded) if process.opened else bool(said.loaded)
        if not has_listed and not said.complaints:
            said.complaints.append("it did not list the file as loaded")
        return said

    def review(self, process: LoadPlan, said: Transcript) -> None:
        """Turn one run's output into findings."""
        root, system = process.root, self._system
        for name in (name for name in process.lacking if not matches(name, self._run.options.exclude)):
            message = (
                f"the load check is incomplete: {system.name} has no {name} for {system.libc} on {system.arch.name}"
            )
            remedy = "the tag lets a wheel rely on it; install it there, or pass over its symbols with --exclude"
            self._add(error(Code.LOAD_IMPOSSIBLE, message, library=name, remedy=remedy))
        ignores_relr = system.libc is GLIBC and (system.minor or 0) < _FIRST_RELR
        provided = {system.loader.real, *process.outside.values()}
        for path, name in said.loaded.items():
            real = self.installation.real(path)
            is_loader = name == (root.elf.interpreter or system.loader.path) and system.libc is MUSL
            if real not in provided and not real.startswith(f"{self.installation.folder}/") and not is_loader:
                message = f"the loader took {path} from this machine, where no user need have it"
                remedy = "repair the wheel; if /etc/ld.so.preload names that library, check on another machine"
                self._add(error(Code.STRAY_LIBRARY, message, library=os.path.basename(name), remedy=remedy))
            elif ignores_relr and (binary := self.installation.binary(path)) and binary.elf.packed_relocations:
                message = f"{binary.label} has packed relocations, which glibc 2.{system.minor} does not apply"
                self._add(error(Code.LOAD_FAILED, message, file=binary.label))
        if said.complaints:
            details = tuple(dict.fromkeys(map(self._plain, said.complaints)))
            self._add(error(Code.LOAD_FAILED, f"the loader fails on {root.label}", file=root.label, details=details))
        absent = {(self._label(dependent), version) for _, version, dependent in said.absent_versions}
        for library, version, dependent in said.absent_versions:
            label, name = self._label(dependent), os.path.basename(library)
            unbound = {s.name for s in said.unbound if (self._label(s.file), s.version) == (label, version)}
            where = self._label(library) if self.installation.binary(library) else f"the {name} of {system.name}"
            self._add(
                error(
                    Code.MISSING_VERSION, f"{label} needs {version}, which {where} does not define", file=label,
                    library=name, version=version, symbols=tuple(sorted(unbound)), chain=self._chain(root, label),
                )
            )  # fmt: skip
        for symbol in dict.fromkeys(said.unbound):
            label = self._label(symbol.file)
            if (label, symbol.version) not in absent and (verdict := self._classify_unbound(symbol, process)):
                name = f"{symbol.name}@{symbol.version}" if symbol.version else symbol.name
                self._symbols[label, verdict].setdefault(name, root)

    def _classify_unbound(self, symbol: Unbound, process: LoadPlan) -> str | None:
        """Classify a symbol that the loader could not bind. Return None if the interpreter defines it."""
        root, binary = process.root, self.installation.binary(symbol.file)
        stand_ins = [name for name, file in process.outside.items() if file is None and name not in process.optional]
        if symbol.version and binary:
            owners = {need.library for need in binary.elf.version_needs if need.version == symbol.version}
            stand_ins = [name for name in stand_ins if name in owners]
        is_python = not root.elf.is_program and not symbol.version and is_python_symbol(symbol.name)
        if is_python and not self._python.lacks(symbol.name, root):
            return None
        if stand_ins:
            self._stand_ins.update(dict.fromkeys(stand_ins))
            return "trusted"
        if not symbol.version and self._preloads.may_bind_late(root.key) and symbol.name in self._exports:
            return "late"
        return "python" if is_python else "undefined"

    @cached_property
    def _exports(self) -> set[str]:
        return {export.name for binary in self._graph.shipped() for export in binary.elf.symbols.exports()}

    def findings(self) -> Iterator[Finding]:
        yield from self._found
        trusted: set[str] = set()
        for (label, verdict), roots in self._symbols.items():
            evidence = {"file": label, "symbols": tuple(sorted(roots)), "chain": self._chain(roots[min(roots)], label)}
            if verdict == "trusted":
                trusted |= roots.keys()
            elif verdict == "late":
                message = f"{label} loads only after another of the wheel's files, which it does not link, has defined"
                yield warning(Code.UNLINKED_SYMBOL, message, **evidence)
            elif verdict == "python":
                message = f"{label} needs symbols that {self._python.name} does not define"
                yield error(Code.UNDEFINED_SYMBOL, message, remedy="rebuild it with the Python of its tag", **evidence)
            else:
                message = f"{label} needs symbols that nothing defines"
                yield error(Code.UNDEFINED_SYMBOL, message, remedy=_REBUILD, **evidence)
        if trusted:
            message = f"symbols are taken on trust to come from {abbreviate(list(self._stand_ins))}"
            yield note(Code.SYMBOLS_ON_TRUST, message, symbols=tuple(sorted(trusted)))

    def _add(self, finding: Finding) -> None:
        self._found[finding] = None

    def _label(self, path: str) -> str:
        binary = self.installation.binary(path)
        return binary.label if binary else os.path.basename(path)

    def _chain(self, root: Binary, label: str) -> tuple[str, ...]:
        graph = self._graph._replace(own=(root.key,))
        key = next((key for key in graph.reach([root.key]) if graph.binaries[key].label == label), None)
        return graph.chains()(key) if key else (root.label, label)

    def _plain(self, line: str) -> str:
        """Remove the names of temporary files from a line of the loader's output."""
        line = re.sub(r"\./python\d+: |\./system\d+/", "", line.replace(f"{self.installation.folder}/", ""))
        return re.sub(r"(?:\./)?prefix/(?:lib/python[\d.t]+/site-packages/)?", "", line)


class PythonSymbols(NamedTuple):
    """An interpreter, and the symbols that it offers to modules."""

    python: Python
    program: Loaded
    #: All that the interpreter and its libraries define.
    exports: set[str]


class Interpreter:
    """The Python of --python, or the running one. Only modules that it would import are checked against it."""

    def __init__(self, wheel_name: WheelName, run: Run) -> None:
        self._wheel_name, self._run = wheel_name, run

    @property
    def name(self) -> str:
        return self._facts().python.name

    def lacks(self, symbol: str, root: Binary) -> bool:
        """Tell whether this Python would import the module but does not define the symbol."""
        python, program, exports = self._facts()
        return symbol not in exports and root.elf.arch == program.elf.arch and self._imports(python, root)

    def _facts(self) -> PythonSymbols:
        environ = self._run.runtime.environ
        path = interpreter(self._run.options.python, environ)

        def compute() -> PythonSymbols:
            python = ask_python(path, environ)
            process, program = start_python(python, self._run.machine)
            exports = {export.name for file in process.files for export in file.elf.symbols.exports()}
            return PythonSymbols(python, program, exports)

        return self._run.cached((PythonSymbols, path), compute)

    def _imports(self, python: Python, module: Binary) -> bool:
        own = re.match(r"\.cpython-(\w+)-", python.suffixes[0])
        if not (own and module.place and is_extension(module.place, module.elf)):
            return False
        if f".{module.place.name.partition('.')[2]}" not in python.suffixes:
            return False
        name = self._wheel_name
        minors = [int(tag[3:]) for tag in name.interpreters if re.fullmatch(r"cp3\d{1,3}", tag)]
        is_stable = "abi3" in name.abis and ".abi3.so" in python.suffixes
        return f"cp{own[1]}" in name.abis or (is_stable and any(minor <= python.minor for minor in minors))
