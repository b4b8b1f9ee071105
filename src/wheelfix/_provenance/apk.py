"""Read apk's database: one text file, with a paragraph for each package and a letter for each field."""

import os
from collections.abc import Sequence

from wheelfix._loader.host import Host
from wheelfix._provenance.package import Package, files, is_file, licences_in, purl, system_of


def owners(host: Host, paths: Sequence[str]) -> dict[str, Package]:
    """Map each path that an apk package owns to that package."""
    database = os.fsdecode(host.read("/lib/apk/db/installed") or host.read("/usr/lib/apk/db/installed"))
    by_line: dict[str, list[str]] = {}
    for path in paths:
        by_line.setdefault(f"R:{os.path.basename(path)}", []).append(path)
    found: dict[str, Package] = {}
    for paragraph in database.split("\n\n"):
        lines = paragraph.split("\n")
        if by_line.keys().isdisjoint(lines):
            continue
        fields: dict[str, str] = {}
        owned = []
        for line in lines:
            # F names the folder of the R lines that follow it.
            fields[line[:1]] = line[2:]
            owned += [p for p in by_line.get(line, ()) if is_file(host, f"/{fields.get('F')}/{line[2:]}", p)]
        if owned and fields.get("P") and fields.get("V"):
            found |= dict.fromkeys(owned, _package(host, fields))
    return found


def _package(host: Host, fields: dict[str, str]) -> Package:
    name, version = fields["P"], fields["V"]
    vendor, distro = system_of(host, "alpine")
    # Alpine keeps a licence text, if it keeps one at all, in the -doc package of the same origin.
    names = dict.fromkeys([name, fields.get("o") or name])
    texts = files(host, (f"/usr/share/licenses/{one}" for one in names))
    texts = texts or tuple(text for one in names for text in licences_in(host, f"/usr/share/doc/{one}"))
    address = purl("apk", vendor, name.lower(), version, arch=fields.get("A", ""), distro=distro)
    return Package(name, version, address, fields.get("L", ""), texts, source=fields.get("o") or name)
