"""Warn of files that are compiled for a newer processor than the tag promises.

The evidence is a sample, so this is a warning. `wheelfix test --cpu` is the proof.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from wheelfix._elf.facts import Elf
from wheelfix._loader.graph import Graph
from wheelfix._model.findings import Finding, warning
from wheelfix._model.text import abbreviate

if TYPE_CHECKING:
    from wheelfix._stages.inspect.disassembly import Instructions

#: A file that chooses its code at run time has SSE functions too. One compiled for AVX has next to none.
_RATIO = 10
#: A file that can ask what the processor has may fall back on code with no vectors at all, so it takes more evidence.
_MARGIN = 20
_ASKS_THE_PROCESSOR = ("__cpu_model", "__cpu_indicator_init", "__x86_get_cpu_feature_leaf")
#: This comes with x86-64-v4, and the other sets with x86-64-v3.
_AVX_512 = "AVX-512"


def judge_instructions(graph: Graph, found: "Mapping[str, Instructions | None]", level: int) -> list[Finding]:
    """Find the files that need more than this x86-64 level, of which 1 is the baseline."""
    if unread := [graph.binaries[key].label for key, instructions in found.items() if instructions is None]:
        message = f"{abbreviate(unread)} may need AVX, but the disassembler that would tell is not installed"
        return [warning("check-skipped", message, file=unread[0], remedy="pip install capstone")]
    needs = {key: _needed_sets(graph.binaries[key].elf, one) for key, one in found.items() if one}
    needs = {key: sets for key, sets in needs.items() if sets and (4 if _AVX_512 in sets else 3) > level}
    if not needs:
        return []
    labels = [graph.binaries[key].label for key in needs]
    sets = ", ".join(dict.fromkeys(name for names in needs.values() for name in names))
    details = tuple(f"{label}: {', '.join(names)}" for label, names in zip(labels, needs.values(), strict=True))
    return [
        warning(
            "isa-instructions",
            f"code compiled for {sets} crashes on older processors: {abbreviate(labels)}",
            file=labels[0],
            chain=graph.chains()(next(iter(needs))),
            details=details if len(details) > 1 else (),
            remedy="rebuild without -march=native or the like; your tests under `wheelfix test --cpu baseline` tell "
            "for sure, and --disable-isa-ext-check accepts it",
        )
    ]


def _needed_sets(elf: Elf, instructions: "Instructions") -> list[str]:
    """List the instruction sets that a file was compiled for, as opposed to those that it chooses at run time."""
    can_choose = instructions.may_have_cpuid or any(one.name in _ASKS_THE_PROCESSOR for one in elf.symbols.imports)
    enough = _RATIO * instructions.sse_functions + (_MARGIN if can_choose else 1)
    # A static runtime, such as Rust's, upsets the ratio. But nothing can choose a module's entry point.
    if instructions.avx_functions < enough and not instructions.avx_in_entry_point:
        return []
    # A build for AVX2 can still choose AVX-512.
    return [name for name in instructions.sets if name != _AVX_512 or not can_choose] or ["AVX"]
