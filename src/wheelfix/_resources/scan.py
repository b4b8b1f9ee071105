"""Read the paths and library names in a binary's strings."""

from collections.abc import Iterable
from functools import cached_property

from wheelfix._elf.strings import Strings, read_strings
from wheelfix._loader.dlopen import opens_libraries
from wheelfix._loader.graph import Binary
from wheelfix._loader.host import Host
from wheelfix._provenance.owners import PackageIndex
from wheelfix._provenance.privacy import SkippedPath
from wheelfix._resources.finder import Finder
from wheelfix._resources.records import Resource
from wheelfix._runtime.workers import Memo

#: Only paths under these top-level folders, or under the one that contains the library, are looked for.
_USUAL_TOP_FOLDERS = ("usr", "etc", "opt", "lib", "lib64", "var")


class PathScanner:
    """Reads and classifies the strings of binaries. Each library of the build machine is read once in a run."""

    def __init__(self, host: Host, packages: PackageIndex) -> None:
        self.host, self.packages = host, packages
        self._strings: Memo[str, Strings] = Memo()
        self._resources: Memo[tuple[str, str], list[Resource | SkippedPath]] = Memo()

    @cached_property
    def finder(self) -> Finder:
        return Finder(self.host, self.packages)

    def strings(self, binary: Binary, file: str, tops: Iterable[str] = ()) -> Strings:
        """Read the strings of `binary` from `file`. `tops` are further top-level folders whose paths to look for."""
        if not _can_open_files(binary):
            return Strings()
        own_top = binary.host_path[len(self.host.root) :].split("/")[1:2] if binary.host_path else []
        wanted = sorted({*_USUAL_TOP_FOLDERS, *own_top, *tops})
        return read_strings(file, wanted, libraries=opens_libraries(binary.elf))

    def library_strings(self, library: Binary, file: str) -> Strings:
        return self._strings.get(file, lambda: self.strings(library, file))

    def resources(self, library: Binary, file: str) -> list[Resource | SkippedPath]:
        """Return `Finder.resources` for a library of the build machine."""
        strings = self.library_strings(library, file)
        if not _can_open_files(library):
            return []
        return self._resources.get((file, library.label), lambda: list(self.finder.resources(library, strings)))


def _can_open_files(binary: Binary) -> bool:
    """A library that imports nothing is only data, and may be huge."""
    return binary.elf.is_program or any(not symbol.weak for symbol in binary.elf.symbols.imports)
