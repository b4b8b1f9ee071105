"""The rule that decides whether a file of the build machine may ship although the user has not named it.

It applies to licence texts, data and traces alike. This module judges where a file really is and who may read it;
secrets.py judges its name and content. Each verdict is None, or a reason that completes "PATH is ...".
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
from wheelfix._provenance.secrets import configuration_by_name, secret_by_name
from wheelfix._runtime.paths import file_status, files_under, is_file, is_symlink, list_folder

_GROUP_AND_OTHERS = stat.S_IRGRP | stat.S_IROTH
#: These describe one machine, whatever library names them.
_MACHINE_FOLDERS = ("/etc", "/usr/etc", "/proc", "/sys", "/dev", "/run", "/var/run", "/boot")
#: Builds run in memory and on removable disks too.
_BUILDS_IN_MACHINE_FOLDERS = ("/dev/shm/", "/run/user/", "/run/media/")
#: Like the home folder itself, these hold a person's unrelated files.
_PERSONAL_FOLDERS = ("", "/.local", "/Desktop", "/Documents", "/Downloads")


class SkippedPath(NamedTuple):
    """A path that is skipped."""

    path: str
    #: Completes "PATH is ...".
    reason: str


class PrivatePath(SkippedPath):
    """A path that is skipped because the privacy rule holds it back."""


class LibraryInstallation(NamedTuple):
    """Where a library is installed, and who may read it there. The files that would ship with it are compared to this.

    Builds often lie in a home folder or a temporary one that only their owner can enter, so the folders that contain
    the library do not count against a file. And under umask 077 everything is closed, so a file is private only if
    it is more closed than the installation.
    """

    #: A path inside the sysroot, with symlinks resolved.
    prefix: str
    #: The read bits for group and others that a file must have.
    readers: int = _GROUP_AND_OTHERS
    #: The modes of this folder and of its parents do not count. None stands for the prefix.
    built_in: str | None = None


def is_under(path: str, folder: str) -> bool:
    """Tell whether a normalised path is the folder or lies in it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def why_machine_specific(path: str, prefix: str | None) -> str | None:
    """Reject a path under /etc, /proc and the like, unless the build itself lies there."""
    if prefix and prefix.startswith(_BUILDS_IN_MACHINE_FOLDERS) and is_under(path, prefix):
        return None
    return next((f"under {folder}" for folder in _MACHINE_FOLDERS if is_under(path, folder)), None)


class Privacy:
    """The part of the rule that opens no file. Paths are relative to the sysroot, if there is one."""

    def __init__(self, host: Host, environ: Mapping[str, str]) -> None:
        self._host = host
        homes = [environ.get("HOME", "")]
        # A container may run as a user who has no entry in /etc/passwd.
        with suppress(KeyError):
            homes.append(pwd.getpwuid(os.getuid()).pw_dir)
        homes = [home for home in homes if home.startswith("/") and not host.root]
        spellings = {"/root", *map(os.path.normpath, homes), *map(os.path.realpath, homes)}
        self._homes = sorted(spellings - {"/"}, key=len, reverse=True)

    def installation(self, prefix: str, library: str) -> LibraryInstallation:
        """Describe the installation of a library, given its real path on disk.

        Only a library that is closed together with all its folders below the prefix shows a strict umask.
        """
        folder, readers = posixpath.dirname(self._host.inside(library)), _readers_of(library)
        for path in {folder, *_below(prefix, folder)}:
            readers |= _readers_of(self._host.root + path)
        return LibraryInstallation(prefix, readers, folder)

    def named_folder(self, folder: str, library: LibraryInstallation | None) -> LibraryInstallation:
        """Describe a folder that the user named, and whose own mode therefore counts against none of its files.

        Closed files in it ship only if the folder or its library is closed, and so is every entry of the folder.
        """
        real = self._host.root + folder
        readers = _readers_of(real) & (library.readers if library else _GROUP_AND_OTHERS)
        if readers != _GROUP_AND_OTHERS:
            for name in list_folder(real):
                readers |= 0 if is_symlink(f"{real}/{name}") else _readers_of(f"{real}/{name}")
        return LibraryInstallation(folder, readers)

    def is_home(self, folder: str) -> bool:
        """Tell whether this is a home folder, or its `.local`, `Downloads` or the like. None is a project's prefix."""
        home = self._home_of(folder)
        return home is not None and folder[len(home) :] in _PERSONAL_FOLDERS

    def why_private(
        self, path: str, resolved: str, installation: LibraryInstallation, *, may_configure: bool = False
    ) -> str | None:
        """Judge a file or a folder. `path` may end in a symlink, which counts by its own name and by its target.

        With `may_configure`, a name such as that of a configuration file does not count against it.
        """
        prefix, is_folder = installation.prefix, not is_file(self._host.root + resolved)
        for spelling in dict.fromkeys([path, resolved]):
            reason = self.by_location(spelling, prefix)
            reason = reason or _by_name(spelling, prefix, is_folder=is_folder, may_configure=may_configure)
            if reason:
                return reason if spelling == path else f"a link to what is {reason}"
        return self.by_permissions(resolved, installation)

    def by_location(self, path: str, prefix: str) -> str | None:
        """Reject a path in the machine's own folders, in a home folder or in a hidden one."""
        if reason := why_machine_specific(path, prefix):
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
        any_home = re.match(r"(/var)?/home(/[^/]+|$)", path)
        return next((home for home in self._homes if is_under(path, home)), any_home[0] if any_home else None)

    @cached_property
    def _linked_from_etc(self) -> set[tuple[int, int]]:
        statuses = (file_status(path, follow_symlinks=False) for path in files_under(f"{self._host.root}/etc"))
        return {_inode(status) for status in statuses if status and status.st_nlink > 1}


def _below(prefix: str, path: str) -> Iterator[str]:
    """Yield the path and each of its parents, up to the first that contains the prefix."""
    while path.strip("/") and not is_under(prefix, path):
        yield path
        path = posixpath.dirname(path)


def _readers_of(real: str) -> int:
    """Return the read bits of group and others. For a folder, a bit counts only with its execute bit."""
    status = file_status(real)
    mode = status.st_mode if status else 0
    return _GROUP_AND_OTHERS & mode & (mode << 2 if stat.S_ISDIR(mode) else mode)


def _inode(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _by_name(path: str, prefix: str, *, is_folder: bool, may_configure: bool) -> str | None:
    # A folder is judged as a file in it would be.
    relative = "/".join(posixpath.basename(part) for part in reversed(list(_below(prefix, path)))) + "/" * is_folder
    if reason := secret_by_name(relative):
        return "a folder of secrets" if is_folder else reason
    return None if may_configure else configuration_by_name(relative)
