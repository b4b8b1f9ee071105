"""The debug files of one wheel, which reach --debug-dir only when the wheel reaches its own folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from wheelfix._elf.strippable import DebugFile
from wheelfix._model.errors import doing
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.scratch import discard

_REMEDY = "make room there, or choose another folder with --debug-dir"


class DebugDrafts:
    """Debug files under temporary names in their final file system, so that renames are all that is left."""

    def __init__(self, folder: str, runtime: Runtime) -> None:
        self._folder, self._runtime = folder, runtime
        #: Each temporary file, with its destination.
        self._drafts: dict[str, str] = {}

    def add(self, file: DebugFile) -> None:
        """Copy a debug file to a temporary name."""
        import shutil

        name = file.build_id.hex()
        destination = os.path.join(self._folder, ".build-id", name[:2], f"{name[2:]}.debug")
        path = os.path.join(self._folder, f".wheelfix-{os.urandom(8).hex()}.tmp")
        self._drafts[path] = destination
        self._runtime.drafts.add(path)
        with doing("write", destination, _REMEDY):
            os.makedirs(self._folder, exist_ok=True)
            shutil.copyfile(file.path, path)

    @contextmanager
    def committing(self) -> Iterator[None]:
        """Make the folders, which may fail; let the block commit the wheel; then rename the files into place."""
        for destination in self._drafts.values():
            with doing("write", destination, _REMEDY):
                os.makedirs(os.path.dirname(destination), exist_ok=True)
        yield
        for path, destination in self._drafts.items():
            with doing("write", destination, _REMEDY):
                # Stripping keeps the build ID. What a second strip removes must not replace what the first did.
                if not os.path.isfile(destination) or os.path.getsize(destination) <= os.path.getsize(path):
                    os.replace(path, destination)

    def discard(self) -> None:
        """Remove the temporary files."""
        for path in self._drafts:
            discard(path)
