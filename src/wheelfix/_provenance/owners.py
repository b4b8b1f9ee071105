"""Find the package that each vendored library came from. Each database is queried once, for all libraries."""

import os
import threading
from collections.abc import Iterable, Mapping
from functools import cached_property

from wheelfix._loader.host import Host
from wheelfix._provenance import apk, conda, rpm
from wheelfix._provenance.dpkg import Database
from wheelfix._provenance.environment import Distributions
from wheelfix._provenance.licences import LicenceReader, LicenceTexts
from wheelfix._provenance.package import Package, files, licences_in, purl, with_runtime_licence
from wheelfix._provenance.privacy import Privacy
from wheelfix._provenance.unpackaged import LicenceSearch
from wheelfix._runtime.paths import file_status, is_dir, real_path
from wheelfix._runtime.workers import Memo

#: Where system packages put libraries. Other files are not looked up, since a miss reads every package's file list.
_SYSTEM_FOLDERS = ("/usr/", "/lib", "/opt/", "/bin/", "/sbin/", "/var/lib/")


class PackageIndex:
    """Finds the package and licence texts of a file of the build machine, and caches them for all wheels of a run."""

    def __init__(self, host: Host, distributions: Distributions, environ: Mapping[str, str]) -> None:
        self._host, self._distributions, self._environ = host, distributions, environ
        self.privacy = Privacy(host, environ)
        self._owners: dict[str, Package | None] = {}
        self._installed: dict[str, Package | None] = {}
        self._licence_reader = LicenceReader(host, self.privacy)
        self._licences: Memo[tuple[Package, int], LicenceTexts] = Memo()
        self._lock = threading.RLock()

    def owners(self, paths: Iterable[str]) -> dict[str, Package | None]:
        """Map libraries' real paths to their packages: conda's, the system's, Python's, or else a licence nearby."""
        paths = list(dict.fromkeys(paths))
        with self._lock:
            if new := [path for path in paths if path not in self._owners]:
                found = self._look_up(new)
                self._owners.update({path: found.get(path) for path in new})
        return {path: self._owners[path] for path in paths}

    def installed_by(self, paths: Iterable[str]) -> dict[str, Package | None]:
        """Map real files of any kind to their packages, by the databases of conda and the system alone."""
        paths = list(dict.fromkeys(paths))
        with self._lock:
            if new := [path for path in paths if path not in self._installed]:
                found = _in_conda(self._host, new)
                known = filter(None, map(self._installed.get, paths))
                related = [name for package in known for name in (package.name, package.source) if name]
                found |= self._in_system([path for path in new if path not in found], related)
                self._installed.update({path: found.get(path) for path in new})
        return {path: self._installed[path] for path in paths}

    def licence_texts(self, package: Package, library: str | None) -> LicenceTexts:
        """Return a package's licence texts, which are read once. `library` is as for `LicenceReader.read`."""
        status = file_status(library) if library else None
        key = package, status.st_mode if status else 0
        return self._licences.get(key, lambda: self._licence_reader.read(package, library))

    def _in_system(self, paths: list[str], related: list[str]) -> dict[str, Package]:
        host = self._host
        found: dict[str, Package] = {}

        def unowned() -> list[str]:
            return [path for path in paths if path not in found and path.startswith(_SYSTEM_FOLDERS, len(host.root))]

        if unowned() and host.real("/var/lib/dpkg"):
            found |= self._dpkg.owners(unowned(), related)
        if unowned() and (host.real("/lib/apk") or host.real("/usr/lib/apk")):
            found |= apk.owners(host, unowned())
        if unowned():
            found |= rpm.owners(host, unowned(), self._environ)
        return found

    @cached_property
    def _dpkg(self) -> Database:
        return Database(self._host)

    def _look_up(self, paths: list[str]) -> dict[str, Package]:
        found = {path: package for path, package in self.installed_by(paths).items() if package}
        for path in paths:
            if path not in found and (package := _in_python(self._host, path, self._distributions)):
                found[path] = package
        search = LicenceSearch(self._host, self.privacy, lambda *found: bool(self.licence_texts(*found).own))
        found |= {path: package for path in paths if path not in found and (package := search.describe(path))}
        return {path: with_runtime_licence(package, os.path.basename(path)) for path, package in found.items()}


def _in_conda(host: Host, paths: list[str]) -> dict[str, Package]:
    found: dict[str, Package] = {}
    prefixes: dict[str, str | None] = {}
    for folder in dict.fromkeys(map(os.path.dirname, paths)):
        here = folder
        while len(here) > len(host.root) + 1 and not is_dir(f"{here}/conda-meta"):
            here = os.path.dirname(here)
        prefixes[folder] = here if len(here) > len(host.root) + 1 else None
    for prefix in filter(None, dict.fromkeys(prefixes.values())):
        found |= conda.owners(host, prefix, [path for path in paths if prefixes[os.path.dirname(path)] == prefix])
    return found


def _in_python(host: Host, path: str, distributions: Distributions) -> Package | None:
    owner = distributions.owner_of(path)
    if owner is None:
        return None
    folder = host.inside(real_path(owner.folder))
    texts = files(host, [f"{folder}/licenses"]) or licences_in(host, folder)
    # `License` is free text, and often the whole licence.
    short = owner.field("License") if len(owner.field("License")) < 80 else ""
    version, licence = owner.field("Version"), owner.field("License-Expression") or short
    address = purl("pypi", "", owner.name, version)
    return Package(owner.name, version or None, address, licence, texts, prefixes=(folder, host.inside(owner.site)))
