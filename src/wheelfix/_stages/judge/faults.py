"""Find the faults of a shipped file that do not depend on the tag, such as an executable stack."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from wheelfix._elf.arch import ARCHES
from wheelfix._loader.graph import Binary, Graph, LibrarySource
from wheelfix._loader.needs import original_name
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error, warning
from wheelfix._model.options import Options
from wheelfix._model.text import abbreviate
from wheelfix._platforms.libc import GLIBC, android_refusal, is_for_android
from wheelfix._platforms.libraries import GLIB_EXTRAS, SETS, is_hashed, unhashed
from wheelfix._stages.inspect.checksums import checks_its_own_file
from wheelfix._stages.judge.loading import EntryPoints, LoadMode, loading_faults
from wheelfix._wheel.names import WheelName

#: std::locale::classic(). The locale's facets are what two runtimes in one process disagree about.
_LIBSTDCXX_SYMBOL = "_ZNSt6locale7classicEv"


class Waivers(NamedTuple):
    """The checks that a verdict waives, by the names of their options."""

    allow_execstack: bool = False
    disable_isa_ext_check: bool = False


def file_faults(graph: Graph, name: WheelName, isa_level: int, options: Options) -> Iterator[Finding]:
    """Yield errors for what makes every portable tag false, and warnings for what fails only on some systems."""
    chains, page, unaligned = graph.chains(), ARCHES[graph.arch].largest_page, []
    for binary in graph.shipped():
        elf, label = binary.elf, binary.label
        found = list(_python_faults(binary, name))
        if elf.executable_stack and graph.libc is GLIBC:
            found.append(_executable_stack(binary, options))
        if is_for_android(elf):
            found.append(android_refusal([label]))
        if elf.isa_level > isa_level:
            message = f"{label} is marked as needing x86-64-v{elf.isa_level}, and will not load on older CPUs"
            if options.disable_isa_ext_check:
                found.append(warning(Code.ISA_LEVEL_WAIVED, message, file=label))
            else:
                remedy = "rebuild it with -march=x86-64, or accept that with --disable-isa-ext-check"
                found.append(error(Code.ISA_LEVEL, message, file=label, remedy=remedy))
        yield from (replace(finding, chain=chains(binary.key)) for finding in found)
        if elf.alignment < page and not elf.demands.shifted_segments:
            unaligned.append(label)
    entry_points = EntryPoints(graph)
    yield from loading_faults(entry_points)
    yield from _process_wide_effects(entry_points)
    yield from _split_library_sets(graph)
    yield from _failing_self_checks(graph)
    if unaligned:
        message = f"a kernel with {page >> 10} KB pages cannot load {abbreviate(unaligned)}"
        remedy = f"link with -Wl,-z,max-page-size={page}"
        yield warning(Code.PAGE_ALIGNMENT, message, file=unaligned[0], remedy=remedy)


def waivers_used(graph: Graph, options: Options) -> Waivers:
    """Keep only the waivers that some shipped file relies on. A repair records those."""
    elves = [binary.elf for binary in graph.shipped()]
    has_execstack = graph.libc is GLIBC and any(elf.executable_stack and not elf.is_program for elf in elves)
    return Waivers(
        allow_execstack=options.allow_execstack and has_execstack,
        disable_isa_ext_check=options.disable_isa_ext_check and any(elf.isa_level > 1 for elf in elves),
    )


def _executable_stack(binary: Binary, options: Options) -> Finding:
    label = binary.label
    if binary.elf.is_program:
        message = f"the program {label} asks for an executable stack, which hardened systems deny"
        return warning(Code.EXECUTABLE_STACK_PROGRAM, message, file=label, remedy="link with -Wl,-z,noexecstack")
    message = f"{label} asks for an executable stack, so glibc 2.41 and later will not dlopen it"
    if options.allow_execstack:
        return warning(Code.EXECUTABLE_STACK_WAIVED, message, file=label)
    remedy = (
        "link with -Wl,-z,noexecstack; or pass --clear-execstack if no code runs on its stack, "
        "or --allow-execstack to ship it as it is"
    )
    return error(Code.EXECUTABLE_STACK, message, file=label, remedy=remedy)


def _python_faults(binary: Binary, name: WheelName) -> Iterator[Finding]:
    label = binary.label
    symbols = [s.name for s in binary.elf.symbols.imports if s.name.startswith(("PyUnicodeUCS", "PyFPE_"))]
    if fpe := tuple(symbol for symbol in symbols if symbol.startswith("PyFPE_")):
        message = f"{label} needs a Python built --with-fpectl, which most are not"
        yield error(Code.PYTHON_FPE, message, file=label, symbols=fpe, remedy="rebuild it with another Python")
    for width, is_wide in (("UCS2", False), ("UCS4", True)):
        used = tuple(symbol for symbol in symbols if symbol.startswith(f"PyUnicode{width}_"))
        if used and not all(abi.startswith("cp") and abi.endswith("u") == is_wide for abi in name.abis):
            message = f"{label} needs a {width} Python, which the ABI tag {'.'.join(name.abis)} does not ensure"
            remedy = "build the wheel with the Python that its tag names"
            yield error(Code.UNICODE_WIDTH, message, file=label, symbols=used, remedy=remedy)


def _split_library_sets(graph: Graph) -> Iterator[Finding]:
    """Warn where a set of libraries that share state, such as GLib's, is part vendored and part the system's."""
    shipped = graph.shipped()
    edges = (edge for binary in shipped for edge in graph.edges[binary.key])
    system = {edge.library for edge in edges if edge.kind in (LibrarySource.SYSTEM, LibrarySource.EXCLUDED)}
    for library_set in SETS:
        if not (external := [name for name in library_set.members if name in system]):
            continue
        # An unhashed copy in the wheel is harmless: if it is loaded first, the system's libraries use it too.
        private = (binary for binary in shipped if binary.path or is_hashed(binary.elf.soname or ""))
        members = set(library_set.members).difference(GLIB_EXTRAS)
        if copies := [binary for binary in private if original_name(binary) in members]:
            yield warning(
                Code.SPLIT_LIBRARY_SET,
                f"the wheel has its own {abbreviate([copy.label for copy in copies])}, "
                f"but takes {abbreviate(external)} from the system; "
                f"two copies of {library_set.name} in one process can crash it",
                file=copies[0].label,
                library=external[0],
                remedy=f"repair the wheel as it was built, with or without --vendor {library_set.members[0]}",
            )


def _failing_self_checks(graph: Graph) -> Iterator[Finding]:
    """Warn of a libcrypto in the wheel that verifies its own file in FIPS mode, and that a tool has edited."""
    for binary in (graph.binaries[key] for key in graph.own):
        # Distributions build it with neither a hashed SONAME nor a search path.
        if checks_its_own_file(binary.elf) and (is_hashed(binary.elf.soname or "") or binary.elf.search_path):
            yield warning(
                Code.FIPS_CHECKSUM,
                f"{binary.label} checks its own bytes in FIPS mode and has been edited, so it aborts on such a host",
                file=binary.label,
                chain=graph.chains()(binary.key),
                remedy="build against an OpenSSL without that check, such as OpenSSL 3 or one built from source",
            )


def _process_wide_effects(entry_points: EntryPoints) -> Iterator[Finding]:
    """Warn of libraries that harm the rest of Python's process, once for each cause.

    A library that only a program loads can harm no other package.
    """
    graph = entry_points.graph
    libraries = [binary for binary in graph.shipped() if not binary.elf.is_program]
    flushing = [binary for binary in libraries if binary.elf.flushes_subnormals]
    exporting = [binary for binary in libraries if _exports_static_libstdcxx(binary)]
    in_python = entry_points.loaded(LoadMode.IMPORTED, LoadMode.UNKNOWN) if flushing or exporting else set()
    for code, found, effect, remedy in (
        (
            Code.FAST_MATH,
            flushing,
            "the start-up code of -ffast-math in {} turns subnormal numbers into zero for the whole process",
            "leave -ffast-math, -Ofast and -funsafe-math-optimizations out of the link command, or use GCC 13 or later",
        ),
        (
            Code.STATIC_LIBSTDCXX,
            exporting,
            "a static libstdc++ is exported by {}, and can crash beside another C++ module",
            "link with -Wl,--exclude-libs,ALL",
        ),
    ):
        if found := [binary for binary in found if binary.key in in_python]:
            message = effect.format(abbreviate([binary.label for binary in found]))
            yield warning(code, message, file=found[0].label, chain=graph.chains()(found[0].key), remedy=remedy)


def _exports_static_libstdcxx(binary: Binary) -> bool:
    names = (binary.elf.soname or "", *(needed.name for needed in binary.elf.needed))
    is_dynamic = any(unhashed(name).startswith("libstdc++.so") for name in names)
    return not is_dynamic and binary.elf.symbols.defines(_LIBSTDCXX_SYMBOL)
