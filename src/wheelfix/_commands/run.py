"""What one call of wheelfix shares among its wheels: the options, and a typed service for each kind of work."""

import copy
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar, cast

from wheelfix._elf.patch import Patcher
from wheelfix._elf.strippable import StripLevel
from wheelfix._loader.host import Host
from wheelfix._model.errors import usage
from wheelfix._model.findings import Triage
from wheelfix._model.options import Options, flag
from wheelfix._provenance.environment import Distributions, module_search_path
from wheelfix._provenance.owners import PackageIndex
from wheelfix._resources.scan import PathScanner
from wheelfix._runtime.runtime import Progress, Runtime, no_progress
from wheelfix._runtime.workers import Memo
from wheelfix._stages.inspect.digests import DigestStore
from wheelfix._stages.rewrite.compiler import Compiler
from wheelfix._stages.rewrite.pending import Rewriter
from wheelfix._stages.write.stage import Writer

Value = TypeVar("Value")


class Run:
    """The options and services of one call.

    Each service has its own cache, so a run reads, patches and compresses a library once. None outlives the run.
    """

    def __init__(
        self,
        options: Options,
        environ: Mapping[str, str],
        origins: Mapping[str, str] | None = None,
        progress: Progress = no_progress,
    ) -> None:
        self.options = options
        #: The settings file or variable behind each option that was not given as a flag.
        self.origins = origins or {}
        self.runtime = Runtime(environ, options.jobs, progress)
        self.triage = Triage(options.fail_on, options.ignore)
        #: The build machine's own file system, even under --sysroot.
        self.machine = Host()
        self.distributions = Distributions(lambda: module_search_path(options.python, self.runtime.environ))
        self.digests = DigestStore(self.runtime.workers)
        self.compiler = Compiler(self.runtime)
        patcher = Patcher(self.runtime, options.patchelf, keep_debug=options.debug_dir is not None)
        self.rewriter = Rewriter(patcher, StripLevel.chosen(options.strip, options.strip_debug))
        self.writer = Writer(self.runtime, patcher, self.digests, options.zip_compression_level)
        #: False where a repair is only predicted, which needs no compiler.
        self.compiles = True
        self._cache: Memo[object, object] = Memo()

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *exception: object) -> None:
        self.runtime.close()

    @cached_property
    def host(self) -> Host:
        """The file system to vendor from: --sysroot, or else the build machine's. A bad --sysroot is a usage error."""
        return self.machine if self.options.sysroot is None else Host(self.options.sysroot)

    @cached_property
    def packages(self) -> PackageIndex:
        return PackageIndex(self.host, self.distributions, self.runtime.environ)

    @cached_property
    def scanner(self) -> PathScanner:
        return PathScanner(self.host, self.packages)

    @property
    def epoch(self) -> int | None:
        """The value of SOURCE_DATE_EPOCH."""
        text = self.runtime.environ.get("SOURCE_DATE_EPOCH")
        try:
            return int(text) if text else None
        except ValueError:
            message = f"SOURCE_DATE_EPOCH is {text!r}, not a whole number of seconds"
            raise usage(message, "correct or unset it") from None

    @property
    def max_size(self) -> int | None:
        """--max-size in bytes. Options has already parsed a unit such as MB."""
        return None if self.options.max_size is None else int(self.options.max_size)

    def with_options(self, **changes: Any) -> "Run":
        """Return a run with other options, and the same services."""
        # A service that is created on first use must exist by now, or the copy would get its own.
        _ = self.scanner
        other = copy.copy(self)
        other.options = replace(self.options, **changes)
        return other

    def predicting(self) -> "Run":
        """Return a run that puts an empty library in the place of the redirector."""
        other = self.with_options()
        other.compiles = False
        return other

    def cached(self, key: tuple[type[Value], Hashable], compute: Callable[[], Value]) -> Value:
        """Compute a value once for all wheels, where only one command needs it. The key starts with its type."""
        return cast(Value, self._cache.get(key, compute))

    def origin(self, option: str) -> str:
        """Say where an option was set: by its flag, in a settings file or in a variable."""
        return self.origins.get(option, flag(option))
