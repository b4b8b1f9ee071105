"""Sample the machine code of an x86-64 file that looks compiled for AVX.

Code compiled for AVX holds no SSE instruction in the old encoding. So counting the byte patterns of the commonest
instructions of each kind clears nearly every file, without a disassembler.
"""

import re
from bisect import bisect_right
from itertools import islice
from typing import NamedTuple

from wheelfix._elf import image as elf
from wheelfix._elf.image import ElfError, Image
from wheelfix._elf.symbols import SYMBOL_SIZE, Symbols, numbers, symbol_entries

#: How .eh_frame_hdr begins as every linker writes it: version 1, and a table of 32-bit offsets from the header.
_TABLE_FORMAT = b"\x01\x1b\x03\x3b"
_WINDOWS, _WINDOW_BYTES = 16, 4096
#: How many functions are searched for the patterns, how many of the matches are kept, and how much of each.
_FUNCTIONS_SEARCHED, _FUNCTIONS_DECODED, _FUNCTION_BYTES = 400, 80, 2048
_CHANCE_MATCHES = 8
_CPUID, _CPUID_SITES, _SEARCHED_BYTES = b"\x0f\xa2", 100, 1 << 20
#: vzeroupper; moves, xor and arithmetic with a two-byte VEX prefix; the same and BMI with the other prefixes.
_VEX = (
    re.compile(rb"\xc5(?:\xf8\x77|[\xf8-\xfe][\x10\x11\x28\x29\x57-\x59\x6e\x6f\x7e\x7f\xd6\xef])"),
    re.compile(rb"\xc4[\x41-\x43\x61-\x63\xc1-\xc3\xe1-\xe3].[\x10\x11\x22\x6e\x6f\x7f\xf0\xf2\xf3\xf5-\xf7]", re.S),
    re.compile(rb"\x62\xf1[\x7c-\x7f\xfd-\xff][\x08\x28\x48][\x10\x11\x6f\x7f]"),
)
#: movups, movaps and their scalar forms; xorps; movq and movdqa; pxor.
_SSE = re.compile(rb"\x0f[\x10\x11\x28\x29\x57\x6e\x6f\xef]")


class CodeSample(NamedTuple):
    """Pieces of a file's code, each from the start of a function."""

    #: Functions that seem to hold vector instructions, spread evenly over the file.
    functions: tuple[bytes, ...]
    #: Functions up to and including bytes that may be a cpuid instruction. None where there is too much to search.
    cpuid_sites: tuple[bytes, ...] | None
    #: A module's PyInit_ function, where that seems to hold a VEX instruction.
    entry_point: bytes = b""

    @property
    def size(self) -> int:
        return sum(map(len, (*self.functions, *(self.cpuid_sites or ()), self.entry_point)))


def sample_avx_code(image: Image, symbols: Symbols | None = None) -> CodeSample | None:
    """Return a sample for the disassembler, or None where the file is not suspect.

    With the file's `symbols`, a module's entry point is looked at too.
    """
    if image.machine != elf.EM_X86_64 or image.bits != 64:
        return None
    try:
        sample = _sample_functions(image)
        entry = _entry_point(image, symbols) if symbols else b""
    except ElfError:
        # The loader does not need the sizes of functions, so damage there does not make the file unusable.
        return None
    return (sample or CodeSample((), None))._replace(entry_point=entry) if _has_vex(entry) else sample


def _has_vex(code: bytes) -> bool:
    return any(pattern.search(code) for pattern in _VEX)


def _entry_point(image: Image, symbols: Symbols) -> bytes:
    """Read the code of the file's PyInit_ function. A file with huge tables is left to the sample of functions."""
    start = image.strings.find(b"PyInit_") if image.tags.get(elf.DT_STRSZ, 0) <= _SEARCHED_BYTES else -1
    if start < 0 or start not in symbols.name_offsets:
        return b""
    offset = image.table(elf.DT_SYMTAB, "symbol table") + SYMBOL_SIZE * symbols.name_offsets.index(start)
    (entry,) = symbol_entries(image, offset, 1)
    if not entry.section:
        return b""
    return image.read(image.offset_of(entry.value, "code"), min(entry.size, _FUNCTION_BYTES), "code")


