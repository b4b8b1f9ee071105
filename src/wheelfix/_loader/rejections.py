"""What glibc's and musl's loaders refuse in a file, besides a missing library, version or symbol.

The judge and `doctor` share this list. It follows glibc's dl-load.c, dl-reloc.c and dl-version.c, and musl's
dynlink.c. An executable stack and an ISA level are not here, since the user may waive them.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from wheelfix._elf.facts import Elf
from wheelfix._model.codes import Code
from wheelfix._platforms.libc import GLIBC, Libc

RELR_MARKER = "GLIBC_ABI_DT_RELR"
#: The most static TLS that any glibc has been seen to give dlopen: its reserve of 1,664 bytes, and some rounding.
STATIC_TLS_RESERVE = 1712
_STATIC_TLS_ALIGNMENT = 64
_NO_PACKING = "link it with -Wl,-z,nopack-relative-relocs"
_WHOLE_PAGES = "link it without -N, and with a -z max-page-size of at least 4096"
_DYNAMIC_TLS = "build it with -ftls-model=global-dynamic (for jemalloc, --disable-initial-exec-tls)"


class Rejection(NamedTuple):
    """One reason for a loader to refuse a file, or to crash on it."""

    code: Code
    #: Completes "FILE has ...".
    what: str
    remedy: str
    #: True if the file does load at start-up: as a dependency of the program, or by LD_PRELOAD.
    only_in_dlopen: bool = False
    #: The first minor version of the C library that accepts it, if any does.
    accepted_from: int | None = None


def file_rejections(elf: Elf, libc: Libc) -> Iterator[Rejection]:
    """Yield the reasons to reject this file, whatever is loaded with it. A rejected program cannot be started."""
    if elf.packed_relocations:
        yield from _packed_relocations(elf, libc)
    demands = elf.demands
    if elf.is_program and not elf.interpreter:
        return
    if demands.shifted_segments:
        yield Rejection(Code.UNLOADABLE_FILE, "segments that cannot be mapped page by page", _WHOLE_PAGES)
    if demands.no_dynamic_section and not elf.is_program:
        yield Rejection(Code.UNLOADABLE_FILE, "no dynamic section", "link it with -shared")
    if libc is not GLIBC:
        if demands.indirect_functions:
            yield Rejection(Code.UNLOADABLE_FILE, "indirect functions", "build it without ifunc and target_clones")
        return
    if demands.read_only_dynamic and not elf.is_program and elf.arch != "riscv64":
        # Older loaders relocate the section in place. Distributions took 2.35's fix into their 2.34.
        remedy = "link it without -z rodynamic"
        yield Rejection(Code.TOO_NEW_LAYOUT, "a read-only dynamic section", remedy, accepted_from=34)
    if elf.is_program:
        return
    if demands.loose_segments and not demands.shifted_segments:
        yield Rejection(Code.TOO_NEW_LAYOUT, "segments aligned to less than a page", _WHOLE_PAGES, accepted_from=35)
    if demands.foreign_header:
        yield Rejection(Code.UNLOADABLE_FILE, f"an ELF header with {demands.foreign_header}", "build it for Linux")
    if demands.no_dlopen:
        yield Rejection(Code.NO_DLOPEN, "the mark of -z nodlopen", "link it without that option", only_in_dlopen=True)


def _packed_relocations(elf: Elf, libc: Libc) -> Iterator[Rejection]:
    what = "packed relocations (DT_RELR)"
    is_marked = any(need.version == RELR_MARKER for need in elf.version_needs)
    needs_libc = any(entry.name.startswith("libc.so.") for entry in elf.needed)
    if libc is GLIBC and elf.version_needs and needs_libc and not is_marked:
        # Before 2.36 the file loads without its relocations and crashes. From then on, it is refused.
        remedy = "--retarget unpacks them; or link it with -Wl,-z,pack-relative-relocs, which adds the marker"
        yield Rejection(Code.PACKED_RELOCATIONS, f"{what} without the marker {RELR_MARKER}", remedy)
    else:
        yield Rejection(Code.PACKED_RELOCATIONS, what, _NO_PACKING, accepted_from=36 if libc is GLIBC else 2)


def dlopen_rejections(opened: Mapping[str, Elf], libc: Libc) -> Iterator[tuple[str, Rejection]]:
    """Yield the reasons to reject the files that one dlopen call loads, each with the key of the file to blame.

    `opened` holds the files that are new to the process, starting with the one that is asked for.
    """
    first, elf = next(iter(opened.items()), ("", None))
    if elf and elf.is_program and libc is GLIBC:
        yield first, Rejection(Code.NO_DLOPEN, "the form of a program", "link it with -shared", only_in_dlopen=True)
    static = _static_tls(opened)
    if libc is GLIBC:
        total = sum(opened[key].demands.tls_size for key in static)
        too_wide = [key for key in static if opened[key].demands.tls_alignment > _STATIC_TLS_ALIGNMENT]
        blamed = dict.fromkeys(too_wide, f"aligned to over {_STATIC_TLS_ALIGNMENT} bytes")
        if total > STATIC_TLS_RESERVE:
            largest = max(static, key=lambda key: opened[key].demands.tls_size)
            size = opened[largest].demands.tls_size
            others = f" ({total:,} with the files loaded beside it)" if size <= STATIC_TLS_RESERVE else ""
            blamed[largest] = f"of {size:,} bytes{others}, where {STATIC_TLS_RESERVE:,} fit"
    else:
        blamed = dict.fromkeys(static, "")
    for key, problem in blamed.items():
        what = f"initial-exec thread-local storage {problem}".rstrip()
        remedy = (
            _DYNAMIC_TLS
            if static[key] == key
            else "build the files that use its variables with -ftls-model=global-dynamic"
        )
        yield key, Rejection(Code.STATIC_TLS, what, remedy, only_in_dlopen=True)


def _static_tls(opened: Mapping[str, Elf]) -> dict[str, str]:
    """Map each file that needs static TLS to a file that accesses its variables with the initial-exec model."""
    static = {key: key for key, elf in opened.items() if elf.demands.initial_exec}
    wanted = {name: key for key, elf in opened.items() for name in elf.demands.initial_exec_imports}
    for key, elf in opened.items() if wanted else ():
        for export in elf.symbols.exports() if elf.demands.tls_size else ():
            if dependent := wanted.pop(export.name, None):
                static.setdefault(key, dependent)
    return static
