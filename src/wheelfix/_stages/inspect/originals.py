"""The names and paths that the vendored libraries had on the build machine."""

import os
import posixpath
from collections import defaultdict

from wheelfix._loader.graph import Graph
from wheelfix._loader.host import on_disk


def _link_name(name: str) -> str | None:
    """Return the name that -l and find_library take, such as foo for libfoo.so.1."""
    stem, suffix, _ = name.partition(".so")
    return stem[3:] if suffix and stem.startswith("lib") and stem[3:] else None


def _real_path(path: str) -> str:
    return os.path.realpath(on_disk(path))


class OriginalNames:
    """Looks a vendored library's key up by what it was called. Of two namesakes, the nearer to the wheel counts."""

    def __init__(self, graph: Graph) -> None:
        #: By file name: each DT_NEEDED entry, the SONAME, the real name, and the linker's symlink.
        self.by_name: dict[str, str] = {}
        #: The folders in which each was found, by its key.
        self._folders: defaultdict[str, set[str]] = defaultdict(set)
        shipped = graph.shipped()
        for edge in (*(edge for binary in shipped for edge in graph.edges[binary.key]), *graph.included):
            library = graph.binaries[edge.target] if edge.target else None
            if library is None or library.host_path is None:
                continue
            folder, real_name = posixpath.split(library.host_path)
            self._folders[library.key].add(folder)
            if edge.step and edge.step.directory:
                self._folders[library.key].add(posixpath.normpath(edge.step.directory))
            for name in filter(None, (edge.name, library.elf.soname, real_name)):
                self.by_name.setdefault(posixpath.basename(name), library.key)
        for name, key in list(self.by_name.items()):
            symlink = name.partition(".so")[0] + ".so"
            if symlink not in self.by_name and any(_real_path(f"{f}/{symlink}") == key for f in self._folders[key]):
                self.by_name[symlink] = key
        #: By the name that -l and find_library take.
        self.by_link_name = {stem: key for name, key in reversed(self.by_name.items()) if (stem := _link_name(name))}

    def at(self, path: str) -> str | None:
        """Return the key of the vendored library that this absolute path led to, if any."""
        folder, name = posixpath.split(posixpath.normpath(path))
        key = self.by_name.get(name) or self.by_link_name.get(_link_name(name) or "")
        if key is None or not path.startswith("/") or "\0" in path:
            return None
        return key if (folder in self._folders[key] and name in self.by_name) or _real_path(path) == key else None
