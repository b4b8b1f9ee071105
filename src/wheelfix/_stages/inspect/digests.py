"""The SHA-256 of files on the build machine, and the proof that what ships still has it."""

import hashlib
from collections.abc import Iterator

from wheelfix._model.errors import MachineError, doing
from wheelfix._model.findings import Finding, error
from wheelfix._runtime.scratch import Scratch, writing
from wheelfix._runtime.workers import Memo, Workers


class DigestStore:
    """Remembers the digest that each file had when the run first hashed it."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._digests: Memo[str, str] = Memo()

    def sha256(self, path: str) -> str:
        """Return a file's SHA-256 in hexadecimal."""
        return self._digests.get(path, lambda: self._compute(path))

    def still_holds(self, path: str) -> bool:
        """Hash a file again, and tell whether its digest is the one that the run uses."""
        return self.sha256(path) == self._compute(path)

    def require(self, path: str, sha256: str, library: str | None = None) -> None:
        """Raise MachineError unless bytes that were read from a file have the digest that the run uses."""
        if sha256 != self.sha256(path):
            raise MachineError(file_changed(path, library))

    def copy(self, path: str, library: str, scratch: Scratch) -> str:
        """Copy a library to a temporary file, which is sure to have the digest that its name and the SBOM give."""
        copy, digest = scratch.path(), hashlib.sha256()
        with writing(copy), open(copy, "wb") as file:
            for chunk in self._chunks(path):
                digest.update(chunk)
                file.write(chunk)
        self.require(path, digest.hexdigest(), library)
        return copy

    def _compute(self, path: str) -> str:
        digest = hashlib.sha256()
        for chunk in self._chunks(path):
            digest.update(chunk)
        return digest.hexdigest()

    def _chunks(self, path: str) -> Iterator[bytes]:
        with doing("read", path), open(path, "rb", buffering=0) as file:
            while chunk := file.read(1 << 20):
                self._workers.check()
                yield chunk


def file_changed(path: str, library: str | None = None) -> Finding:
    """Report a file that was written to while wheelfix worked on it."""
    remedy = "let the build or the package manager finish, then run wheelfix again"
    return error("file-changed", f"{path} changed during the run", file=path, library=library, remedy=remedy)
