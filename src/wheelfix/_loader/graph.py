"""The dependency graph of a wheel's binaries. It is immutable: a stage that changes it returns a new one."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from types import MappingProxyType
from typing import NamedTuple

from wheelfix._elf.edit import NO_EDIT, Edit
from wheelfix._elf.facts import Elf
from wheelfix._elf.strippable import DebugFile
from wheelfix._loader.steps import UNREACHABLE_IN_WHEEL, Step
from wheelfix._platforms.libc import Libc
from wheelfix._wheel.places import Place
from wheelfix._wheel.requirements import Requirement

#: Gives the labels of the files that lead to a key, ending with its own.
Chains = Callable[[str], tuple[str, ...]]


class Rewrite(Enum):
    """A change to a binary beyond its names and search path. The value is its name in the SBOM."""

    RETARGET = "retarget"
    REDIRECT = "redirect"
    PRIVATE_RUNTIME = "private-runtime"
    PRIVATE_SYMBOLS = "private-symbols"
    CLEAR_EXECSTACK = "clear-execstack"
    DEDUPE = "dedupe"


class Binary(NamedTuple):
    """One ELF file: a member of the wheel, a library from the build machine, or one that wheelfix built."""

    #: Its identity: the install location for the wheel's own file, the real path for any other.
    key: str
    #: Its name in messages.
    label: str
    elf: Elf
    #: Where it is installed, if it is the wheel's own.
    place: Place | None = None
    #: The file on disk, if it is not the wheel's own.
    path: str | None = None
    #: A rewritten copy that goes into the output instead. `elf` describes that copy.
    staged: str | None = None
    #: What was stripped from that copy, under --debug-dir.
    debug_file: DebugFile | None = None
    #: The rewrites that have been applied, or will be when the file is written.
    rewrites: tuple[Rewrite, ...] = ()
    #: True where wheelfix built the file itself, so that no package owns it.
    generated: bool = False
    #: Changes to its dynamic tables that wait until it is written. They do not affect the tag, and `elf` lacks them.
    table_edit: Edit = NO_EDIT

    @property
    def host_path(self) -> str | None:
        """The file on the build machine that it is copied from, if any."""
        return None if self.generated else self.path


class LibrarySource(Enum):
    """Where a needed library comes from."""

    WHEEL = "wheel"
    HOST = "host"
    SYSTEM = "system"
    DRIVER = "driver"
    EXCLUDED = "excluded"
    SHARED = "shared"
    PYTHON = "python"
    MISSING = "missing"


class Provider(NamedTuple):
    """Another Python distribution that installs a library."""

    #: Its name, or several names where the options leave open which of them has the library.
    distributions: tuple[str, ...]
    #: The library's folder under site-packages, then any that its dependencies need or that are guessed.
    directories: tuple[str, ...]
    #: The chain of requirements from the wheel to it. Empty if the wheel does not require it.
    requirements: tuple[Requirement, ...] = ()
    #: The installed file and its facts, where there is one.
    path: str | None = None
    elf: Elf | None = None

    def __str__(self) -> str:
        return " or ".join(self.distributions)


class Edge(NamedTuple):
    """How one DT_NEEDED entry of one file was resolved."""

    name: str
    kind: LibrarySource
    #: The library's key, if it is in the output.
    target: str | None = None
    step: Step | None = None
    #: The name to write instead, where `name` is a path or an alias of a system library.
    rename: str | None = None
    optional: bool = False
    provider: Provider | None = None
    #: For a missing library: every place tried, and what ended the search early.
    tried: tuple[Step, ...] = ()
    problem: str | None = None

    @property
    def library(self) -> str:
        """The name that the library has in the output."""
        return self.rename or self.name

    @property
    def is_unreachable(self) -> bool:
        """Whether the wheel holds the library, but the file's search path does not lead there."""
        return self.step == UNREACHABLE_IN_WHEEL


