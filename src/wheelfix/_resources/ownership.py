"""Decide which of the paths in a binary's strings are its own data, plugins and programs, and which are the user's.

A path is a library's own if the same source package installed both, or some package put it under the library's name.
For a library from no package, the path must be under the library's prefix. Any other is skipped with a reason.
"""

import posixpath
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice

from wheelfix._elf.strings import Strings
from wheelfix._loader.graph import Binary
from wheelfix._loader.host import Host
from wheelfix._loader.search import after_origin
from wheelfix._model.errors import doing
from wheelfix._platforms.libraries import unhashed
from wheelfix._provenance.owners import PackageIndex
from wheelfix._provenance.privacy import LibraryInstallation, PrivatePath, SkippedPath, is_under, why_machine_specific
from wheelfix._resources.files import HostFile, TooLargeError, resolved_path, walk
from wheelfix._resources.locations import Location, is_standard_folder, location_of, project_name
from wheelfix._resources.parts import assembled_paths
from wheelfix._resources.records import Resource, ResourceKind, is_excluded
from wheelfix._resources.rules import WELL_KNOWN_CERTIFICATES, Rules, tries_each_system
from wheelfix._runtime.paths import is_dir, is_file

_BUILD_FOLDERS = {"source", "build", "test", "tests", "doc", "docs", "man", "tmp", "log", "logs", "cache"}
_BUILD_FILES = (".git", "CMakeLists.txt", "CMakeCache.txt", "Makefile", "meson.build", "pyproject.toml", "setup.py")
_SOURCE_SUFFIXES = {
    *("c", "cc", "cpp", "cxx", "h", "hh", "hpp", "hxx", "inc", "inl", "tcc", "cu", "cuh"),
    *("rs", "go", "f", "f90", "f95", "pyx", "pxd", "y", "l", "s"),
}
#: How many of a folder's files are sampled to decide who owns it, and whether it contains plugins.
_SAMPLE_SIZE = 8
#: What a library writes here is no part of it.
_STATE_FOLDERS = ("/var/log/", "/var/cache/", "/var/lib/", "/var/lock/", "/var/spool/")
_LINK_TIME_SUFFIXES = (".a", ".o", ".pc")
#: With these, a library starts a program.
_STARTS_PROGRAMS = ("execl", "execv", "posix_spawn", "popen", "system", "g_spawn_", "g_subprocess_")


