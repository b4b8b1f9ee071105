"""Read which loader features a file needs, and whether loading it changes the floating-point mode."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from wheelfix._elf import image as elf
from wheelfix._elf.image import ElfError, Image
from wheelfix._elf.symbols import Symbols

_DF_1_NOOPEN = 0x40
_OSABI_NONE, _OSABI_GNU, _OSABI_ARM_AEABI = 0, 3, 64
#: glibc numbers its extensions, such as unique symbols, in the ABI version. No architecture has got this far.
_GNU_ABI_VERSIONS = 4
#: By e_machine: the relocation types for an initial-exec variable, and the IRELATIVE type.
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
_DT_INIT_ARRAY, _DT_INIT_ARRAYSZ = 25, 27
_RELA_SIZE = 24
#: GCC links crtfastmath.o after the other objects and Clang before them, so only the table's ends need a look.
_AT_EACH_END = 16
#: crtfastmath.o's constructor is shorter than this.
_CODE_BYTES = 32
_MXCSR_INSTRUCTION, _FLUSH_AND_ZERO_BITS = b"\x0f\xae", (0x8040).to_bytes(4, "little")
#: mov w0 or x0, #0x1000000; msr fpcr, x0
_SET_FPCR_FLUSH = (bytes.fromhex("0020a052 00441bd5"), bytes.fromhex("0020a0d2 00441bd5"))
#: What a function starts with under control-flow protection.
_ENDBR64, _BTI = bytes.fromhex("f30f1efa"), bytes.fromhex("5f2403d5")


class LoaderRequirements(NamedTuple):
    """What a file needs of a loader, besides libraries and symbols. The defaults need nothing."""

    #: The field of the ELF header whose value glibc rejects.
    foreign_header: str | None = None
    no_dlopen: bool = False
    no_dynamic_section: bool = False
    read_only_dynamic: bool = False
    #: Whether a segment's offset and address are not congruent modulo the page size.
    shifted_segments: bool = False
    #: Whether a segment declares an alignment of less than a page.
    loose_segments: bool = False
    indirect_functions: bool = False
    #: The size and alignment of its thread-local storage.
    tls_size: int = 0
    tls_alignment: int = 1
    #: Whether it accesses its own thread-local storage by the initial-exec model, which makes all of that static.
    initial_exec: bool = False
    #: The variables of other files that it accesses by that model.
    initial_exec_imports: tuple[str, ...] = ()


NO_REQUIREMENTS = LoaderRequirements()


def read_requirements(image: Image, symbols: Symbols) -> LoaderRequirements:
    """Damaged relocation tables count as empty, since a program may not use them."""
    dynamic, tls = image.segment(elf.PT_DYNAMIC), image.segment(elf.PT_TLS)
    initial_exec, indirect = _RELOCATIONS.get(image.machine, ((), 0))
    found: set[tuple[int, int]] = set()
    with suppress(ElfError):
        found.update(_relocations(image, (*initial_exec, indirect)) if indirect else ())
    rows = {index for kind, index in found if kind != indirect and index < len(symbols.infos)}
    named = {symbols.name(index) for index in rows}
    imported = sorted(symbol.name for symbol in symbols.imports if symbol.name in named) if named else []
    return LoaderRequirements(
        foreign_header=_foreign_header(image),
        no_dlopen=bool(image.tags.get(elf.DT_FLAGS_1, 0) & _DF_1_NOOPEN),
        no_dynamic_section=dynamic is None,
        read_only_dynamic=dynamic is not None and not _is_writable(image, dynamic.address),
        shifted_segments=any((load.address - load.offset) % elf.SMALLEST_PAGE for load in image.loads),
        loose_segments=any(load.align % elf.SMALLEST_PAGE for load in image.loads),
        indirect_functions=any(kind == indirect for kind, _ in found),
        tls_size=tls.memory_size if tls else 0,
        tls_alignment=tls.align if tls else 1,
        # A variable that is not exported has an empty name.
        initial_exec=tls is not None and bool(named.difference(imported)),
        initial_exec_imports=tuple(imported),
    )


def flushes_subnormals(image: Image, arch: str) -> bool:
    """Tell whether a file has the constructor of -ffast-math (crtfastmath.o). Only x86_64 and aarch64 are known.

    The same instructions elsewhere prove nothing: a library may have a function that sets the mode on request.
    """
    if arch not in ("x86_64", "aarch64"):
        return False
    count = image.tags.get(_DT_INIT_ARRAYSZ, 0) // 8 if _DT_INIT_ARRAY in image.tags else 0
    for index in {*range(count)[:_AT_EACH_END], *range(count)[-_AT_EACH_END:]}:
        with suppress(ElfError):
            address = _pointer_at(image, image.tags[_DT_INIT_ARRAY] + 8 * index)
            if address and _sets_flush_mode(image.read(image.offset_of(address, "code"), _CODE_BYTES, "code"), arch):
                return True
    return False


def _foreign_header(image: Image) -> str | None:
    ident, (version,) = image.read(0, 16, "header"), image.unpack("I", 20, "header")
    system, abi_version = ident[7], ident[8]
    if system not in (_OSABI_NONE, _OSABI_GNU) and (image.machine, system) != (elf.EM_ARM, _OSABI_ARM_AEABI):
        return f"OS ABI {system}"
    if abi_version and (system != _OSABI_GNU or abi_version >= _GNU_ABI_VERSIONS):
        return f"ABI version {abi_version}"
    if (ident[6], version) != (1, 1):
        return "an unknown ELF version"
    return "padding that is not zero" if any(ident[9:]) else None


def _is_writable(image: Image, address: int) -> bool:
    # Whole pages are mapped, so an address just past a segment's end still belongs to it.
    below = [load for load in image.loads if load.address <= address]
    return bool(below) and bool(max(below, key=lambda load: load.address).flags & elf.PF_W)


def _relocations(image: Image, kinds: tuple[int, ...]) -> Iterator[tuple[int, int]]:
    """Yield the type and the symbol index of each relocation of these types."""
    word, symbol_shift = image.bits // 8, 32 if image.bits == 64 else 8
    for start, entries, words, relative in image.relocation_tables():
        size = words * word
        # The relative relocations come first, and are nearly all of a large library's.
        for first in range(relative, entries, _ROWS_AT_ONCE):
            table = image.read(start + first * size, min(_ROWS_AT_ONCE, entries - first) * size, "relocation table")
            # Searching a slice that holds each type's lowest byte spares a Python loop over every relocation.
            column = table[2 * word - 1 if image.big_endian else word :: size]
            for kind in kinds:
                index = -1
                while (index := column.find(kind & 0xFF, index + 1)) >= 0:
                    field = table[index * size + word : index * size + 2 * word]
                    symbol, found = divmod(
                        int.from_bytes(field, "big" if image.big_endian else "little"), 1 << symbol_shift
                    )
                    if found == kind:
                        yield kind, symbol


def _sets_flush_mode(code: bytes, arch: str) -> bool:
    if arch == "aarch64":
        return code.removeprefix(_BTI).startswith(_SET_FPCR_FLUSH)
    # The function reads MXCSR first of all. A short constructor may be followed by any other function.
    before, _, after = code.removeprefix(_ENDBR64).partition(_FLUSH_AND_ZERO_BITS)
    return before.startswith(_MXCSR_INSTRUCTION) and _MXCSR_INSTRUCTION in after


def _pointer_at(image: Image, address: int) -> int:
    """Return the address that a pointer holds once it is relocated, or 0 where a symbol decides."""
    (value,) = image.unpack("Q", image.offset_of(address, "constructor table"), "constructor table")
    if value:
        return value
    # lld leaves the pointer empty. Its value is the addend of a relative relocation, and those are sorted.
    table = image.table(elf.DT_RELA, "relocation table")

    def relocation(index: int) -> tuple[int, ...]:
        return image.unpack("3Q", table + index * _RELA_SIZE, "relocation table")

    rows = range(min(image.tags.get(elf.DT_RELACOUNT, 0), image.size // _RELA_SIZE))
    place, _, addend = relocation(bisect_left(rows, address, key=lambda index: relocation(index)[0]))
    return addend if place == address else 0
