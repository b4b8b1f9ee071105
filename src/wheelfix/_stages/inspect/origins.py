"""Find where the files from outside the wheel come from: their digests, their packages and the licence texts.

No rewrite changes any of this, so it can be found while the compiler runs.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from wheelfix._loader.graph import Binary, DataFile
from wheelfix._provenance.licences import LicenceTexts
from wheelfix._provenance.owners import PackageIndex
from wheelfix._provenance.package import NONSHARED, NONSHARED_LIBRARY, SHIM, Package
from wheelfix._runtime.workers import Workers
from wheelfix._stages.inspect.digests import DigestStore


class Origins(NamedTuple):
    """Facts about binaries, by key, and about data files, by their paths on the build machine."""

    #: The SHA-256 of each file as it was found.
    digests: Mapping[str, str]
    #: The package of each, where one is known.
    packages: Mapping[str, Package | None]
    licences: Mapping[Package, LicenceTexts]


def find_origins(
    binaries: Sequence[Binary], data: Sequence[DataFile], store: DigestStore, index: PackageIndex, workers: Workers
) -> Origins:
    """Hash these files, and find their packages and licence texts. The wheel's own binaries are skipped."""
    files = {binary.key: (binary.path, binary.elf.size) for binary in binaries if binary.path}
    files |= {file.source: (file.source, file.size) for file in data if not file.is_plugin}
    owners, by_path = workers.both(
        lambda: _packages_and_licences(binaries, data, index), lambda: store.of_all(dict(files.values()))
    )
    return Origins({key: by_path[path] for key, (path, _) in files.items()}, *owners)


def _packages_and_licences(
    binaries: Sequence[Binary], data: Sequence[DataFile], index: PackageIndex
) -> tuple[dict[str, Package | None], dict[Package, LicenceTexts]]:
    packages = _packages(binaries, index)
    packages |= _packages_of_data(data, packages, index)
    # The search for a package's licence texts starts from its first file, which is a library where it has any.
    paths = {binary.key: binary.host_path for binary in binaries}
    first_files = {package: paths.get(key, key) for key, package in reversed(packages.items()) if package}
    return packages, {package: index.licence_texts(package, path) for package, path in first_files.items()}


def _packages(shipped: Sequence[Binary], index: PackageIndex) -> dict[str, Package | None]:
    owners = index.owners(binary.host_path for binary in shipped if binary.host_path)
    built = {b.key: NONSHARED if b.label == NONSHARED_LIBRARY else SHIM for b in shipped if b.generated}
    return {binary.key: built.get(binary.key) or owners[binary.path] for binary in shipped if binary.path}


def _packages_of_data(
    data: Sequence[DataFile], known: Mapping[str, Package | None], index: PackageIndex
) -> dict[str, Package | None]:
    """Find each data file's package. An unowned file joins the library that opens it, if that is unpackaged too."""
    owners = index.installed_by(file.source for file in data)
    found: dict[str, Package | None] = {}
    for file in data:
        library = known.get(file.opener) if file.opener else None
        unpackaged = library if library and not library.source else None
        found[file.source] = owners[file.source] or known.get(file.source) or unpackaged
    return found
