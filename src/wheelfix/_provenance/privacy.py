"""The rule that decides whether a file of the build machine may ship although the user has not named it.

Licence texts, data and traces all go by it. It looks at where a file really is, who may read it and its folders, its
name and its content. Each answer is None, or a reason that completes "PATH is ...".
"""

import os
import posixpath
import pwd
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from wheelfix._loader.host import Host
from wheelfix._provenance.wording import as_text, reads_as_a_licence
from wheelfix._runtime.paths import file_status, files_under, is_file

SECRET, LICENCE_KEY, CERTIFICATE = "a key or a secret", "a licence key", "a certificate"
#: The bits that let a file's group and all others read it.
EVERYONE = stat.S_IRGRP | stat.S_IROTH

#: These describe one machine, whatever library names them.
_MACHINE = ("/etc", "/usr/etc", "/proc", "/sys", "/dev", "/run", "/var/run", "/boot")
#: Builds run in memory and on removable disks too.
_BUILDS_IN_MACHINE_FOLDERS = ("/dev/shm/", "/run/user/", "/run/media/")

_SECRET_FOLDERS = {"private", "secret", "secrets", "credentials", "creds", "passwords"}
_SECRET_FOLDERS |= {".git", ".ssh", ".gnupg", ".aws", ".docker", ".kube"}
_SECRET_FILES = {".env", ".netrc", ".pgpass", ".pypirc", ".npmrc", ".git-credentials", ".htpasswd", ".token"}
_SECRET_SUFFIXES = {"key", "p8", "pk8", "p12", "pfx", "jks", "keystore", "keytab", "kdbx", "gpg", "ppk"}
#: Either may hold a certificate or a key.
_ENCODING_SUFFIXES = {"pem", "der"}
_CERTIFICATE_SUFFIXES = {"crt", "cer", "csr", *_ENCODING_SUFFIXES}
_CONFIGURATION_FOLDERS = {"etc", "var", "keys", "certs", "ssl", "pki", "conf", "conf.d", "config"}
_CONFIGURATION_SUFFIXES = {"conf", "cnf", "cfg", "config", "ini", "env", "rc", "properties"}
#: A stem counts where it ends a name that has no suffix, or only _PLAIN_SUFFIXES.
_SECRET_STEMS = {
    *("secret", "secrets", "credentials", "token", "password", "passwords", "passwd", "shadow", "netrc", "pgpass"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "sasldb2", "keystore"),
    *("apikey", "api_key", "secret_key", "private_key", "authorized_keys", "htpasswd"),
    *("rsa_key", "dsa_key", "ecdsa_key", "ed25519_key"),
}
_LICENCE_STEMS = {"license", "licence"}
_CONFIGURATION_STEMS = {"config", "settings"}
_PLAIN_SUFFIXES = {"txt", "json", "toml", "yaml", "yml", "xml", "db"}
_BACKUP = r"(~|[.-](bak|old|orig|save))$"
_LICENCE_KEY_NAME = r"\.lic(\.|$)|licen[sc]e[^.]*\.(dat|bin|key)$|licen[sc]e[-_]?key(\.txt)?$"

#: The armour alone is no key: libmagic's database, for one, describes it.
_PEM = rb"-----BEGIN [A-Z0-9 ]*%b[A-Z ]*-----(\s|\\[nr])+[\w+/:,= -]{20}"
_SECRET_CONTENT = (
    _PEM % b"PRIVATE KEY",
    # In DER: PKCS #8, PKCS #1 and SEC 1.
    rb"(?s)\A0(\x82..|\x81.|.)\x02\x01(\x000.\x06[\x03\x07\x09][*+]|\x00\x02[\x81\x82]|\x01\x04[ 0B])",
    rb"PuTTY-User-Key-File-\d: [\w-]+\r?\nEncryption",
    rb"AGE-SECRET-KEY-1[0-9A-Z]{58}",
    rb"aws_secret_access_key *= *[\w+/]{40}",
    rb"gh[pousr]_[A-Za-z0-9]{36}\b",
    rb"pypi-AgE[\w-]{50}",
)
_LICENCE_KEY_CONTENT = (
    _PEM % b"LICEN[SC]E",
    # FlexNet's and RLM's signed lines, and their address of a licence server.
    rb"\n(FEATURE|INCREMENT|LICENSE) \S+ \S+ (.|\\\r?\n){0,2000}?\b(SIGN2?|sig)=",
    rb"\nSERVER \S+ \S+( \d+)?\r?\n(USE_SERVER|VENDOR|DAEMON)",
)
#: A field such as `Serial number: 4F2A-99C1`. It is common in data, so it counts only in a file named like a licence.
_KEY_VALUE = r"""[:=>]\s*["']?(?=[a-z+/_-]*\d)[\w+/-]{6}"""
_KEY_FIELD = (
    r"(\n\W{0,9}key|(licen[sc]e|product|activation|registration|api)[ _-]?(key|code|id)|serial([ _-]?(number|no))?"
    r"""|secret|password|token)["']?[ \t]*$"""
)


