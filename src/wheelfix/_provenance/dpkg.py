"""Find a file's Debian package in dpkg's database, and its licence in the package's copyright file (DEP 5).

The database is read directly, since one `dpkg -S` takes longer than a small repair.
"""

import hashlib
import os
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from wheelfix._loader.host import Host
from wheelfix._provenance.package import Package, is_file, purl, real_or_forbidden, system_of
from wheelfix._runtime.paths import if_present, read_if_present

_DATABASE = "/var/lib/dpkg"
#: Debian's architecture by multiarch folder. It only serves the first guess, which avoids listing thousands of files.
_ARCHES = {"x86_64-linux-gnu": "amd64", "aarch64-linux-gnu": "arm64"}
#: With more names than this, parsing a package's file list is quicker than searching it for each name.
_FEW_NAMES = 40
#: Packages whose names start with so many equal letters are probably related.
_COMMON_PREFIX_LENGTH = 6

_SOURCE_SUFFIX = r"\.(?:[ch](?:c|h|pp|xx|\+\+)?|s|asm|f\d*|rs|go|y|l|m|inc)"
#: A `Files` pattern that may match source code, and a last path component that matches all the code in a folder.
_CODE, _WHOLE_FOLDER = re.compile(rf"(?:[*?]|{_SOURCE_SUFFIX})$"), re.compile(r"\*(?:\.(?:c|cc|cpp|cxx|\*|\?))?")
#: Folders and files that are not compiled into a library.
_NOT_LINKED = re.compile(
    r"(?:^|/)(?:debian|docs?|man|po|m4|cmake|build-aux|scripts?|examples?|samples?|demos?"
    r"|[\w-]*test(?:s|suite)?)/|(?:^|/)(?:config(?:ure|\.guess|\.sub)|makefile|install)[^/]*$"
)
#: In these folders, a subfolder that is named after a library holds its bindings, headers or tools, not its code.
_NOT_THE_LIBRARY = re.compile(r"(?:^|/)(?:bindings|contrib|include|python|tools)/")


class Paragraph(NamedTuple):
    """A `Files` paragraph of a copyright file. The patterns are in lower case."""

    patterns: Sequence[str]
    licence: str


class Database:
    """The dpkg database of the build machine or sysroot. It caches what each look-up reads."""

    def __init__(self, host: Host) -> None:
        self._host, self._info = host, host.real(f"{_DATABASE}/info")
        #: The owners found so far, spelt NAME or NAME:ARCH.
        self._packages: dict[str, Package | None] = {}
        self._paragraphs = cache(_paragraphs)
        self._file_list = cache(lambda package: read_if_present(f"{self._info}/{package}.list") + b"\n")

    def owners(self, paths: Sequence[str], related: Iterable[str] = ()) -> dict[str, Package]:
        """Map each path that a dpkg package owns to that package. Packages named like `related` are searched early."""
        found = self._search(paths, related) if self._info else {}
        found = {
            path: one for path, one in found.items() if not _is_overwritten(self._host, f"{self._info}/{one}", path)
        }
        if new := set(found.values()) - self._packages.keys():
            self._packages |= dict.fromkeys(new) | _read_status(self._host, self._status, new)
        return {
            path: with_licences(package, os.path.basename(path), self._paragraphs(package.texts))
            for path, owner in found.items()
            if (package := self._packages[owner])
        }

    def _search(self, paths: Sequence[str], related: Iterable[str]) -> dict[str, str]:
        """Read the file lists, the likeliest first, until each path has its owner."""
        search = _OwnerSearch(self._host, self._file_list, paths)
        for path in paths:
            search.read(_likely_packages(path), [os.fsencode(os.path.basename(path))])
        lists = self._lists if search.wanted else []
        # Most other packages have a name that sorts next to their library's, or to that of their folder of data.
        for name, (path, *_) in list(search.wanted.items()):
            named_after = path if name.startswith(b"lib") else os.path.dirname(path)
            at = bisect_left(lists, _stem(os.path.basename(named_after)))
            search.read([*lists[at : at + 1], *lists[max(at - 3, 0) : at][::-1], *lists[at + 1 : at + 6]], [name])
        # Data and plugins are mostly in a package that is named after their library's, or after a part of their path.
        parts = (part for path, *_ in search.wanted.values() for part in path.split("/"))
        related_starts = {name[:_COMMON_PREFIX_LENGTH] for name in (*related, *search.found.values(), *parts)}
        rest = sorted(lists, key=lambda one: (one[:_COMMON_PREFIX_LENGTH] not in related_starts, "lib" not in one))
        search.read(rest, list(search.wanted))
        return search.found

    @cached_property
    def _lists(self) -> list[str]:
        with if_present("list", self._info or _DATABASE):
            return sorted(name[:-5] for name in os.listdir(self._info) if name[-5:] == ".list")
        return []

    @cached_property
    def _status(self) -> bytes:
        return b"\n" + self._host.read(f"{_DATABASE}/status") + b"\n\n"


