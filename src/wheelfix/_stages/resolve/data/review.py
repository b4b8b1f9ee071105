"""What to say about the data that ships, and about a wheel that has been through a repair before."""

from collections.abc import Iterable, Iterator, Sequence

from wheelfix._model.errors import RefusedError
from wheelfix._model.findings import Finding, error, note, warning
from wheelfix._model.text import abbreviate
from wheelfix._provenance.history import History
from wheelfix._stages.resolve.data.records import AUTO, Data, PassedOver, is_excluded
from wheelfix._wheel.contents import Contents


def new_requests(requests: Sequence[str], wheel: Contents, history: History) -> list[str]:
    """Return the values of --include-data that no earlier repair has carried out. Refuse those that come too late."""
    new = [request for request in dict.fromkeys(requests) if request not in history.data]
    imports = (symbol.name for elf in wheel.binaries.values() for symbol in elf.symbols.imports)
    if new and history.vendored and (AUTO in new or any(name.startswith("wheelfix_") for name in imports)):
        message = f"--include-data {new[0]} comes too late: {wheel.name.distribution} is repaired already"
        raise RefusedError(error("cannot-ship-data", message, remedy="repair the wheel that the build made"))
    return new


def review_passed_over(data: Data, passed_over: Iterable[PassedOver]) -> Iterator[Finding]:
    """List what was passed over, other than on the user's own word."""
    taken = {shipment.path + file.suffix for shipment in data.shipments for file in shipment.files}
    taken |= {*data.certificates, *(shipment.path for shipment in data.shipments)}
    reasons = {path: why for path, why in passed_over if path not in taken and not is_excluded(path, data.excluded)}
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


def review_keys(keys: Sequence[str]) -> Iterator[Finding]:
    """Warn of these keys and certificates, which ship in a folder that the user named."""
    if keys:
        yield warning(
            "private-data",
            f"a folder that --include-data names ships what looks like a key or a secret: {abbreviate(keys)}",
            file=keys[0],
            details=tuple(keys) if len(keys) > 4 else (),
            remedy="leave it out with --exclude-data, or name it in --include-data if it is meant for everyone",
        )
