"""The SHA-256 of files on disk."""

import hashlib

from wheelfix._model.errors import doing
from wheelfix._runtime.stamps import FileStamp, stamp_of
from wheelfix._runtime.workers import Memo, Workers


class DigestStore:
    """Hashes each file once in a run."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._digests: Memo[str, tuple[FileStamp | None, str]] = Memo()

    def sha256(self, path: str) -> str:
        """Return a file's SHA-256 in hexadecimal."""
        return self.first_seen(path)[1]

    def first_seen(self, path: str) -> tuple[FileStamp | None, str]:
        """Return a file's stamp from just before it was hashed, and its digest."""
        return self._digests.get(path, lambda: (stamp_of(path), self._compute(path)))

    def still_holds(self, path: str) -> bool:
        """Hash a file again, and tell whether its digest is the one that the run uses."""
        return self.sha256(path) == self._compute(path)

    def _compute(self, path: str) -> str:
        digest = hashlib.sha256()
        with doing("read", path), open(path, "rb", buffering=0) as file:
            while chunk := file.read(1 << 20):
                self._workers.check()
                digest.update(chunk)
        return digest.hexdigest()
