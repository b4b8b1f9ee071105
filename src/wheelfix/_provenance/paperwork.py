"""The files that a repair adds to .dist-info."""

from collections.abc import Sequence

from wheelfix._loader.graph import Graph
from wheelfix._loader.host import Host
from wheelfix._model.findings import Finding
from wheelfix._provenance.history import DIFFERENCE_KEY, SBOM_PATH, WAIVERS, History
from wheelfix._provenance.sbom import Shipped, record_of, render_sbom
from wheelfix._runtime.run import Run
from wheelfix._wheel.places import METADATA, Place
from wheelfix._wheel.wheel import Wheel


def paperwork(
    wheel: Wheel, graph: Graph, shipped: Sequence[Shipped], findings: Sequence[Finding], history: History, run: Run
) -> tuple[dict[Place, bytes], list[Finding]]:
    """`findings` are those of the repair so far, of which some are recorded."""
    codes = {finding.code for finding in findings}
    waivers = [option for option, code in WAIVERS.items() if code in codes]
    differences = [(DIFFERENCE_KEY, f.message) for f in findings if f.code == "retarget-difference"]
    shipped, papers, remarks = _traced(wheel, shipped, run) if shipped else ([], {}, [])
    if sbom := render_sbom(wheel.name, graph, shipped, [*record_of(graph, waivers), *differences], history):
        papers[Place(METADATA, SBOM_PATH)] = sbom
    return papers, remarks


def trace_ahead(graph: Graph, run: Run) -> None:
    """Look the libraries' packages up early, on a thread that hashing leaves idle. The run remembers them."""
    if paths := [binary.path for binary in graph.shipped() if binary.path and not binary.generated]:
        from wheelfix._provenance.owners import owners

        owners(paths, run)


def _traced(
    wheel: Wheel, shipped: Sequence[Shipped], run: Run
) -> tuple[list[Shipped], dict[Place, bytes], list[Finding]]:
    """The libraries with their packages and licences, the licence files, and what to say about them."""
    from wheelfix._provenance.licences import Licences
    from wheelfix._provenance.owners import owners
    from wheelfix._provenance.package import SHIM

    # A copy of the wheel's own file and the retargeting shim have no other owner.
    foreign = {i.binary.key: i.binary.path for i in shipped if i.binary.path and not i.binary.generated}
    packages = owners(foreign.values(), run)
    licences = Licences(wheel, Host.of(run))
    traced = []
    for item in shipped:
        package = packages[foreign[item.binary.key]] if item.binary.key in foreign else None
        package = SHIM if item.binary.generated else package
        traced.append(item._replace(package=package, licence_files=licences.add(package)) if package else item)
    libraries = {item.binary.label: item.package for item in traced if item.binary.key in foreign}
    return traced, licences.files, list(licences.review(libraries))
