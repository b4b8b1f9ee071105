"""conda-forge or a mirror of it, through py-rattler. Every download of a sysroot's packages goes through here."""

import asyncio
import os
import re
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, TypeVar

import rattler
from rattler import exceptions
from rattler.install.installer import InstallerReporter

from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError, usage
from wheelfix._model.findings import error
from wheelfix._roots.catalog import OWN_SYSROOT_REMEDY
from wheelfix._runtime.paths import file_status, files_under

Value = TypeVar("Value")
CondaPackage = rattler.RepoDataRecord

#: conda's name for each architecture that conda-forge has an old glibc for.
SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64", "ppc64le": "linux-ppc64le"}
_POLL_SECONDS = 0.2
#: How long a mirror may send nothing. rattler's own timeout is for a whole download, so a slow link would reach it.
_STALL_SECONDS = 60
_FAILURES = (
    OSError,
    exceptions.CacheDirError,
    exceptions.ExtractError,
    exceptions.FetchRepoDataError,
    exceptions.GatewayError,
    exceptions.InstallerError,
    exceptions.IoError,
    exceptions.LinkError,
    exceptions.TransactionError,
)


class Channel:
    """Solves for packages and installs them. `check` is polled during a download, and cancels it by raising."""

    def __init__(self, cache: str, mirror: str | None = None, check: Callable[[], None] = lambda: None) -> None:
        self._cache, self._check = Path(cache), check
        self.name = _redacted(mirror) if mirror else "conda-forge"
        try:
            self._channel = rattler.Channel(_url(mirror) if mirror else "conda-forge")
        except exceptions.InvalidChannelError as cause:
            raise usage(f"--conda-mirror {self.name} is not a URL: {cause}") from None
        self._client = rattler.Client.default_client()
        self._gateway = rattler.Gateway(self._cache / "repodata", client=self._client)

    def solve(
        self, specs: Sequence[str], arch: str, glibc: str, *, oldest: bool = False, constraints: Sequence[str] = ()
    ) -> list[CondaPackage] | None:
        """Return these packages and their dependencies, in builds that run on this glibc, or None if there are none."""
        system = [
            rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
            for name, version in {"__glibc": glibc, "__linux": "4.18", "__unix": "0"}.items()
        ]
        solving = rattler.solve(
            [self._channel],
            specs,
            gateway=self._gateway,
            platforms=[rattler.Subdir(SUBDIRS[arch]), "noarch"],
            virtual_packages=system,
            strategy="lowest-direct" if oldest else "highest",
            constraints=constraints,
        )
        try:
            return self._run(solving, self._index_bytes)
        except exceptions.SolverError:
            return None

    def install(
        self,
        packages: Sequence[CondaPackage],
        folder: str,
        arch: str,
        *,
        seen_at: str | None = None,
        downloads: Path | None = None,
        advance: Callable[[int], None] = lambda size: None,
    ) -> None:
        """Unpack packages into `folder`, checking each against the channel's SHA-256, and run none of their scripts.

        `seen_at` is the prefix to write into files that hard-code theirs. The files may be hard links into the
        package cache, which `downloads` replaces, so copy one before changing it.
        """
        if unverifiable := [package.file_name for package in packages if not package.sha256]:
            raise self._failure(f"it gives no SHA-256 for {unverifiable[0]}")
        reporter = _Reporter(packages, advance)  # type: ignore[abstract]
        installing = rattler.install(
            list(packages),
            folder,
            cache_dir=downloads or self._cache / "packages",
            platform=rattler.Subdir(SUBDIRS[arch]),
            execute_link_scripts=False,
            client=self._client,
            reporter=reporter,
            alternative_target_prefix=seen_at,
        )
        self._run(installing, reporter.received)

    def _index_bytes(self) -> int:
        """Measure the cached indexes. Their download reports no progress, but its file grows."""
        return sum(status.st_size for path in files_under(self._cache / "repodata") if (status := file_status(path)))

    def _run(self, work: Coroutine[Any, Any, Value], received: Callable[[], int]) -> Value:
        watchdog = _Watchdog(received)
        # The caller's thread may be running an event loop already, as a notebook's is.
        loop = _Loop()
        task = loop.create_task(work)
        try:
            with ThreadPoolExecutor(1) as thread:
                future = thread.submit(loop.run_until_complete, task)
                try:
                    while not wait([future], _POLL_SECONDS).done:
                        self._check()
                        if watchdog.has_stalled():
                            raise self._failure(f"it has sent nothing for {_STALL_SECONDS} s")
                finally:
                    loop.call_soon_threadsafe(task.cancel)
            return future.result()
        except _FAILURES as cause:
            raise self._failure(str(cause)) from None
        finally:
            loop.close()

    def _failure(self, reason: str) -> MachineError:
        details = tuple(filter(None, map(str.strip, _redacted(reason).splitlines())))
        message = f"cannot fetch a sysroot's packages from {self.name} into {self._cache}"
        remedy = f"check the network, name a mirror with --conda-mirror, or {OWN_SYSROOT_REMEDY}"
        return MachineError(error(Code.DOWNLOAD_FAILED, message, details=details, remedy=remedy))


