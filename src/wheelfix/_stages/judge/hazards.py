"""Warn of libraries that load once vendored, but misbehave on the user's machine."""

from collections.abc import Iterator, Sequence

from wheelfix._loader.graph import Binary, Graph
from wheelfix._model.findings import Finding, warning
from wheelfix._model.options import matches
from wheelfix._model.text import abbreviate
from wheelfix._platforms.hazards import hazards_of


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
    yield warning("second-openmp", f"{message}: {effect}", library=runtimes[key], remedy=remedy)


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
        "cluster-library",
        message,
        library=tied[first],
        chain=graph.chains()(first),
        remedy=f"use the cluster's own with {options}",
    )
