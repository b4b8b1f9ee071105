"""Count the instruction sets in a sample of machine code, with the Capstone disassembler."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from wheelfix._elf.code import CodeSample

#: In 64-bit code, these first bytes are always a VEX or an EVEX prefix.
_VEX_PREFIXES, _EVEX_PREFIX = (0xC4, 0xC5), 0x62
_PASSES, _ENOUGH = 3, 27
#: Capstone's groups, and the names that processors' data sheets use.
_SETS = {"avx": "AVX", "avx2": "AVX2", "fma": "FMA", "f16c": "F16C", "bmi": "BMI1", "bmi2": "BMI2", "avx512": "AVX-512"}


class Instructions(NamedTuple):
    """What a sample of one file's functions holds."""

    #: How many functions have a VEX or EVEX instruction, and how many have only SSE in the old encoding.
    avx_functions: int
    sse_functions: int
    #: The instruction sets of the former, such as AVX2.
    sets: tuple[str, ...]
    #: Whether the file may hold a cpuid instruction, by which it could choose its code.
    may_have_cpuid: bool
    avx_in_entry_point: bool


def disassemble(sample: CodeSample) -> Instructions | None:
    """Decode a sample. None where Capstone is not installed."""
    try:
        import capstone  # type: ignore[import-untyped, unused-ignore]
    except ModuleNotFoundError:
        return None
    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    examples, _ = _vector_instructions(decoder, sample.entry_point)
    avx_in_entry_point, avx_functions, sse_functions = bool(examples), 0, 0
    # Each pass covers the whole file, so that the decoding can stop once the answer is plain.
    for code in (code for first in range(_PASSES) for code in sample.functions[first::_PASSES]):
        if avx_functions >= _ENOUGH and not sse_functions:
            break
        avx, has_sse = _vector_instructions(decoder, code)
        examples |= avx
        avx_functions += bool(avx)
        sse_functions += has_sse and not avx
    sites = sample.cpuid_sites
    cpuid = sites is None or any(row[2] == "cpuid" for code in sites for row in decoder.disasm_lite(code, 0))
    return Instructions(avx_functions, sse_functions, _sets(decoder, examples.values()), cpuid, avx_in_entry_point)


def _vector_instructions(decoder: Any, code: bytes) -> tuple[dict[tuple[int, str, bool], bytes], bool]:
    """Return one VEX or EVEX instruction of each kind in a function, and whether it has SSE in the old encoding."""
    avx, has_sse = {}, False
    for at, size, mnemonic, operands in decoder.disasm_lite(code, 0):
        if code[at] in (*_VEX_PREFIXES, _EVEX_PREFIX):
            avx[code[at], mnemonic, "ymm" in operands] = code[at : at + size]
        elif "xmm" in operands:
            has_sse = True
    return avx, has_sse


def _sets(decoder: Any, examples: Iterable[bytes]) -> tuple[str, ...]:
    """Name the instruction sets of some instructions. This takes decoding in detail, which is slow."""
    decoder.detail = True
    groups = set()
    for one in decoder.disasm(b"".join(examples), 0):
        if one.bytes[0] == _EVEX_PREFIX:
            groups.add("avx512")
        elif one.mnemonic.startswith(("vfm", "vfnm")):
            # Capstone puts these in no group.
            groups.add("fma")
        else:
            groups.update(map(one.group_name, one.groups))
    return tuple(name for group, name in _SETS.items() if group in groups) or ("AVX",)
