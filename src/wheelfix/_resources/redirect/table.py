"""Write the redirector's table of path mappings, once the plan has named every vendored library."""

import hashlib
import posixpath
from collections.abc import Iterator, Mapping

from wheelfix._loader.graph import Graph
from wheelfix._resources.records import Resources
from wheelfix._stages.inspect.stage import Inspection
from wheelfix._stages.plan.edits import LibraryPlaces
from wheelfix._stages.plan.stage import OutputLayout
from wheelfix._wheel.places import Place


def digest_with_data(inspection: Inspection, graph: Graph, data: Resources) -> Inspection:
    """Extend the redirector's digest over all that it redirects to, so that its dependents' hashed names cover it."""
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


def _table(graph: Graph, data: Resources, places: LibraryPlaces, libs: Place) -> dict[Place, bytes]:
    """Return the table for the redirector in the folder `libs`, if it has one. c/table.c describes the rows."""
    redirector = places.get((graph.data_reader or "", libs.tree))
    if redirector is None:
        return {}
    locations = {
        key: place.path[len(libs.path) + 1 :]
        for (key, tree), place in places.items()
        if tree == libs.tree and graph.binaries[key].host_path
    }
    routes = [(path, s.place + suffix) for s in data.shipments for path, suffix in s.routes.items()]
    # The first matching row wins, so deeper paths come first.
    rows = [("file", path, to) for path, to in sorted(routes, key=lambda route: (-route[0].count("/"), route))]
    for path in sorted(data.certificates, reverse=True):
        rows += (("file", path, to) for to in data.certificates[path])
    rows += (("library", name, to) for name, to in sorted(set(_library_rows(graph, data, locations))))
    text = "".join("\t".join(row) + "\n" for row in rows if "".join(row).isprintable())
    return {Place(libs.scheme, redirector.path.removesuffix(".so") + ".paths"): text.encode()}


def _library_rows(graph: Graph, data: Resources, locations: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Map every name of a library to a single file, so that no process loads it twice.

    `locations` has that file for each vendored library and plugin, relative to the folder of vendored libraries.
    """
    names = list(data.opened_by_name.items())
    for binary in graph.shipped():
        names += ((posixpath.basename(e.name), e.target) for e in graph.edges[binary.key] if e.target)
        for edge in graph.edges[binary.key]:
            if edge.target and edge.target in locations and edge.step and edge.step.directory:
                yield posixpath.join(edge.step.directory, posixpath.basename(edge.name)), locations[edge.target]
    for name, key in names:
        if key in locations:
            yield name, locations[key]
            yield f"./{name}", locations[key]
    for shipment in data.shipments:
        routes = {f"./{shipment.place}": "", **shipment.routes}
        for file in (file for file in shipment.files if file.is_plugin):
            location = locations[file.source]
            for route, suffix in routes.items():
                if not f"{file.suffix}/".startswith(f"{suffix}/"):
                    continue
                path = route + file.suffix[len(suffix) :]
                if posixpath.dirname(path) == ".":
                    yield posixpath.basename(path), location
                if location != shipment.place + file.suffix:
                    yield path, location
