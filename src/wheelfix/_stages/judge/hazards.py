"""Find the files that work on the build machine, but may not on users' machines.

A library whose copy cannot work is refused. A second OpenMP runtime, vendored MPI libraries and code that needs a newer
processor draw warnings, since the harm depends on the user's machine. `wheelfix test --cpu` can prove the last.
"""

import shlex
from collections.abc import Iterator, Mapping, Sequence

from wheelfix._elf.facts import Elf
from wheelfix._loader.graph import Binary, Graph
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error, warning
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
#: For each kind of library that can need its own installation: the product, and what a copy lacks.
_INSTALLATIONS = {
    "cluster": ("Open MPI", "plugins and programs"),
    "java": ("the Java virtual machine", "class library and settings"),
}


def judge_hazards(graph: Graph, keep_name: Sequence[str]) -> list[Finding]:
    """Warn of OpenMP and MPI libraries, once for each kind, so that hundreds of libraries make a short report."""
    shipped = graph.shipped()
    return [*_openmp_warnings(graph, shipped, keep_name), *_cluster_warnings(graph)]


def refuse_unworkable_copies(graph: Graph, vendor: Sequence[str]) -> Iterator[Finding]:
    """Refuse to vendor a library that works only inside its own installation, unless --vendor asks for it."""
    for kind, (product, parts) in _INSTALLATIONS.items():
        family = _vendored_of_kind(graph, kind)
        unworkable = {key for key, name in family.items() if _has_hazard("needs-its-installation", name)}
        # Users know the library that they link, such as libmpi, and not the one beneath it.
        dependents = {key: name for key, name in family.items() if unworkable.intersection(graph.reach([key]))}
        if not dependents or any(matches(name, vendor) for name in dependents.values()):
            continue
        key, name = next(iter(dependents.items()))
        yield error(
            Code.CANNOT_VENDOR,
            f"{name} is part of {product}, and a copy cannot start without the {parts} of its installation",
            library=name,
            chain=graph.chains()(key),
            remedy=f"leave it to the user's installation with {_exclude_options(graph, family)}"
            f"{_search_path_advice(graph, key)}, or copy it anyway with --vendor {name}",
        )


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


def _vendored_of_kind(graph: Graph, kind: str) -> dict[str, str]:
    """Map the key of each vendored library of this kind to its name, nearest first."""
    return {one.key: one.label for one in graph.shipped() if one.host_path and _has_hazard(kind, one.label)}


def _exclude_options(graph: Graph, family: Mapping[str, str]) -> str:
    """Exclude those of these libraries that other files need directly. Their dependencies and plugins go with them."""
    plugins = {plugin for plugin, opener in graph.plugins.items() if opener in family}
    others = (binary.key for binary in graph.shipped() if binary.key not in family and binary.key not in plugins)
    needed = {next(iter(family)), *(edge.target for key in others for edge in graph.edges[key])}
    return " ".join(f"--exclude {name}" for key, name in family.items() if key in needed)


def _search_path_advice(graph: Graph, key: str) -> str:
    """A library that only an RPATH entry finds is not found at all once it is excluded, since the entry is dropped."""
    steps = (edge.step for binary in graph.shipped() for edge in graph.edges[binary.key] if edge.target == key)
    folder = next((step.directory for step in steps if step and step.rule.is_from_dynamic_section), None)
    return f" (and load it before your module, or add --keep-rpath {shlex.quote(folder)})" if folder else ""


def _cluster_warnings(graph: Graph) -> Iterator[Finding]:
    if cluster := _vendored_of_kind(graph, "cluster"):
        key, name = next(iter(cluster.items()))
        yield warning(
            Code.CLUSTER_LIBRARY,
            "MPI and fabric libraries must match a cluster's launcher and network, so a copy of "
            f"{abbreviate(list(cluster.values()))} may fail to start there, or fall back to TCP",
            library=name,
            chain=graph.chains()(key),
            remedy=f"use the cluster's own with {_exclude_options(graph, cluster)}",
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
