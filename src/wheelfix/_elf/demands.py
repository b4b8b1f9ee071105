"""Read what a file demands of the loader that maps and relocates it. `_loader/rejections.py` says which refuse."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from wheelfix._elf import image as elf
from wheelfix._elf.image import ElfError, Image
from wheelfix._elf.symbols import Symbols

DT_RELACOUNT, _DT_RELCOUNT = 0x6FFFFFF9, 0x6FFFFFFA
_DF_1_NOOPEN = 0x40
_SMALLEST_PAGE = 4096
_OSABI_NONE, _OSABI_GNU, _OSABI_ARM_AEABI = 0, 3, 64
_EM_ARM = 40
#: glibc numbers its extensions, such as unique symbols, in the ABI version. No architecture has got this far.
_GNU_ABI_VERSIONS = 4
#: By machine: the relocations of an initial-exec variable, and that of an indirect function.
_RELOCATIONS = {
    3: ((14, 37), 42),
    21: ((73,), 248),
    22: ((56,), 61),
    40: ((19,), 160),
    62: ((18,), 37),
    183: ((1030,), 1032),
    243: ((11,), 58),
    258: ((11,), 12),
}
_ROWS_AT_ONCE = 1 << 16


class Demands(NamedTuple):
    """What a file asks of a loader, besides libraries and symbols. The defaults ask nothing."""

    #: The field of the ELF header that is not as Linux has it.
    foreign_header: str | None = None
    no_dlopen: bool = False
    no_dynamic_section: bool = False
    read_only_dynamic: bool = False
    #: Whether a segment's place in its page differs between the file and memory.
    shifted_segments: bool = False
    #: Whether a segment declares an alignment of less than a page.
    loose_segments: bool = False
    indirect_functions: bool = False
    #: The size and alignment of its thread-local storage.
    tls_size: int = 0
    tls_alignment: int = 1
    #: Whether it reaches its own thread-local storage by the initial-exec model, which makes all of that static.
    initial_exec: bool = False
    #: The variables of other files that it reaches so.
    initial_exec_imports: tuple[str, ...] = ()


NO_DEMANDS = Demands()


def read_demands(image: Image, symbols: Symbols) -> Demands:
    """Read a file's demands. Relocation tables that are damaged count as empty, since a program may not use them."""
    dynamic, tls = image.segment(elf.PT_DYNAMIC), image.segment(elf.PT_TLS)
    initial_exec, indirect = _RELOCATIONS.get(image.machine, ((), 0))
    found: set[tuple[int, int]] = set()
    with suppress(ElfError):
        found.update(_relocations(image, (*initial_exec, indirect)) if indirect else ())
    rows = {row for kind, row in found if kind != indirect and row < len(symbols.infos)}
    named = {symbols.name(row) for row in rows}
    imported = sorted(symbol.name for symbol in symbols.imports if symbol.name in named) if named else []
    return Demands(
        foreign_header=_foreign_header(image),
        no_dlopen=bool(image.tags.get(elf.DT_FLAGS_1, 0) & _DF_1_NOOPEN),
        no_dynamic_section=dynamic is None,
        read_only_dynamic=dynamic is not None and not _is_writable(image, dynamic.address),
        shifted_segments=any((load.address - load.offset) % _SMALLEST_PAGE for load in image.loads),
        loose_segments=any(load.align % _SMALLEST_PAGE for load in image.loads),
        indirect_functions=any(kind == indirect for kind, _ in found),
        tls_size=tls.memory_size if tls else 0,
        tls_alignment=tls.align if tls else 1,
        # A variable that is not exported has an empty name.
        initial_exec=tls is not None and bool(named.difference(imported)),
        initial_exec_imports=tuple(imported),
    )


def _foreign_header(image: Image) -> str | None:
    ident, (version,) = image.read(0, 16, "header"), image.unpack("I", 20, "header")
    system, abi_version = ident[7], ident[8]
    if system not in (_OSABI_NONE, _OSABI_GNU) and (image.machine, system) != (_EM_ARM, _OSABI_ARM_AEABI):
        return f"OS ABI {system}"
    if abi_version and (system != _OSABI_GNU or abi_version >= _GNU_ABI_VERSIONS):
        return f"ABI version {abi_version}"
    if (ident[6], version) != (1, 1):
        return "an unknown ELF version"
    return "padding that is not zero" if any(ident[9:]) else None


def _is_writable(image: Image, address: int) -> bool:
    # A page is mapped whole, so an address just past a segment's end is still its.
    below = [load for load in image.loads if load.address <= address]
    return bool(below) and bool(max(below, key=lambda load: load.address).flags & elf.PF_W)


def _relocations(image: Image, kinds: tuple[int, ...]) -> Iterator[tuple[int, int]]:
    """Yield the type and the symbol's row of each relocation of these types."""
    word, tags = image.bits // 8, image.tags
    symbol_shift = 32 if image.bits == 64 else 8
    for tag, size_tag, words, relative in (
        (elf.DT_RELA, elf.DT_RELASZ, 3, tags.get(DT_RELACOUNT, 0)),
        (elf.DT_REL, elf.DT_RELSZ, 2, tags.get(_DT_RELCOUNT, 0)),
        (elf.DT_JMPREL, elf.DT_PLTRELSZ, 3 if tags.get(elf.DT_PLTREL) == elf.DT_RELA else 2, 0),
    ):
        size = words * word
        rows = tags.get(size_tag, 0) // size
        # The relative relocations come first, and are nearly all of a large library's.
        for first in range(relative, rows, _ROWS_AT_ONCE):
            start = image.table(tag, "relocation table") + first * size
            table = image.read(start, min(_ROWS_AT_ONCE, rows - first) * size, "relocation table")
            # Searching the column of each type's lowest byte spares a Python loop over every row.
            column = table[2 * word - 1 if image.big_endian else word :: size]
            for kind in kinds:
                row = -1
                while (row := column.find(kind & 0xFF, row + 1)) >= 0:
                    field = table[row * size + word : row * size + 2 * word]
                    symbol, found = divmod(
                        int.from_bytes(field, "big" if image.big_endian else "little"), 1 << symbol_shift
                    )
                    if found == kind:
                        yield kind, symbol
