"""The package that each vendored library came from. Every database is asked once, for all libraries."""

import os
import threading
from collections.abc import Iterable

from wheelfix._loader.host import Host
from wheelfix._provenance.environment import owner_of
from wheelfix._provenance.package import Package, files, licences_in, purl
from wheelfix._runtime.run import Run

#: Where system packages put libraries. Proving that none owns a file means reading every list.
_SYSTEM_FOLDERS = ("/usr/", "/lib", "/opt/", "/bin/", "/sbin/", "/var/lib/")


def owners(paths: Iterable[str], run: Run) -> dict[str, Package | None]:
    """`paths` are real files on our disk. The answers serve every wheel of the run."""
    known: dict[str, Package | None] = run.memo.get("owners", dict)
    paths = list(dict.fromkeys(paths))
    with run.memo.get("owners' lock", threading.Lock):
        if new := [path for path in paths if path not in known]:
            found = _look_up(new, run)
            known.update({path: found.get(path) for path in new})
    return {path: known[path] for path in paths}


def _look_up(paths: list[str], run: Run) -> dict[str, Package]:
    host = Host.of(run)
    found = _in_conda(host, paths)
    found |= _in_system(host, [path for path in paths if path not in found], run)
    for path in paths:
        if path not in found and (package := _in_python(path, run) or _by_hand(host, path)):
            found[path] = package
    return found


def _in_conda(host: Host, paths: list[str]) -> dict[str, Package]:
    found: dict[str, Package] = {}
    prefixes: dict[str, str | None] = {}
    for folder in dict.fromkeys(map(os.path.dirname, paths)):
        here = folder
        while len(here) > len(host.root) + 1 and not os.path.isdir(f"{here}/conda-meta"):
            here = os.path.dirname(here)
        prefixes[folder] = here if len(here) > len(host.root) + 1 else None
    for prefix in filter(None, dict.fromkeys(prefixes.values())):
        from wheelfix._provenance import conda

        found |= conda.owners(host, prefix, [path for path in paths if prefixes[os.path.dirname(path)] == prefix])
    return found


def _in_system(host: Host, paths: list[str], run: Run) -> dict[str, Package]:
    found: dict[str, Package] = {}

    def rest() -> list[str]:
        return [path for path in paths if path not in found and path.startswith(_SYSTEM_FOLDERS, len(host.root))]

    if rest() and host.real("/var/lib/dpkg"):
        from wheelfix._provenance import dpkg

        found |= dpkg.owners(host, rest())
    if rest() and (host.real("/lib/apk") or host.real("/usr/lib/apk")):
        from wheelfix._provenance import apk

        found |= apk.owners(host, rest())
    if rest():
        from wheelfix._provenance import rpm

        found |= rpm.owners(host, rest(), run.environ)
    return found


def _in_python(path: str, run: Run) -> Package | None:
    owner = owner_of(path, run)
    if owner is None:
        return None
    here = Host()
    texts = files(here, [f"{owner.folder}/licenses"]) or licences_in(here, owner.folder)
    # `License` is free text, and often the whole licence.
    short = owner.field("License") if len(owner.field("License")) < 80 else ""
    version, licence = owner.field("Version"), owner.field("License-Expression") or short
    return Package(owner.name, version or None, purl("pypi", "", owner.name, version), licence, texts)


def _by_hand(host: Host, path: str) -> Package | None:
    from wheelfix._provenance.handmade import describe

    return describe(host, path)
