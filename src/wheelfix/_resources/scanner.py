"""The service that searches a run's binaries for what they open."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from wheelfix._elf.strings import Strings, read_strings
from wheelfix._loader.graph import Binary
from wheelfix._loader.host import Host
from wheelfix._provenance.owners import PackageIndex
from wheelfix._provenance.privacy import PassedOver
from wheelfix._resources.records import Resource
from wheelfix._runtime.workers import Memo

if TYPE_CHECKING:
    from wheelfix._resources.finder import Finder

#: A path is worth finding only under one of these, or under the top folder that the library itself lies in.
_USUAL_TOPS = ("usr", "etc", "opt", "lib", "lib64")
_LOADERS = (
    "dlopen",
    "dlmopen",
    "lt_dlopen",
    "lt_dlopenext",
    "g_module_open",
    "g_module_open_full",
    "PR_LoadLibrary",
    "PR_LoadLibraryWithFlags",
)


def opens_libraries(binary: Binary) -> bool:
    """Tell whether a binary calls dlopen, or a library's wrapper of it."""
    return any(symbol.name in _LOADERS and not symbol.weak for symbol in binary.elf.symbols.imports)


class PathScanner:
    """Searches each of a host's libraries once, and judges what it names."""

    def __init__(self, host: Host, packages: PackageIndex) -> None:
        self.host, self._packages = host, packages
        self._strings: Memo[str, Strings] = Memo()
        self._resources: Memo[tuple[str, str], list[Resource | PassedOver]] = Memo()

    @cached_property
    def finder(self) -> "Finder":
        from wheelfix._resources.finder import Finder

        return Finder(self.host, self._packages)

    def strings(self, binary: Binary, file: str, tops: Iterable[str] = ()) -> Strings:
        """Search `file`, which holds `binary`. `tops` are further top-level folders to look for."""
        imports = {symbol.name for symbol in binary.elf.symbols.imports if not symbol.weak}
        if not imports and not binary.elf.is_program:
            # It calls nothing, so it is only data, and may be huge.
            return Strings()
        own_top = binary.host_path[len(self.host.root) :].split("/")[1:2] if binary.host_path else []
        wanted = sorted({*_USUAL_TOPS, *own_top, *tops})
        return read_strings(file, wanted, libraries=opens_libraries(binary))

    def library_strings(self, library: Binary, file: str) -> Strings:
        return self._strings.get(file, lambda: self.strings(library, file))

    def resources(self, library: Binary, file: str) -> list[Resource | PassedOver]:
        """List what a library of the host opens of its own, and the other existing paths that it names."""
        strings = self.library_strings(library, file)
        if strings == Strings():
            return []
        return self._resources.get((file, library.label), lambda: list(self.finder.resources(library, strings)))