class PassedOver(NamedTuple):
    """A path that does not ship."""

    path: str
    #: Completes "PATH is ...".
    reason: str


class LibraryInstallation(NamedTuple):
    """Where a library is installed, and who may read it there. The files that would ship with it are held to this.

    Builds often lie in a home folder or a temporary one that only their owner can enter. So only the folders below
    the prefix count against a file. And under umask 077 everything is closed, so a file is private only where it is
    more closed than the library.
    """

    #: A path on the host, with symlinks resolved.
    prefix: str
    #: Some of the bits of EVERYONE.
    readers: int = EVERYONE
    #: Where the prefix is not known, the modes of this folder and of those above it do not count.
    built_in: str | None = None


def is_under(path: str, folder: str) -> bool:
    """Tell whether a normalised path is the folder or lies in it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def describes_the_machine(path: str, prefix: str | None) -> str | None:
    """Judge a path by the top-level folder that it is in."""
    if prefix and prefix.startswith(_BUILDS_IN_MACHINE_FOLDERS) and is_under(path, prefix):
        return None
    return next((f"under {folder}" for folder in _MACHINE if is_under(path, folder)), None)


def _is_named(name: str, stems: set[str], suffixes: set[str]) -> bool:
    stem, *found = re.sub(_BACKUP, "", name.lower()).replace("-", "_").split(".")
    has_stem = any(f"_{stem}".endswith(f"_{word}") for word in stems)
    return not suffixes.isdisjoint(found) or (has_stem and _PLAIN_SUFFIXES.issuperset(found))


def secret_by_name(relative: str) -> str | None:
    """Judge a file by its name and by those of the folders in this relative path."""
    *folders, name = relative.lower().split("/")
    if re.search(_LICENCE_KEY_NAME, re.sub(_BACKUP, "", name)):
        return LICENCE_KEY
    if name in _SECRET_FILES or name.startswith(".env.") or _is_named(name, _SECRET_STEMS, _SECRET_SUFFIXES):
        return SECRET
    return None if _SECRET_FOLDERS.isdisjoint(folders) else "in a folder of secrets"


def secret_by_content(name: str, content: bytes, *, is_licence: bool = False) -> str | None:
    """Judge a file by what it holds. `is_licence` is for one that was found as a licence text."""
    if any(re.search(pattern, content) for pattern in _SECRET_CONTENT):
        return SECRET
    if _is_named(name, set(), _ENCODING_SUFFIXES) and not _is_public_key_material(content):
        return SECRET
    lines = b"\n" + content
    if any(re.search(pattern, lines) for pattern in _LICENCE_KEY_CONTENT):
        return LICENCE_KEY
    is_named_so = _is_named(name, _LICENCE_STEMS, set())
    if (is_licence or is_named_so) and _has_a_key_field(as_text(content) or ""):
        return LICENCE_KEY
    return LICENCE_KEY if is_named_so and not is_licence and not reads_as_a_licence(content) else None


def private_by_content(name: str, content: bytes) -> str | None:
    """Judge a file of data that the user has not named. A certificate is no secret, but may be a private CA's."""
    return secret_by_content(name, content) or (CERTIFICATE if re.search(_PEM % b"CERTIFICATE", content) else None)


def _has_a_key_field(text: str) -> bool:
    # Values are few and quick to find, so the field's name is looked for only in front of one.
    text = "\n" + text.lower()
    starts = (value.start() for value in re.finditer(_KEY_VALUE, text))
    return any(re.search(_KEY_FIELD, text[max(start - 60, 0) : start]) for start in starts)


def _is_public_key_material(content: bytes) -> bool:
    is_der_certificate = re.match(rb"(?s)0\x82..0\x82", content)
    return bool(is_der_certificate or re.search(_PEM % b"(CERTIFICATE|PUBLIC KEY|PARAMETERS|CRL)", content))


def _below(prefix: str, path: str) -> Iterator[str]:
    """Yield the path, and each folder above it that does not hold the prefix."""
    while path.strip("/") and not is_under(prefix, path):
        yield path
        path = posixpath.dirname(path)


