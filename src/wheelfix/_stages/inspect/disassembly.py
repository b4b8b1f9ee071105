"""Count the instruction sets in a sample of machine code, with the Capstone disassembler."""

from typing import NamedTuple

from wheelfix._elf.code import CodeSample

#: In 64-bit code, these first bytes are always a VEX or an EVEX prefix.
_VEX_PREFIXES, _EVEX_PREFIX = (0xC4, 0xC5), 0x62
_PASSES, _ENOUGH = 3, 27
#: Capstone's groups, and the names that processors' data sheets use.
_SETS = {"avx": "AVX", "avx2": "AVX2", "fma": "FMA", "f16c": "F16C", "bmi": "BMI1", "bmi2": "BMI2"}


class Instructions(NamedTuple):
    """What a sample of one file's functions holds."""

    #: How many functions have a VEX or EVEX instruction, and how many have only SSE in the old encoding.
    avx_functions: int
    sse_functions: int
    #: The instruction sets of the former, such as AVX2.
    sets: tuple[str, ...]
    #: Whether the file may hold a cpuid instruction, by which it could choose its code.
    may_have_cpuid: bool


def disassemble(sample: CodeSample) -> Instructions | None:
    """Decode a sample. None where Capstone is not installed."""
    try:
        import capstone  # type: ignore[import-untyped, unused-ignore]
    except ImportError:
        return None
    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    avx_functions = sse_functions = 0
    # Decoding in detail is slow, so it is done for one instruction of each kind.
    examples: dict[tuple[str, bool], bytes] = {}
    has_evex = False
    # Each pass covers the whole file, so that the decoding can stop once the answer is plain.
    for code in (code for first in range(_PASSES) for code in sample.functions[first::_PASSES]):
        if avx_functions >= _ENOUGH and not sse_functions:
            break
        has_avx = has_sse = False
        for at, size, mnemonic, operands in decoder.disasm_lite(code, 0):
            if code[at] == _EVEX_PREFIX:
                has_avx = has_evex = True
            elif code[at] in _VEX_PREFIXES:
                has_avx = True
                examples.setdefault((mnemonic, "ymm" in operands), code[at : at + size])
            elif "xmm" in operands:
                has_sse = True
        avx_functions += has_avx
        sse_functions += has_sse and not has_avx
    sites = sample.cpuid_sites
    cpuid = sites is None or any(row[2] == "cpuid" for code in sites for row in decoder.disasm_lite(code, 0))
    decoder.detail = True
    detailed = decoder.disasm(b"".join(examples.values()), 0)
    groups = {one.group_name(group) for one in detailed for group in one.groups}
    # Capstone puts FMA's instructions in no group.
    groups |= {"fma" for mnemonic, _ in examples if mnemonic.startswith(("vfm", "vfnm"))}
    sets = [name for group, name in _SETS.items() if group in groups] + ["AVX-512"] * has_evex
    return Instructions(avx_functions, sse_functions, tuple(sets or ["AVX"]), cpuid)
