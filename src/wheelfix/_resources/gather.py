"""Collect the files under a data path, without the private ones, and choose where they go in the wheel."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence

from wheelfix._elf.facts import read_elf
from wheelfix._elf.image import MAGIC, ElfError
from wheelfix._loader.graph import Binary
from wheelfix._loader.host import Host
from wheelfix._model import limits
from wheelfix._model.codes import Code
from wheelfix._model.errors import RefusedError, doing
from wheelfix._model.findings import error
from wheelfix._model.text import size_text
from wheelfix._provenance.privacy import PrivatePath, SkippedPath, is_under
from wheelfix._provenance.secrets import SEARCHED_BYTES, private_by_content, secret_by_content, secret_by_name
from wheelfix._resources.files import EmptyFolder, HostFile, TooLargeError, resolved_path, walk
from wheelfix._resources.finder import Finder
from wheelfix._resources.locations import Location
from wheelfix._resources.records import Resource, Shipment, ShipmentFile, is_excluded
from wheelfix._stages.resolve.policy import Policy

#: The folder of the wheel that mirrors the build machine's absolute paths, for data that is not beside a library.
_ROOTFS = "rootfs"
_FIPS_MODULE = re.compile(r"(lib)?fips[\w.-]*\.so[.\d]*|fipsmodule\.cnf")


class Gatherer:
    """Collects the files of one wheel's data paths, and records each file that it skips."""

    def __init__(self, finder: Finder, policy: Policy, excluded: Sequence[str]) -> None:
        self._finder, self._host, self._policy, self._excluded = finder, finder.host, policy, excluded
        self._named: set[str] = set()
        self.passed_over: list[SkippedPath] = []
        #: The private files in folders that the user named. Each ships only if it is named itself.
        self.private: list[SkippedPath] = []

    def found(self, resource: Resource) -> Shipment | None:
        """Gather a path that wheelfix found by itself, without anything private."""
        try:
            with doing("read", resource.path, "leave it out with --exclude-data"):
                entries = list(self._finder.shippable(resource.opener, resource.path, self._excluded))
        except TooLargeError as cause:
            self.passed_over.append(PrivatePath(resource.path, str(cause)))
            return None
        files = []
        for found, file, start in self._read_starts(entries, resource.path):
            # The two nearest folders count with the name, as in licenses/node1/seat.
            relative = "/".join(found.path.split("/")[-3:])
            if reason := None if file.is_plugin else private_by_content(relative, start):
                self.passed_over.append(PrivatePath(found.path, reason))
            else:
                files.append(file)
        empty = _empty_folders(entries, resource.path)
        return Shipment(resource.path, resource.resolved, tuple(files), resource.opener, empty) if files else None

    def named(self, path: str, opener: Binary | None) -> Shipment:
        """Gather a path that the user named, without a folder's secrets and its symlinks to private files."""
        self._named.add(path)
        top = resolved_path(self._host, path)
        if top is None:
            raise _refusal(path, "not there", "give a path of the build machine, auto or none")
        privacy, library = self._finder.privacy, self._finder.location(opener) if opener else None
        inside = privacy.named_folder(top, self._finder.installation(opener, top) if opener and library else None)
        around = inside._replace(prefix=library.prefix if library else posixpath.dirname(top))
        # Naming a path overrides the exclusion of a folder above it.
        excluded = [other for other in self._excluded if other == path or not is_under(path, other)]

        def why_skipped(reached: str, resolved: str) -> SkippedPath | None:
            if is_excluded(reached, excluded):
                return SkippedPath(reached, "left out by --exclude-data")
            if reached == path:
                return None
            if is_under(resolved, top):
                reason = privacy.by_permissions(resolved, inside)
            elif reason := privacy.why_private(resolved, resolved, around):
                reason = f"a link to what is {reason}"
            if reason is None:
                return None
            self.private.append(PrivatePath(reached, reason))
            return self.private[-1]

        try:
            entries = list(walk(self._host, path, why_skipped))
        except TooLargeError as cause:
            remedy = f"name the parts that are needed; the limits are {size_text(limits.DATA_BYTES)}, "
            remedy += f"{limits.DATA_ENTRIES:,} entries and {limits.DATA_DEPTH} levels"
            raise _refusal(path, str(cause), remedy) from None
        except OSError as cause:
            reason = f"unreadable ({cause.filename}: {cause.strerror})"
            raise _refusal(path, reason, "make it readable, or leave it out with --exclude-data") from None
        files = []
        for found, file, start in self._read_starts(entries, path):
            if secret := _why_secret(found, file, start, top) if file.suffix else None:
                self.private.append(PrivatePath(found.path, secret))
                self.passed_over.append(self.private[-1])
            else:
                files.append(file)
        if not files:
            if held := next((entry for entry in self.private if is_under(entry.path, path)), None):
                reason = f"without a file to ship, since {held.path} is {held.reason}"
                raise _refusal(path, reason, "name each file that is meant for everyone in --include-data")
            reason = next((entry.reason for entry in self.passed_over if entry.path == path), "without a file to ship")
            raise _refusal(path, reason, "drop it from --include-data")
        return Shipment(path, top, tuple(files), opener, _empty_folders(entries, path))

    def _read_starts(
        self, entries: Iterable[HostFile | SkippedPath], top: str
    ) -> Iterable[tuple[HostFile, ShipmentFile, bytes]]:
        """Yield each file that may ship, with the start of its content."""
        for entry in entries:
            if isinstance(entry, SkippedPath):
                self.passed_over += [] if isinstance(entry, EmptyFolder) else [entry]
                continue
            if entry.path not in self._named and _FIPS_MODULE.fullmatch(posixpath.basename(entry.resolved)):
                self.passed_over.append(SkippedPath(entry.path, "a FIPS module, which is certified only where it is"))
                continue
            source = self._host.root + entry.resolved
            with doing("read", source, "leave it out with --exclude-data"), open(source, "rb") as file:
                start = file.read(SEARCHED_BYTES)
            is_plugin = start.startswith(MAGIC) and self._is_plugin(entry, source)
            if is_plugin is not None:
                suffix, size = entry.path[len(top) :], entry.status.st_size
                yield entry, ShipmentFile(suffix, source, size, entry.is_executable, is_plugin), start

    def _is_plugin(self, file: HostFile, source: str) -> bool | None:
        """Tell a loadable binary from ELF data, such as GPU code. None means that the file is skipped."""
        try:
            elf = read_elf(source)
        except ElfError as cause:
            reason = f"damaged: it {cause}"
        else:
            if elf is None:
                return False
            name = posixpath.basename(elf.soname or file.path)
            if elf.arch != self._policy.target.arch:
                reason = f"a binary for {elf.arch}"
            elif self._policy.left_out(name, source):
                reason = "a library that is left to the user's system"
            else:
                return True
        self.passed_over.append(SkippedPath(file.path, reason))
        return None


