"""Compile the redirector: a small library that wraps the path-taking functions which one wheel calls."""

import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from wheelfix._elf.arch import ARCHES
from wheelfix._elf.edit import Edit
from wheelfix._elf.facts import Elf, read_elf
from wheelfix._elf.image import ElfError
from wheelfix._elf.layout import APPENDABLE
from wheelfix._elf.stub import stub_library
from wheelfix._elf.symbols import Import
from wheelfix._loader.graph import Binary, Edge, Graph, Rewrite
from wheelfix._platforms.libc import libc_of
from wheelfix._provenance.history import REDIRECTOR
from wheelfix._resources.redirect.signatures import Signature
from wheelfix._runtime.scratch import Scratch
from wheelfix._stages.rewrite.compiler import PORTABLE_FLAGS, CompileError, Compiler, generated_library
from wheelfix._stages.rewrite.pending import PendingFile, Rewriter

_SOURCES = os.path.join(os.path.dirname(__file__), "c")
_FLAGS = [
    *PORTABLE_FLAGS,
    # This compiles in two thirds of the time of -O2, and a wrapper's time goes on system calls.
    "-O1",
    "-pipe",
    "-fvisibility=hidden",
    # dlopen searches its caller's RPATH, so its wrapper must end in a tail call.
    "-foptimize-sibling-calls",
    # The first could import a function that an old C library lacks, and the second loses symbol versions.
    *("-fno-stack-protector", "-fno-lto"),
    f"-I{_SOURCES}",
]
#: The files of c/ that each builds on, besides table.c and files.c.
_BUILDS_ON = {"glob": "listings", "ftw": "listings", "fts": "listings"}
#: What the table's place in the library holds until the table is written.
TABLE_MARKER = "wheelfix: no table yet"


class Wrapper(NamedTuple):
    """One function of the redirector."""

    name: str
    signature: Signature
    #: The libraries outside the wheel that may define the real function.
    libraries: tuple[Edge, ...] = ()


def build_redirector(
    key: str, wrappers: Mapping[Import, Wrapper], table_size: int, graph: Graph, compiler: Compiler, rewriter: Rewriter
) -> PendingFile:
    """Compile a wrapper for each import, which calls the same symbol and version as the import did."""
    placeholders = {symbol: f"wheelfix_real_{number}" for number, symbol in enumerate(wrappers)}
    # patchelf can rename an import but not give it a version, so where it is the editor the linker binds libc's
    # symbols. The other libraries have one function of each name, which an import without a version finds.
    is_ours = graph.arch in APPENDABLE
    linked = [symbol for symbol in wrappers if not is_ours and symbol.library == "libc.so.6"]
    source = redirector_source({placeholders[s]: wrapper for s, wrapper in wrappers.items()}, table_size, TABLE_MARKER)
    source += "".join(f'__asm__(".symver {placeholders[s]}, {s.name}@{s.version}");\n' for s in linked)
    arguments = [*_FLAGS, "-x", "c", compiler.runtime.scratch.write(source.encode())]
    path, elf = compiler.compile(graph.arch, REDIRECTOR, arguments, graph.libc)
    if libc_of(elf) is not graph.libc:
        raise CompileError(f"the C compiler does not link against {graph.libc}")

    file, compiled = generated_library(key, path, elf), {symbol.name: symbol for symbol in elf.symbols.imports}
    rebind = []
    for symbol, wrapper in wrappers.items():
        names = [file.link(edge) for edge in wrapper.libraries]
        if symbol in linked and symbol.name not in compiled and wrapper.signature.macro != "WRAP_EXEC_LIST":
            raise CompileError(f"the C compiler's linker drops the reference to {symbol.name}@{symbol.version}")
        if placeholder := compiled.get(placeholders[symbol]):
            library, version = (names[0], symbol.version) if is_ours and symbol.library else (None, None)
            rebind.append((placeholder, Import(symbol.name, library, version, placeholder.weak)))
    file.add(Rewrite.REDIRECT, Edit(rebind=tuple(rebind)))
    if is_ours:
        file.add(Rewrite.REDIRECT, _for_any_loader(elf))
    try:
        return rewriter.rewrite_generated(file)
    except ElfError as cause:
        raise CompileError(f"the C compiler's output {cause}") from None


def stand_in_redirector(key: str, arch: str, scratch: Scratch) -> Binary:
    """Return an empty library in the redirector's place, for a prediction that is made without a compiler."""
    path = scratch.write(stub_library(ARCHES[arch], soname=REDIRECTOR))
    elf = read_elf(path)
    assert elf is not None
    return generated_library(key, path, elf).binary


def redirector_source(wrappers: Mapping[str, Wrapper], table_size: int, table: str) -> str:
    """Return the C source of these wrappers, each of which calls the symbol that is its key."""
    lines = [f"#define TABLE_SIZE {table_size}", f'#define TABLE_TEXT "{table}"', '#include "redirect.h"']
    lines += (f'#include "{part}.c"' for part in _parts(wrapper.signature for wrapper in wrappers.values()))
    for real, (name, signature, _) in wrappers.items():
        lines.append(f'{signature.macro}({name}, "{real}", {signature.call}, {signature.position}, {signature.detail})')
    return "\n".join(lines) + "\n"


def _parts(signatures: Iterable[Signature]) -> list[str]:
    needed = sorted({signature.part for signature in signatures})
    return list(dict.fromkeys(["table", "files", *(_BUILDS_ON[p] for p in needed if p in _BUILDS_ON), *needed]))


def _for_any_loader(elf: Elf) -> Edit:
    """Undo what a toolchain does by default and only a recent glibc understands, such as DT_RELR."""
    markers = [(need.library, need.version) for need in elf.version_needs if need.version.startswith("GLIBC_ABI_DT_")]
    return Edit(versions=tuple((marker, None) for marker in markers), plain_relocations=True)
