"""Temporary files, in a private folder that is created on first use."""

import itertools
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from wheelfix._model.errors import doing
from wheelfix._runtime.paths import is_same_file

_REMEDY = "free some space there, or point TMPDIR at another folder"


class Scratch:
    """A private temporary folder that threads may share."""

    def __init__(self, parent: str) -> None:
        self.parent = parent
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._numbers = itertools.count()
        self._lock = threading.Lock()

    def path(self, suffix: str = "") -> str:
        """Return an unused path. Its name is a number, so no user's text reaches a command line."""
        with self._lock:
            self._folder = self._folder or temporary_folder(self.parent)
            return os.path.join(self._folder.name, f"{next(self._numbers)}{suffix}")

    def write(self, data: bytes | bytearray | memoryview, suffix: str = "") -> str:
        """Write the data to a new temporary file and return its path."""
        path = self.path(suffix)
        with writing(path), open(path, "wb") as file:
            file.write(data)
        return path

    def copy(self, source: str) -> str:
        """Copy a file to a new temporary file and return its path."""
        path = self.path()
        with doing("read", source), open(source, "rb") as original, writing(path), open(path, "wb") as file:
            shutil.copyfileobj(original, file, 1 << 20)
        return path

    def close(self) -> None:
        """Remove the folder and all that it holds."""
        if self._folder is None:
            return
        try:
            self._folder.cleanup()
        except BaseException:
            # A signal came during the removal. Further ones are ignored, so this time it finishes.
            self._folder.cleanup()
            raise


def writing(path: str) -> AbstractContextManager[None]:
    """Report a failure to write a temporary file."""
    return doing("write the temporary file", path, _REMEDY)


def temporary_folder(parent: str | None) -> "tempfile.TemporaryDirectory[str]":
    """Create a private folder in `parent`, which is the value of TMPDIR."""
    parent = parent or "/tmp"
    with doing("create a temporary folder in", parent, _REMEDY):
        return tempfile.TemporaryDirectory(prefix="wheelfix-", dir=os.path.abspath(parent), ignore_cleanup_errors=True)


def discard(path: str) -> None:
    """Remove a temporary file. A failure is ignored, since a leftover file affects no result."""
    with suppress(OSError):
        os.unlink(path)


@contextmanager
def removing(path: str) -> Iterator[str]:
    """Remove a temporary file when the block ends."""
    try:
        yield path
    finally:
        discard(path)


def fetch(kept: bytes | str) -> bytes:
    """Return the bytes that `Runtime.keep` has stored."""
    if isinstance(kept, bytes):
        return kept
    with open(kept, "rb", buffering=0) as file:
        return file.readall()


def same_bytes(one: str, other: str) -> bool:
    """Tell whether two files have the same content."""
    if is_same_file(one, other):
        return True
    # filecmp keeps a process-wide cache that trusts modification times.
    with doing("compare", f"{one} and {other}"), open(one, "rb") as left, open(other, "rb") as right:
        while (chunk := left.read(1 << 20)) == right.read(1 << 20):
            if not chunk:
                return True
    return False
