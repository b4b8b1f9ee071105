"""One library name that leads different modules to different files.

In one Python process the loader takes whichever comes first, for all of them. Vendoring gives each file a name of
its own, and so would make two instances of one.
"""

import posixpath
from collections import defaultdict

from wheelfix._loader.graph import Binary, Edge, Graph, Kind
from wheelfix._loader.steps import UNREACHABLE_IN_WHEEL
from wheelfix._model.findings import Finding, warning
from wheelfix._stages.resolve.binding import process_roots
from wheelfix._stages.resolve.builds import Builds


def merge_instances(graph: Graph, builds: Builds) -> tuple[Graph, list[Finding]]:
    """Ship one file for the copies that are one build with the same libraries, and warn of those that stay apart."""
    in_python = graph.reach(root.key for root in process_roots(graph) if not root.elf.is_program)
    targets: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for key in in_python:
        for edge in graph.edges[key]:
            if edge.target and "/" not in edge.name:
                targets[edge.name][edge.target] = None
    replacements: dict[str, Binary] = {}
    findings = []
    for name, keys in targets.items():
        # The wheel's own copies keep their names, so the loader goes on merging those.
        copies = sorted((graph.binaries[key] for key in keys), key=lambda binary: binary.place is None)
        if len(copies) == 1 or copies[-1].place:
            continue
        kept = [copy for copy in copies if copy.place]
        for copy in copies[len(kept) :]:
            if twin := next((other for other in kept if builds.same_closure(graph, other, copy)), None):
                replacements[copy.key] = twin
            else:
                kept.append(copy)
        if len(kept) > 1 and not kept[-1].place:
            findings.append(_split(name, kept))
    edges = {
        key: tuple(_redirected(edge, replacements) for edge in own)
        for key, own in (graph.edges.items() if replacements else ())
    }
    return graph.replaced([], edges) if edges else graph, findings


def _redirected(edge: Edge, replacements: dict[str, Binary]) -> Edge:
    twin = replacements.get(edge.target or "")
    if twin and twin.place:
        return edge._replace(kind=Kind.WHEEL, target=twin.key, step=UNREACHABLE_IN_WHEEL)
    return edge._replace(target=twin.key) if twin else edge


def _split(name: str, copies: list[Binary]) -> Finding:
    return warning(
        "split-library",
        f"the wheel's files load {len(copies)} different builds of {name}; each now gets its own, "
        "where the first one loaded used to serve all",
        library=name,
        details=tuple(copy.path or copy.label for copy in copies),
        remedy=f"if they must share its state, name one folder, as in --lib-dir {posixpath.dirname(copies[-1].key)}",
    )