def lay_out(
    shipments: Sequence[Shipment], libraries: Sequence[Location], named: Iterable[str], host: Host
) -> list[Shipment]:
    """Choose each data path's place in the wheel, and list the spellings by which a library may open it.

    `named` are the paths in the shipped binaries' strings. A library may find data relative to itself, through
    dladdr. So data under its folder keeps that relative place, and data elsewhere in its prefix gets a relative
    spelling too.
    """
    prefixes = {library.folder: library.prefix for library in libraries}
    # A plugin lies inside a data path itself, so its folder does not decide where data goes.
    library_folders = {one.folder for one in libraries if not any(is_under(one.file, s.resolved) for s in shipments)}
    aliases = {path: resolved for path in named if (resolved := resolved_path(host, path)) and resolved != path}
    laid_out: list[Shipment] = []
    for shipment in sorted(shipments, key=lambda shipment: shipment.path):
        above, name = posixpath.split(shipment.path)
        entry = posixpath.join(resolved_path(host, above) or above, name)
        relative = sorted({posixpath.relpath(entry, f) for f, prefix in prefixes.items() if is_under(entry, prefix)})
        relative = [path for path in relative if posixpath.basename(path) not in (".", "..")]
        below = sorted({posixpath.relpath(entry, folder) for folder in library_folders}.intersection(relative))
        taken = [_ROOTFS, *(other.place for other in laid_out)]
        free = (path for path in below if path[0] != "." and not any(_overlap(path, other) for other in taken))
        place = min(free, key=len, default=_ROOTFS + shipment.path)
        spellings = [shipment.path, entry, shipment.resolved, *map(_as_route, relative)]
        links = {path: to[len(shipment.resolved) :] for path, to in aliases.items() if is_under(to, shipment.resolved)}
        routes = dict.fromkeys(spellings, "") | links | dict(_around_libraries(shipment, prefixes))
        routes.pop(f"./{place}", None)
        laid_out.append(shipment._replace(place=place, routes=routes))
    return laid_out


def _empty_folders(entries: Iterable[HostFile | SkippedPath], top: str) -> tuple[str, ...]:
    return tuple(entry.path[len(top) :] for entry in entries if isinstance(entry, EmptyFolder))


def _why_secret(found: HostFile, file: ShipmentFile, start: bytes, top: str) -> str | None:
    """Judge a file in a named folder by its name, by that of a symlink's target, and by its content."""
    target = found.resolved[len(top) :] if is_under(found.resolved, top) else posixpath.basename(found.resolved)
    reason = secret_by_name(file.suffix) or secret_by_name(target)
    return reason or (None if file.is_plugin else secret_by_content(target, start))


def _refusal(path: str, reason: str, remedy: str) -> RefusedError:
    return RefusedError(error(Code.CANNOT_SHIP_DATA, f"--include-data {path} is {reason}", file=path, remedy=remedy))


def _as_route(relative: str) -> str:
    return relative if relative.startswith("../") else f"./{relative}"


def _around_libraries(shipment: Shipment, folders: Iterable[str]) -> Iterator[tuple[str, str]]:
    """For each library folder inside the data path, yield the relative paths from there to the other files."""
    for folder in (folder for folder in folders if is_under(folder, shipment.resolved)):
        for file in shipment.files:
            path = shipment.resolved + file.suffix
            while not is_under(folder, posixpath.dirname(path)):
                path = posixpath.dirname(path)
            yield _as_route(posixpath.relpath(path, folder)), path[len(shipment.resolved) :]


def _overlap(one: str, other: str) -> bool:
    return is_under(one, other) or is_under(other, one)
