"""Write the CycloneDX SBOM: what was vendored, and what was left out on purpose."""

import json
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name

from wheelfix._loader.graph import Binary, Graph, LibrarySource
from wheelfix._loader.steps import RECORDED
from wheelfix._model.version import VERSION
from wheelfix._provenance.history import (
    DATA_KEY,
    DIFFERENCE_KEY,
    FORMAT,
    FORMAT_KEY,
    LEFT_OUT_KEY,
    WAIVER_KEY,
    WAIVERS,
    History,
)
from wheelfix._provenance.package import Package, purl
from wheelfix._wheel.names import WheelName

Property = tuple[str, str]


class Shipped(NamedTuple):
    """A vendored library or a data file, with what the SBOM says of it."""

    #: None for data.
    binary: Binary | None
    #: Its member name in the wheel.
    member: str
    #: The hash of the original file, before any patching.
    sha256: str
    package: Package | None = None
    #: The paths of its licence texts, under .dist-info.
    licence_files: tuple[str, ...] = ()


def decisions_to_record(
    graph: Graph, waivers: Mapping[str, bool], differences: Sequence[str], data: Sequence[str] = ()
) -> list[Property]:
    """List the decisions that `check` and a later repair must know of."""
    left_out = {
        (LEFT_OUT_KEY + edge.kind.value, edge.library)
        for binary in graph.shipped()
        for edge in graph.edges[binary.key]
        if edge.kind in (LibrarySource.EXCLUDED, LibrarySource.DRIVER, LibrarySource.SHARED) and edge.step != RECORDED
    }
    waived = [(WAIVER_KEY, name.replace("_", "-")) for name in WAIVERS if waivers[name]]
    return [
        *sorted(left_out),
        *waived,
        *((DIFFERENCE_KEY, text) for text in differences),
        *((DATA_KEY, path) for path in data),
    ]


def render_sbom(
    name: WheelName, graph: Graph, shipped: Sequence[Shipped], record: Sequence[Property], history: History
) -> bytes | None:
    """Return the SBOM, extending any earlier one, or None if there is nothing new to record."""
    earlier: Mapping[str, Any] = history.document or {}
    known = [(p["name"], p["value"]) for p in earlier.get("metadata", {}).get("properties", [])]
    fresh = [(key, value) for key, value in record if not (key.startswith(LEFT_OUT_KEY) and value in history.left_out)]
    if not shipped and set(fresh) <= set(known):
        return None
    own = purl("pypi", "", canonicalize_name(name.distribution), name.version)
    members = {item.member for item in shipped}
    kept = [part for part in earlier.get("components", []) if part.get("bom-ref") not in members]
    # What an earlier repair vendored is now among the wheel's own files, but keeps its place in the graph.
    listed = {part.get("bom-ref") for part in kept}
    old = {key: graph.binaries[key].label for key in graph.own if graph.binaries[key].label in listed}
    refs = old | {item.binary.key: item.member for item in reversed(shipped) if item.binary}

    def children(keys: Sequence[str]) -> set[str]:
        return {refs[edge.target] for key in keys for edge in graph.edges[key] if edge.target in refs}

    edges = {item.member: children([item.binary.key] if item.binary else []) for item in shipped}
    edges |= {ref: children([key]) for key, ref in old.items()}
    edges[own] = children([key for key in graph.own if key not in old])
    edges[own] |= {refs[edge.target] for edge in graph.included if edge.target in refs}
    edges[own] |= {item.member for item in shipped if not item.binary or item.binary.key in graph.plugins}
    for row in earlier.get("dependencies", []):
        edges.setdefault(row["ref"], set()).update(row["dependsOn"])
    copied = {item.binary.label for item in shipped if item.binary}
    still_true = [(key, value) for key, value in known if not (key.startswith(LEFT_OUT_KEY) and value in copied)]
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "tools": {"components": [{"type": "application", "name": "wheelfix", "version": VERSION}]},
            "component": {
                "type": "library",
                "bom-ref": own,
                "name": name.distribution,
                "version": name.version,
                "purl": own,
            },
            "properties": _properties([(FORMAT_KEY, FORMAT), *still_true, *fresh]),
        },
        "components": [*kept, *map(_component, shipped)],
        "dependencies": [{"ref": ref, "dependsOn": sorted(edges[ref])} for ref in sorted(edges)],
    }
    # GitHub's attestation action requires a serial number. One made from the content keeps the wheel reproducible.
    document["serialNumber"] = uuid.uuid5(uuid.NAMESPACE_URL, json.dumps(document)).urn
    return json.dumps(document, separators=(",", ":")).encode() + b"\n"


def _properties(pairs: Sequence[Property]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in dict.fromkeys(pairs)]


def _component(item: Shipped) -> dict[str, Any]:
    kind, name = ("library", item.binary.label) if item.binary else ("file", item.member.rpartition("/")[2])
    component: dict[str, Any] = {"type": kind, "bom-ref": item.member, "name": name}
    if item.binary and item.binary.generated:
        component |= {"version": VERSION, "publisher": "wheelfix", "licenses": [{"license": {"id": "MIT"}}]}
    if item.package and item.package.purl:
        component |= {"version": item.package.version or "", "purl": item.package.purl}
    if item.package and (names := list(filter(None, (item.package.licence, *item.package.other_licences)))):
        # A name, since `id` and `expression` must be SPDX, and Debian's and older RPMs' words are not.
        component["licenses"] = [{"license": {"name": name}} for name in names]
    properties = [
        ("wheelfix:shipped-as", item.member),
        *(("wheelfix:rewrite", rewrite.value) for rewrite in (item.binary.rewrites if item.binary else ())),
        *(("wheelfix:licence-file", path) for path in item.licence_files),
    ]
    return component | {"hashes": [{"alg": "SHA-256", "content": item.sha256}], "properties": _properties(properties)}