class DataFile(NamedTuple):
    """A file of the build machine that a binary opens at run time, and that is copied with the vendored libraries."""

    #: Its path under the folder of vendored libraries.
    path: str
    #: The file on disk. For a plugin, this is also its key in the graph.
    source: str
    size: int
    is_executable: bool
    is_plugin: bool
    #: The key of the binary that is known to open it.
    opener: str | None


class Graph(NamedTuple):
    """The wheel's binaries, the libraries that they load, and an edge for each DT_NEEDED entry."""

    arch: str
    libc: Libc
    binaries: Mapping[str, Binary]
    edges: Mapping[str, tuple[Edge, ...]]
    #: The keys of the wheel's own files, starting with those that no other file of the wheel needs.
    own: tuple[str, ...]
    #: Libraries that are opened with dlopen, and vendored on request.
    included: tuple[Edge, ...] = ()
    #: The keys of the wheel's own libraries that its Python code is known to open.
    opened: tuple[str, ...] = ()
    #: The binaries among the data files, each with the key of the file that opens it.
    plugins: Mapping[str, str] = MappingProxyType({})
    #: Those of `included` that a shipped binary is known to open by name, each with the key of that binary.
    siblings: Mapping[str, str] = MappingProxyType({})
    data: tuple[DataFile, ...] = ()
    #: The key of a library that looks for the data beside itself, so that each copy of it needs a copy of the data.
    data_reader: str | None = None
    #: How rewritten files behave differently from their originals. The SBOM records these.
    differences: tuple[str, ...] = ()

    @property
    def is_complete(self) -> bool:
        """Whether every required dependency of the output's binaries was found."""
        edges = (*self.included, *(edge for binary in self.shipped() for edge in self.edges[binary.key]))
        return not any(edge.kind is LibrarySource.MISSING and not edge.optional for edge in edges)

    def reach(self, starts: Iterable[str]) -> list[str]:
        """List these files and all their dependencies in the output, breadth-first."""
        order = list(dict.fromkeys(starts))
        seen = set(order)
        for key in order:
            for edge in self.edges[key]:
                if edge.target is not None and edge.target not in seen:
                    seen.add(edge.target)
                    order.append(edge.target)
        return order

    def shipped(self) -> list[Binary]:
        """List every binary of the output: the wheel's own first, then the others, nearest first."""
        starts = [*self.own, *(edge.target for edge in self.included if edge.target), *self.plugins]
        return [self.binaries[key] for key in self.reach(starts)]

    def replaced(self, binaries: Iterable[Binary], edges: Mapping[str, tuple[Edge, ...]]) -> "Graph":
        """Return the graph with these files and these files' edges changed or added."""
        merged = {**self.binaries, **{binary.key: binary for binary in binaries}}
        return self._replace(binaries=merged, edges={**self.edges, **edges})

    def chains(self) -> Chains:
        """Return a function that gives the shortest chain from one of the wheel's own files to a file."""
        parents: dict[str, tuple[str, Edge | None] | None] = dict.fromkeys(self.own)
        for edge in self.included:
            if edge.target and edge.target not in self.siblings:
                parents.setdefault(edge.target, ("", edge))
        queue, openers = deque(parents), {**self.plugins, **self.siblings}
        while queue:
            key = queue.popleft()
            for edge in self.edges[key]:
                if edge.target is not None and edge.target not in parents:
                    parents[edge.target] = key, edge
                    queue.append(edge.target)
            for plugin in (plugin for plugin, opener in openers.items() if opener == key):
                if plugin not in parents:
                    parents[plugin] = key, None
                    queue.append(plugin)

        def chain(key: str) -> tuple[str, ...]:
            labels: list[str] = []
            while key:
                label = self.binaries[key].label
                parent, edge = parents.get(key) or ("", None)
                if edge and edge.step and edge.step.directory and not labels:
                    label += f" ({edge.step.directory}, from {edge.step.reason})"
                labels.append(label)
                key = parent
            return tuple(reversed(labels))

        return chain
