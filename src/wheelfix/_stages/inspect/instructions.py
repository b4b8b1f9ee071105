"""Find the instruction sets in the shipped files that every user's processor must be able to run."""

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress

from wheelfix._elf.code import CodeSample, sample_avx_code
from wheelfix._elf.facts import Elf
from wheelfix._elf.image import ElfError, Image
from wheelfix._loader.graph import Binary, Graph
from wheelfix._model.errors import doing
from wheelfix._provenance.history import History
from wheelfix._provenance.package import Package
from wheelfix._stages.inspect.disassembly import Instructions, disassemble
from wheelfix._wheel.contents import Contents

#: The package URLs of distributions.
_TRUSTED = ("pkg:deb/", "pkg:rpm/", "pkg:apk/", "pkg:conda/")
#: The words by which projects name a build for newer processors, as in libmkl_avx2.so or libggml-cpu-haswell.so.
_VARIANT_WORD = (
    r"avx|x86[-_]?64[-_]?v[34]|[-_.]v[34](?![0-9])|glibc-hwcaps|(?<![a-z])(fma|bmi|amx|vnni|zen|znver)\d*(?![a-z])"
    r"|haswell|broadwell|(sandy|ivy)bridge|(sky|cannon|cascade|cooper|ice|alder|tiger)lake|sapphirerapids|piledriver"
)


def read_instructions(
    wheel: Contents, graph: Graph, packages: Mapping[str, Package | None], history: History
) -> dict[str, Instructions | None]:
    """Decode each file that looks compiled for AVX, by its key. A value of None means that no disassembler is at hand.

    A library that a distribution built is taken on trust, and one of several variants is loaded only where it can run.
    """
    if graph.arch != "x86_64":
        return {}
    shipped = graph.shipped()
    purls = {key: package.purl for key, package in packages.items() if package}
    # What an earlier repair vendored is now the wheel's own, under the name that the SBOM has for it.
    earlier = {part.get("bom-ref"): part.get("purl") for part in (history.document or {}).get("components", [])}
    doubted = [one for one in shipped if not str(purls.get(one.key) or earlier.get(one.label)).startswith(_TRUSTED)]
    samples = {one.key: sample for one in doubted if (sample := _sample(wheel, one))}
    if not samples:
        return {}
    variants = {key for key in samples if _is_variant(graph.binaries[key], shipped, samples)}
    theirs = set(graph.reach(variants))
    general = set(graph.reach(one.key for one in shipped if one.key not in theirs)) - variants
    return {key: disassemble(sample) for key, sample in samples.items() if key in general}


def _sample(wheel: Contents, binary: Binary) -> CodeSample | None:
    if binary.place:
        return wheel.members[binary.place].avx_code
    if binary.host_path:
        # A damaged file is reported when it is patched.
        with doing("read", binary.host_path), suppress(ElfError), open(binary.host_path, "rb") as file:
            return sample_avx_code(Image.of_descriptor(file.fileno()))
    return None


def _is_variant(binary: Binary, shipped: list[Binary], suspects: Collection[str]) -> bool:
    """Tell whether a file is one of several builds: by its name, or because a baseline file could take its place."""
    if len(shipped) > 1 and re.search(_VARIANT_WORD, binary.label.lower()):
        return True
    return any(_is_twin(binary, other) for other in shipped if other.key not in suspects)


def _is_twin(binary: Binary, other: Binary) -> bool:
    if binary.elf.is_program != other.elf.is_program:
        return False
    one, two = (os.path.basename(file.label).partition(".")[0] for file in (binary, other))
    # Such as libfoo_fast beside libfoo or libfoo_generic. Unrelated files are spared the reading of their symbols.
    stems = [re.sub(r"[-_][^-_]+$", "", name) or name for name in (one, two)]
    if not {one, stems[0]} & {two, stems[1]}:
        return False
    mine, theirs = _exports(binary.elf), _exports(other.elf)
    if not (mine or theirs):
        return one == two or one == stems[1] or two == stems[0]
    return 2 * len(mine & theirs) > len(mine | theirs)


def _exports(elf: Elf) -> set[str]:
    """List the exports that say what a file does, which a module's entry point and the linker's own do not."""
    names = (symbol.name for symbol in elf.symbols.exports())
    return {name for name in names if not name.startswith(("PyInit_", "PyModExport_", "_init", "_fini", "_e", "__bss"))}