class _Watchdog:
    """Notices that no byte arrives while the process is idle. Solving and unpacking receive nothing, but are busy."""

    def __init__(self, received: Callable[[], int]) -> None:
        self._received, self._bytes = received, received()
        self._active_at = self._sampled_at = time.monotonic()
        self._cpu_time = time.process_time()

    def has_stalled(self) -> bool:
        now = time.monotonic()
        if (elapsed := now - self._sampled_at) < _STALL_SECONDS / 12:
            return False
        is_busy, received = time.process_time() - self._cpu_time > elapsed / 20, self._received()
        if is_busy or received != self._bytes:
            self._active_at = now
        self._bytes, self._sampled_at, self._cpu_time = received, now, time.process_time()
        return now - self._active_at >= _STALL_SECONDS


class _Loop(asyncio.SelectorEventLoop):
    """An event loop that does not close while one of rattler's threads is still handing it a result.

    Python does not wait for those threads when it exits, and one that is then inside Python code crashes the process:
    https://github.com/PyO3/pyo3-async-runtimes/issues/40
    """

    def __init__(self) -> None:
        self._handing_over = threading.RLock()
        super().__init__()

    def call_soon_threadsafe(self, *arguments: Any, **keywords: Any) -> asyncio.Handle:  # type: ignore[override]
        with self._handing_over:
            return super().call_soon_threadsafe(*arguments, **keywords)

    def close(self) -> None:
        with self._handing_over:
            super().close()


class _Reporter(InstallerReporter):
    """Counts each package's bytes as they arrive, or all at once where the cache has it."""

    def __init__(self, packages: Sequence[CondaPackage], advance: Callable[[int], None]) -> None:
        self._names = [package.name.normalized for package in packages]
        self._sizes = [package.size or 0 for package in packages]
        self._done, self._advance = [0] * len(packages), advance

    def received(self) -> int:
        return sum(self._done)

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return self._names.index(package_name)

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._advance(progress - self._done[download_idx])
        self._done[download_idx] = progress

    def on_populate_cache_complete(self, cache_entry: int) -> None:
        self.on_download_progress(cache_entry, self._sizes[cache_entry], None)


def _url(mirror: str) -> str:
    if "://" in mirror:
        return mirror
    if not os.path.isdir(mirror):
        raise usage(f"--conda-mirror {mirror} is neither a URL nor a folder", "give the place that holds noarch/")
    return Path(mirror).absolute().as_uri()


def _redacted(text: str) -> str:
    """Mask the passwords and conda tokens in the URLs of a text."""
    return re.sub(r"(://[^/\s]+)/t/[^/\s]+", r"\1/t/****", re.sub(r"://[^/\s]+@", "://****@", text))
