"""Report what shipped and what stayed behind. A file that is needed and may not ship is a refusal."""

import posixpath
import shlex
from collections.abc import Iterable, Iterator
from typing import Literal

from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error, note, warning
from wheelfix._model.results import DataPath
from wheelfix._model.text import abbreviate
from wheelfix._provenance.privacy import SkippedPath, is_under
from wheelfix._resources.records import Resource, Resources, is_excluded
from wheelfix._resources.rules import WELL_KNOWN_CERTIFICATES


def data_paths(data: Resources) -> tuple[DataPath, ...]:
    """List the shipped and the redirected paths for the result of a repair."""
    paths = [
        DataPath(
            path=shipment.path,
            kind="plugins" if any(file.is_plugin for file in shipment.files) else "data",
            library=shipment.opener.label if shipment.opener else None,
            files=len(shipment.files),
            size=shipment.size,
        )
        for shipment in data.shipments
    ]
    for sibling, binary in data.siblings:
        size = binary.elf.size
        paths.append(DataPath(path=sibling.path, kind="sibling", library=sibling.opener.label, files=1, size=size))
    for path, places in data.certificates.items():
        if posixpath.dirname(path) in data.certificates and WELL_KNOWN_CERTIFICATES.isdisjoint(places):
            # Its folder is listed.
            continue
        kind: Literal["system", "certificates"]
        kind = "system" if WELL_KNOWN_CERTIFICATES.isdisjoint(places) else "certificates"
        paths.append(DataPath(path=path, kind=kind, library=None, files=0, size=0))
    return tuple(paths)


def review_withheld(data: Resources, withheld: Iterable[Resource]) -> Iterator[Finding]:
    """Refuse the wheel for the paths that a binary opens and that may not ship, unless the user has decided on them."""
    shipped = [shipment.resolved + file.suffix for shipment in data.shipments for file in shipment.files]
    missing = {
        resource.path: resource
        for resource in withheld
        if not is_excluded(resource.path, data.excluded) and not any(is_under(p, resource.resolved) for p in shipped)
    }
    if missing:
        first, *others = missing.values()
        include, exclude = (
            shlex.join(word for path in missing for word in (flag, path))
            for flag in ("--include-data", "--exclude-data")
        )
        yield error(
            Code.PRIVATE_DATA,
            f"{first.opener.label} opens {first.path}, which does not ship unasked: it is {first.reason}",
            file=first.path,
            library=first.opener.label,
            details=tuple(f"{other.opener.label} also opens {other.path}, which is {other.reason}" for other in others),
            remedy=f"if it is for everyone, pass {include}; if it is not needed, {exclude}",
        )


def review_skipped(data: Resources, passed_over: Iterable[SkippedPath]) -> Iterator[Finding]:
    """Note the paths that were skipped, apart from those that the user excluded."""
    if reasons := _still_missing(data, passed_over):
        # What is missing from a shipped folder matters most.
        folders = tuple(f"{shipment.path}/" for shipment in data.shipments)
        paths = sorted(reasons, key=lambda path: (not path.startswith(folders), path))
        yield note(
            Code.DATA_PASSED_OVER,
            f"passed over {abbreviate(paths, 1)}",
            file=paths[0],
            details=tuple(f"{path} is {reasons[path]}" for path in paths),
        )


def review_private(data: Resources, private: Iterable[SkippedPath]) -> Iterator[Finding]:
    """Warn of private files omitted from a folder that the user named, and so expects to be complete."""
    if reasons := _still_missing(data, private):
        yield warning(
            Code.PRIVATE_DATA,
            f"a folder that --include-data names ships without {abbreviate(list(reasons))}",
            file=next(iter(reasons)),
            details=tuple(f"{path} is {reason}" for path, reason in reasons.items()),
            remedy="name a file in --include-data if it is meant for everyone, or else in --exclude-data",
        )


def _still_missing(data: Resources, passed_over: Iterable[SkippedPath]) -> dict[str, str]:
    """Map each skipped path to its reason, unless another option has shipped or excluded it."""
    taken = {shipment.path + file.suffix for shipment in data.shipments for file in shipment.files}
    taken |= {*data.certificates, *(shipment.path for shipment in data.shipments)}
    return {path: why for path, why in passed_over if path not in taken and not is_excluded(path, data.excluded)}
