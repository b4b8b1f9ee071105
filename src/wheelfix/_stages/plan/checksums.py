"""Warn of cryptographic libraries that will no longer pass their own integrity check."""

from collections.abc import Iterator, Mapping, Sequence

from wheelfix._model.findings import Finding, warning
from wheelfix._model.text import abbreviate
from wheelfix._stages.plan.links import Placed


def broken_checksums(placed: Sequence[Placed], checksums: Mapping[str, str]) -> Iterator[Finding]:
    """Yield one warning for all the files that are patched, or copied without their checksum."""
    broken = {
        file.binary.label: checksums[file.binary.key]
        for file in placed
        if file.binary.key in checksums and (file.vendored or file.changes)
    }
    if broken:
        first = next(iter(broken))
        yield warning(
            "fips-checksum",
            f"the FIPS checksum of {abbreviate(list(broken))} no longer holds, so a host in FIPS mode may abort",
            file=first,
            details=tuple(f"{label}: {path}" for label, path in broken.items()),
            remedy="use a build without the integrity check, or leave the library to the system with --exclude",
        )