def _sample_functions(image: Image) -> CodeSample | None:
    header = image.segment(elf.PT_GNU_EH_FRAME)
    if header is None:
        return None
    table = image.offset_of(header.address, "function table")
    (number,) = image.unpack("I", table + 8, "function table")
    if image.read(table, 4, "function table") != _TABLE_FORMAT or not number:
        return None
    first, last = (header.address + image.unpack("i", table + 12 + 8 * n, "function table")[0] for n in (0, number - 1))
    # An executable segment may also hold constants, which follow the last function.
    spans = [
        range(max(load.address, first), min(load.address + load.file_size, last + _FUNCTION_BYTES))
        for load in image.loads
        if load.flags & elf.PF_X
    ]
    text = max(spans, key=len, default=range(0))
    if not text:
        return None
    shift = image.offset_of(text.start, "code") - text.start
    code = range(text.start + shift, text.stop + shift)
    if not _looks_like_avx(image, code):
        return None
    # Each entry holds the address of a function and of its FDE, relative to the header.
    rows = numbers("i", image.read(table + 12, 8 * number, "function table"), image)
    origin, step = header.address + shift, 2 * (number // _FUNCTIONS_SEARCHED + 1)
    pairs = [(origin + start, header.address + at) for start, at in zip(rows[::step], rows[1::step], strict=True)]
    functions = _vector_functions([_function(image, start, at, code) for start, at in pairs if start in code])
    if not functions:
        return None
    if len(code) > _SEARCHED_BYTES:
        return CodeSample(functions, None)
    return CodeSample(functions, _cpuid_sites(image, sorted(origin + start for start in rows[::2]), code))


def _looks_like_avx(image: Image, code: range) -> bool:
    starts = code[:: max(_WINDOW_BYTES, len(code) // _WINDOWS)]
    data = b"".join(image.read(start, min(_WINDOW_BYTES, code.stop - start), "code") for start in starts)
    vex = sum(len(pattern.findall(data)) for pattern in _VEX)
    return vex > 0 and vex > len(_SSE.findall(data))


def _function(image: Image, start: int, record: int, code: range) -> bytes:
    """Read a function, up to the length in its FDE, since assemblers put tables between functions."""
    (size,) = image.unpack("I", image.offset_of(record, "unwinding record") + 12, "unwinding record")
    return image.read(start, min(size, _FUNCTION_BYTES, code.stop - start), "code")


def _vector_functions(functions: list[bytes]) -> tuple[bytes, ...]:
    """Pick the functions that are worth decoding. A few large AVX kernels among ordinary functions are not."""
    kinds = [(code, _has_vex(code)) for code in functions]
    kinds = [(code, has_vex) for code, has_vex in kinds if has_vex or _SSE.search(code)]
    with_vex = sum(has_vex for _, has_vex in kinds)
    if not with_vex or len(kinds) - with_vex > with_vex + _CHANCE_MATCHES:
        return ()
    return tuple(code for code, _ in kinds[:: len(kinds) // _FUNCTIONS_DECODED + 1])


def _cpuid_sites(image: Image, starts: list[int], code: range) -> tuple[bytes, ...]:
    sites = []
    for match in islice(re.finditer(_CPUID, image.read(code.start, len(code), "code")), _CPUID_SITES):
        end = code.start + match.end()
        start = starts[max(0, bisect_right(starts, end - len(_CPUID)) - 1)]
        # The two bytes also occur by chance, but a real cpuid is near the start of some short function.
        if start in code and 0 < end - start <= _FUNCTION_BYTES:
            sites.append(image.read(start, end - start, "code"))
    return tuple(sites)
