"""Make sure that what ships is what was judged and hashed.

A library is read several times: to parse it, to hash it, to rewrite it and to pack it. A build that is still
running may replace it in between, and the wheel would then hold new content under the old name, digest and tag.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from wheelfix._elf.facts import Elf, read_elf
from wheelfix._elf.image import ElfError
from wheelfix._loader.graph import Graph
from wheelfix._loader.host import Host
from wheelfix._model.errors import MachineError, WheelfixError
from wheelfix._runtime.stamps import FileStamp, stamp_of
from wheelfix._stages.inspect.digests import DigestStore, file_changed


@contextmanager
def unchanged_libraries(graph: Graph, host: Host, digests: DigestStore) -> Iterator[None]:
    """Raise MachineError if, by the end of the block, a library that is copied is not as the host first read it.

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
    """Raise MachineError if the wheel is written to during the block, where no checksum has shown that already."""
    then = stamp_of(path)
    yield
    if then and (now := stamp_of(path)) and _is_rewritten(then, now):
        raise MachineError(file_changed(path))


def _is_rewritten(then: FileStamp | None, now: FileStamp | None) -> bool:
    """Tell whether two stamps show a write for certain."""
    return then is None or now is None or (then.size, then.modified) != (now.size, now.modified)


def _has_changed(path: str, host: Host, digests: DigestStore) -> bool:
    (then, elf, _), now = host.first_seen(path), stamp_of(path)
    if then == now:
        return False
    # conda and uv link to files in their caches, which is harmless. `cp -p` looks the same, so read the file again.
    return _is_rewritten(then, now) or not (digests.still_holds(path) and _parses_as(path, elf))


def _parses_as(path: str, elf: Elf | None) -> bool:
    try:
        again = read_elf(path)
    except (OSError, ElfError):
        return False
    return bool(elf and again and again._replace(symbols=elf.symbols) == elf and again.symbols.same_as(elf.symbols))
