"""An output and its debug files, written under temporary names and renamed into place once known to be good."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import BinaryIO

from wheelfix._elf.strippable import DebugFile
from wheelfix._model.errors import doing
from wheelfix._model.options import StrPath
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.scratch import discard, same_bytes

_WHEEL_REMEDY = "make room there, or choose another folder with -w"
_DEBUG_REMEDY = "make room there, or choose another folder with --debug-dir"


class Draft:
    """An output wheel under a temporary name in its destination folder, so that committing it is an atomic rename."""

    def __init__(self, destination: str, runtime: Runtime, debug_dir: StrPath | None = None) -> None:
        self.destination, self._runtime = destination, runtime
        self._folder = os.path.dirname(destination) or "."
        self.path = _temporary_name(self._folder)
        #: The compressed size of each member, once it is written from a manifest.
        self.member_sizes: dict[str, int] = {}
        #: The wheel's debug files, which are committed or discarded with it.
        self.debug = None if debug_dir is None else _DebugDrafts(os.fspath(debug_dir), runtime)

    @contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        """Open the temporary file, creating its folder. A failure removes the file."""
        with doing("create the folder", self._folder, "choose another with -w"):
            os.makedirs(self._folder, exist_ok=True)
        self._runtime.drafts.add(self.path)
        try:
            with doing("write", self.destination, _WHEEL_REMEDY), open(self.path, "x+b", buffering=1 << 18) as file:
                yield file
        except Exception:
            self.discard()
            raise

    def commit(self) -> None:
        """Rename the draft and its debug files into place."""
        try:
            with self.debug.committing() if self.debug else nullcontext():
                self._rename()
        finally:
            self.discard()

    def _rename(self) -> None:
        if os.path.isfile(self.destination) and same_bytes(self.path, self.destination):
            return
        with doing("write", self.destination, _WHEEL_REMEDY):
            if os.path.exists(self.destination):
                # Otherwise a power cut could replace the earlier output with an empty file.
                with open(self.path, "rb") as file:
                    os.fsync(file.fileno())
            os.replace(self.path, self.destination)

    def discard(self) -> None:
        """Remove the temporary files."""
        discard(self.path)
        if self.debug:
            self.debug.discard()


class InputInPlace(Draft):
    """An unchanged input that is already the output's file. There is nothing to write, rename or remove."""

    def __init__(self, destination: str, runtime: Runtime) -> None:
        super().__init__(destination, runtime)
        self.path = destination

    def commit(self) -> None:
        pass

    def discard(self) -> None:
        pass


class _DebugDrafts:
    """Separate debug files under temporary names in --debug-dir, which `committing` renames into .build-id/."""

    def __init__(self, folder: str, runtime: Runtime) -> None:
        self._folder, self._runtime = folder, runtime
        #: Each temporary file, with its destination.
        self._drafts: dict[str, str] = {}

    def add(self, file: DebugFile) -> None:
        """Copy a debug file to a temporary name."""
        name = file.build_id.hex()
        destination = os.path.join(self._folder, ".build-id", name[:2], f"{name[2:]}.debug")
        path = _temporary_name(self._folder)
        self._drafts[path] = destination
        self._runtime.drafts.add(path)
        with doing("write", destination, _DEBUG_REMEDY):
            os.makedirs(self._folder, exist_ok=True)
            shutil.copyfile(file.path, path)

    @contextmanager
    def committing(self) -> Iterator[None]:
        """Wrap the wheel's commit. The folders are created before it, since that may fail, and files renamed after."""
        for destination in self._drafts.values():
            with doing("write", destination, _DEBUG_REMEDY):
                os.makedirs(os.path.dirname(destination), exist_ok=True)
        yield
        for path, destination in self._drafts.items():
            with doing("write", destination, _DEBUG_REMEDY):
                # Stripping keeps the build ID, so a second strip's smaller file must not replace the first's.
                if not os.path.isfile(destination) or os.path.getsize(destination) <= os.path.getsize(path):
                    os.replace(path, destination)

    def discard(self) -> None:
        """Remove the temporary files."""
        for path in self._drafts:
            discard(path)


def _temporary_name(folder: str) -> str:
    return os.path.join(folder, f".wheelfix-{os.urandom(8).hex()}.tmp")
