"""The general rule for whether a path belongs to a library.

It does if the same source package installed both, or some package put it under the library's name. For a library from
no package, the path must be under the library's prefix.
"""

import posixpath
from collections.abc import Sequence

from wheelfix._loader.host import Host
from wheelfix._provenance.owners import PackageIndex
from wheelfix._provenance.package import Package
from wheelfix._provenance.privacy import is_under
from wheelfix._resources.files import HostFile
from wheelfix._resources.locations import Location, is_named_after, project_name
from wheelfix._runtime.paths import is_dir

_BUILD_FOLDERS = {"source", "build", "test", "tests", "doc", "docs", "man", "tmp", "log", "logs", "cache"}
_BUILD_FILES = (".git", "CMakeLists.txt", "CMakeCache.txt", "Makefile", "meson.build", "pyproject.toml", "setup.py")
_SOURCE_SUFFIXES = {
    *("c", "cc", "cpp", "cxx", "h", "hh", "hpp", "hxx", "inc", "inl", "tcc", "cu", "cuh"),
    *("rs", "go", "f", "f90", "f95", "pyx", "pxd", "y", "l", "s"),
}
#: Where a package's installation script puts what it generates, such as a compiled dictionary.
_GENERATED_FOLDERS = ("/var/lib/", "/var/cache/")
#: What a library writes here is no part of it.
_STATE_FOLDERS = (*_GENERATED_FOLDERS, "/var/log/", "/var/lock/", "/var/spool/")


class Ownership:
    """Answers from the package databases and from where files lie. All paths are inside the sysroot."""

    def __init__(self, host: Host, packages: PackageIndex) -> None:
        self._host, self._index = host, packages

    def source(self, library: Location) -> str | None:
        """Name the library's source package."""
        return self._sources([library.file])[0]

    def is_own(self, library: Location, path: str, sample: Sequence[str]) -> bool:
        """Decide from the packages that installed `sample`, some files under `path`, or else from its location."""
        if all(map(_is_source, sample)):
            return False
        source, *sample_sources = self._sources([library.file, *sample])
        parts = path[len(library.prefix) :].strip("/").split("/") if is_under(path, library.prefix) else []
        project = project_name(posixpath.basename(library.file))
        bears_name = any(name and name in map(project_name, parts) for name in (project, project_name(source or "")))
        if source:
            # Other sources add to a library's folder, as tesseract-lang and libdbi-drivers do.
            ours = [other for other in sample_sources if _is_part_of(other, source)]
            return 2 * len(ours) >= len(sample) or (bears_name and any(sample_sources))
        if any(sample_sources) or not parts:
            return False
        if not library.is_private:
            return bears_name
        is_build_tree = any(self._host.real(f"{path}/{name}") for name in _BUILD_FILES)
        return parts[0] not in _BUILD_FOLDERS and not is_build_tree

    def comes_with(self, library: Location, sample: Sequence[str]) -> bool:
        """Tell whether files are installed for the library itself, and not for the programs of the same source."""
        ours, *others = self._packages([library.file, *sample])
        if ours is None:
            return not any(others)
        names = (one.name for one in others if one and one.source == ours.source)
        return any(n == ours.name or n.endswith("-data") or (n[:3], n[-7:]) == ("lib", "-common") for n in names)

    def is_from_its_project(self, library: Location, sample: Sequence[str]) -> bool:
        """Tell whether the library's own project installed or generated some of these files, and not a namesake."""
        source, *others = self._sources([library.file, *sample])
        is_installed = source is not None and any(_is_part_of(other, source) for other in others)
        return is_installed or any(self._is_generated(library, file) for file in sample)

    def is_shared_data(self, library: Location, path: str, sample: Sequence[str]) -> bool:
        """Tell whether some package installed these files under share, for whichever library reads them."""
        folders = ("/usr/share", posixpath.join(library.prefix, "share"))
        return any(is_under(path, folder) for folder in folders) and all(self._sources(sample))

    def is_stray(self, library: Location, file: HostFile) -> bool:
        """Tell whether a library needs a file that lies outside its prefix, and that no package vouches for."""
        is_program = file.is_executable and ".so" not in posixpath.basename(file.path)
        if is_program or _is_source(file.path) or is_for_linking(file.path) or is_under(file.path, library.prefix):
            return False
        source, owner = self._sources([library.file, file.resolved])
        if source:
            return not owner and self._is_generated(library, file.resolved)
        return not owner and not file.path.startswith(_STATE_FOLDERS)

    def is_packaged_data(self, library: Location, path: str, resolved: str) -> bool:
        """Tell whether a package installed this among its data, and not its settings. A folder's files count singly.

        `path` may be a symlink to what the package generates.
        """
        folders = [posixpath.join(library.prefix, name) for name in ("share", "lib", "lib64")]
        if any(is_under(resolved, folder) for folder in folders):
            return is_dir(self._host.root + resolved) or any(self._sources([resolved]))
        return self._is_generated(library, resolved) and any(is_under(path, folder) for folder in folders)

    def _is_generated(self, library: Location, path: str) -> bool:
        return path.startswith(_GENERATED_FOLDERS) and is_named_after(path.split("/")[3], library, self.source(library))

    def _sources(self, paths: Sequence[str]) -> list[str | None]:
        return [package.source if package else None for package in self._packages(paths)]

    def _packages(self, paths: Sequence[str]) -> list[Package | None]:
        files = [self._host.root + path for path in paths]
        return list(map(self._index.installed_by(files).get, files))


def is_for_linking(path: str) -> bool:
    """Recognise what only a build uses. Under share, a name such as units.a is plain data."""
    return path.endswith(".pc") or (path.endswith((".a", ".o")) and "/share/" not in path)


def _is_part_of(source: str | None, project: str) -> bool:
    """Tell whether a source package is the project's own, or adds to it as tesseract-lang does."""
    return f"{source}-".startswith(f"{project}-") if source else False


def _is_source(name: str) -> bool:
    """Recognise the names of source files, which assertions and logging leave in a library's strings."""
    return posixpath.splitext(name)[1][1:].lower() in _SOURCE_SUFFIXES
