"""Recognise the constructor that -ffast-math links in, which makes the processor flush subnormal numbers to zero."""

from bisect import bisect_left
from contextlib import suppress

from wheelfix._elf import image as elf
from wheelfix._elf.demands import DT_RELACOUNT
from wheelfix._elf.image import ElfError, Image

_DT_INIT_ARRAY, _DT_INIT_ARRAYSZ = 25, 27
_RELA_SIZE = 24
#: GCC links crtfastmath.o after the other objects and Clang before them, so only the table's ends need a look.
_AT_EACH_END = 16
#: The whole function is shorter than this.
_CODE_BYTES = 32
_MXCSR_INSTRUCTION, _FLUSH_AND_ZERO_BITS = b"\x0f\xae", (0x8040).to_bytes(4, "little")
#: mov w0 or x0, #0x1000000; msr fpcr, x0
_SET_FPCR_FLUSH = (bytes.fromhex("0020a052 00441bd5"), bytes.fromhex("0020a0d2 00441bd5"))
#: What a function starts with under control-flow protection.
_ENDBR64, _BTI = bytes.fromhex("f30f1efa"), bytes.fromhex("5f2403d5")


def flushes_subnormals(image: Image, arch: str) -> bool:
    """Tell whether a file for x86_64 or aarch64 has that constructor.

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

    def relocation(row: int) -> tuple[int, ...]:
        return image.unpack("3Q", table + row * _RELA_SIZE, "relocation table")

    rows = range(min(image.tags.get(DT_RELACOUNT, 0), image.size // _RELA_SIZE))
    place, _, addend = relocation(bisect_left(rows, address, key=lambda row: relocation(row)[0]))
    return addend if place == address else 0
