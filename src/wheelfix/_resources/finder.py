"""Classify the paths that a binary opens: its own data, plugins and programs, the user's, or what may not ship."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice

from wheelfix._elf.strings import Strings
from wheelfix._loader.dlopen import opens_libraries
from wheelfix._loader.graph import Binary
from wheelfix._loader.host import Host
from wheelfix._loader.search import after_origin
from wheelfix._model.errors import doing
from wheelfix._platforms.libraries import unhashed
from wheelfix._provenance.owners import PackageIndex
from wheelfix._provenance.privacy import LibraryInstallation, PrivatePath, SkippedPath, is_under, why_machine_specific
from wheelfix._resources.files import HostFile, TooLargeError, resolved_path, walk
from wheelfix._resources.locations import Location, NearbyFolders, is_standard_folder, location_of
from wheelfix._resources.ownership import Ownership, is_for_linking
from wheelfix._resources.parts import assembled_paths, in_system_data, namesakes
from wheelfix._resources.records import Resource, ResourceKind, is_excluded
from wheelfix._resources.redirect.signatures import signature_of
from wheelfix._resources.rules import WELL_KNOWN_CERTIFICATES, Rules, tries_each_system
from wheelfix._resources.settings import data_behind
from wheelfix._runtime.paths import is_dir, is_file

#: How many of a folder's files are sampled to decide who owns it, and whether it contains plugins.
_SAMPLE_SIZE = 8
_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
#: With these, a library starts a program.
_STARTS_PROGRAMS = ("execl", "execv", "posix_spawn", "popen", "system", "g_spawn_", "g_subprocess_")


class Finder:
    """Classifies paths on the build machine. It reads no data file's contents, so every repair can afford it."""

    def __init__(self, host: Host, packages: PackageIndex) -> None:
        self.host, self.privacy, self._packages = host, packages.privacy, packages
        self._locate = cache(lambda real: location_of(real, host, self.privacy))
        self._ownership, self._nearby = Ownership(host, packages), NearbyFolders(host)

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
            if library and (needed := self._through_settings(binary, library, path, strings)):
                yield from needed
            elif (users := self._users_own(binary, path, strings)) is not None:
                yield from users
            elif opened := rules.opened_through(path):
                by_table |= opened
            elif library:
                yield from filter(None, (self._named_in_full(binary, one) for one in self._spellings(path, library)))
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
        for resource in self._unnamed(binary, library, strings):
            path = resource.path
            if path not in strings.paths and path not in by_table and not rules.users_places(path, binary.elf.arch):
                yield resource
        yield from filter(None, (self._named_in_full(binary, path) for path in in_system_data(self.host, binary)))
        folders = [library.folder, *_search_folders(binary, library)]
        for name in strings.libraries:
            first = next(filter(self.host.real, (f"{folder}/{name}" for folder in folders)), None)
            if first and (sibling := self._sibling(binary, library, first)):
                yield sibling

    def _spellings(self, path: str, library: Location) -> list[str]:
        """List the files that a path stands for. A library may drop .gz from it, or add suffixes as cracklib does."""
        if self.host.real(path):
            return [path]
        folder, name = posixpath.split(path)
        if name.endswith(_COMPRESSION_SUFFIXES):
            return [posixpath.splitext(path)[0]]
        if is_standard_folder(folder, library) or why_machine_specific(path, library.prefix):
            return []
        return [f"{folder}/{other}" for other in self.host.listing(folder) if other.startswith(f"{name}.")]

    def _unnamed(self, binary: Binary, library: Location, strings: Strings) -> Iterator[Resource]:
        """Yield the library's own paths that no string holds whole."""
        source = self._ownership.source(library)
        nearby = list(self._nearby.of(library, source))
        assembled = assembled_paths(self.host, binary, library, source, strings, nearby)
        yield from (one for path in assembled if isinstance(one := self.judge(binary, path), Resource))
        # A compiler may turn a string into instructions. What was installed for the library is evidence too.
        for path in namesakes(nearby, library, source):
            is_data = is_under(path, posixpath.join(library.prefix, "share"))
            known = [other for other in (*assembled, *strings.paths) if is_under(other, path)]
            # One file of data leads to the next, so a string that names a part of the folder does not limit it.
            if path in known or (known and not is_data):
                continue
            # Asking for a file's package is slow, so the cheap tests come first.
            can_open = _opens_files(binary) if is_data else opens_libraries(binary.elf)
            is_users = self.belongs_to_system(binary, path) or rules_for(binary).users_places(path, binary.elf.arch)
            if is_users or not can_open:
                continue
            # Debian keeps maintenance scripts in such a folder, and libstdc++ its pretty-printers for gdb.
            files = self._any_files(path)
            sample = [f.resolved for f in files if not (is_data and (f.is_executable or f.path.endswith(".py")))]
            resource = self.judge(binary, path) if sample and self._ownership.comes_with(library, sample) else None
            if isinstance(resource, Resource) and (is_data or resource.kind is ResourceKind.PLUGINS):
                yield resource

    def _through_settings(self, binary: Binary, library: Location, path: str, strings: Strings) -> list[Resource]:
        """If the library needs this file of settings to find its data, return both. The file cannot ship unasked."""
        rules = rules_for(binary)
        if "/etc/" not in path or rules.users_places(path, binary.elf.arch) or self.belongs_to_system(binary, path):
            return []
        behind = data_behind(self.host, path, library, self._ownership.source(library), strings, self._nearby)
        samples = {other: [file.resolved for file in self._any_files(other)] for other in behind}
        own = (other for other in behind if self._ownership.is_from_its_project(library, samples[other]))
        verdicts = (self.judge(binary, other, is_own=True) for other in own)
        found = [self._withheld(binary, one) if isinstance(one, PrivatePath) else one for one in verdicts]
        data = [one for one in found if isinstance(one, Resource)]
        reason = f"configuration, which tells it where {data[0].path} is" if data else ""
        return data and [self._withheld(binary, PrivatePath(path, reason)), *data]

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
            found += (Resource(ResourceKind.USERS, p, p, binary, to) for p, to in self._by_letter(path, places))
        if rules.holds_extras(path) and (resolved := resolved_path(self.host, path)):
            found.append(Resource(ResourceKind.EXTRAS, path, resolved, binary))
        return found

    def _by_letter(self, path: str, places: Sequence[str]) -> Iterator[tuple[str, tuple[str, ...]]]:
        """conda's ncurses looks for xterm in terminfo/78, which the distributions call terminfo/x."""
        for name in self.host.listing(path) if path.endswith("/terminfo") else ():
            if re.fullmatch("[3-7][0-9a-f]", name):
                yield f"{path}/{name}", tuple(f"{place}/{chr(int(name, 16))}" for place in places)

    def _named_in_full(self, binary: Binary, path: str) -> Resource | SkippedPath | None:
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
        files = [file.resolved for file in sample]
        if isinstance(verdict, PrivatePath) and self._ownership.is_own(library, path, files):
            return self._withheld(binary, verdict)
        if sample[0].path == path and self._ownership.is_stray(library, sample[0]):
            return self._withheld(binary, SkippedPath(path, f"from no package, and outside {library.prefix}"))
        if self._ownership.is_shared_data(library, path, files):
            borrowed = self.judge(binary, path, is_own=True)
            return borrowed._replace(kind=ResourceKind.BORROWED) if isinstance(borrowed, Resource) else verdict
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
        holds_plugins = any(self._is_plugin(binary, file) for file in files)
        return Resource(ResourceKind.PLUGINS if holds_plugins else ResourceKind.DATA, path, resolved, binary)

    def _is_plugin(self, binary: Binary, file: str) -> bool:
        """Outside share, a plugin may have any suffix, as ngspice's analog.cm has."""
        if ".so" in posixpath.basename(file):
            return True
        candidate = None if "/share/" in file else self.host.library(file, binary.elf.arch)
        return bool(candidate and candidate.elf)

    def comes_with(self, binary: Binary, path: str) -> bool:
        """Tell whether a file is in the library's own package, or in that of its data."""
        library = self.location(binary)
        return library is not None and self._ownership.comes_with(library, [path])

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
            if reason and library and self._ownership.is_packaged_data(library, spelling, resolved):
                # What a package installs among its data, such as GDAL's osmconf.ini, is no site's configuration.
                reason = self.privacy.why_private(spelling, resolved, installation, may_configure=True)
                return PrivatePath(path, reason) if reason else None
            if not reason and not any(is_under(resolved, folder) for folder in allowed_targets):
                reason = f"a link to {resolved}"
            return PrivatePath(path, reason) if reason else None

        for entry in walk(self.host, top, veto):
            is_unused = isinstance(entry, HostFile) and is_for_linking(entry.path)
            yield SkippedPath(entry.path, "only for linking") if is_unused else entry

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


def rules_for(binary: Binary) -> Rules:
    """Return the table's rows for a shipped binary."""
    return _rules(binary.place.name if binary.place else binary.elf.soname or binary.label, binary.place is not None)


@lru_cache(maxsize=1024)
def _rules(name: str, is_member: bool) -> Rules:
    return Rules(unhashed(posixpath.basename(name)), linked_statically=is_member)


def _opens_files(binary: Binary) -> bool:
    return any(signature_of(symbol.name) for symbol in binary.elf.symbols.imports)


def _starts_programs(binary: Binary) -> bool:
    return any(symbol.name.startswith(_STARTS_PROGRAMS) for symbol in binary.elf.symbols.imports)


def _search_folders(binary: Binary, library: Location) -> Iterator[str]:
    """Yield the folders of a library's RPATH or RUNPATH, which its vendored copy's dlopen no longer searches."""
    for entry in binary.elf.search_path:
        rest = after_origin(entry)
        if rest is not None or entry.startswith("/"):
            yield posixpath.normpath(entry if rest is None else library.folder + rest)