def read_paragraphs(text: str) -> list[Paragraph]:
    """Return the `Files` paragraphs that may cover a library's code. A free-form file has none."""
    paragraphs = []
    for files, licence in _files_and_licences(text):
        patterns = (pattern.removeprefix("./") for pattern in files.lower().replace(",", " ").split())
        code = [pattern for pattern in patterns if _CODE.search(pattern) and not _NOT_LINKED.search(pattern)]
        if code and licence:
            paragraphs.append(Paragraph(code, licence))
    # A free-form file may quote a few such paragraphs, and give the main licence in prose.
    is_whole = text.startswith("Format") or any("*" in paragraph.patterns for paragraph in paragraphs)
    return paragraphs if is_whole else []


def with_licences(package: Package, library: str, paragraphs: Sequence[Paragraph]) -> Package:
    """Give a library's package the licence of the source folder that is named after it, or else all the licences.

    The licence of `Files: *` alone would mislead, since it is often that of the package's programs.
    """
    stem = library.lower().partition(".so")[0].removeprefix("lib")
    names = {stem, re.sub(r"-[\d.]+$", "", stem)}
    folders = [(*_whole_folder(p), one) for one in paragraphs for p in one.patterns if any(n in p for n in names)]
    # libfoo may be built from any folder named libfoo or, failing that, from foo or lib/foo. src/foo is as often the
    # program that comes with the library.
    for own in (
        _distinct(one for _, name, one in folders if name.startswith("lib") and name[3:] in names),
        _distinct(one for parent, name, one in folders if name in names and parent in (None, "lib")),
    ):
        if own:
            return package._replace(licence=own[0], other_licences=own[1:])
    main = next((one.licence for one in paragraphs if "*" in one.patterns), "")
    return package._replace(licence=main, other_licences=_distinct(one for one in paragraphs if one.licence != main))


class _OwnerSearch:
    """A search of dpkg's file lists for the package, spelt NAME or NAME:ARCH, that owns each path."""

    def __init__(self, host: Host, file_list: Callable[[str], bytes], paths: Sequence[str]) -> None:
        self._host, self._file_list = host, file_list
        self.found: dict[str, str] = {}
        self.wanted: dict[bytes, list[str]] = {}
        for path in paths:
            self.wanted.setdefault(os.fsencode(os.path.basename(path)), []).append(path)
        lines = os.fsdecode(host.read(f"{_DATABASE}/diversions")).split("\n")
        #: Two packages list a diverted path, and the file there is that of the one which diverted it.
        self._diverted = dict(zip(lines[::3], lines[2::3], strict=False))

    def read(self, packages: Iterable[str], names: list[bytes]) -> None:
        """Read these packages' file lists until each of the names has an owner."""
        for package in packages:
            names = [name for name in names if name in self.wanted]
            if not names:
                return
            data = self._file_list(package)
            if len(names) > _FEW_NAMES or any(b"/%b\n" % name in data for name in names):
                for line in data.split(b"\n"):
                    if (name := line.rpartition(b"/")[2]) in self.wanted:
                        self._claim(package, os.fsdecode(line), name)

    def _claim(self, package: str, listed: str, name: bytes) -> None:
        if self._diverted.get(listed) not in (None, package.partition(":")[0]):
            return
        self.found |= {path: package for path in self.wanted[name] if is_file(self._host, listed, path)}
        if all(path in self.found for path in self.wanted[name]):
            del self.wanted[name]


