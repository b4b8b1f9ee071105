"""The files that a repair adds to .dist-info."""

from collections.abc import Sequence

from wheelfix._archive.places import METADATA, Place
from wheelfix._archive.wheel import Wheel
from wheelfix._findings import Finding
from wheelfix._loader.graph import Graph
from wheelfix._provenance.history import DIFFERENCE_KEY, SBOM_PATH, WAIVERS, History
from wheelfix._provenance.sbom import Shipped, record_of, render_sbom
from wheelfix._run import Run


def paperwork(
    wheel: Wheel, graph: Graph, shipped: Sequence[Shipped], findings: Sequence[Finding], history: History, run: Run
) -> tuple[dict[Place, bytes], list[Finding]]:
    """`findings` are those of the repair so far, of which some are recorded."""
    codes = {finding.code for finding in findings}
    waivers = [option for option, code in WAIVERS.items() if code in codes]
    differences = [(DIFFERENCE_KEY, f.message) for f in findings if f.code == "retarget-difference"]
    sbom = render_sbom(wheel.name, graph, shipped, [*record_of(graph, waivers), *differences], history)
    return ({Place(METADATA, SBOM_PATH): sbom} if sbom else {}), []
