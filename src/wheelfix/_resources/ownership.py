"""Decide which of the paths in a binary's strings are its own data, plugins and certificates.

A path is a library's own if the same source package installed both. For a library from no package, the path must be
under the library's prefix. Whatever is private, or belongs to the user's system, is skipped with a reason.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from wheelfix._elf.strings import Strings
from wheelfix._loader.graph import Binary
from wheelfix._loader.host import Host
from wheelfix._loader.search import after_origin
from wheelfix._model.errors import doing
from wheelfix._platforms.libraries import unhashed
from wheelfix._provenance.owners import PackageIndex
from wheelfix._provenance.privacy import LibraryInstallation, Privacy, SkippedPath, is_under, why_machine_specific
from wheelfix._resources.files import HostFile, TooLargeError, resolved_path, walk
from wheelfix._resources.records import Resource, ResourceKind, is_excluded
from wheelfix._resources.rules import WELL_KNOWN_CERTIFICATES, Rules, tries_each_system
from wheelfix._runtime.paths import is_dir

#: Prefixes that many projects install into.
_SHARED_PREFIXES = {"/", "/usr", "/usr/local", "/opt", "/opt/local", "/tmp", "/var", "/var/tmp", "/srv", "/mnt"}
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")
_LIBRARY_FOLDER = re.compile(r"(.*)/lib(?:32|64)?(?:/[^/]+){0,2}")
#: The standard folders of a prefix, which no one library owns, and everything under bin, include and src.
_STANDARD_FOLDER = re.compile(
    r"(/usr(/local)?)?(/(etc|share|share/misc|libexec|lib(32|64)?(/[^/]+-linux-[^/]+)?)|/(s?bin|include|src)(/.*)?)?"
)
_BUILD_FOLDERS = {"source", "build", "test", "tests", "doc", "docs", "man", "tmp", "log", "logs", "cache"}
_BUILD_FILES = (".git", "CMakeLists.txt", "CMakeCache.txt", "Makefile", "meson.build", "pyproject.toml", "setup.py")
_SOURCE_SUFFIXES = {
    *("c", "cc", "cpp", "cxx", "h", "hh", "hpp", "hxx", "inc", "inl", "tcc", "cu", "cuh"),
    *("rs", "go", "f", "f90", "f95", "pyx", "pxd", "y", "l", "s"),
}
#: How many of a folder's files are sampled to decide who owns it, and whether it contains plugins.
_SAMPLE_SIZE = 8
_LINK_TIME_SUFFIXES = (".a", ".o", ".pc")


class Location(NamedTuple):
    """Where a library is installed, inside the sysroot and with symlinks resolved."""

    file: str
    folder: str
    prefix: str
    #: False where other projects install into the prefix too.
    is_private: bool


class Finder:
    """Classifies paths on the build machine. It reads no file's contents, so every repair can afford it."""

    def __init__(self, host: Host, packages: PackageIndex) -> None:
        self.host, self.privacy, self._packages = host, packages.privacy, packages
        self._locate = cache(lambda real: _location_of(real, host, self.privacy))
        self._ownership = _Ownership(host, packages)

    def location(self, binary: Binary) -> Location | None:
        """Return where a vendored library is installed, or None for a member of the input wheel."""
        return self._locate(binary.host_path) if binary.host_path else None

    def installation(self, binary: Binary, path: str) -> LibraryInstallation:
        """Return the prefix and permissions that the privacy rule compares a binary's files with.

        The input wheel's own binaries have no prefix.
        """
        library = self.location(binary)
        if library and binary.host_path:
            return self.privacy.installation(library.prefix, binary.host_path)
        return LibraryInstallation("/", built_in=posixpath.dirname(posixpath.dirname(path)))

    def system_certificates_for(self, rules: Rules, path: str) -> tuple[str, ...]:
        """If `path` holds the system's CA certificates, return the paths to try instead on the user's machine."""
        places = rules.certificates_for(path)
        if not places or path in WELL_KNOWN_CERTIFICATES:
            return places
        real = self.host.real(path)
        # conda keeps an empty folder by putting a hidden file in it.
        if real is None or (is_dir(real) and all(name.startswith(".") for name in self.host.listing(path))):
            # OpenSSL looks at these two in any prefix, and leaves it to the distribution to fill them.
            return places if posixpath.basename(path) in ("cert.pem", "certs") else ()
        if real in map(self.host.real, WELL_KNOWN_CERTIFICATES):
            return places
        # A conda environment has a copy of the public ones.
        package = self._packages.installed_by([real])[real]
        return places if package and package.name == "ca-certificates" else ()

    def resources(self, binary: Binary, strings: Strings) -> Iterator[Resource | SkippedPath]:
        """Yield the binary's own resources, and each other existing path that it names as skipped."""
        rules, library = rules_for(binary), self.location(binary)
        by_table = dict.fromkeys(rules.opened_beside(library.folder) if library else (), ResourceKind.DATA)
        finds_certificates = tries_each_system(strings.paths)
        for path in strings.paths:
            if self.system_certificates_for(rules, path):
                yield from () if finds_certificates else [Resource(ResourceKind.CERTIFICATES, path, path, binary)]
            elif rules.certificates_for(path):
                if resolved := resolved_path(self.host, path):
                    yield Resource(ResourceKind.PRIVATE_CA, path, resolved, binary)
            elif opened := rules.opened_through(path):
                by_table |= opened
            elif library and (verdict := self.judge(binary, path)):
                yield verdict
        for path, expected in by_table.items():
            verdict = self.judge(binary, path, is_own=True)
            # A plugin folder without plugins contains at most their settings, so it is not shipped.
            if verdict and (isinstance(verdict, SkippedPath) or expected in (ResourceKind.DATA, verdict.kind)):
                yield verdict
        if library:
            folders = [library.folder, *_search_folders(binary, library)]
            for name in strings.libraries:
                first = next(filter(self.host.real, (f"{folder}/{name}" for folder in folders)), None)
                if first and (sibling := self._sibling(binary, library, first)):
                    yield sibling
        else:
            yield from self.on_search_path(binary, strings.libraries)

    def on_search_path(self, binary: Binary, names: Sequence[str]) -> Iterator[Resource]:
        """Yield the libraries that a wheel's binary finds through an absolute RPATH entry, which a repair drops."""
        entries = (posixpath.normpath(entry) for entry in binary.elf.search_path if entry.startswith("/"))
        folders = [folder for folder in entries if not is_standard_folder(folder, None)]
        for name in names:
            path = next(filter(self.host.real, (f"{folder}/{name}" for folder in folders)), None)
            candidate = self.host.library(path, binary.elf.arch) if path else None
            if path and candidate and candidate.elf:
                yield Resource(ResourceKind.SIBLING, path, resolved_path(self.host, path) or path, binary)

    def judge(self, binary: Binary, path: str, *, is_own: bool = False) -> Resource | SkippedPath | None:
        """Decide whether a path may be shipped for a binary. None means that there is nothing to ship or report."""
        resolved = resolved_path(self.host, path)
        library = self.location(binary) if resolved else None
        if resolved is None or is_standard_folder(path, library) or is_standard_folder(resolved, library):
            return None
        if reason := why_machine_specific(path, library.prefix if library else None):
            return SkippedPath(path, reason)
        if not is_own and self.belongs_to_system(binary, path):
            return SkippedPath(path, "part of the user's system")
        sample: list[HostFile] = []
        with doing("read", path):
            try:
                for entry in self.shippable(binary, path):
                    if isinstance(entry, SkippedPath) and entry.path == path:
                        return entry
                    sample += [entry] if isinstance(entry, HostFile) else []
                    if len(sample) == _SAMPLE_SIZE:
                        break
            except TooLargeError as cause:
                return SkippedPath(path, str(cause))
            except PermissionError as cause:
                # An unreadable path is private, not an error: the library could not have opened it either.
                return SkippedPath(path, f"closed to this user at {cause.filename}")
        if not sample:
            return None
        files = [file.resolved for file in sample]
        if not is_own and not (library and self._ownership.is_own(library, resolved, files)):
            return SkippedPath(path, f"not {binary.label}'s own")
        holds_plugins = any(".so" in posixpath.basename(file) for file in files)
        return Resource(ResourceKind.PLUGINS if holds_plugins else ResourceKind.DATA, path, resolved, binary)

    def belongs_to_system(self, binary: Binary, path: str) -> bool:
        """Tell whether the table assigns this path to the user's system."""
        library = self.location(binary)
        return rules_for(binary).belongs_to_system(path, library.folder if library else "/")

    def shippable(self, binary: Binary, top: str, excluded: Sequence[str] = ()) -> Iterator[HostFile | SkippedPath]:
        """Walk a path that the user has not named, skipping whatever is private or belongs to the system."""
        rules, library = rules_for(binary), self.location(binary)
        resolved_top = resolved_path(self.host, top) or top
        installation = self.installation(binary, resolved_top)
        allowed_targets = ["/usr", "/lib", "/lib64", top, *([library.prefix] if library else [])]
        # If `top` is itself a symlink, the privacy rule applies to the symlink's name too.
        above, name = posixpath.split(top)
        top_unfollowed = posixpath.join(resolved_path(self.host, above) or above, name)

        def veto(path: str, resolved: str) -> str | None:
            if is_excluded(path, excluded):
                return "left out by --exclude-data"
            if rules.belongs_to_system(path, top):
                return "part of the user's system"
            spelling = top_unfollowed if path == top else resolved_top + path[len(top) :]
            reason = why_machine_specific(path, installation.prefix)
            if reason := reason or self.privacy.why_private(spelling, resolved, installation):
                return reason
            return None if any(is_under(resolved, folder) for folder in allowed_targets) else f"a link to {resolved}"

        for entry in walk(self.host, top, veto):
            is_for_linking = isinstance(entry, HostFile) and entry.path.endswith(_LINK_TIME_SUFFIXES)
            yield SkippedPath(entry.path, "only for linking") if is_for_linking else entry

    def _sibling(self, binary: Binary, library: Location, path: str) -> Resource | None:
        """Return the library at `path` as a resource, if the table or its package ties it to the binary."""
        name, rules = posixpath.basename(path), rules_for(binary)
        resolved = resolved_path(self.host, path)
        if resolved is None or resolved == library.file or rules.belongs_to_system(path, library.folder):
            return None
        if not (rules.is_sibling(name) or self._ownership.is_own(library, resolved, [resolved])):
            return None
        candidate = self.host.library(path, binary.elf.arch)
        return Resource(ResourceKind.SIBLING, path, resolved, binary) if candidate and candidate.elf else None


