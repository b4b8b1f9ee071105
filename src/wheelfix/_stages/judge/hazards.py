"""Warn of files that load on the build machine, but may misbehave on users' machines.

These are a second OpenMP runtime, vendored MPI libraries, and code that needs a newer processor. The evidence for the
last is a sample, so it is only a warning. `wheelfix test --cpu` gives the proof.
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

#: A file that dispatches at run time has SSE functions too. One compiled for AVX has next to none.
_AVX_TO_SSE_RATIO = 10
#: A file that can detect processor features may fall back on scalar code, so it takes this many more AVX functions.
_DISPATCH_MARGIN = 20
_CPU_DETECTION_SYMBOLS = ("__cpu_model", "__cpu_indicator_init", "__x86_get_cpu_feature_leaf")
#: This comes with x86-64-v4, and the other sets with x86-64-v3.
_AVX_512 = "AVX-512"


def judge_hazards(graph: Graph, keep_name: Sequence[str]) -> list[Finding]:
    """Warn of OpenMP and MPI libraries, once for each kind, so that hundreds of libraries make a short report."""
    shipped = graph.shipped()
    vendored = [binary for binary in shipped if binary.host_path]
    return [*_openmp_warnings(graph, shipped, keep_name), *_cluster_warnings(graph, vendored)]


def judge_instructions(graph: Graph, found: Mapping[str, Instructions | None], level: int) -> list[Finding]:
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


def _has_hazard(kind: str, name: str) -> bool:
    return kind in hazards_of(name)


def _openmp_warnings(graph: Graph, shipped: list[Binary], keep_name: Sequence[str]) -> Iterator[Finding]:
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


def _cluster_warnings(graph: Graph, vendored: list[Binary]) -> Iterator[Finding]:
    cluster = {binary.key: binary.label for binary in vendored if _has_hazard("cluster", binary.label)}
    if not cluster:
        return
    # It is enough to exclude those that other files need directly, since their dependencies go with them.
    others = (binary for binary in graph.shipped() if binary.key not in cluster)
    needed_directly = {edge.target for binary in others for edge in graph.edges[binary.key]}
    first = next(iter(cluster))
    options = " ".join(f"--exclude {name}" for key, name in cluster.items() if key in needed_directly or key == first)
    if any("needs-its-installation" in hazards_of(name) for name in cluster.values()):
        message = "a copy of Open MPI cannot start, since it needs the plugins and programs of its own installation"
    else:
        message = (
            "MPI and fabric libraries must match a cluster's launcher and network, so a copy of "
            f"{abbreviate(list(cluster.values()))} may fail to start there, or fall back to TCP"
        )
    yield warning(
        Code.CLUSTER_LIBRARY,
        message,
        library=cluster[first],
        chain=graph.chains()(first),
        remedy=f"use the cluster's own with {options}",
    )


def _needed_sets(elf: Elf, instructions: Instructions) -> list[str]:
    """List the instruction sets that a file was compiled for, as opposed to those that it dispatches to at run time."""
    can_dispatch = instructions.may_have_cpuid or any(one.name in _CPU_DETECTION_SYMBOLS for one in elf.symbols.imports)
    enough = _AVX_TO_SSE_RATIO * instructions.sse_functions + (_DISPATCH_MARGIN if can_dispatch else 1)
    # A static runtime, such as Rust's, skews the ratio. But a module's entry point always runs.
    if instructions.avx_functions < enough and not instructions.avx_in_entry_point:
        return []
    # A build for AVX2 can still dispatch to AVX-512.
    return [name for name in instructions.sets if name != _AVX_512 or not can_dispatch] or ["AVX"]
