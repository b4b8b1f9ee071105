"""Warn of files that load here, but misbehave on users' machines or need a newer processor.

The evidence is a sample, so this is a warning. `wheelfix test --cpu` is the proof.
"""

from collections.abc import Iterator, Mapping, Sequence

from wheelfix._elf.facts import Elf
from wheelfix._loader.graph import Binary, Graph
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, warning
from wheelfix._model.options import matches
from wheelfix._model.text import abbreviate
from wheelfix._platforms.libraries import hazards_of
from wheelfix._stages.inspect.instructions import Instructions


def judge_hazards(graph: Graph, keep_name: Sequence[str]) -> list[Finding]:
    """Return at most one warning of each kind, so that hundreds of libraries still make a short report."""
    shipped = graph.shipped()
    copied = [binary for binary in shipped if binary.host_path]
    return [*_openmp(graph, shipped, keep_name), *_cluster(graph, copied)]


def _has_hazard(kind: str, name: str) -> bool:
    return kind in hazards_of(name)


def _openmp(graph: Graph, shipped: list[Binary], keep_name: Sequence[str]) -> Iterator[Finding]:
    names = {edge.library: edge for binary in shipped for edge in graph.edges[binary.key]}
    # One file may answer to two names, as LLVM's runtime does in a conda environment.
    runtimes = {edge.target or name: name for name, edge in names.items() if _has_hazard("openmp", name)}
    copies = [key for key in runtimes if key in graph.binaries and graph.binaries[key].path]
    if len(runtimes) > 1:
        key = (copies or list(runtimes))[0]
        message = f"the wheel loads more than one OpenMP runtime, {abbreviate(list(runtimes.values()))}"
        effect, remedy = "their threads compete, and LLVM's and Intel's abort", "build everything against one runtime"
    elif copies and not matches(runtimes[copies[0]], keep_name):
        key = copies[0]
        message = f"the copy of {runtimes[key]} is a second OpenMP runtime beside any other package's"
        effect = "their threads compete, and some pairs hang or abort"
        remedy = (
            f"share one with --provided-by DIST, let the first one loaded serve all with --keep-name {runtimes[key]}, "
            "or --exclude it"
        )
    else:
        return
    yield warning(Code.SECOND_OPENMP, f"{message}: {effect}", library=runtimes[key], remedy=remedy)


def _cluster(graph: Graph, copied: list[Binary]) -> Iterator[Finding]:
    tied = {binary.key: binary.label for binary in copied if _has_hazard("cluster", binary.label)}
    if not tied:
        return
    # Excluding the libraries at the top takes those below them out too.
    others = (binary for binary in graph.shipped() if binary.key not in tied)
    top = {edge.target for binary in others for edge in graph.edges[binary.key]}
    first = next(iter(tied))
    options = " ".join(f"--exclude {name}" for key, name in tied.items() if key in top or key == first)
    if any("needs-its-installation" in hazards_of(name) for name in tied.values()):
        message = "a copy of Open MPI cannot start, since it needs the plugins and programs of its own installation"
    else:
        message = (
            "MPI and fabric libraries must match a cluster's launcher and network, so a copy of "
            f"{abbreviate(list(tied.values()))} may fail to start there, or fall back to TCP"
        )
    yield warning(
        Code.CLUSTER_LIBRARY,
        message,
        library=tied[first],
        chain=graph.chains()(first),
        remedy=f"use the cluster's own with {options}",
    )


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
        return [warning(Code.CHECK_SKIPPED, message, file=unread[0], remedy="pip install capstone")]
    needs = {key: _needed_sets(graph.binaries[key].elf, one) for key, one in found.items() if one}
    needs = {key: sets for key, sets in needs.items() if sets and (4 if _AVX_512 in sets else 3) > level}
    if not needs:
        return []
    labels = [graph.binaries[key].label for key in needs]
    sets = ", ".join(dict.fromkeys(name for names in needs.values() for name in names))
    details = tuple(f"{label}: {', '.join(names)}" for label, names in zip(labels, needs.values(), strict=True))
    return [
        warning(
            Code.ISA_INSTRUCTIONS,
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
