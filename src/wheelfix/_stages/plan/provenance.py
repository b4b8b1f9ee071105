"""Build the files that a repair adds to .dist-info: the SBOM, with the record in it, and the licence texts."""

from collections.abc import Mapping, Sequence

from wheelfix._loader.graph import Binary, DataFile, Graph
from wheelfix._model.findings import Finding
from wheelfix._provenance.history import SBOM_PATH, History
from wheelfix._provenance.sbom import Property, Shipped, render_sbom
from wheelfix._stages.inspect.stage import Inspection
from wheelfix._stages.plan.licences import LicenceFolder, review_licences
from wheelfix._stages.plan.links import Placed
from wheelfix._wheel.contents import Contents
from wheelfix._wheel.layout import name_of
from wheelfix._wheel.names import WheelName
from wheelfix._wheel.places import METADATA, Place


def provenance_files(
    wheel: Contents,
    name: WheelName,
    graph: Graph,
    copies: Sequence[Placed],
    data: Mapping[Place, DataFile],
    root: str,
    facts: Inspection,
    record: Sequence[Property],
    history: History,
) -> tuple[dict[Place, bytes], list[Finding]]:
    """Describe the vendored libraries, the data and this repair's `record`, after what earlier repairs recorded."""
    folder, shipped = LicenceFolder(wheel), []
    parts: list[tuple[Binary | None, Place, str]] = [(item.binary, item.place, item.binary.key) for item in copies]
    parts += ((None, place, file.source) for place, file in data.items())
    for binary, place, key in parts:
        package = facts.packages.get(key)
        texts = folder.add(package, facts.licences[package]) if package else ()
        member = name_of(place, name.stem, root)
        shipped.append(Shipped(binary, member, facts.source_digests[key], package, texts))
    files = folder.files
    if sbom := render_sbom(wheel.name, graph, shipped, record, history):
        files[Place(METADATA, SBOM_PATH)] = sbom
    libraries = {item.binary.label: item.package for item in shipped if item.binary and item.binary.host_path}
    # One file stands for all the data of its package.
    by_package = {item.package: item.member for item in reversed(shipped) if not item.binary}
    libraries |= {member: package for package, member in by_package.items() if package not in libraries.values()}
    return files, list(review_licences(libraries, facts.licences))