class _Ownership:
    """The general rule for whether a path belongs to a library."""

    def __init__(self, host: Host, packages: PackageIndex) -> None:
        self._host, self._packages = host, packages

    def is_own(self, library: Location, path: str, sample: Sequence[str]) -> bool:
        """Decide from the packages that installed `sample`, some files under `path`, or else from its location."""
        if all(map(_is_source, sample)):
            return False
        files = [self._host.root + file for file in (library.file, *sample)]
        packages = self._packages.installed_by(files)
        source, *sample_sources = (package and package.source for package in map(packages.get, files))
        if source:
            return 2 * sample_sources.count(source) >= len(sample_sources)
        if any(sample_sources) or not is_under(path, library.prefix):
            return False
        parts = path[len(library.prefix) :].strip("/").split("/")
        if not library.is_private:
            project = _project_name(posixpath.basename(library.file))
            return bool(project) and project in map(_project_name, parts)
        is_build_tree = any(self._host.real(f"{path}/{name}") for name in _BUILD_FILES)
        return parts[0] not in _BUILD_FOLDERS and not is_build_tree


def is_standard_folder(path: str, library: Location | None) -> bool:
    """Tell whether a path is just part of a prefix's layout, such as /usr/share or the library's own folder."""
    if _STANDARD_FOLDER.fullmatch(path) or path in _SHARED_PREFIXES:
        return True
    if library is None:
        return False
    return is_under(library.folder, path) or (
        is_under(path, library.prefix) and _STANDARD_FOLDER.fullmatch(path[len(library.prefix) :]) is not None
    )


