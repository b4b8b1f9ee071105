"""Collect the symbol table edits that features make to a graph's files, and write each edited copy once."""

from collections.abc import Sequence
from typing import NamedTuple

from wheelfix._elf.edit import NO_EDIT, Edit
from wheelfix._elf.facts import Elf
from wheelfix._elf.image import ElfError
from wheelfix._elf.patch import Patched, Patcher
from wheelfix._elf.strippable import StripLevel
from wheelfix._loader.graph import Binary, Edge, Graph, Rewrite
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error
from wheelfix._platforms.libraries import is_libc
from wheelfix._runtime.scratch import Scratch, discard
from wheelfix._runtime.workers import Memo
from wheelfix._wheel.wheel import Wheel


class Refusal(NamedTuple):
    """How a feature reports a file that cannot be rewritten."""

    code: Code
    remedy: str

    def of(self, binary: Binary, cause: str) -> Finding:
        message = f"{binary.label} cannot be rewritten: it {cause}"
        return error(self.code, message, file=binary.label, remedy=self.remedy)


class PendingFile:
    """A file, its dependencies and the edit so far. Several features may add to it before it is written."""

    def __init__(self, binary: Binary, edges: Sequence[Edge]) -> None:
        self.binary, self.edges = binary, list(edges)
        self.rewrites: list[Rewrite] = []
        self._edit = NO_EDIT

    @property
    def edit(self) -> Edit:
        return self._edit._replace(needed_names=tuple(edge.name for edge in self.edges))

    @property
    def marked(self) -> Binary:
        """The file as it is, but with the pending rewrites on its list."""
        return self.binary._replace(rewrites=(*self.binary.rewrites, *self.rewrites))

    def add(self, rewrite: Rewrite, edit: Edit) -> None:
        """Add changes to the file's symbols, versions and relocations."""
        if rewrite not in self.rewrites:
            self.rewrites.append(rewrite)
        self._edit = self._edit.with_tables_of(edit)

    def link(self, new: Edge) -> str:
        """Add a DT_NEEDED entry unless there is one, ahead of glibc's as a linker would. Return its name."""
        for edge in self.edges:
            if (edge.library, edge.kind) == (new.library, new.kind) and not edge.optional:
                return edge.name
        self.edges.insert(next((n for n, e in enumerate(self.edges) if is_libc(e.library)), len(self.edges)), new)
        return new.name


class PendingFiles(dict[str, PendingFile]):
    """The files of a graph that are to be edited, by key. Looking a file up adds it."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def __missing__(self, key: str) -> PendingFile:
        return self.setdefault(key, PendingFile(self.graph.binaries[key], self.graph.edges[key]))

    def linked(self) -> Graph:
        """Return the graph with the files' new DT_NEEDED entries, and no other change."""
        return self.graph.replaced([], {key: tuple(file.edges) for key, file in self.items()})

    def postponed(self) -> Graph:
        """Return the graph with each edit left to the write stage, which saves a copy of each file.

        Later stages see the old symbols, so this is for a last edit that changes nothing that they judge.
        """
        return self.linked().replaced((file.marked._replace(table_edit=file.edit) for file in self.values()), {})


class Rewriter:
    """Writes the edited copies of one run. Wheels that make the same edit to a vendored library share its copy."""

    def __init__(self, patcher: Patcher, strip: StripLevel | None) -> None:
        self._patcher, self._strip, self.runtime = patcher, strip, patcher.runtime
        self._libraries: Memo[tuple[str, Edit], tuple[Patched, Elf]] = Memo()

    def stage(self, pending: PendingFiles, wheel: Wheel, refusal: Refusal) -> tuple[Graph, list[Finding]]:
        """Return the graph with every edit applied, and the warnings. After an error, the graph is unchanged."""
        graph = pending.linked()
        due = [pending[b.key] for b in graph.shipped() if b.key in pending and pending[b.key].rewrites]
        results = self.runtime.workers.map(
            lambda file: self._stage(file, wheel, refusal), due, lambda f: f.binary.elf.size
        )
        if refusals := [result for result in results if isinstance(result, Finding)]:
            return pending.graph, refusals
        staged = [result for result in results if not isinstance(result, Finding)]
        findings = [finding for _, warnings in staged for finding in warnings]
        return graph.replaced([binary for binary, _ in staged], {}), findings

    def predict(self, pending: PendingFiles, refusal: Refusal) -> tuple[Graph, list[Finding]]:
        """As `stage`, but nothing is written: the files get their new edges, and keep their symbols."""
        if refusals := [refusal.of(f.binary, cause) for f in pending.values() if (cause := plain_obstacle(f.binary))]:
            return pending.graph, refusals
        return pending.linked().replaced((file.marked for file in pending.values()), {}), []

    def rewrite_generated(self, file: PendingFile) -> PendingFile:
        """Apply the edit of a library that wheelfix has built, so that it can be cached. May raise ElfError."""
        binary = file.binary
        patched, elf = self._write(binary.path or "", binary, file.edit, self.runtime.scratch)
        return PendingFile(binary._replace(path=patched.path, elf=elf), file.edges)

    def _stage(self, file: PendingFile, wheel: Wheel, refusal: Refusal) -> tuple[Binary, Sequence[Finding]] | Finding:
        """Return the rewritten file with the warnings about it, or an error."""
        binary = file.binary
        # A file that is rewritten twice was stripped the first time, if it could be.
        strips = not binary.staged and any(binary.elf.strippable.at(self._strip))
        edit = file.edit._replace(strip=self._strip if strips else None)
        if obstacle := plain_obstacle(binary):
            return refusal.of(binary, obstacle)
        try:
            if binary.staged:
                patched, elf = self._write(binary.staged, binary, edit, wheel.scratch)
            elif binary.place:
                source = wheel.extract(wheel.members[binary.place])
                patched, elf = self._write(source, binary, edit, wheel.scratch)
                discard(source)
            else:
                patched, elf = self._libraries.get(
                    (binary.key, edit), lambda: self._write(binary.path or "", binary, edit, self.runtime.scratch)
                )
        except ElfError as cause:
            return refusal.of(binary, str(cause))
        debug_file = binary.debug_file or patched.debug_file
        return file.marked._replace(elf=elf, staged=patched.path, debug_file=debug_file), patched.warnings

    def _write(self, source: str, binary: Binary, edit: Edit, scratch: Scratch) -> tuple[Patched, Elf]:
        return self._patcher.rewrite(source, binary.label, binary.elf, edit, scratch)


def plain_obstacle(binary: Binary) -> str | None:
    """Say why a file cannot be rewritten, where that is plain without trying."""
    if binary.elf.payload and binary.elf.is_program:
        return f"has {binary.elf.payload:,} bytes appended, whose offset it may depend on"
    return None
