"""Query rpm's database through rpm itself, since it has three storage formats. One call covers all libraries."""

import os
from collections.abc import Mapping, Sequence

from wheelfix._loader.host import Host
from wheelfix._provenance.package import Package, files, is_file, is_licence_name, purl, system_of
from wheelfix._runtime.process import execute, which

_STORES = {"rpmdb.sqlite", "Packages.db", "Packages"}
_TAGS = ("NAME", "VERSION", "RELEASE", "ARCH", "SOURCERPM", "LICENSE")
_FORMAT = "\f%|EPOCH?{%{EPOCH}}|\t" + "\t".join(f"%{{{tag}}}" for tag in _TAGS) + "\n[%{FILEFLAGS} %{FILENAMES}\n]"
_DOC, _LICENSE = 1 << 1, 1 << 7


def owners(host: Host, paths: Sequence[str], environ: Mapping[str, str]) -> dict[str, Package]:
    """Map each path that an RPM package owns to that package."""
    folders = ("/var/lib/rpm", "/usr/lib/sysimage/rpm")
    database = next((host.real(one) for one in folders if _STORES & set(host.listing(one))), None)
    program = which("rpm", environ)
    if database is None or program is None:
        return {}
    inside = [path[len(host.root) :] for path in paths]
    # With a merged /usr, the package may have either spelling.
    spellings = [*inside, *(path.removeprefix("/usr") for path in inside if path.startswith("/usr/lib"))]
    query = ["--query", "--queryformat", _FORMAT, "--file", *spellings]
    if host.root:
        # --file would follow this machine's symlinks, not the sysroot's.
        query = ["--query", "--queryformat", _FORMAT, "--all"]
    # It exits with the number of files that no package owns, so only its output counts.
    output = execute([program, "--dbpath", database, *query], {**environ, "LC_ALL": "C"}).stdout
    by_name: dict[str, list[str]] = {}
    for path in paths:
        by_name.setdefault(os.path.basename(path), []).append(path)
    found: dict[str, Package] = {}
    for block in sorted(set(output.split("\f")[1:])):
        heading, *lines = block.split("\n")
        rows = [(int(flags), name) for flags, _, name in (line.partition(" ") for line in lines) if flags.isdecimal()]
        owned = [p for _, name in rows for p in by_name.get(name.rpartition("/")[2], ()) if is_file(host, name, p)]
        if owned and heading.count("\t") >= len(_TAGS):
            found |= dict.fromkeys(owned, _package(host, heading, rows))
    return found


def _package(host: Host, heading: str, rows: list[tuple[int, str]]) -> Package:
    epoch, name, version, release, arch, source, licence = heading.split("\t", len(_TAGS))
    vendor, distro = system_of(host, "")
    # Before %license existed, the text was one more %doc.
    texts = [p for flags, p in rows if flags & _LICENSE or (flags & _DOC and is_licence_name(os.path.basename(p)))]
    version = f"{version}-{release}"
    source_name = source.rsplit("-", 2)[0]
    return Package(
        name,
        f"{epoch}:{version}" if epoch else version,
        purl("rpm", vendor, name, version, arch=arch, distro=distro, epoch=epoch),
        "" if licence == "(none)" else licence,
        files(host, texts) or files(host, [f"/usr/share/licenses/{source_name}"]),
        source=name if source_name == "(none)" else source_name,
    )
