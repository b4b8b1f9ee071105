"""Refuse a wheel that requires one release of the CUDA runtime and links another."""

import re
from collections.abc import Iterator, Sequence

from wheelfix._loader.graph import Edge, Graph, LibrarySource
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error
from wheelfix._model.options import matches
from wheelfix._stages.resolve.known_providers import required_cuda_runtime
from wheelfix._wheel.requirements import Requirement

_RUNTIME = re.compile(r"libcudart\.so\.(\d\d)(?:\.\d+)*")


def review_cuda_runtime(graph: Graph, requirements: Sequence[Requirement], vendor: Sequence[str]) -> Iterator[Finding]:
    """Yield an error if users get a runtime that no file links. `requirements` are the wheel's own."""
    edges = ((binary, edge) for binary in graph.shipped() for edge in graph.edges[binary.key])
    uses = [(binary, edge, int(match[1])) for binary, edge in edges if (match := _RUNTIME.fullmatch(edge.library))]
    linked = {major for _, _, major in uses}
    for binary, edge, major in uses:
        required = {one: version for one in requirements if (version := required_cuda_runtime(one, major))}
        # A wheel may have a module for each release, or offer each under an extra.
        if matches(edge.library, vendor) or not linked.isdisjoint(required.values()):
            continue
        if wrong := next((one for one in required if not one.condition and not _is_supplied(edge, one)), None):
            yield error(
                Code.MISSING_VERSION,
                f"{binary.label} links the runtime of CUDA {major}, but `{wrong.text}` installs CUDA {required[wrong]}",
                file=binary.label,
                library=edge.library,
                remedy=f"require `cuda-toolkit[cudart]=={major}.*` instead, or build against CUDA {required[wrong]}; "
                f"to ship a copy as well, pass --vendor {edge.library}",
            )
            return


def _is_supplied(edge: Edge, requirement: Requirement) -> bool:
    """Tell whether the wheel holds the library, leaves it out on purpose, or gets it through another requirement."""
    if edge.provider:
        return edge.provider.requirements[:1] != (requirement,)
    return edge.kind not in (LibrarySource.HOST, LibrarySource.MISSING)
