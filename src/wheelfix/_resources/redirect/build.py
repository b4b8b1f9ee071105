"""The redirector: the wrappers that one wheel needs, compiled into a small library."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from wheelfix._elf.edit import Edit
from wheelfix._elf.image import ElfError
from wheelfix._elf.retable import rewrite_tables
from wheelfix._elf.symbols import Import
from wheelfix._loader.graph import Binary, Edge, Kind, Rewrite
from wheelfix._platforms.libc import Libc, libc_of
from wheelfix._provenance.history import REDIRECTOR
from wheelfix._resources.redirect.functions import Signature, wrapper_source
from wheelfix._stages.rewrite.compiler import CompileError, Compiler
from wheelfix._stages.rewrite.pending import PendingFile

_SOURCES = os.path.join(os.path.dirname(__file__), "c")
_FLAGS = [
    *("-shared", "-fPIC", "-std=gnu11", "-fvisibility=hidden"),
    # dlopen's wrapper depends on this.
    *("-O2", "-foptimize-sibling-calls"),
    # Each of these could bring in a function that an old C library lacks.
    *("-fno-builtin", "-fno-stack-protector", "-U_FORTIFY_SOURCE"),
    # Cancellation and C++ exceptions unwind through the wrappers.
    "-fasynchronous-unwind-tables",
    *("-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"),
    # No path reaches the output, and no start file brings the build machine's ISA level.
    *("-g0", "-s", "-nostartfiles", "-static-libgcc"),
    # The table is never freed, so it must not be read again and again.
    "-Wl,-z,nodelete,-z,noexecstack,-z,relro,-z,now",
]


class Wrapper(NamedTuple):
    name: str
    signature: Signature
    #: The system libraries that may define the real function.
    libraries: tuple[str, ...]


def build_redirector(
    key: str, wrappers: Mapping[Import, Wrapper], arch: str, libc: Libc, compiler: Compiler
) -> PendingFile:
    """Compile a wrapper for each import, and bind it to that very symbol and version."""
    placeholders = {symbol: f"wheelfix_real_{number}" for number, symbol in enumerate(wrappers)}
    lines = (wrapper_source(wrapper.name, placeholders[s], wrapper.signature) for s, wrapper in wrappers.items())
    source = compiler.runtime.scratch.write(f'#include "redirect.h"\n{"".join(lines)}'.encode())
    files = [os.path.join(_SOURCES, name) for name in ("table.c", "wrappers.c")]
    path, elf = compiler.compile(arch, REDIRECTOR, [*_FLAGS, f"-I{_SOURCES}", *files, "-x", "c", source])
    if libc_of(elf) is not libc:
        raise CompileError(f"the C compiler does not link against {libc}")

    binary = Binary(key, REDIRECTOR, elf, path=path, generated=True)
    file = PendingFile(binary, [Edge(link.name, Kind.SYSTEM) for link in elf.links])
    compiled = {symbol.name: symbol for symbol in elf.symbols.imports}
    rebind = []
    for symbol, wrapper in wrappers.items():
        names = [file.link(Edge(library, Kind.SYSTEM)) for library in wrapper.libraries]
        placeholder = compiled[placeholders[symbol]]
        rebind.append((placeholder, Import(symbol.name, symbol.library and names[0], symbol.version, placeholder.weak)))
    file.add(Rewrite.REDIRECT, Edit(rebind=tuple(rebind)))
    try:
        return PendingFile(binary._replace(elf=rewrite_tables(path, elf, file.edit)), file.edges)
    except ElfError as cause:
        raise CompileError(f"the C compiler's output {cause}") from None
