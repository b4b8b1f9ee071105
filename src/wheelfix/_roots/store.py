"""The cache of sysroot layers. A layer is renamed into place when complete, so concurrent runs can share it."""

import fcntl
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from wheelfix._elf.patch import Patcher
from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError, doing
from wheelfix._model.findings import error
from wheelfix._model.options import Options
from wheelfix._roots.catalog import Layer, LayerContents
from wheelfix._runtime.paths import if_present, is_dir
from wheelfix._runtime.runtime import Runtime

if TYPE_CHECKING:
    from wheelfix._roots.layers import LayerBuilder

#: Raise this when a layer's contents change, so that one wheelfix release never uses another's layers.
_FORMAT = 1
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
    """Returns each layer from the cache, building it first if it is missing. Only building uses the network."""

    def __init__(self, runtime: Runtime, options: Options, wheel: str) -> None:
        """`wheel` is the path that progress is reported under."""
        self.folder = cache_folder(runtime.environ)
        self._runtime, self._options, self._check = runtime, options, runtime.workers.check
        self._progress = partial(runtime.progress, wheel, "fetching")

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
        if layer := _read(entry):
            return layer
        with doing("build a root in", os.fspath(entry), _CACHE_REMEDY), self._lock(entry.with_name(f"{name}.lock")):
            if layer := _read(entry):
                return layer
            draft = entry.with_name(f"{name}.draft")
            # A killed run leaves a draft, and a half-deleted cache leaves a layer without its record.
            for leftover in (draft, entry):
                shutil.rmtree(leftover, ignore_errors=True)
            try:
                (draft / "files").mkdir(parents=True)
                contents = build(draft / "files")
                (draft / "contents.json").write_text(json.dumps(contents._asdict(), indent=2))
                draft.rename(entry)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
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


def _read(entry: Path) -> Layer | None:
    """Return a cached layer, or None if it is absent or its record is damaged, and so has to be built."""
    with if_present("read", entry / "contents.json"), suppress(ValueError, TypeError):
        if is_dir(entry / "files"):
            return Layer(entry / "files", LayerContents(**json.loads((entry / "contents.json").read_text())))
    return None
