"""The cache of sysroot layers. A layer is renamed into place when complete, so concurrent runs can share it."""

import fcntl
import json
import os
import shutil
import stat
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wheelfix._elf.patch import Patcher
from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError, doing
from wheelfix._model.findings import Finding, error, note
from wheelfix._model.options import Options
from wheelfix._roots.catalog import DOWNLOADS, Layer, LayerContents
from wheelfix._runtime.paths import files_under, if_present, is_dir
from wheelfix._runtime.runtime import Runtime

if TYPE_CHECKING:
    from wheelfix._roots.layers import LayerBuilder

#: Raise this when a layer's contents change, so that one wheelfix release never uses another's layers.
_FORMAT = 2
_POLL_SECONDS = 0.2
_CACHE_REMEDY = "free some space there, or point WHEELFIX_CACHE at another folder"


def require_extra(*modules: str) -> None:
    """Refuse unless these modules of the `test` extra are installed."""
    if missing := [module for module in modules if find_spec(module) is None]:
        message = f"this needs wheelfix's `test` extra, and the module {missing[0]} is not installed"
        remedy = "run `python -m pip install 'wheelfix[test]'` in wheelfix's environment"
        raise MachineError(error(Code.TOOL_MISSING, message, remedy=remedy))


def cache_folder(environ: Mapping[str, str]) -> Path:
    if given := environ.get("WHEELFIX_CACHE"):
        return Path(given).absolute()
    home = environ.get("HOME") or os.path.expanduser("~")
    return Path(environ.get("XDG_CACHE_HOME") or f"{home}/.cache", "wheelfix").absolute()


class SysrootStore:
    """Returns each layer from the cache, building it first if it is missing or damaged, which needs the network."""

    def __init__(self, runtime: Runtime, options: Options, wheel: str) -> None:
        """`wheel` is the path that progress is reported under."""
        self.folder = cache_folder(runtime.environ)
        self._runtime, self._options, self._check = runtime, options, runtime.workers.check
        self._progress = partial(runtime.progress, wheel, "fetching")
        #: A note for each layer that was damaged.
        self.findings: list[Finding] = []

    def system(self, arch: str, minor: int) -> Layer:
        """A root file system with glibc 2.`minor` and the libraries that its tag allows."""
        return self._layer(f"glibc-2.{minor}-{arch}", lambda folder: self._builder.system(folder, arch, minor))

    def python(self, arch: str, abi: str) -> Layer:
        """The CPython with this ABI tag, such as cp311 or cp313t."""
        return self._layer(f"{abi}-{arch}", lambda folder: self._builder.python(folder, arch, abi))

    def shell(self) -> Layer:
        """A shell for this machine's processor. An emulated one could not start other programs."""
        arch = os.uname().machine
        return self._layer(f"shell-{arch}", lambda folder: self._builder.shell(folder, arch))

    @cached_property
    def _builder(self) -> "LayerBuilder":
        require_extra("rattler")
        # These import rattler, which comes with the optional `test` extra.
        from wheelfix._roots.conda import Channel
        from wheelfix._roots.layers import LayerBuilder

        channel = Channel(os.fspath(self.folder / "conda"), self._options.conda_mirror, self._check)
        return LayerBuilder(channel, Patcher(self._runtime, self._options.patchelf), self._progress)

    def _layer(self, name: str, build: Callable[[Path], LayerContents]) -> Layer:
        entry = self.folder / f"roots-{_FORMAT}" / name
        if isinstance(layer := _read(entry), Layer):
            return layer
        with doing("build a sysroot in", os.fspath(entry), _CACHE_REMEDY), self._lock(entry.with_name(f"{name}.lock")):
            if isinstance(layer := _read(entry), Layer):
                return layer
            damage = f"the cached sysroot {entry} was damaged: {layer}" if is_dir(entry) else None
            try:
                contents = _build(entry, build)
            except MachineError as failure:
                if damage is None:
                    raise
                first, *rest = failure.findings
                raise MachineError(replace(first, details=(damage, *first.details)), *rest) from failure
        self.findings += [note(Code.DAMAGED_CACHE, f"{damage}; it was fetched again")] if damage else []
        return Layer(entry / "files", contents)

    @contextmanager
    def _lock(self, path: Path) -> Iterator[None]:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "w") as file:
            while True:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    # A blocking wait could not be stopped by Ctrl-C, which reaches only the main thread.
                    self._check()
                    time.sleep(_POLL_SECONDS)
            yield


def _build(entry: Path, build: Callable[[Path], LayerContents]) -> LayerContents:
    draft = entry.with_name(f"{entry.name}.draft")
    # A killed run leaves a draft.
    shutil.rmtree(draft, ignore_errors=True)
    try:
        (draft / "files").mkdir(parents=True)
        contents = build(draft / "files")
        shutil.rmtree(draft / DOWNLOADS, ignore_errors=True)
        (draft / "contents.json").write_text(json.dumps(contents._asdict(), indent=2))
        (draft / "files.json").write_text(json.dumps(_inventory(draft / "files", {})))
        shutil.rmtree(entry, ignore_errors=True)
        draft.rename(entry)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return contents


def _read(entry: Path) -> Layer | str:
    """Return a cached layer, or else why it has to be built."""
    with if_present("read", entry), suppress(ValueError, TypeError, LookupError, AttributeError):
        contents = LayerContents(**json.loads((entry / "contents.json").read_text()))
        recorded = json.loads((entry / "files.json").read_text())
        found = _inventory(entry / "files", recorded)
        for name in sorted(recorded.keys() | found.keys()):
            if name not in found or name not in recorded:
                return f"{name} is missing" if name in recorded else f"{name} does not belong there"
            if found[name][0] != recorded[name][0]:
                return f"{name} has changed"
        return Layer(entry / "files", contents)
    return "its record cannot be read"


def _inventory(folder: Path, recorded: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
    """Map each file to a summary of its content, and its ctime. A file with the recorded ctime is not read again."""
    inventory: dict[str, list[Any]] = {}
    start = len(os.fspath(folder)) + 1
    for path in files_under(folder):
        status, name = os.lstat(path), path[start:]
        if name in recorded and recorded[name][1] == status.st_ctime_ns:
            summary = recorded[name][0]
        elif stat.S_ISREG(status.st_mode):
            summary = f"{zlib.crc32(Path(path).read_bytes()):08x} {status.st_size} {status.st_mode & stat.S_IRWXU:o}"
        else:
            summary = os.readlink(path) if stat.S_ISLNK(status.st_mode) else "a special file"
        inventory[name] = [summary, status.st_ctime_ns]
    return inventory
