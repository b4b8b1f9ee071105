"""Read the licence texts of a package, and skip the files among them that may not ship."""

import os
import re
import stat
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from wheelfix._loader.host import Host
from wheelfix._model.errors import doing
from wheelfix._model.text import size_text
from wheelfix._provenance.copyleft import copyleft
from wheelfix._provenance.package import SOURCE_SUFFIXES, Package
from wheelfix._provenance.privacy import Privacy, SkippedPath, is_under
from wheelfix._provenance.secrets import secret_by_content
from wheelfix._provenance.wording import as_text, has_legal_terms, reads_as_a_licence
from wheelfix._runtime.paths import file_status, read_if_present

_COMMON = "/usr/share/common-licenses"
_LARGEST_TEXT = 8 << 20
#: A copyright notice does not make a table or a file of settings a licence. It takes legal terms.
_DATA_SUFFIXES = (".csv", ".tsv", ".cfg", ".conf", ".ini", ".dat", ".xml", ".yaml", ".yml", ".toml", ".log")


class LicenceText(NamedTuple):
    #: The file's real path on disk.
    source: str
    content: bytes

    @property
    def name(self) -> str:
        return os.path.basename(self.source)


class LicenceTexts(NamedTuple):
    """A package's licence files."""

    own: tuple[LicenceText, ...] = ()
    #: The files of /usr/share/common-licenses that those refer to instead of quoting them.
    common: tuple[LicenceText, ...] = ()
    #: The licence to report, if it looks copyleft.
    copyleft: str | None = None
    #: The files that are named or listed as licences, and are skipped.
    passed_over: tuple[SkippedPath, ...] = ()


class LicenceReader:
    """Reads packages' licence files. Many packages share a text, which is judged only once."""

    def __init__(self, host: Host, privacy: Privacy) -> None:
        self._host, self._privacy = host, privacy
        self._why_private, self._why_no_licence = cache(privacy.why_private), cache(_why_no_licence)

    def read(self, package: Package, library: str | None) -> LicenceTexts:
        """Read a package's licence files, and the common licences that they refer to.

        `library` is one of the package's files on disk, or None where the package is part of wheelfix.
        """
        if library is None:
            return LicenceTexts(tuple(LicenceText(path, read_if_present(path)) for path in package.texts))
        passed_over: list[SkippedPath] = []

        def text_of(source: str, *, is_declared: bool) -> Iterator[LicenceText]:
            reason = self._why_unread(source, package, library)
            content = b"" if reason else read_if_present(source)
            if reason := reason or self._why_no_licence(os.path.basename(source), content, is_declared=is_declared):
                passed_over.append(SkippedPath(source, reason))
            elif content:
                yield LicenceText(source, content)

        own = tuple(text for path in package.texts for text in text_of(path, is_declared=package.purl is not None))
        referred = sorted({name for text in own for name in _references(text.content)})
        paths = filter(None, map(self._common_licence, referred))
        common = tuple(text for path in paths for text in text_of(path, is_declared=True))
        verdict = copyleft(package.licence, (text.content for text in own), package.other_licences)
        return LicenceTexts(own, common, verdict, tuple(passed_over))

    def _common_licence(self, name: str) -> str | None:
        return self._host.real(f"{_COMMON}/{name}") or self._host.real(f"{_COMMON}/{name.removesuffix('.0')}")

    def _why_unread(self, source: str, package: Package, library: str) -> str | None:
        """Judge a licence file by all but its content."""
        if file_status(source) is None and (folder := _first_closed_to_us(source)):
            # As with another user's conda cache: there is nothing that this user could mend, so it is no error.
            return f"in {folder}, which is closed to this user"
        with doing("examine", source):
            status = os.stat(source)
        path, library_path = self._host.inside(source), self._host.inside(library)
        prefix = next((prefix for prefix in package.prefixes if is_under(path, prefix)), "/")
        # Only the folders of the library's own prefix show the umask that it was installed under.
        own = next((prefix for prefix in package.prefixes if is_under(library_path, prefix)), None)
        installation = self._privacy.installation(own or os.path.dirname(library_path), library)
        installation = installation._replace(prefix=prefix)
        if not is_under(library_path, prefix):
            installation = installation._replace(built_in=prefix)
        # Projects keep the licence of each part under that part's name, such as ssl/LICENSE or LICENSE.ini.
        if reason := self._why_private(path, path, installation, may_configure=True):
            return reason
        if stat.S_ISDIR(status.st_mode):
            return "a folder that this user may not list"
        return f"larger than {size_text(_LARGEST_TEXT)}" if status.st_size > _LARGEST_TEXT else None


def _first_closed_to_us(path: str) -> str | None:
    """Return the outermost folder of a path that this process may not enter."""
    return next((str(folder) for folder in reversed(Path(path).parents) if not os.access(folder, os.X_OK)), None)


def _why_no_licence(name: str, content: bytes, *, is_declared: bool) -> str | None:
    """Judge a file's content. Where a package declares it to be its licence, any wording and format will do."""
    if reason := secret_by_content(name, content, is_licence=True):
        return reason
    if is_declared or not content:
        return None
    if as_text(content) is None:
        return "not a text file"
    if name.lower().endswith(SOURCE_SUFFIXES):
        return "source code or a build's output"
    is_licence = has_legal_terms if name.lower().endswith(_DATA_SUFFIXES) else reads_as_a_licence
    return None if is_licence(content) else "not worded as a licence"


def _references(text: bytes) -> Iterator[str]:
    """Yield the common licences that a Debian copyright file cites, some of them as {GPL-2,MPL-1.1}."""
    if b"common-licenses/" not in text:
        return
    for match in re.findall(rb"common-licenses/(\{[\w.,+-]+|[\w.+-]+)", text):
        for name in match.decode().lstrip("{").split(","):
            if name := name.strip(".+"):
                yield name
            if name in ("LGPL", "LGPL-3", "LGPL-3.0"):
                # Version 3 is only a list of permissions on top of the GPL.
                yield "GPL-3"
