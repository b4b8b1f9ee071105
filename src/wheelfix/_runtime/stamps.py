"""Notice that a file has changed since a run first read it."""

from typing import NamedTuple

from wheelfix._runtime.paths import file_status


class FileStamp(NamedTuple):
    """What the file system tells of a file's content without reading it."""

    size: int
    modified: int
    #: A write moves this whatever becomes of `modified`, but so does a chmod or a new hard link.
    touched: int
    inode: int


def stamp_of(path: str) -> FileStamp | None:
    """Return a file's stamp, or None where it is gone."""
    if (status := file_status(path)) is None:
        return None
    return FileStamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
