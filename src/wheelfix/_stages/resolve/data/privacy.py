"""What must not ship unless the user names it: configuration, keys, certificates and home folders."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

from wheelfix._loader.host import Host
from wheelfix._stages.resolve.data.records import is_under

SECRET = "a key, a certificate or a secret"
#: These describe one machine, whatever library names them.
_MACHINE = ("/etc", "/usr/etc", "/proc", "/sys", "/dev", "/run", "/var/run", "/boot")
_PRIVATE_FOLDERS = {"etc", "var", "private", "secrets", "keys", "certs", "ssl", "pki", "conf", "conf.d", "config"}
_CONFIGURATION_SUFFIXES = {"conf", "cnf", "cfg", "config", "ini", "env", "rc", "properties"}
_SECRET_SUFFIXES = {
    *("pem", "key", "crt", "cer", "der", "csr", "p8", "pk8", "p12", "pfx", "jks", "keystore", "keytab", "kdbx"),
    *("gpg", "ppk", "lic"),
}
#: These count where they end a name that has no suffix, or one of _PLAIN_SUFFIXES.
_CONFIGURATION_STEMS = {"config", "settings"}
_SECRET_STEMS = {
    *("secret", "secrets", "credentials", "token", "password", "passwords", "passwd", "shadow", "netrc", "pgpass"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "sasldb2", "keystore"),
    *("apikey", "api_key", "secret_key", "private_key", "authorized_keys", "htpasswd"),
    *("rsa_key", "dsa_key", "ecdsa_key", "ed25519_key"),
}
_HIDDEN_SECRETS = {".git", ".ssh", ".gnupg", ".aws", ".env", ".netrc", ".pgpass", ".pypirc"}
_PLAIN_SUFFIXES = {"txt", "json", "toml", "yaml", "yml", "xml", "db"}
_BACKUP = re.compile(r"(~|[.-](bak|old|orig|save))$")
#: The armour alone is no key: libmagic's database, for one, describes it.
_PEM = rb"-----BEGIN [A-Z0-9 ]*(PRIVATE KEY|CERTIFICATE)[A-Z ]*-----(\s|\\n)+[\w+/:,= -]{20}"


def describes_the_machine(path: str) -> str | None:
    return next((f"under {folder}" for folder in _MACHINE if is_under(path, folder)), None)


def _is_named(name: str, stems: set[str], suffixes: set[str]) -> bool:
    stem, *found = _BACKUP.sub("", name.lower()).replace("-", "_").split(".")
    has_stem = any(f"_{stem}".endswith(f"_{word}") for word in stems)
    return not suffixes.isdisjoint(found) or (has_stem and _PLAIN_SUFFIXES.issuperset(found))


def is_named_as_a_secret(path: str) -> bool:
    """Tell whether a relative path's names are those of keys, certificates or credentials."""
    *_, name = parts = path.split("/")
    return not _HIDDEN_SECRETS.isdisjoint(parts) or _is_named(name, _SECRET_STEMS, _SECRET_SUFFIXES)


def holds_a_key(content: bytes) -> bool:
    """Whether the text holds a private key or a certificate."""
    return re.search(_PEM, content) is not None


class Privacy:
    """Says why a path of the host is private. Each reason completes "PATH is ..."."""

    def __init__(self, host: Host, environ: Mapping[str, str]) -> None:
        self._host = host
        home = environ.get("HOME", "")
        spellings = (
            {os.path.normpath(home), os.path.realpath(home)} if home.startswith("/") and not host.root else set()
        )
        self._homes = sorted({"/root", *spellings} - {"/"}, key=len, reverse=True)

    def home_of(self, path: str) -> str | None:
        """Return the home folder that holds this path."""
        anyones = re.match(r"(/var)?/home(/[^/]+|$)", path)
        return next((home for home in self._homes if is_under(path, home)), anyones[0] if anyones else None)

    def of_place(self, path: str, prefix: str | None) -> str | None:
        """Judge a path by the folders above it. `prefix` is where the library that opens it is installed.

        Builds and conda environments often lie in a home folder, so only what follows the prefix counts against it.
        """
        if reason := describes_the_machine(path):
            return reason
        prefix = prefix if prefix and is_under(path, prefix) else "/"
        home = self.home_of(path)
        if home and (not is_under(prefix, home) or prefix in (home, f"{home}/.local")):
            return "in a home folder"
        for part in path[len(prefix) :].split("/"):
            if part.startswith("."):
                return "hidden"
            if part.lower() in _PRIVATE_FOLDERS:
                return "configuration or state"
        return None

    def of_file(self, name: str, status: os.stat_result, library_mode: int) -> str | None:
        """Judge a regular file by its name and its inode."""
        if is_named_as_a_secret(name):
            return SECRET
        if _is_named(name, _CONFIGURATION_STEMS, _CONFIGURATION_SUFFIXES):
            return "configuration"
        # Under a strict umask everything is closed, the library too, and that says nothing.
        if library_mode & 0o044 & ~status.st_mode and not status.st_mode & 0o004:
            return "closed to other users"
        if status.st_nlink > 1 and (status.st_dev, status.st_ino) in self._linked_from_etc:
            return "a hard link to a file under /etc"
        return None

    @cached_property
    def _linked_from_etc(self) -> set[tuple[int, int]]:
        inodes = set()
        for folder, _, names in os.walk(f"{self._host.root}/etc"):
            for name in names:
                with suppress(OSError):
                    status = os.lstat(os.path.join(folder, name))
                    if status.st_nlink > 1:
                        inodes.add((status.st_dev, status.st_ino))
        return inodes
