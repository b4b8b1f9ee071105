"""The changes that are due to a graph's files, and the staged copies that carry them."""

import struct

from wheelfix._elf.edit import Edit
from wheelfix._elf.facts import Elf, read_elf
from wheelfix._elf.image import ElfError
from wheelfix._elf.patch import patch
from wheelfix._elf.retable import Change, carry_out
from wheelfix._loader.graph import Binary, Edge, Graph
from wheelfix._model.findings import Finding, error, warning
from wheelfix._platforms.tables import is_libc
from wheelfix._runtime.run import Run
from wheelfix._runtime.scratch import discard, writing
from wheelfix._wheel.wheel import Wheel


class Draft:
    """What is to become of one file. Several rewrites add to it, and the file is then written once."""

    def __init__(self, binary: Binary, edges: tuple[Edge, ...]) -> None:
        self.binary, self.edges = binary, list(edges)
        self.rewrites: list[str] = []
        self._change = Change(())

    @property
    def change(self) -> Change:
        return self._change._replace(links=tuple(edge.name for edge in self.edges))

    def add(self, rewrite: str, change: Change) -> None:
        old = self._change
        self.rewrites += [rewrite] * (rewrite not in self.rewrites)
        self._change = Change(
            links=(),
            rebind=old.rebind + change.rebind,
            surrender=old.surrender + change.surrender,
            demote=old.demote | change.demote,
            versions=old.versions + change.versions,
            prefix=old.prefix or change.prefix,
            plain_relocations=old.plain_relocations or change.plain_relocations,
        )

    def link(self, new: Edge) -> str:
        """Link to a library, ahead of glibc's as a linker would put it. Returns the name that the file uses."""
        for edge in self.edges:
            if (edge.library, edge.kind) == (new.library, new.kind) and not edge.optional:
                return edge.name
        self.edges.insert(next((n for n, e in enumerate(self.edges) if is_libc(e.library)), len(self.edges)), new)
        return new.name


class Drafts(dict[str, Draft]):
    """A draft for each file that has been asked for, by key."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def __missing__(self, key: str) -> Draft:
        return self.setdefault(key, Draft(self.graph.binaries[key], self.graph.edges[key]))

    def stage(self, wheel: Wheel, run: Run) -> tuple[Graph, list[Finding]]:
        """The graph with every draft carried out."""
        graph = self.graph.replaced([], {key: tuple(draft.edges) for key, draft in self.items()})
        due = [self[b.key] for b in graph.shipped() if b.key in self and self[b.key].rewrites]
        results = run.workers.map(lambda draft: _stage(draft, wheel, run), due, lambda draft: draft.binary.elf.size)
        if refusals := [result for result in results if isinstance(result, Finding)]:
            return self.graph, refusals
        findings = []
        for binary in (draft.binary for draft in due if draft.binary.elf.payload):
            size = binary.elf.payload
            message = f"{binary.label} has {size:,} bytes appended, such as a signature; they no longer end the file"
            findings.append(warning("payload-displaced", message, file=binary.label))
        return graph.replaced([result for result in results if isinstance(result, Binary)], {}), findings


def _stage(draft: Draft, wheel: Wheel, run: Run) -> Binary | Finding:
    binary, change = draft.binary, draft.change

    def write() -> tuple[str, Elf]:
        scratch = wheel.scratch if binary.place else run.scratch
        path = wheel.extract(wheel.members[binary.place]) if binary.place else scratch.copy(binary.path or "")
        if run.options.strip and binary.elf.has_static_symbols and not binary.elf.payload:
            # strip lays a file out anew, which fails where the headers have had to move, so it goes first.
            path, unstripped = patch(path, binary.label, binary.elf, Edit(strip=True), run, scratch), path
            discard(unstripped)
        return path, rewritten(path, binary.elf, change)

    try:
        if binary.elf.payload and binary.elf.is_program:
            raise ElfError(f"has {binary.elf.payload:,} bytes appended, which would no longer end it")
        path, elf = write() if binary.place else run.memo.get((binary.key, change), write)
    except ElfError as cause:
        message = f"{binary.label} cannot be rewritten: it {cause}"
        return error("cannot-retarget", message, file=binary.label, remedy="rebuild it on the older system")
    if binary.elf.payload:
        # The plan must not take it for a file that can now be stripped.
        elf = elf._replace(has_static_symbols=False)
    return binary._replace(elf=elf, staged=path, rewrites=(*binary.rewrites, *draft.rewrites))


def rewritten(path: str, before: Elf, change: Change) -> Elf:
    """Change a temporary file, and read it back."""
    with writing(path):
        try:
            carry_out(change, path, before.is_program)
        except (struct.error, OverflowError) as cause:
            raise ElfError("has addresses or version numbers too large to add to") from cause
        after = read_elf(path)
    if after is None or tuple(link.name for link in after.links) != change.links or not _binds(after, before, change):
        raise ElfError("does not read back as it was written")
    return after


def _binds(after: Elf, before: Elf, change: Change) -> bool:
    found, planned = set(after.symbols.imports), change.imports(before.symbols)
    # Without its version, a program's copy of a library's variable reads as its own definition.
    return found <= planned and all(after.symbols.defines(symbol.name) for symbol in planned - found)
