"""The inspect stage: gather what the judge and the plan need from the disk, so that they need not read it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from wheelfix._loader.graph import Binary, Graph
from wheelfix._provenance.licences import LicenceTexts
from wheelfix._provenance.owners import PackageIndex
from wheelfix._provenance.package import NONSHARED, NONSHARED_LIBRARY, SHIM, Package
from wheelfix._runtime.workers import Workers
from wheelfix._stages.inspect.checksums import checksum_file
from wheelfix._stages.inspect.digests import DigestStore
from wheelfix._stages.inspect.paths import FixedPath, PathScanner
from wheelfix._wheel.contents import Contents


class Inspection(NamedTuple):
    """Facts about the shipped binaries, by their keys."""

    #: The SHA-256 of each file as it was found, and as it goes to be patched. Only a rewrite makes them differ.
    source_digests: Mapping[str, str]
    digests: Mapping[str, str]
    #: The package of each library from outside the wheel, where one is known.
    packages: Mapping[str, Package | None]
    licences: Mapping[Package, LicenceTexts]
    fixed_paths: Mapping[str, Sequence[FixedPath]]
    #: The file that holds a library's FIPS checksum, for the few that have one.
    checksums: Mapping[str, str] = {}


def inspect(
    wheel: Contents, graph: Graph, store: DigestStore, index: PackageIndex, scanner: PathScanner, workers: Workers
) -> Inspection:
    """Hash the shipped files, trace the copied ones to their packages, and search them for fixed paths."""
    shipped = graph.shipped()
    packages, hashed = workers.both(lambda: _packages(shipped, index), lambda: _digests(wheel, shipped, store, workers))
    source_digests, digests = hashed
    return Inspection(
        source_digests=source_digests,
        digests=digests,
        packages=packages,
        licences={package: index.licence_texts(package) for package in packages.values() if package},
        fixed_paths={binary.key: scanner.scan(binary, binary.host_path) for binary in shipped if binary.host_path},
        checksums={binary.key: path for binary in shipped if (path := checksum_file(binary, wheel))},
    )


def _packages(shipped: list[Binary], index: PackageIndex) -> dict[str, Package | None]:
    owners = index.owners(binary.host_path for binary in shipped if binary.host_path)
    built = {b.key: NONSHARED if b.label == NONSHARED_LIBRARY else SHIM for b in shipped if b.generated}
    return {binary.key: built.get(binary.key) or owners[binary.path] for binary in shipped if binary.path}


def _digests(
    wheel: Contents, shipped: list[Binary], store: DigestStore, workers: Workers
) -> tuple[dict[str, str], dict[str, str]]:
    sizes = {path: binary.elf.size for binary in shipped for path in (binary.path, binary.staged) if path}
    by_path = dict(zip(sizes, workers.map(store.sha256, list(sizes), sizes.__getitem__), strict=True))
    sources = {
        binary.key: wheel.members[binary.place].packed.sha256.hex() if binary.place else by_path[binary.path or ""]
        for binary in shipped
    }
    return sources, sources | {binary.key: by_path[binary.staged] for binary in shipped if binary.staged}
