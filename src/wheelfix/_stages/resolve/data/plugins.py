"""The resolver for a wheel that also ships the binaries in its libraries' data."""

from wheelfix._loader.graph import Binary
from wheelfix._model.findings import Finding
from wheelfix._stages.resolve.closure import HostResolver


class PluginResolver(HostResolver):
    """Goes on after `resolve`, whose graph gains each plugin and its closure."""

    @property
    def findings(self) -> list[Finding]:
        """The findings of `resolve`, and those that plugins have added."""
        return list(self._findings.values())

    def execute(self, program: Binary, origin: str) -> None:
        """Resolve a program of the host, which starts a process of its own in the folder `origin`."""
        if program.key not in self._edges:
            self._walk(self._load(self._binaries.setdefault(program.key, program), (program.elf, origin), None))

    def is_same_build(self, binary: Binary, path: str) -> bool:
        """Tell whether the host's library at this path is another copy of a shipped one."""
        other = self._search.host.library(path, binary.elf.arch)
        if other is None or other.elf is None:
            return False
        return self._builds.same(binary, Binary(other.real, other.real, other.elf, path=other.real))
