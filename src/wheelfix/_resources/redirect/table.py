"""Write the table of path mappings into the redirector, once the plan has named every vendored library."""

import hashlib
import os
import posixpath
from collections.abc import Iterator, Mapping

from wheelfix._loader.graph import Binary, Graph
from wheelfix._model.errors import doing
from wheelfix._resources.records import Resources
from wheelfix._resources.redirect.build import TABLE_MARKER
from wheelfix._runtime.scratch import Scratch
from wheelfix._stages.inspect.stage import Inspection
from wheelfix._stages.plan.stage import OutputLayout
from wheelfix._wheel.places import Place

#: A vendored library's name gets a hash, and "lib" where it has no stem.
_ROOM_FOR_HASH = "#" * 16
#: For the rows of the few libraries that --retarget vendors afterwards.
_ROOM_FOR_RUNTIMES = 8192


def digest_with_data(inspection: Inspection, graph: Graph, data: Resources) -> Inspection:
    """Extend the redirector's digest over all that it redirects to, so that its dependents' hashed names cover it."""
    if graph.data_reader is None:
        return inspection
    digests, files = inspection.digests, inspection.source_digests
    # The table holds the libraries' hashed names, which cannot be known yet but follow from these.
    libraries = [(binary.label, digests[binary.key]) for binary in graph.shipped() if binary.host_path]
    shipments = [
        (shipment.place, sorted(shipment.routes.items()), [(f.suffix, files[f.source]) for f in shipment.files])
        for shipment in data.shipments
    ]
    users, names = sorted(data.certificates.items()), sorted(data.opened_by_name)
    covered = ascii([digests[graph.data_reader], shipments, libraries, users, names, *data.placeholders()])
    return inspection._replace(digests={**digests, graph.data_reader: hashlib.sha256(covered.encode()).hexdigest()})


def table_size(graph: Graph, data: Resources) -> int:
    """Return the room that the redirector needs for its table, before the libraries have their names."""
    longest = {binary.key: binary.elf.soname or binary.label for binary in graph.shipped() if binary.host_path}
    names = [(edge.target, edge.name) for edges in (graph.included, *graph.edges.values()) for edge in edges]
    names += ((file.source, file.path) for file in data.files())
    for key, name in names:
        if key in longest:
            longest[key] = max(longest[key], name, key=lambda text: len(os.fsencode(text)))
    return len(_table(graph, data, {key: name + _ROOM_FOR_HASH for key, name in longest.items()})) + _ROOM_FOR_RUNTIMES


def add_redirection_tables(layout: OutputLayout, graph: Graph, data: Resources, scratch: Scratch) -> OutputLayout:
    """Write the table into each copy of the redirector, and keep the empty folders that it may lead to."""
    placed = []
    for item in layout.placed:
        if item.binary.key == graph.data_reader:
            folder = posixpath.dirname(item.place.path)
            locations = {
                key: posixpath.relpath(f"/{place.path}", f"/{folder}")
                for (key, tree), place in layout.homes.items()
                if tree == item.place.tree and graph.binaries[key].host_path
            }
            staged = _with_table(item.binary, _table(graph, data, locations), scratch)
            item = item._replace(binary=item.binary._replace(staged=staged))
        placed.append(item)
    paths = data.placeholders()
    kept = (Place(folder.scheme, f"{folder.path}/{path}") for folder in layout.data_folders for path in paths)
    return layout._replace(placed=placed, generated={**layout.generated, **dict.fromkeys(kept, b"")})


def _with_table(redirector: Binary, table: bytes, scratch: Scratch) -> str | None:
    """Return a copy of the redirector with the table over its marker. A stand-in has no marker, and gets no copy."""
    path, marker = redirector.staged or redirector.path or "", TABLE_MARKER.encode()
    with doing("read", path), open(path, "rb") as file:
        before, found, after = file.read().partition(marker)
    if not found:
        return None
    table = table.ljust(len(marker), b"\0") + b"\0"
    room, rest = after[: len(table) - len(marker)], after[len(table) - len(marker) :]
    assert not any(room), "table_size is an upper bound"
    return scratch.write(before + table + rest)


def _table(graph: Graph, data: Resources, locations: Mapping[str, str]) -> bytes:
    """Return the table's text, which c/table.c describes. `_library_rows` describes `locations`."""
    routes = [(path, s.place + suffix) for s in data.shipments for path, suffix in s.routes.items()]
    # The first matching row wins, so deeper paths come first.
    routes.sort(key=lambda route: (-route[0].count("/"), route))
    rows = [("file", path, to) for path, to in routes]
    for path in sorted(data.certificates, reverse=True):
        rows += (("file", path, to) for to in data.certificates[path])
    rows += (("parent", path, to) for path, to in sorted({row for route in routes for row in _parent_rows(*route)}))
    rows += (("library", name, to) for name, to in sorted(set(_library_rows(graph, data, locations))))
    return "".join("\t".join(row) + "\n" for row in rows if "".join(row).isprintable()).encode()


def _parent_rows(path: str, copy: str) -> Iterator[tuple[str, str]]:
    """Yield each folder above a shipped path with the one above its copy, or else the folder of vendored libraries.

    Qt, for one, asks whether the parent of its plugin folder exists before it looks inside.
    """
    while posixpath.basename(path := posixpath.dirname(path)) not in ("", ".", ".."):
        copy = posixpath.dirname(copy)
        yield path, copy or "."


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
