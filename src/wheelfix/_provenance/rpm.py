"""Query rpm's database through rpm itself, since it has three storage formats. One call covers all libraries."""

import os
import shutil
from collections.abc import Mapping, Sequence

from wheelfix._loader.host import Host
from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError, doing
from wheelfix._model.findings import error
from wheelfix._provenance.package import Package, files, is_file, is_licence_name, purl, system_of
from wheelfix._runtime import paths as disk
from wheelfix._runtime.process import Completed, execute, which
from wheelfix._runtime.scratch import temporary_folder

_DATABASES = ("/var/lib/rpm", "/usr/lib/sysimage/rpm")
_STORES = {"rpmdb.sqlite", "Packages.db", "Packages"}
_TAGS = ("NAME", "VERSION", "RELEASE", "ARCH", "SOURCERPM", "LICENSE")
_FORMAT = "\f%|EPOCH?{%{EPOCH}}|\t" + "\t".join(f"%{{{tag}}}" for tag in _TAGS) + "\n[%{FILEFLAGS} %{FILENAMES}\n]"
_DOC, _LICENSE = 1 << 1, 1 << 7


def owners(host: Host, paths: Sequence[str], environ: Mapping[str, str]) -> dict[str, Package]:
    """Map each path that an RPM package owns to that package."""
    database = next((folder for folder in _DATABASES if _STORES & set(host.listing(folder))), None)
    program = which("rpm", environ)
    if database is None or program is None:
        return {}
    # --file would follow the build machine's symlinks, not the sysroot's.
    selection = ["--all"]
    if not host.root:
        # With a merged /usr, the package may have either spelling.
        unmerged = (path.removeprefix("/usr") for path in paths if path.startswith("/usr/lib"))
        selection = ["--file", *paths, *filter(host.real, unmerged)]
    output = _query(program, host, database, selection, environ)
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


def _query(program: str, host: Host, database: str, selection: list[str], environ: Mapping[str, str]) -> str:
    """Query a copy of the database.

    Even a query writes beside it: locks, SQLite's journal and, if this rpm lacks its format, a new, empty database.
    """
    with temporary_folder(environ.get("TMPDIR")) as copy:
        for name in host.listing(database):
            is_lock = name.startswith((".", "__db.")) or name.endswith("-shm")
            if not is_lock and (real := host.real(f"{database}/{name}")) and disk.is_file(real):
                with doing("make a temporary copy of", real):
                    shutil.copyfile(real, os.path.join(copy, name))
        stores = _STORES.intersection(disk.list_folder(copy))
        # The build machine's policy may reject a sysroot's signatures, and rpm would then leave those packages out.
        query = ["--query", "--nosignature", "--queryformat", _FORMAT, *selection]
        outcome = execute([program, "--dbpath", copy, *query], {**environ, "LC_ALL": "C"})
        lacks_format = _STORES.intersection(disk.list_folder(copy)) != stores
    folder = host.root + database
    if lacks_format:
        reason = f"it was built without the format of {' and '.join(sorted(stores))}"
        remedy = "put an rpm that reads it first on PATH; with none on PATH, packages and licence texts are left out"
    elif _has_failed(outcome):
        reason, remedy = outcome.reason.replace(copy, folder), "mend the database with `rpm --rebuilddb`"
    else:
        return outcome.stdout
    raise MachineError(error(Code.TOOL_FAILED, f"{program} cannot read {folder}: {reason}", file=folder, remedy=remedy))


def _has_failed(outcome: Completed) -> bool:
    """Tell a real failure from unowned files, which rpm's exit status counts. A damaged database owns no file."""
    if outcome.status < 0 or any(line.startswith("error:") for line in outcome.stderr.splitlines()):
        return True
    return outcome.status > 0 and "is not owned by any package" not in outcome.stdout + outcome.stderr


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