class Finder:
    """Classifies paths on the build machine. It reads no file's contents, so every repair can afford it."""

    def __init__(self, host: Host, packages: PackageIndex) -> None:
        self.host, self.privacy, self._packages = host, packages.privacy, packages
        self._locate = cache(lambda real: location_of(real, host, self.privacy))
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
        """Yield the binary's resources, and each other existing path that it names as skipped."""
        rules, library = rules_for(binary), self.location(binary)
        by_table = dict.fromkeys(rules.opened_beside(library.folder) if library else (), ResourceKind.DATA)
        for path in strings.paths:
            if (users := self._users_own(binary, path, strings)) is not None:
                yield from users
            elif opened := rules.opened_through(path):
                by_table |= opened
            elif library and (verdict := self.named_in_full(binary, path)):
                yield verdict
        for path, expected in by_table.items():
            verdict = self.judge(binary, path, is_own=True)
            if isinstance(verdict, PrivatePath):
                yield self._withheld(binary, verdict)
            # A plugin folder without plugins contains at most their settings, so it is not shipped.
            elif verdict and (isinstance(verdict, SkippedPath) or expected in (ResourceKind.DATA, verdict.kind)):
                yield verdict
        if library is None:
            yield from self.on_search_path(binary, strings.libraries)
            return
        for path in assembled_paths(self.host, binary, library, self._ownership.source(library), strings):
            if path in strings.paths or path in by_table or rules.users_places(path, binary.elf.arch):
                continue
            if isinstance(verdict := self.judge(binary, path), Resource):
                yield verdict
        folders = [library.folder, *_search_folders(binary, library)]
        for name in strings.libraries:
            first = next(filter(self.host.real, (f"{folder}/{name}" for folder in folders)), None)
            if first and (sibling := self._sibling(binary, library, first)):
                yield sibling

    def _users_own(self, binary: Binary, path: str, strings: Strings) -> list[Resource] | None:
        """Classify a path of certificates, settings or extra plugins. Return None for any other."""
        rules, library = rules_for(binary), self.location(binary)
        if places := self.system_certificates_for(rules, path):
            return (
                [] if tries_each_system(strings.paths) else [Resource(ResourceKind.USERS, path, path, binary, places)]
            )
        if rules.certificates_for(path):
            # Replacing these with the public ones would widen what the library trusts.
            private = PrivatePath(path, "a private choice of CA certificates")
            return [self._withheld(binary, private)] if self.host.real(path) else []
        places = rules.users_places(path, binary.elf.arch)
        # A conda package keeps under its prefix what a distribution's keeps in /etc.
        is_setting = library and not library.is_in_system and path.startswith(f"{library.prefix}/etc/")
        if library and is_setting and not places and self._ownership.source(library):
            places = (path[len(library.prefix) :],)
        if not places:
            return None
        found = []
        # Where a library has several spellings of one place, only that in its own folder is led on.
        own = [other for other in strings.paths if other in places and library and is_under(other, library.folder)]
        if not set(places) <= set(strings.paths) and (path in own or not own):
            found.append(Resource(ResourceKind.USERS, path, path, binary, places))
        if rules.holds_extras(path) and (resolved := resolved_path(self.host, path)):
            found.append(Resource(ResourceKind.EXTRAS, path, resolved, binary))
        return found

    def named_in_full(self, binary: Binary, path: str) -> Resource | SkippedPath | None:
        """Judge a path that is compiled in, for a library. It is needed, so if it may not ship, it is withheld."""
        library, resolved = self.location(binary), resolved_path(self.host, path)
        if library is None or resolved is None:
            return None
        if posixpath.basename(posixpath.dirname(path)) in ("bin", "sbin") and _starts_programs(binary):
            is_own = is_file(self.host.root + resolved) and self._ownership.is_own(library, resolved, [resolved])
            verdict = self._examine(binary, path, resolved, is_own=True) if is_own else None
        else:
            verdict = self.judge(binary, path)
        if not isinstance(verdict, SkippedPath) or why_machine_specific(path, library.prefix):
            return verdict
        if self.belongs_to_system(binary, path) or not (sample := self._any_files(path)):
            return verdict
        if isinstance(verdict, PrivatePath) and self._ownership.is_own(library, path, [f.resolved for f in sample]):
            return self._withheld(binary, verdict)
        if sample[0].path == path and self._ownership.is_stray(library, sample[0]):
            return self._withheld(binary, SkippedPath(path, f"outside {library.prefix}, and from no package"))
        return verdict

    def _withheld(self, binary: Binary, skipped: SkippedPath) -> Resource:
        resolved = resolved_path(self.host, skipped.path) or skipped.path
        return Resource(ResourceKind.WITHHELD, skipped.path, resolved, binary, reason=skipped.reason)

    def _any_files(self, path: str) -> list[HostFile]:
        """Sample the files under a path, private or not. One that is closed to us was closed to the library too."""
        files = (entry for entry in walk(self.host, path, lambda *_: None) if isinstance(entry, HostFile))
        with doing("read", path), suppress(PermissionError, TooLargeError):
            return list(islice(files, _SAMPLE_SIZE))
        return []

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
        return self._examine(binary, path, resolved, is_own=is_own)

    def _examine(self, binary: Binary, path: str, resolved: str, *, is_own: bool) -> Resource | SkippedPath | None:
        library = self.location(binary)
        if reason := why_machine_specific(path, library.prefix if library else None):
            return SkippedPath(path, reason)
        if not is_own and self.belongs_to_system(binary, path):
            return SkippedPath(path, "part of the user's system")
        sample: list[HostFile] = []
        private = None
        with doing("read", path):
            try:
                for entry in self.shippable(binary, path):
                    if isinstance(entry, SkippedPath) and entry.path == path:
                        return entry
                    private = private or (entry if isinstance(entry, PrivatePath) else None)
                    sample += [entry] if isinstance(entry, HostFile) else []
                    if len(sample) == _SAMPLE_SIZE:
                        break
            except TooLargeError as cause:
                return SkippedPath(path, str(cause))
            except PermissionError as cause:
                # An unreadable path is private, not an error: the library could not have opened it either.
                return SkippedPath(path, f"closed to this user at {cause.filename}")
        if not sample:
            return private and PrivatePath(path, f"without a file to ship, since {private.path} is {private.reason}")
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

        def veto(path: str, resolved: str) -> SkippedPath | None:
            if is_excluded(path, excluded):
                return SkippedPath(path, "left out by --exclude-data")
            if rules.belongs_to_system(path, top):
                return SkippedPath(path, "part of the user's system")
            if reason := why_machine_specific(path, installation.prefix):
                return SkippedPath(path, reason)
            spelling = top_unfollowed if path == top else resolved_top + path[len(top) :]
            reason = self.privacy.why_private(spelling, resolved, installation)
            if reason and self._ownership.is_packaged_data(resolved, installation.prefix):
                # What a package installs among its data, such as GDAL's osmconf.ini, is no site's configuration.
                reason = self.privacy.why_private(spelling, resolved, installation, may_configure=True)
            if not reason and not any(is_under(resolved, folder) for folder in allowed_targets):
                reason = f"a link to {resolved}"
            return PrivatePath(path, reason) if reason else None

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
        bears_name = bool(project) and project in map(project_name, parts)
        if source:
            # Other packages add to a library's folder, as those of tesseract's languages and GStreamer's plugins do.
            return 2 * sample_sources.count(source) >= len(sample_sources) or (bears_name and any(sample_sources))
        if any(sample_sources) or not parts:
            return False
        if not library.is_private:
            return bears_name
        is_build_tree = any(self._host.real(f"{path}/{name}") for name in _BUILD_FILES)
        return parts[0] not in _BUILD_FOLDERS and not is_build_tree

    def is_stray(self, library: Location, file: HostFile) -> bool:
        """Tell whether a hand-built library names a data file that is neither in its prefix nor packaged."""
        is_program = file.status.st_mode & stat.S_IXUSR and ".so" not in posixpath.basename(file.path)
        if is_program or _is_source(file.path) or file.path.endswith(_LINK_TIME_SUFFIXES):
            return False
        is_outside = not is_under(file.path, library.prefix) and not file.path.startswith(_STATE_FOLDERS)
        return is_outside and not any(self._sources([library.file, file.resolved]))

    def is_packaged_data(self, path: str, prefix: str) -> bool:
        """Tell whether a package installed this file outside its settings and state. A folder's files count singly."""
        if not any(is_under(path, posixpath.join(prefix, name)) for name in ("share", "lib", "lib64")):
            return False
        return is_dir(self._host.root + path) or any(self._sources([path]))

    def _sources(self, paths: Sequence[str]) -> list[str | None]:
        files = [self._host.root + path for path in paths]
        packages = self._packages.installed_by(files)
        return [package.source if package else None for package in map(packages.get, files)]


def rules_for(binary: Binary) -> Rules:
    """Return the table's rows for a shipped binary."""
    return _rules(binary.place.name if binary.place else binary.elf.soname or binary.label, binary.place is not None)


@cache
def _rules(name: str, is_member: bool) -> Rules:
    return Rules(unhashed(posixpath.basename(name)), linked_statically=is_member)


def _starts_programs(binary: Binary) -> bool:
    return any(symbol.name.startswith(_STARTS_PROGRAMS) for symbol in binary.elf.symbols.imports)


def _is_source(name: str) -> bool:
    """Recognise the names of source files, which assertions and logging leave in a library's strings."""
    return posixpath.splitext(name)[1][1:].lower() in _SOURCE_SUFFIXES


def _search_folders(binary: Binary, library: Location) -> Iterator[str]:
    """Yield the folders of a library's RPATH or RUNPATH, which its vendored copy's dlopen no longer searches."""
    for entry in binary.elf.search_path:
        rest = after_origin(entry)
        if rest is not None or entry.startswith("/"):
            yield posixpath.normpath(entry if rest is None else library.folder + rest)
