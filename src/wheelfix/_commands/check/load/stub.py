"""Generate an empty shared library, for any architecture and without a compiler."""

import os
import struct
from collections.abc import Sequence

from wheelfix._elf import image as elf
from wheelfix._elf.arch import Arch

_DT_SYMENT = 11
#: The ABI that each loader insists on: hard-float EABI 5, ELFv1 and ELFv2, double-float.
_FLAGS = {"armv7l": 0x5000400, "ppc64": 1, "ppc64le": 2, "riscv64": 0x5, "loongarch64": 0x43}


def stub_library(arch: Arch, needed: Sequence[str] = ()) -> bytes:
    """Return a shared library with no code or symbols, and these DT_NEEDED entries."""
    order, is_wide = ">" if arch.big_endian else "<", arch.bits == 64
    word, header_size, segment_size, symbol_size = ("Q", 64, 56, 24) if is_wide else ("I", 52, 32, 16)
    strings, entries = b"\0", []
    for name in needed:
        entries.append((elf.DT_NEEDED, len(strings)))
        strings += os.fsencode(name) + b"\0"
    # One empty bucket and the null symbol. s390x alone has hash words of 64 bits.
    hashes = struct.pack(order + ("4Q" if arch.name == "s390x" else "4I"), 1, 1, 0, 0)
    dynamic_at, dynamic_size = header_size + 3 * segment_size, (len(entries) + 6) * arch.bits // 4
    hashes_at = dynamic_at + dynamic_size
    symbols_at = hashes_at + len(hashes)
    strings_at = symbols_at + symbol_size
    entries += [(elf.DT_HASH, hashes_at), (elf.DT_SYMTAB, symbols_at), (_DT_SYMENT, symbol_size)]
    entries += [(elf.DT_STRTAB, strings_at), (elf.DT_STRSZ, len(strings)), (elf.DT_NULL, 0)]

    def segment(kind: int, at: int, size: int, align: int) -> bytes:
        flags, extent = elf.PF_R | elf.PF_W, (at, at, at, size, size)
        if is_wide:
            return struct.pack(order + "II6Q", kind, flags, *extent, align)
        return struct.pack(order + "8I", kind, *extent, flags, align)

    ident = elf.MAGIC + bytes([arch.bits // 32, 2 if arch.big_endian else 1, 1])
    header = (elf.ET_DYN, arch.machine, 1, 0, header_size, 0, _FLAGS.get(arch.name, 0), header_size, segment_size, 3)
    return b"".join([
        struct.pack(f"{order}16sHHI3{word}I3H6x", ident, *header),
        segment(elf.PT_LOAD, 0, strings_at + len(strings), arch.largest_page),
        segment(elf.PT_DYNAMIC, dynamic_at, dynamic_size, arch.bits // 8),
        segment(elf.PT_GNU_STACK, 0, 0, 16),
        *(struct.pack(order + word * 2, *entry) for entry in entries),
        hashes, bytes(symbol_size), strings,
    ])  # fmt: skip
