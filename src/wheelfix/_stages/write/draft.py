"""An output that is written under a temporary name, and renamed into place once it is known to be good."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import BinaryIO

from wheelfix._model.errors import doing
from wheelfix._model.options import StrPath
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.scratch import discard, same_bytes
from wheelfix._stages.write.debug import DebugDrafts

_NO_ROOM = "make room there, or choose another folder with -w"


class Draft:
    """An output under a temporary name in its final folder, so that a rename is all that is left."""

    def __init__(self, destination: str, runtime: Runtime, debug_dir: StrPath | None = None) -> None:
        self.destination, self._runtime = destination, runtime
        self._folder = os.path.dirname(destination) or "."
        self.path = os.path.join(self._folder, f".wheelfix-{os.urandom(8).hex()}.tmp")
        #: The wheel's debug files, which share its fate.
        self.debug = None if debug_dir is None else DebugDrafts(os.fspath(debug_dir), runtime)

    @contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        """Open the temporary file, creating its folder. A failure removes the file."""
        with doing("create the folder", self._folder, "choose another with -w"):
            os.makedirs(self._folder, exist_ok=True)
        self._runtime.drafts.add(self.path)
        try:
            with doing("write", self.destination, _NO_ROOM), open(self.path, "x+b", buffering=1 << 18) as file:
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
        with doing("write", self.destination, _NO_ROOM):
            if os.path.exists(self.destination):
                # Otherwise a power cut could take the earlier output and leave an empty file.
                with open(self.path, "rb") as file:
                    os.fsync(file.fileno())
            os.replace(self.path, self.destination)

    def discard(self) -> None:
        """Remove the temporary files."""
        discard(self.path)
        if self.debug:
            self.debug.discard()
