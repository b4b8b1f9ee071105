"""What to say about the data that ships, and about a wheel that has been through a repair before."""

from collections.abc import Iterable, Iterator, Sequence

from wheelfix._model.errors import RefusedError
from wheelfix._model.findings import Finding, error, note, warning
from wheelfix._model.results import DataPath
from wheelfix._model.text import abbreviate
from wheelfix._provenance.history import History
from wheelfix._provenance.privacy import PassedOver
from wheelfix._resources.records import AUTO, Data, is_excluded
from wheelfix._wheel.contents import Contents


def new_requests(requests: Sequence[str], wheel: Contents, history: History) -> list[str]:
    """Return the values of --include-data that no earlier repair has carried out. Refuse those that come too late."""
    new = [request for request in dict.fromkeys(requests) if request not in history.data]
    imports = (symbol.name for elf in wheel.binaries.values() for symbol in elf.symbols.imports)
    if new and history.vendored and (AUTO in new or any(name.startswith("wheelfix_") for name in imports)):
        message = f"--include-data {new[0]} comes too late: {wheel.name.distribution} is repaired already"
        raise RefusedError(error("cannot-ship-data", message, remedy="repair the wheel that the build made"))
    return new


def _still_missing(data: Data, passed_over: Iterable[PassedOver]) -> dict[str, str]:
    """Map each path that the user has neither shipped nor left out by another option to its reason."""
    taken = {shipment.path + file.suffix for shipment in data.shipments for file in shipment.files}
    taken |= {*data.certificates, *(shipment.path for shipment in data.shipments)}
    return {path: why for path, why in passed_over if path not in taken and not is_excluded(path, data.excluded)}


def review_passed_over(data: Data, passed_over: Iterable[PassedOver]) -> Iterator[Finding]:
    """List what was passed over, other than on the user's own word."""
    reasons = _still_missing(data, passed_over)
    if reasons:
        # What is missing from a shipped folder matters most.
        folders = tuple(f"{shipment.path}/" for shipment in data.shipments)
        paths = sorted(reasons, key=lambda path: (not path.startswith(folders), path))
        yield note(
            "data-passed-over",
            f"passed over {abbreviate(paths)}",
            file=paths[0],
            details=tuple(f"{path} is {reasons[path]}" for path in paths),
        )


def review_private(data: Data, private: Iterable[PassedOver]) -> Iterator[Finding]:
    """Warn of what is held back of a folder that the user named, and so expects to ship whole."""
    if reasons := _still_missing(data, private):
        yield warning(
            "private-data",
            f"a folder that --include-data names ships without {abbreviate(list(reasons))}",
            file=next(iter(reasons)),
            details=tuple(f"{path} is {reason}" for path, reason in reasons.items()),
            remedy="name a file in --include-data if it is meant for everyone, or else in --exclude-data",
        )


def data_paths(data: Data) -> tuple[DataPath, ...]:
    """List what --include-data ships, and the certificate paths that it leads to the user's own."""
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
    paths += (DataPath(path=path, kind="certificates", library=None, files=0, size=0) for path in data.certificates)
    return tuple(paths)