def rules_for(binary: Binary) -> Rules:
    """Return the table's rows for a shipped binary."""
    return _rules(binary.place.name if binary.place else binary.elf.soname or binary.label, binary.place is not None)


@cache
def _rules(name: str, is_member: bool) -> Rules:
    return Rules(unhashed(posixpath.basename(name)), linked_statically=is_member)


def _location_of(real: str, host: Host, privacy: Privacy) -> Location:
    file = real[len(host.root) :]
    folder = posixpath.dirname(file)
    match = _LIBRARY_FOLDER.fullmatch(folder)
    prefix = (match[1] or "/usr") if match else folder
    is_shared = prefix in _SHARED_PREFIXES or privacy.is_home(prefix)
    is_shared = is_shared or any(host.real(f"{prefix}/{marker}") for marker in _ENVIRONMENT_MARKERS)
    return Location(file, folder, prefix, not is_shared)


def _is_source(name: str) -> bool:
    """Recognise the names of source files, which assertions and logging leave in a library's strings."""
    return posixpath.splitext(name)[1][1:].lower() in _SOURCE_SUFFIXES


def _project_name(name: str) -> str:
    """Return what libfoo.so.1, libfoo_avx2.so and foo-1.2 have in common."""
    return re.split(r"[-_.]", name.lower().removeprefix("lib"))[0].rstrip("0123456789")


def _search_folders(binary: Binary, library: Location) -> Iterator[str]:
    """Yield the folders of a library's RPATH or RUNPATH, which its vendored copy's dlopen no longer searches."""
    for entry in binary.elf.search_path:
        rest = after_origin(entry)
        if rest is not None or entry.startswith("/"):
            yield posixpath.normpath(entry if rest is None else library.folder + rest)
