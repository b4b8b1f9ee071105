"""Find the faults of a shipped file that do not depend on the tag, such as an executable stack."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from wheelfix._elf.arch import ARCHES
from wheelfix._loader.graph import Binary, Graph
from wheelfix._model.findings import Finding, error, warning
from wheelfix._model.options import Options
from wheelfix._model.text import abbreviate
from wheelfix._platforms.android import android_refusal, is_for_android
from wheelfix._platforms.libc import GLIBC
from wheelfix._stages.judge.intruders import intrusions
from wheelfix._stages.judge.loading import Processes, loading_faults
from wheelfix._stages.judge.sets import split_sets
from wheelfix._wheel.names import WheelName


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
                found.append(warning("isa-level-waived", message, file=label))
            else:
                remedy = "rebuild it with -march=x86-64, or accept that with --disable-isa-ext-check"
                found.append(error("isa-level", message, file=label, remedy=remedy))
        yield from (replace(finding, chain=chains(binary.key)) for finding in found)
        if elf.alignment < page and not elf.demands.shifted_segments:
            unaligned.append(label)
    processes = Processes(graph)
    yield from loading_faults(processes)
    yield from intrusions(processes)
    yield from split_sets(graph)
    if unaligned:
        message = f"a kernel with {page >> 10} KB pages cannot load {abbreviate(unaligned)}"
        remedy = f"link with -Wl,-z,max-page-size={page}"
        yield warning("page-alignment", message, file=unaligned[0], remedy=remedy)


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
        return warning("executable-stack-program", message, file=label, remedy="link with -Wl,-z,noexecstack")
    message = f"{label} asks for an executable stack, so glibc 2.41 and later will not dlopen it"
    if options.allow_execstack:
        return warning("executable-stack-waived", message, file=label)
    remedy = (
        "link with -Wl,-z,noexecstack; or pass --clear-execstack if no code runs on its stack, "
        "or --allow-execstack to ship it as it is"
    )
    return error("executable-stack", message, file=label, remedy=remedy)


def _python_faults(binary: Binary, name: WheelName) -> Iterator[Finding]:
    label = binary.label
    symbols = [s.name for s in binary.elf.symbols.imports if s.name.startswith(("PyUnicodeUCS", "PyFPE_"))]
    if fpe := tuple(symbol for symbol in symbols if symbol.startswith("PyFPE_")):
        message = f"{label} needs a Python built --with-fpectl, which most are not"
        yield error("python-fpe", message, file=label, symbols=fpe, remedy="rebuild it with another Python")
    for width, is_wide in (("UCS2", False), ("UCS4", True)):
        used = tuple(symbol for symbol in symbols if symbol.startswith(f"PyUnicode{width}_"))
        if used and not all(abi.startswith("cp") and abi.endswith("u") == is_wide for abi in name.abis):
            message = f"{label} needs a {width} Python, which the ABI tag {'.'.join(name.abis)} does not ensure"
            remedy = "build the wheel with the Python that its tag names"
            yield error("unicode-width", message, file=label, symbols=used, remedy=remedy)
