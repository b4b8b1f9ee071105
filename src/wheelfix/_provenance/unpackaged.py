"""Find the licence of a library that no package owns. A file counts only if something ties it to the library."""

import os
import re
from collections.abc import Callable, Iterator
from functools import cached_property

from wheelfix._loader.host import Host
from wheelfix._provenance.package import Package, files, is_licence_name, licences_in
from wheelfix._provenance.privacy import Privacy
from wheelfix._runtime.workers import Memo

#: Many projects install into these, so a licence file at the top of one could be anybody's.
_SHARED_PREFIXES = {"", "/usr", "/usr/local", "/opt", "/tmp"}
#: A folder with one of these is a Python project or an environment, so its licence is not the library's.
_PYTHON_PROJECT_MARKERS = {"pyproject.toml", "setup.py", "pyvenv.cfg", "conda-meta"}


class _Folder:
    """One folder's entries, indexed by the project that each is named after."""

    def __init__(self, host: Host, path: str) -> None:
        self._host, self._path, self._names = host, path, host.listing(path)
        self.is_python_project = not _PYTHON_PROJECT_MARKERS.isdisjoint(self._names)

    @cached_property
    def by_project(self) -> dict[str, list[str]]:
        """The paths of its entries, by the project that each is named after."""
        found: dict[str, list[str]] = {}
        for name in self._names:
            found.setdefault(_project(name), []).append(f"{self._path}/{name}")
        return found

    @cached_property
    def licences_by_project(self) -> dict[str, list[str]]:
        """The paths of its licence texts, by each word of their names."""
        found: dict[str, list[str]] = {}
        for name in filter(is_licence_name, self._names):
            for word in re.split(r"[-_.]", name):
                found.setdefault(_project(word), []).append(f"{self._path}/{name}")
        return found

    @cached_property
    def licences(self) -> tuple[str, ...]:
        return licences_in(self._host, self._path)

    @cached_property
    def _library_projects(self) -> list[str]:
        return sorted(_project(name) for name in self._names if ".so" in name)

    def holds_only(self, project: str) -> bool:
        """Tell whether the names of all its libraries start with the project's."""
        # They are sorted, so the first and the last decide.
        return all(name.startswith(project) for name in self._library_projects[:1] + self._library_projects[-1:])


class LicenceSearch:
    """Searches around libraries for their licences, and reads each folder once however many it holds."""

    def __init__(self, host: Host, privacy: Privacy, has_licence: Callable[[Package, str], bool]) -> None:
        """`has_a_text` takes a package and its library, and tells whether any of its files may ship as a licence."""
        self._host, self._privacy, self._has_licence = host, privacy, has_licence
        self._folders: Memo[str, _Folder] = Memo()

    def describe(self, path: str) -> Package | None:
        """Return a package record with the files that may be the library's licence, or None if there are none."""
        folder, _, name = path[len(self._host.root) :].rpartition("/")
        project = _project(name)
        if not project:
            return None
        match = re.fullmatch(r"(.*)/lib(?:32|64)?(?:/[^/]+-linux-[^/]+)?", folder)
        prefix = match[1] if match else folder
        package = Package(project)
        for search in (self._by_name, self._by_folder):
            for top, texts in search(folder, prefix, project):
                texts = tuple(dict.fromkeys([*package.texts, *texts]))
                package = Package(project, texts=texts, prefixes=(*package.prefixes, top or "/"))
                # Go on if none of these may ship: a licence key must not hide a licence text further up.
                if self._has_licence(package, path):
                    return package
        return package if package.texts else None

    def _folder(self, path: str) -> _Folder:
        return self._folders.get(path, lambda: _Folder(self._host, path))

    def _by_name(self, folder: str, prefix: str, project: str) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Yield a prefix and its files named after the library: share/licenses/foo, share/doc/foo, LICENSE.foo."""
        # A home folder is no prefix, but what `--prefix ~/.local` installs under the library's name is the library's.
        is_home = self._privacy.is_home(prefix)
        for parent in (f"{prefix}/share/licenses", f"{prefix}/share/doc", f"{prefix}/share"):
            named = self._folder(parent).by_project.get(project, [])
            if len(named) == 1:
                texts = files(self._host, named) if parent.endswith("licenses") else self._folder(named[0]).licences
                if texts:
                    yield parent if is_home else prefix, texts
        if texts := files(self._host, self._folder(folder).licences_by_project.get(project, [])):
            yield folder if is_home else prefix, texts

    def _by_folder(self, folder: str, prefix: str, project: str) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Yield each folder above the library with its licences, if it is named after it or holds no other project."""
        is_only_project = self._folder(folder).holds_only(project)
        here = folder
        for _ in range(4):
            if here in _SHARED_PREFIXES or self._privacy.is_home(here) or self._folder(here).is_python_project:
                return
            parent, name = os.path.split(here)
            if texts := self._folder(here).licences:
                # Environment modules and Homebrew install to NAME/VERSION.
                named = _project(os.path.basename(parent) if name[:1].isdigit() else name) == project
                if named or (is_only_project and here in (folder, prefix)):
                    yield here, texts
                elif here != folder:
                    return
            here = parent.rstrip("/")


def _project(name: str) -> str:
    """Reduce a name to its project: libfoo.so.1, libfoo-2.so, Foo-1.2.3 and foo-1.2-HASH all give foo."""
    return re.split(r"\.so\b|[-_.]v?\d", name.lower())[0].removeprefix("lib")
