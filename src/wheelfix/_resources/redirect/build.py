"""Compile the redirector: a small library that wraps the path-taking functions which one wheel calls."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from wheelfix._elf.edit import Edit
from wheelfix._elf.symbols import Import
from wheelfix._loader.graph import Edge, LibrarySource, Rewrite
from wheelfix._platforms.libc import Libc, libc_of
from wheelfix._provenance.history import REDIRECTOR
from wheelfix._stages.rewrite.compiler import (
    PORTABLE_FLAGS,
    CompileError,
    Compiler,
    generated_library,
    with_edit_applied,
)
from wheelfix._stages.rewrite.pending import PendingFile

_SOURCES = os.path.join(os.path.dirname(__file__), "c")
_FLAGS = [
    *PORTABLE_FLAGS,
    "-fvisibility=hidden",
    # dlopen searches its caller's RPATH, so its wrapper must end in a tail call.
    "-foptimize-sibling-calls",
    # This could import a function that an old C library lacks.
    "-fno-stack-protector",
]


class Signature(NamedTuple):
    """How to wrap a function. c/redirect.h defines the values of `macro` and `writes`."""

    #: Which argument is the path, from 0.
    position: int = 0
    #: How to tell whether a call writes to the file.
    writes: str = "NEVER"
    macro: str = "WRAP"


class Wrapper(NamedTuple):
    """One function of the redirector."""

    name: str
    signature: Signature
    #: The system libraries that may define the real function.
    libraries: tuple[str, ...]


_BY_SIGNATURE = {
    Signature(0, "OPEN_FLAGS"): "open open64 __open_2 __open64_2",
    Signature(1, "OPEN_FLAGS"): "openat openat64 __openat_2 __openat64_2",
    Signature(0, "STDIO_MODE"): "fopen fopen64 freopen freopen64 gzopen gzopen64",
    Signature(0, "ALWAYS"): "creat creat64 truncate truncate64",
    Signature(0, "ACCESS_MODE"): "access eaccess euidaccess",
    Signature(1, "ACCESS_MODE"): "faccessat",
    Signature(0): """stat stat64 lstat lstat64 statfs statfs64 statvfs statvfs64 pathconf
        opendir scandir scandir64 ftw ftw64 nftw nftw64 chdir execv execve execvp
        realpath __realpath_chk canonicalize_file_name readlink __readlink_chk""",
    Signature(1): """fstatat fstatat64 statx __xstat __xstat64 __lxstat __lxstat64 scandirat scandirat64
        readlinkat __readlinkat_chk posix_spawn posix_spawnp bindtextdomain""",
    Signature(2): "__fxstatat __fxstatat64",
    Signature(0, macro="WRAP_GLOB"): "glob glob64",
    Signature(0, macro="WRAP_LOADER"): "dlopen",
    Signature(1, macro="WRAP_LOADER"): "dlmopen",
}
C_FUNCTIONS = {name: signature for signature, names in _BY_SIGNATURE.items() for name in names.split()}
#: A file stream's constructor or open(), given a C string or a std::string and a mode. libstdc++ makes the call.
_STREAM = re.compile(
    r"_ZNSt1[34]basic_(?P<kind>filebuf|fstream|ifstream|ofstream)I[cw]St11char_traitsI[cw]EE(?P<member>4open|C1|C2)"
    r"E(?P<path>PKc|RKSs|RKNSt7__cxx1112basic_stringIc\w+)St13_Ios_Openmode"
)
#: Other libraries' functions that open a path for their caller. They are redirected only if the library is vendored.
_OPEN_FOR_THEIR_CALLERS = {
    "libglib-2.0.": r"g_(mapped_file_new|file_(get_contents|test)|(dir_|f)?open|(io_channel_new|\w+_from)_file)$",
    "libgmodule-2.0.": r"g_module_open",
    "libsqlite3.": r"sqlite3_open",
    "libltdl.": r"lt_dlopen",
    "libstdc++.": r"_ZNSt10filesystem\w*(status|directory_iterator|file_size|canonical)",
}


def build_redirector(
    key: str, wrappers: Mapping[Import, Wrapper], arch: str, libc: Libc, compiler: Compiler
) -> PendingFile:
    """Compile a wrapper for each import, which calls the same symbol and version as the import did."""
    placeholders = {symbol: f"wheelfix_real_{number}" for number, symbol in enumerate(wrappers)}
    lines = (wrapper_source(wrapper.name, placeholders[s], wrapper.signature) for s, wrapper in wrappers.items())
    source = compiler.runtime.scratch.write(f'#include "redirect.h"\n{"".join(lines)}'.encode())
    files = [os.path.join(_SOURCES, name) for name in ("table.c", "wrappers.c")]
    path, elf = compiler.compile(arch, REDIRECTOR, [*_FLAGS, f"-I{_SOURCES}", *files, "-x", "c", source])
    if libc_of(elf) is not libc:
        raise CompileError(f"the C compiler does not link against {libc}")

    file = generated_library(key, path, elf)
    compiled = {symbol.name: symbol for symbol in elf.symbols.imports}
    rebind = []
    for symbol, wrapper in wrappers.items():
        names = [file.link(Edge(library, LibrarySource.SYSTEM)) for library in wrapper.libraries]
        placeholder = compiled[placeholders[symbol]]
        rebind.append((placeholder, Import(symbol.name, symbol.library and names[0], symbol.version, placeholder.weak)))
    file.add(Rewrite.REDIRECT, Edit(rebind=tuple(rebind)))
    return with_edit_applied(file)


def signature_of(name: str) -> Signature | None:
    """Return how to wrap the function with this symbol name, or None where it needs no wrapper."""
    if not name.startswith("_ZNSt1"):
        return C_FUNCTIONS.get(name)
    match = _STREAM.fullmatch(name)
    if match is None:
        return None
    # `this` comes first. A base object's constructor then takes the VTT, the table for its virtual bases.
    position = 2 if match["member"] == "C2" else 1
    writes = "ALWAYS" if match["kind"] == "ofstream" else "STREAM_MODE"
    return Signature(position, writes, "WRAP" if match["path"] == "PKc" else "WRAP_STRING")


def library_that_opens(name: str) -> str | None:
    """If this function opens a path for its caller, return the start of its library's name."""
    return next((stem for stem, pattern in _OPEN_FOR_THEIR_CALLERS.items() if re.match(pattern, name)), None)


def wrapper_source(wrapper: str, real: str, signature: Signature) -> str:
    """Return the line of C that defines the symbol `wrapper`, which calls the symbol `real`."""
    return f'{signature.macro}({wrapper}, "{real}", {signature.position}, {signature.writes})\n'
