"""Load, in a simulated process, the providers' libraries that a repaired package loads before its binaries."""

import os
from collections.abc import Iterator
from dataclasses import replace

from wheelfix._commands.doctor.modules import owners_of
from wheelfix._commands.doctor.python import Python
from wheelfix._loader.process import Loaded, Process, lookup_scope
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding
from wheelfix._provenance.environment import Environment
from wheelfix._runtime.paths import read_if_present
from wheelfix._wheel.provider_loading import SharedLibrary, libraries_loaded_by


class ProviderLibraries:
    """Reads the lines that a repair has added to installed distributions."""

    def __init__(self, python: Python) -> None:
        self._sites = [os.path.abspath(site) for site in python.path]
        self._installed = Environment([site for site in python.path if site])
        self._known: dict[str, list[SharedLibrary]] = {}

    def of(self, path: str) -> list[SharedLibrary]:
        """List the libraries that the distribution of this binary loads."""
        owners = owners_of(path, self._installed)
        for owner in (owner for owner in owners if owner.folder not in self._known):
            files = (os.path.join(owner.site, file) for file in owner.files if file.name.endswith(".py"))
            sources = (read_if_present(file, skip_forbidden=True) for file in files)
            self._known[owner.folder] = [library for source in sources for library in libraries_loaded_by(source)]
        return [library for owner in owners for library in self._known[owner.folder]]

    def load(self, libraries: list[SharedLibrary], process: Process, program: Loaded) -> None:
        """Open the first copy of each library on sys.path."""
        for library in libraries:
            candidates = (process.search.host.library(path, process.search.arch) for path in self._paths(library))
            found = next(filter(None, candidates), None)
            if found and found.elf and all(file.elf.soname != library.name for file in process.files):
                process.open(found.path, found.real, found.elf, os.path.dirname(found.path), program)

    def _paths(self, library: SharedLibrary) -> Iterator[str]:
        return (os.path.join(site, folder, library.name) for site in self._sites for folder in library.folders)


def naming_provider(finding: Finding, libraries: list[SharedLibrary]) -> Finding:
    """Where a missing library is one of these, advise to install its provider."""
    provider = next((library.provider for library in libraries if library.name == finding.library), None)
    is_missing = provider and finding.code == Code.MISSING_LIBRARY
    return replace(finding, remedy=f"install {provider}, in any folder of sys.path") if is_missing else finding


def lacks_libraries(file: Loaded) -> bool:
    """Tell whether the loader's search misses one of a file's direct or indirect dependencies."""
    return any(not (needed.target or needed.optional) for member in lookup_scope(file) for needed in member.needed)
