"""Read a root's files from outside as a program inside sees them, although they lie in several places."""

import os
from collections.abc import Mapping
from pathlib import Path

from wheelfix._elf.facts import Elf
from wheelfix._loader.host import Host
from wheelfix._roots.private import binary_at
from wheelfix._runtime.paths import exists, is_symlink

_MOST_HOPS = 40


class MountedHost(Host):
    """A root whose top-level folders are those in `mounts`, and otherwise those in `stage`."""

    def __init__(self, stage: Path, mounts: Mapping[str, Path]) -> None:
        super().__init__(stage)
        self._stage, self._mounts = stage, mounts

    def binary(self, path: str) -> Elf | None:
        real = self.real(path)
        return binary_at(Path(real)) if real else None

    def real(self, path: str) -> str | None:
        inside = self.resolve(path)
        return os.fspath(self._on_disk(inside)) if inside else None

    def resolve(self, path: str) -> str | None:
        """The path without symlinks, as a program inside would write it. None where there is no such file."""
        done, todo, hops = "/", path.split("/")[::-1], 0
        while todo and hops <= _MOST_HOPS:
            step = os.path.normpath(os.path.join(done, todo.pop()))
            if is_symlink(self._on_disk(step)):
                target, hops = os.readlink(self._on_disk(step)), hops + 1
                done = "/" if target.startswith("/") else done
                todo += target.split("/")[::-1]
            elif exists(self._on_disk(step)):
                done = step
            else:
                return None
        return None if todo else done

    def _on_disk(self, inside: str) -> Path:
        top, _, rest = inside[1:].partition("/")
        return self._mounts.get(f"/{top}", self._stage / top) / rest
