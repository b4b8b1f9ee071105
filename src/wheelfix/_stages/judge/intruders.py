"""Warn of libraries that load, and then harm other packages in the same process."""

from collections.abc import Iterator

from wheelfix._loader.graph import Binary
from wheelfix._model.findings import Finding, warning
from wheelfix._model.text import abbreviate
from wheelfix._platforms.libraries import unhashed
from wheelfix._stages.judge.loading import Processes, Start

#: std::locale::classic(). The locale's facets are what two runtimes in one process disagree about.
_LIBSTDCXX_MARK = "_ZNSt6locale7classicEv"


def intrusions(processes: Processes) -> Iterator[Finding]:
    """Yield at most one warning of each kind. What only a program loads harms no other package."""
    graph = processes.graph
    libraries = [binary for binary in graph.shipped() if not binary.elf.is_program]
    flushing = [binary for binary in libraries if binary.elf.flushes_subnormals]
    exporting = [binary for binary in libraries if _exports_static_libstdcxx(binary)]
    in_python = processes.loaded(Start.IMPORTED, Start.UNKNOWN) if flushing or exporting else set()
    for code, found, effect, remedy in (
        (
            "fast-math",
            flushing,
            "the start-up code of -ffast-math in {} turns subnormal numbers into zero for the whole process",
            "leave -ffast-math, -Ofast and -funsafe-math-optimizations out of the link command, or use GCC 13 or later",
        ),
        (
            "static-libstdcxx",
            exporting,
            "a static libstdc++ is exported by {}, and can crash beside another C++ module",
            "link with -Wl,--exclude-libs,ALL",
        ),
    ):
        if found := [binary for binary in found if binary.key in in_python]:
            message = effect.format(abbreviate([binary.label for binary in found]))
            yield warning(code, message, file=found[0].label, chain=graph.chains()(found[0].key), remedy=remedy)


def _exports_static_libstdcxx(binary: Binary) -> bool:
    names = (binary.elf.soname or "", *(link.name for link in binary.elf.links))
    is_dynamic = any(unhashed(name).startswith("libstdc++.so") for name in names)
    return not is_dynamic and binary.elf.symbols.defines(_LIBSTDCXX_MARK)