class Privacy:
    """The part of the rule that needs no file to be opened. Paths are the host's."""

    def __init__(self, host: Host, environ: Mapping[str, str]) -> None:
        self._host = host
        homes = [environ.get("HOME", "")]
        # A container may run as a user who has no entry.
        with suppress(KeyError):
            homes.append(pwd.getpwuid(os.getuid()).pw_dir)
        homes = [home for home in homes if home.startswith("/") and not host.root]
        spellings = {"/root", *map(os.path.normpath, homes), *map(os.path.realpath, homes)}
        self._homes = sorted(spellings - {"/"}, key=len, reverse=True)

    def installation(self, prefix: str, library: str) -> LibraryInstallation:
        """Describe the installation of a library, which is given by its real path on our disk."""
        path, readers = self._host.inside(library), _readers_of(library)
        for folder in _below(prefix, posixpath.dirname(path)):
            readers &= _readers_of(self._host.root + folder)
        return LibraryInstallation(prefix, readers)

    def is_home(self, folder: str) -> bool:
        """Tell whether this is a home folder or its `.local`, which are no project's prefix."""
        home = self._home_of(folder)
        return home is not None and folder in (home, f"{home}/.local")

    def why_private(
        self, path: str, resolved: str, installation: LibraryInstallation, *, is_licence: bool = False
    ) -> str | None:
        """Judge a file or a folder. `path` may end in a symlink, which counts by its own name and by its target."""
        prefix, is_folder = installation.prefix, not is_file(self._host.root + resolved)
        for spelling in dict.fromkeys([path, resolved]):
            reason = self.by_place(spelling, prefix)
            reason = reason or _by_name(spelling, prefix, is_folder=is_folder, is_licence=is_licence)
            if reason:
                return reason if spelling == path else f"a link to what is {reason}"
        return self.by_permissions(resolved, installation)

    def by_place(self, path: str, prefix: str) -> str | None:
        """Judge a path by whether it is in the machine's own folders, in a home folder or in a hidden one."""
        if reason := describes_the_machine(path, prefix):
            return reason
        home = self._home_of(path)
        if home and not (is_under(path, prefix) and is_under(prefix, home) and not self.is_home(prefix)):
            return "in a home folder"
        return "hidden" if any(posixpath.basename(part).startswith(".") for part in _below(prefix, path)) else None

    def by_permissions(self, resolved: str, installation: LibraryInstallation) -> str | None:
        """Judge a path by who may read it and its folders, and by its other hard links."""
        for path in reversed(list(_below(installation.built_in or installation.prefix, resolved))):
            readers = _readers_of(self._host.root + path)
            if installation.readers & ~readers and not readers & stat.S_IROTH:
                return "closed to other users" if path == resolved else f"in {path}, which is closed to other users"
        status = file_status(self._host.root + resolved)
        if status and stat.S_ISREG(status.st_mode) and status.st_nlink > 1 and _inode(status) in self._linked_from_etc:
            return "a hard link to a file under /etc"
        return None

    def _home_of(self, path: str) -> str | None:
        anyones = re.match(r"(/var)?/home(/[^/]+|$)", path)
        return next((home for home in self._homes if is_under(path, home)), anyones[0] if anyones else None)

    @cached_property
    def _linked_from_etc(self) -> set[tuple[int, int]]:
        statuses = (file_status(path, follow_symlinks=False) for path in files_under(f"{self._host.root}/etc"))
        return {_inode(status) for status in statuses if status and status.st_nlink > 1}


def _readers_of(real: str) -> int:
    """Return who may read a file on our disk, or both list and enter a folder."""
    status = file_status(real)
    mode = status.st_mode if status else 0
    return EVERYONE & mode & (mode << 2 if stat.S_ISDIR(mode) else mode)


def _inode(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _by_name(path: str, prefix: str, *, is_folder: bool, is_licence: bool) -> str | None:
    names = [posixpath.basename(part).lower() for part in _below(prefix, path)][::-1]
    # A folder is judged as a file in it would be.
    *folders, name = names if names and not is_folder else [*names, ""]
    if reason := secret_by_name("/".join([*folders, name])):
        return "a folder of secrets" if is_folder else reason
    if is_licence:
        # Projects keep the licence of each part under that part's name, such as ssl/LICENSE or LICENSE.ini.
        return None
    if _is_named(name, set(), _CERTIFICATE_SUFFIXES):
        return "a key or a certificate"
    if not _CONFIGURATION_FOLDERS.isdisjoint(folders) or _is_named(name, _CONFIGURATION_STEMS, _CONFIGURATION_SUFFIXES):
        return "configuration or state"
    return None
