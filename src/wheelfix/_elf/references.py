"""Find out whether a file's code or data refers to an address in the file, such as that of _DYNAMIC."""

import re
import struct
from collections.abc import Iterator

from wheelfix._elf import image as elf
from wheelfix._elf.image import Image

_DT_PLTGOT = 3
#: A 64-bit RIP-relative lea or mov. The group is its displacement.
_RIP_RELATIVE = re.compile(rb"[\x48\x4c][\x8b\x8d][\x05\x0d\x15\x1d\x25\x2d\x35\x3d](?=(....))", re.DOTALL)
#: The top byte of adr and adrp.
_ADR = re.compile(rb"[\x10\x30\x50\x70\x90\xb0\xd0\xf0]")
#: The top ten bits of a 64-bit add or ldr with an immediate, and the scale of that immediate.
_ADDS_LOW_BITS = {0x244: 1, 0x3E5: 8}
#: How many bytes after an adrp are searched for the instruction that adds the low 12 bits.
_ADRP_WINDOW = 128
_READ_AT_ONCE = 4 << 20


def may_refer_to(image: Image, address: int, size: int) -> bool:
    """Tell whether code computes an address in this range, or data points at its start.

    The answer is yes for a processor whose instructions are not known here.
    """
    if image.machine not in (elf.EM_X86_64, elf.EM_AARCH64) or image.bits != 64 or image.big_endian:
        return True
    wanted = range(address, address + size)
    computes = _x86_computes if image.machine == elf.EM_X86_64 else _arm_computes
    code = [(load.address, load.file_size) for load in image.loads if load.flags & elf.PF_X]
    return _is_pointed_at(image, address) or any(computes(data, at, wanted) for at, data in _pieces(image, code))


def _pieces(image: Image, spans: list[tuple[int, int]]) -> Iterator[tuple[int, bytes]]:
    """Read these (address, size) ranges in overlapping pieces, and yield the address and the bytes of each."""
    for address, size in spans:
        for done in range(0, size, _READ_AT_ONCE):
            offset = image.offset_of(address, "code or data") + done
            yield address + done, image.read(offset, min(_READ_AT_ONCE + _ADRP_WINDOW, size - done), "code or data")


def _is_pointed_at(image: Image, address: int) -> bool:
    tags, word = image.tags, re.compile(re.escape(struct.pack("<Q", address)))
    spans = [(tags[elf.DT_RELA], tags.get(elf.DT_RELASZ, 0))] if elf.DT_RELA in tags else []
    if elf.DT_RELR in tags:
        # A packed relocation keeps its addend in the data.
        spans += [(s.address, s.size) for s in image.sections if s.type == elf.SHT_PROGBITS and s.flags & elf.SHF_WRITE]
    places = (at + match.start() for at, data in _pieces(image, spans) for match in word.finditer(data))
    # The linker puts the address of the dynamic section at the start of the GOT, whether or not it is used.
    return any(place % 8 == 0 and place != tags.get(_DT_PLTGOT) for place in places)


def _x86_computes(code: bytes, address: int, wanted: range) -> bool:
    return any(
        address + match.end(1) + int.from_bytes(match[1], "little", signed=True) in wanted
        for match in _RIP_RELATIVE.finditer(code)
    )


def _arm_computes(code: bytes, address: int, wanted: range) -> bool:
    code, address = code[-address % 4 :], elf.aligned(address, 4)
    for match in _ADR.finditer(code[3::4]):
        at = 4 * match.start()
        (word,) = struct.unpack_from("<I", code, at)
        distance = ((word >> 3 & 0x1FFFFC | word >> 29 & 3) ^ 0x100000) - 0x100000
        if not word >> 31:
            if address + at + distance in wanted:
                return True
        elif (page := ((address + at >> 12) + distance) << 12) == wanted.start & ~0xFFF:
            following = code[at + 4 : min(at + _ADRP_WINDOW, len(code) & ~3)]
            for (use,) in struct.iter_unpack("<I", following):
                unit = _ADDS_LOW_BITS.get(use >> 22)
                if unit and use >> 5 & 31 == word & 31 and page + unit * (use >> 10 & 0xFFF) in wanted:
                    return True
    return False
