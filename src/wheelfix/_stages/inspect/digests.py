"""Hash the files of the build machine, and make sure that what ships is what was judged and hashed.

A library is read several times: to parse it, to hash it, to rewrite it and to pack it. A build that is still
running may replace it in between, and the wheel would then hold new content under the old name, digest and tag.
"""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from wheelfix._elf.facts import Elf, read_elf
from wheelfix._elf.image import ElfError
from wheelfix._loader.graph import Graph
from wheelfix._loader.host import Host
from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError, WheelfixError, doing
from wheelfix._model.findings import Finding, error
from wheelfix._runtime.paths import FileStamp, stamp_of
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

    def of_all(self, sizes: Mapping[str, int]) -> dict[str, str]:
        """Return the SHA-256 of each of these files, by its path. They are hashed in parallel, largest first."""
        return dict(zip(sizes, self._workers.map(self.sha256, list(sizes), sizes.__getitem__), strict=True))

    def is_unchanged(self, path: str) -> bool:
        """Hash a file again, and tell whether its digest is the one that the run uses."""
        return self.sha256(path) == self._compute(path)

    def require(self, path: str, sha256: str, library: str | None = None) -> None:
        """Raise MachineError unless bytes that were read from a file have the digest that the run uses."""
        if sha256 != self.sha256(path):
            raise MachineError(file_changed(path, library))

    def copy(self, path: str, library: str, scratch: Scratch) -> str:
        """Copy a library to a temporary file, and check that it has the digest used for its name and the SBOM."""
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


@contextmanager
def unchanged_libraries(graph: Graph, host: Host, digests: DigestStore) -> Iterator[None]:
    """Raise MachineError if, by the end of the block, a vendored library differs from when it was first read.

    That error replaces any other, since a tool that trips over a half-written file does not say why.
    """

    def refuse_changes() -> None:
        copied = {path: binary for binary in graph.shipped() if (path := binary.host_path)}
        if paths := [path for path in copied if _has_changed(path, host, digests)]:
            raise MachineError(*(file_changed(path, copied[path].label) for path in paths))

    try:
        yield
    except (WheelfixError, ElfError):
        refuse_changes()
        raise
    refuse_changes()


@contextmanager
def unchanged_input(path: str) -> Iterator[None]:
    """Raise MachineError if the input wheel is written to during the block, even where every CRC was right."""
    before = stamp_of(path)
    yield
    if before and (now := stamp_of(path)) and _is_rewritten(before, now):
        raise MachineError(file_changed(path))


def file_changed(path: str, library: str | None = None) -> Finding:
    """Report a file that was written to while wheelfix worked on it."""
    remedy = "let the build or the package manager finish, then run wheelfix again"
    return error(Code.FILE_CHANGED, f"{path} changed during the run", file=path, library=library, remedy=remedy)


def _is_rewritten(before: FileStamp | None, now: FileStamp | None) -> bool:
    """Tell whether the file's size or mtime differs, which proves a write."""
    return before is None or now is None or (before.size, before.modified) != (now.size, now.modified)


def _has_changed(path: str, host: Host, digests: DigestStore) -> bool:
    (before, elf, _), now = host.first_seen(path), stamp_of(path)
    if before == now:
        return False
    # A harmless new hard link, as conda and uv make, changes the stamp just as `cp -p` does. So read the file again.
    return _is_rewritten(before, now) or not (digests.is_unchanged(path) and _parses_as(path, elf))


def _parses_as(path: str, elf: Elf | None) -> bool:
    try:
        again = read_elf(path)
    except (OSError, ElfError):
        return False
    return bool(elf and again and again._replace(symbols=elf.symbols) == elf and again.symbols.same_as(elf.symbols))
