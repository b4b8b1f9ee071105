"""Disassemble samples of x86-64 code, to find the files that were compiled for AVX or a later instruction set."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from wheelfix._elf.code import CodeSample, sample_avx_code
from wheelfix._elf.facts import Elf
from wheelfix._elf.image import ElfError, Image
from wheelfix._loader.graph import Binary, Graph
from wheelfix._model.errors import doing
from wheelfix._provenance.history import History
from wheelfix._provenance.package import Package
from wheelfix._wheel.contents import Contents

#: In 64-bit code, these first bytes are always a VEX or an EVEX prefix.
_VEX_PREFIXES, _EVEX_PREFIX = (0xC4, 0xC5), 0x62
#: A sample is decoded in this many interleaved passes.
_PASSES = 3
#: Decoding stops at this many AVX functions, if no SSE function has been seen.
_ENOUGH_AVX_FUNCTIONS = 27
#: Capstone's groups, and the names that processors' data sheets use.
_SET_NAMES = {
    "avx": "AVX",
    "avx2": "AVX2",
    "fma": "FMA",
    "f16c": "F16C",
    "bmi": "BMI1",
    "bmi2": "BMI2",
    "avx512": "AVX-512",
}
#: The package URLs of Linux distributions and conda, whose builds are taken to suit the baseline processor.
_TRUSTED_PURLS = ("pkg:deb/", "pkg:rpm/", "pkg:apk/", "pkg:conda/")
#: The words by which projects name a build for newer processors, as in libmkl_avx2.so or libggml-cpu-haswell.so.
_VARIANT_WORD = (
    r"avx|x86[-_]?64[-_]?v[34]|[-_.]v[34](?![0-9])|glibc-hwcaps|(?<![a-z])(fma|bmi|amx|vnni|zen|znver)\d*(?![a-z])"
    r"|haswell|broadwell|(sandy|ivy)bridge|(sky|cannon|cascade|cooper|ice|alder|tiger)lake|sapphirerapids|piledriver"
)


class Instructions(NamedTuple):
    """The vector instructions in a sample of one file's functions."""

    #: How many functions have a VEX or EVEX instruction, and how many have only legacy-encoded SSE.
    avx_functions: int
    sse_functions: int
    #: The instruction sets of the former, such as AVX2.
    sets: tuple[str, ...]
    #: Whether the file may hold a cpuid instruction, and so dispatch at run time.
    may_have_cpuid: bool
    avx_in_entry_point: bool


def read_instructions(
    wheel: Contents, graph: Graph, packages: Mapping[str, Package | None], history: History
) -> dict[str, Instructions | None]:
    """Decode each file that looks compiled for AVX, by its key. A value of None means that Capstone is not installed.

    Two kinds are skipped: a library that a Linux distribution built, and one of several builds for different
    processors, which is loaded only where it can run.
    """
    if graph.arch != "x86_64":
        return {}
    shipped = graph.shipped()
    purls = {key: package.purl for key, package in packages.items() if package}
    # What an earlier repair vendored is now the wheel's own, under the name that the SBOM has for it.
    earlier = {part.get("bom-ref"): part.get("purl") for part in (history.document or {}).get("components", [])}
    untrusted = [
        one for one in shipped if not str(purls.get(one.key) or earlier.get(one.label)).startswith(_TRUSTED_PURLS)
    ]
    samples = {one.key: sample for one in untrusted if (sample := _sample(wheel, one))}
    if not samples:
        return {}
    variants = {key for key in samples if _is_variant(graph.binaries[key], shipped, samples)}
    under_variants = set(graph.reach(variants))
    always_loaded = set(graph.reach(one.key for one in shipped if one.key not in under_variants)) - variants
    return {key: disassemble(sample) for key, sample in samples.items() if key in always_loaded}


def disassemble(sample: CodeSample) -> Instructions | None:
    """Decode a sample. None where Capstone is not installed."""
    try:
        import capstone  # type: ignore[import-untyped, unused-ignore]
    except ModuleNotFoundError:
        return None
    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    examples, _ = _vector_instructions(decoder, sample.entry_point)
    avx_in_entry_point, avx_functions, sse_functions = bool(examples), 0, 0
    # Each pass covers the whole file, so that the decoding can stop once the answer is clear.
    for code in (code for first in range(_PASSES) for code in sample.functions[first::_PASSES]):
        if avx_functions >= _ENOUGH_AVX_FUNCTIONS and not sse_functions:
            break
        avx, has_sse = _vector_instructions(decoder, code)
        examples |= avx
        avx_functions += bool(avx)
        sse_functions += has_sse and not avx
    sites = sample.cpuid_sites
    cpuid = sites is None or any(row[2] == "cpuid" for code in sites for row in decoder.disasm_lite(code, 0))
    return Instructions(
        avx_functions, sse_functions, _instruction_sets(decoder, examples.values()), cpuid, avx_in_entry_point
    )


def _vector_instructions(decoder: Any, code: bytes) -> tuple[dict[tuple[int, str, bool], bytes], bool]:
    """Return one VEX or EVEX instruction of each kind in a function, and whether it has legacy-encoded SSE."""
    avx, has_sse = {}, False
    for at, size, mnemonic, operands in decoder.disasm_lite(code, 0):
        if code[at] in (*_VEX_PREFIXES, _EVEX_PREFIX):
            avx[code[at], mnemonic, "ymm" in operands] = code[at : at + size]
        elif "xmm" in operands:
            has_sse = True
    return avx, has_sse


def _instruction_sets(decoder: Any, examples: Iterable[bytes]) -> tuple[str, ...]:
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
    return tuple(name for group, name in _SET_NAMES.items() if group in groups) or ("AVX",)


def _sample(wheel: Contents, binary: Binary) -> CodeSample | None:
    if binary.place:
        return wheel.members[binary.place].avx_code
    if binary.host_path:
        # A damaged file is reported when it is patched.
        with doing("read", binary.host_path), suppress(ElfError), open(binary.host_path, "rb") as file:
            return sample_avx_code(Image.of_descriptor(file.fileno()))
    return None


def _is_variant(binary: Binary, shipped: list[Binary], avx_files: Collection[str]) -> bool:
    """Tell whether a file is one of several builds: by its name, or because a file without AVX could replace it."""
    if len(shipped) > 1 and re.search(_VARIANT_WORD, binary.label.lower()):
        return True
    return any(_is_interchangeable(binary, other) for other in shipped if other.key not in avx_files)


def _is_interchangeable(binary: Binary, other: Binary) -> bool:
    """Tell whether two files have related names and mostly the same exports."""
    if binary.elf.is_program != other.elf.is_program:
        return False
    one, two = (os.path.basename(file.label).partition(".")[0] for file in (binary, other))
    # Such as libfoo_fast beside libfoo or libfoo_generic. Names come first, since reading symbols is slow.
    stems = [re.sub(r"[-_][^-_]+$", "", name) or name for name in (one, two)]
    if not {one, stems[0]} & {two, stems[1]}:
        return False
    mine, theirs = _exports(binary.elf), _exports(other.elf)
    if not (mine or theirs):
        return one == two or one == stems[1] or two == stems[0]
    return 2 * len(mine & theirs) > len(mine | theirs)


def _exports(elf: Elf) -> set[str]:
    """List a file's exports, apart from an extension module's entry point and the symbols that the linker adds."""
    names = (symbol.name for symbol in elf.symbols.exports())
    return {name for name in names if not name.startswith(("PyInit_", "PyModExport_", "_init", "_fini", "_e", "__bss"))}
