"""File system queries that tell a missing file from a failed system call.

os.path.exists, isfile, isdir and realpath, os.walk and glob treat every error as a missing file, so a failing disk
or a lack of descriptors would silently change the output. These functions raise MachineError instead.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from wheelfix._model.errors import doing
from wheelfix._model.options import StrPath

#: The errors which mean that a path names no file. A symlink loop and an overlong name count too.
NO_SUCH_FILE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


@contextmanager
def if_present(action: str, path: StrPath, *, skip_forbidden: bool = False) -> Iterator[None]:
    """Exit the block silently if the file does not exist. Report any other OSError as `doing` does.

    `skip_forbidden` ignores "Permission denied" too, as the loader does on its search path.
    """
    with doing(action, os.fspath(path)):
        try:
            yield
        except OSError as cause:
            if cause.errno not in NO_SUCH_FILE and not (skip_forbidden and cause.errno == errno.EACCES):
                raise


def file_status(path: StrPath, *, follow_symlinks: bool = True) -> os.stat_result | None:
    """Return a file's status, or None if it does not exist or a parent folder denies access."""
    if "\0" not in os.fspath(path):
        with if_present("examine", path, skip_forbidden=True):
            return os.stat(path, follow_symlinks=follow_symlinks)
    return None


def exists(path: StrPath) -> bool:
    return file_status(path) is not None


def is_file(path: StrPath) -> bool:
    return (status := file_status(path)) is not None and stat.S_ISREG(status.st_mode)


def is_dir(path: StrPath) -> bool:
    return (status := file_status(path)) is not None and stat.S_ISDIR(status.st_mode)


def is_symlink(path: StrPath) -> bool:
    return (status := file_status(path, follow_symlinks=False)) is not None and stat.S_ISLNK(status.st_mode)


def is_same_file(one: StrPath, other: StrPath) -> bool:
    first, second = file_status(one), file_status(other)
    return first is not None and second is not None and os.path.samestat(first, second)


def real_path(path: StrPath) -> str:
    """Resolve the symlinks in the path of a file that must exist."""
    with doing("examine", os.fspath(path)):
        return os.path.realpath(path, strict=True)


def list_folder(path: StrPath) -> list[str]:
    """Return a folder's sorted names, or [] if it does not exist or denies access."""
    with if_present("list", path, skip_forbidden=True):
        return sorted(os.listdir(path))
    return []


def read_if_present(path: StrPath, *, skip_forbidden: bool = False) -> bytes:
    """Return a regular file's content, or b"" if there is no such file."""
    # Opening a FIFO would wait for ever.
    if is_file(path):
        with if_present("read", path, skip_forbidden=skip_forbidden), open(path, "rb") as file:
            return file.read()
    return b""


def files_under(folder: StrPath) -> Iterator[str]:
    """Yield every path under a folder, except subfolders, in sorted order. Symlinks are not followed."""
    for name in list_folder(folder):
        path = os.path.join(folder, name)
        if status := file_status(path, follow_symlinks=False):
            yield from files_under(path) if stat.S_ISDIR(status.st_mode) else [path]


class FileStamp(NamedTuple):
    """The stat fields that reveal a change to a file without reading it."""

    size: int
    #: st_mtime_ns.
    modified: int
    #: st_ctime_ns. A write updates it even if the mtime is restored, but so does a chmod or a new hard link.
    touched: int
    inode: int


def stamp_of(path: str) -> FileStamp | None:
    """Return a file's stamp, or None if it does not exist."""
    if (status := file_status(path)) is None:
        return None
    return FileStamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
