"""The redirector's table, which is written once the plan has given every library its name."""

import hashlib
import posixpath
from collections.abc import Iterator, Mapping

from wheelfix._loader.graph import Graph
from wheelfix._resources.records import Resources
from wheelfix._stages.inspect.stage import Inspection
from wheelfix._stages.plan.links import Homes
from wheelfix._stages.plan.stage import OutputLayout
from wheelfix._wheel.places import Place


def digest_with_data(inspection: Inspection, graph: Graph, data: Resources) -> Inspection:
    """Make the redirector's digest cover all that it leads to, so that the names of its dependents do too."""
    if graph.data_reader is None:
        return inspection
    digests, files = inspection.digests, inspection.source_digests
    plugins = [digests[key] for key in graph.reach(graph.plugins)]
    shipments = [
        (shipment.place, sorted(shipment.routes.items()), [(f.suffix, files[f.source]) for f in shipment.files])
        for shipment in data.shipments
    ]
    covered = ascii([digests[graph.data_reader], shipments, plugins, sorted(data.certificates.items())])
    return inspection._replace(digests={**digests, graph.data_reader: hashlib.sha256(covered.encode()).hexdigest()})


def add_redirection_tables(layout: OutputLayout, graph: Graph, data: Resources) -> OutputLayout:
    """Put the table beside each copy of the redirector."""
    generated = dict(layout.generated)
    for folder in layout.data_folders:
        generated |= _table(graph, data, layout.homes, folder)
    return layout._replace(generated=generated)


def _table(graph: Graph, data: Resources, all_homes: Homes, libs: Place) -> dict[Place, bytes]:
    """Return the file beside the redirector that it reads, if there is one. Its table.c describes the rows."""
    redirector = all_homes.get((graph.data_reader or "", libs.tree))
    if redirector is None:
        return {}
    homes = {
        key: place.path[len(libs.path) + 1 :]
        for (key, tree), place in all_homes.items()
        if tree == libs.tree and graph.binaries[key].host_path
    }
    routes = [(path, s.place + suffix) for s in data.shipments for path, suffix in s.routes.items()]
    # The first row that fits wins, so a folder follows what lies in it.
    rows = [("file", path, to) for path, to in sorted(routes, key=lambda route: (-route[0].count("/"), route))]
    for path in sorted(data.certificates, reverse=True):
        rows += (("file", path, to) for to in data.certificates[path])
    rows += (("library", name, to) for name, to in sorted(set(_library_rows(graph, data, homes))))
    text = "".join("\t".join(row) + "\n" for row in rows if "".join(row).isprintable())
    return {Place(libs.scheme, redirector.path.removesuffix(".so") + ".paths"): text.encode()}


def _library_rows(graph: Graph, data: Resources, homes: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Lead every name of a library to one file, so that no process loads it twice.

    `homes` has that file for each vendored library and plugin, relative to their folder.
    """
    names = list(data.opened_by_name.items())
    for binary in graph.shipped():
        names += ((posixpath.basename(e.name), e.target) for e in graph.edges[binary.key] if e.target)
        for edge in graph.edges[binary.key]:
            if edge.target and edge.target in homes and edge.step and edge.step.directory:
                yield posixpath.join(edge.step.directory, posixpath.basename(edge.name)), homes[edge.target]
    for name, key in names:
        if key in homes:
            yield name, homes[key]
            yield f"./{name}", homes[key]
    for shipment in data.shipments:
        routes = {f"./{shipment.place}": "", **shipment.routes}
        for file in (file for file in shipment.files if file.is_plugin):
            home = homes[file.source]
            for route, suffix in routes.items():
                if not f"{file.suffix}/".startswith(f"{suffix}/"):
                    continue
                path = route + file.suffix[len(suffix) :]
                if posixpath.dirname(path) == ".":
                    yield posixpath.basename(path), home
                if home != shipment.place + file.suffix:
                    yield path, home
