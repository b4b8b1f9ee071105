"""List the files under a data path as a wheel can hold them: with symlinks followed, and within the limits."""

import os
import posixpath
import stat
from collections.abc import Callable, Iterator
from typing import NamedTuple

from wheelfix._loader.host import Host
from wheelfix._model import limits
from wheelfix._model.text import size_text
from wheelfix._provenance.privacy import SkippedPath


class HostFile(NamedTuple):
    """A regular file."""

    #: Its path inside the sysroot as the walk reached it, and with symlinks resolved.
    path: str
    resolved: str
    status: os.stat_result

    @property
    def is_executable(self) -> bool:
        return bool(self.status.st_mode & stat.S_IXUSR)


class EmptyFolder(SkippedPath):
    """A wheel cannot hold one, so it ships with a placeholder file in it."""


class TooLargeError(Exception):
    """A folder is past a limit. The message completes "PATH is ..."."""


#: Takes a path and the same with symlinks resolved, and returns it as skipped, or None.
_WhySkipped = Callable[[str, str], SkippedPath | None]


def resolved_path(host: Host, path: str) -> str | None:
    """Resolve the symlinks in a path inside the sysroot. Return None if nothing is there."""
    real = host.real(path)
    return None if real is None else real[len(host.root) :] or "/"


def walk(host: Host, top: str, why_skipped: _WhySkipped) -> Iterator[HostFile | SkippedPath]:
    """Yield what lies under `top`, sorted by name. No file is opened, so a huge folder is refused quickly."""
    entries = size = 0
    pending: list[tuple[str, str | None, tuple[str, ...]]] = [(top, resolved_path(host, top), ())]
    while pending:
        path, resolved, parents = pending.pop()
        if resolved is None:
            yield SkippedPath(path, "a broken link")
            continue
        reason = _why_unusable_name(path)
        if skipped := SkippedPath(path, reason) if reason else why_skipped(path, resolved):
            yield skipped
            continue
        status = os.stat(host.root + resolved)
        if stat.S_ISREG(status.st_mode):
            size += status.st_size
            if size > limits.DATA_BYTES:
                raise TooLargeError(f"larger than {size_text(limits.DATA_BYTES)}")
            yield HostFile(path, resolved, status)
        elif not stat.S_ISDIR(status.st_mode):
            yield SkippedPath(path, "neither a file nor a folder")
        elif resolved in parents:
            yield SkippedPath(path, "a link to a folder above it")
        elif len(parents) >= limits.DATA_DEPTH:
            raise TooLargeError(f"more than {limits.DATA_DEPTH} folders deep")
        else:
            with os.scandir(host.root + resolved) as listing:
                children = sorted((child.name, child.is_symlink()) for child in listing)
            if parents and not children:
                yield EmptyFolder(path, "an empty folder")
            entries += len(children)
            if entries > limits.DATA_ENTRIES:
                raise TooLargeError(f"a folder of more than {limits.DATA_ENTRIES:,} entries")
            for name, is_link in reversed(children):
                child = posixpath.join(resolved, name)
                target = resolved_path(host, child) if is_link else child
                pending.append((posixpath.join(path, name), target, (*parents, resolved)))


def _why_unusable_name(path: str) -> str | None:
    """Neither RECORD nor the redirector's table can hold a control character, and a zip takes \\ for /."""
    return None if path.isprintable() and "\\" not in path else "named with a character that a wheel cannot hold"
