"""Where a shipped path goes under the folder of vendored libraries, and the paths that must lead there."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence

from wheelfix._loader.host import Host
from wheelfix._provenance.privacy import is_under
from wheelfix._resources.files import resolved_path
from wheelfix._resources.ownership import Location
from wheelfix._resources.records import Shipment

#: Holds the host's tree of folders, for what does not lie beside a library.
_MIRROR = "rootfs"


def lay_out(
    shipments: Sequence[Shipment], libraries: Sequence[Location], named: Iterable[str], host: Host
) -> list[Shipment]:
    """Fill in each shipment's place and spellings. `named` are the paths in the shipped binaries' strings.

    A library may look relative to itself, through dladdr. So what lies under its folder keeps that place, and
    what lies elsewhere in its prefix gets a relative spelling.
    """
    prefixes = {library.folder: library.prefix for library in libraries}
    # A plugin is part of a shipment itself, so its folder does not decide where one goes.
    anchors = {one.folder for one in libraries if not any(is_under(one.file, s.resolved) for s in shipments)}
    aliases = {path: resolved for path in named if (resolved := resolved_path(host, path)) and resolved != path}
    laid_out: list[Shipment] = []
    for shipment in sorted(shipments, key=lambda shipment: shipment.path):
        above, name = posixpath.split(shipment.path)
        entry = posixpath.join(resolved_path(host, above) or above, name)
        relative = sorted({posixpath.relpath(entry, f) for f, prefix in prefixes.items() if is_under(entry, prefix)})
        relative = [path for path in relative if posixpath.basename(path) not in (".", "..")]
        below = sorted({posixpath.relpath(entry, folder) for folder in anchors}.intersection(relative))
        taken = [_MIRROR, *(other.place for other in laid_out)]
        free = (path for path in below if path[0] != "." and not any(_overlap(path, other) for other in taken))
        place = min(free, key=len, default=_MIRROR + shipment.path)
        spellings = [shipment.path, entry, shipment.resolved, *map(_as_route, relative)]
        links = {path: to[len(shipment.resolved) :] for path, to in aliases.items() if is_under(to, shipment.resolved)}
        routes = dict.fromkeys(spellings, "") | links | dict(_around_libraries(shipment, prefixes))
        routes.pop(f"./{place}", None)
        laid_out.append(shipment._replace(place=place, routes=routes))
    return laid_out


def _as_route(relative: str) -> str:
    return relative if relative.startswith("../") else f"./{relative}"


def _around_libraries(shipment: Shipment, folders: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield the routes from the libraries' folders that lie in the shipment itself, to all that is around them."""
    for folder in (folder for folder in folders if is_under(folder, shipment.resolved)):
        for file in shipment.files:
            path = shipment.resolved + file.suffix
            while not is_under(folder, posixpath.dirname(path)):
                path = posixpath.dirname(path)
            yield _as_route(posixpath.relpath(path, folder)), path[len(shipment.resolved) :]


def _overlap(one: str, other: str) -> bool:
    return is_under(one, other) or is_under(other, one)