def _paragraphs(texts: Sequence[str]) -> list[Paragraph]:
    return read_paragraphs(b"".join(map(read_if_present, texts)).decode("utf-8", "replace"))


def _stem(name: str) -> str:
    return name.partition(".so")[0].lower().replace("_", "-")


def _likely_packages(path: str) -> list[str]:
    """Guess a library's package name by Debian's policy: libyaml-0.so.2.0.9 is in libyaml-0-2."""
    folder, name = os.path.split(path)
    stem, major = _stem(name), name.partition(".so.")[2].partition(".")[0]
    package = f"{stem}-{major}" if stem[-1:].isdigit() and major else stem + major
    arch = _ARCHES.get(os.path.basename(folder))
    return [f"{package}:{arch}", f"{package}t64:{arch}"] if arch else []


def _is_overwritten(host: Host, entry: str, path: str) -> bool:
    """Tell whether `make install` has overwritten a package's file. Only a file newer than its list is hashed."""
    with if_present("examine", path):
        if os.stat(path).st_mtime > os.stat(f"{entry}.list").st_mtime:
            rows = (line.partition("  ") for line in os.fsdecode(read_if_present(f"{entry}.md5sums")).splitlines())
            name = os.path.basename(path)
            sums = [md5 for md5, _, listed in rows if listed.endswith(name) and is_file(host, f"/{listed}", path)]
            return bool(sums) and hashlib.md5(read_if_present(path), usedforsecurity=False).hexdigest() not in sums
    return False


def _read_status(host: Host, status: bytes, owners: set[str]) -> dict[str, Package]:
    """Read these packages' versions from the status file, and find their copyright files."""
    vendor, distro = system_of(host, "debian")
    packages, start = {}, 0
    # The file is sorted by name, so each search starts where the last one ended.
    for name, _, arch in sorted(owner.partition(":") for owner in owners):
        heading = os.fsencode(f"\nPackage: {name}\n")
        at = status.find(heading, start)
        at = start = at if at >= 0 else status.find(heading)
        while at >= 0:
            stanza = status[at : status.find(b"\n\n", at) + 1]
            version, built_for = _field(stanza, b"\nVersion:"), _field(stanza, b"\nArchitecture:")
            if version and arch in ("", built_for):
                text = real_or_forbidden(host, f"/usr/share/doc/{name}/copyright")
                packages[f"{name}:{arch}" if arch else name] = Package(
                    name,
                    version,
                    purl("deb", vendor, name, version, arch=built_for, distro=distro),
                    texts=(text,) if text else (),
                    source=_field(stanza, b"\nSource:").partition(" ")[0] or name,
                )
                break
            at = status.find(heading, at + 1)
        start = max(start, 0)
    return packages


def _field(stanza: bytes, key: bytes) -> str:
    return stanza.partition(key)[2].partition(b"\n")[0].strip().decode("utf-8", "replace")


def _files_and_licences(text: str) -> Iterator[tuple[str, str]]:
    # Searching for the fields is several times faster than splitting the long licence texts into lines.
    for paragraph in f"\n{text}".split("\nFiles:")[1:]:
        fields = re.split(r"\n[ \t]*\n", paragraph, maxsplit=1)[0]
        files = re.split(r"\n(?=\S)", fields, maxsplit=1)[0]
        yield files, fields.partition("\nLicense:")[2].partition("\n")[0].strip()


def _whole_folder(pattern: str) -> tuple[str | None, str]:
    """Return the parent and the name of the folder whose code a pattern covers, or (None, "/") if it covers none."""
    *folders, last = pattern.split("/")
    if not folders or not _WHOLE_FOLDER.fullmatch(last) or _NOT_THE_LIBRARY.search(pattern):
        return None, "/"
    return folders[-2] if len(folders) > 1 else None, folders[-1]


def _distinct(paragraphs: Iterable[Paragraph]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(paragraph.licence for paragraph in paragraphs))
