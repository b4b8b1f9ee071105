"""Read a conda environment's records: one JSON file for each package, in conda-meta."""

import json
import os
from collections.abc import Sequence
from typing import Any

from wheelfix._loader.host import Host
from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError
from wheelfix._model.findings import error
from wheelfix._provenance.package import Package, files, purl


def owners(host: Host, prefix: str, paths: Sequence[str]) -> dict[str, Package]:
    """Map each path that a conda package owns to that package. `prefix` is the environment's real path."""
    wanted = {path[len(prefix) + 1 :]: path for path in paths}
    names = {relative: json.dumps(os.path.basename(relative))[1:].encode() for relative in wanted}
    inside = prefix[len(host.root) :]
    stems = [os.path.basename(path).removeprefix("lib")[:3].lower() for path in paths]
    records = [name for name in host.listing(f"{inside}/conda-meta") if name.endswith(".json")]
    found: dict[str, Package] = {}
    damaged: dict[str, str] = {}
    # The records of a large environment come to tens of megabytes: read the likely ones first, and parse few.
    for name in sorted(records, key=lambda name: not name.removeprefix("lib").startswith(tuple(stems))):
        data = host.read(f"{inside}/conda-meta/{name}")
        if any(names[relative] in data for relative in wanted):
            try:
                record = json.loads(data)
                if owned := wanted.keys() & set(record["files"]):
                    package = _package(host, inside, record)
                    found |= {wanted.pop(relative): package for relative in owned}
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                damaged |= {relative: name for relative in wanted if names[relative] in data}
        if not wanted:
            break
    # A damaged record matters only if no other record lists the file, whose licence would then be lost.
    if lost := min(wanted.keys() & damaged.keys(), default=None):
        path = f"{prefix}/conda-meta/{damaged[lost]}"
        message = f"cannot tell which package owns {wanted[lost]}: {path} is not a valid conda record"
        raise MachineError(error(Code.SYSTEM_ERROR, message, file=path, remedy="reinstall that package"))
    return found


def _package(host: Host, prefix: str, record: dict[str, Any]) -> Package:
    name, version = str(record["name"]), str(record["version"])
    build, subdir, archive, licence = (str(record.get(key) or "") for key in ("build", "subdir", "fn", "license"))
    kind = next((kind for kind in ("conda", "tar.bz2") if archive.endswith(f".{kind}")), "")
    channel = _channel(str(record.get("channel") or ""), subdir)
    # conda does not install info/, so most licence texts exist only in its package cache.
    unpacked = record.get("extracted_package_dir") or (record.get("link") or {}).get("source")
    texts = files(host, [f"{unpacked}/info/licenses", f"{unpacked}/info/LICENSE.txt"]) if unpacked else ()
    installed = (f"{prefix}/{path}" for path in sorted(record["files"]) if path.startswith("share/licenses/"))
    address = purl("conda", "", name, version, build=build, channel=channel, subdir=subdir, type=kind)
    # conda records no source package, but a recipe's outputs have similar names: libgdal-core, libgdal-netcdf and gdal.
    source = name.removeprefix("lib").partition("-")[0] or name
    cache = host.real(str(unpacked)) if unpacked else None
    prefixes = (host.inside(cache), prefix) if cache else (prefix,)
    return Package(name, version, address, licence, texts + files(host, installed), source=source, prefixes=prefixes)


def _channel(channel: str, subdir: str) -> str:
    """Return only the channel's name: a URL may hold a token, and a local channel is a build machine's path."""
    if channel.startswith(("file:", "/", "<")):
        return ""
    if "://" in channel:
        path = channel.split("://", 1)[1].partition("?")[0].split("/")[1:]
        channel = "/".join(path[2:] if path[:1] == ["t"] else path)
    parts = [part for part in channel.split("/") if part not in ("", subdir, "noarch")]
    if "label" in parts[1:]:
        parts = parts[: parts.index("label", 1)]
    return parts[-1] if parts else ""
