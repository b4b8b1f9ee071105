"""Libraries that load well once vendored, and then go wrong on the user's machine."""

import mmap
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from wheelfix._elf.image import ElfError, Image
from wheelfix._loader.graph import Binary, Graph
from wheelfix._loader.host import Host
from wheelfix._model.findings import Finding, some, warning
from wheelfix._platforms.tables import rows
from wheelfix._runtime.run import Run
from wheelfix._stages.resolve.policy import matches, unhashed

#: A library that the table does not name is searched only if it is no larger, and is not the system's.
_SMALL = 2 << 20
_SYSTEM_FOLDERS = ("/usr/lib/", "/usr/lib64/", "/lib/", "/lib64/")
_NOT_A_PLUGIN_FOLDER = r"^/(?:proc|sys|dev|etc|(?:usr/)?lib/modules)\b|^/\w+/?$|\.(?:[ch](?:c|pp|xx)?|rs|go|f90|conf)$"


class _Row(NamedTuple):
    kind: str
    markers: list[str]
    way_out: str


@cache
def _table() -> tuple[dict[str, list[_Row]], tuple[str, ...]]:
    """The rows by pattern, and the beginnings that patterns with a star stand for."""
    table: dict[str, list[_Row]] = {}
    for kind, patterns, markers, way_out in rows("hazards")[1:]:
        for pattern in patterns.split():
            table.setdefault(pattern, []).append(_Row(kind, markers.split(), way_out.strip("-")))
    return table, tuple(pattern[:-1] for pattern in table if pattern.endswith("*") and pattern != "*")


def _rows_for(name: str) -> list[_Row]:
    table, starts = _table()
    stem = unhashed(name).partition(".so")[0]
    if stem not in table and stem.startswith(starts):
        stem = next(start for start in starts if stem.startswith(start)) + "*"
    return table.get(stem, [])


def _is(kind: str, name: str) -> bool:
    return any(row.kind == kind for row in _rows_for(name))


def hazards(graph: Graph, run: Run) -> list[Finding]:
    """At most one warning of each kind, so that a wheel with hundreds of libraries still has a short report."""
    shipped = graph.shipped()
    copied = [binary for binary in shipped if binary.path and not binary.generated]
    found = list(_openmp(graph, shipped, run.options.keep_name))
    return [*found, *_cluster(graph, copied), *_fixed_paths(copied, run)] if copied else found


def _openmp(graph: Graph, shipped: list[Binary], keep_name: Sequence[str]) -> Iterator[Finding]:
    names = {edge.library: edge for binary in shipped for edge in graph.edges[binary.key]}
    # One file may answer to two names, as LLVM's runtime does in a conda environment.
    runtimes = {edge.target or name: name for name, edge in names.items() if _is("openmp", name)}
    copies = [key for key in runtimes if key in graph.binaries and graph.binaries[key].path]
    if len(runtimes) > 1:
        key = (copies or list(runtimes))[0]
        message = f"the wheel loads more than one OpenMP runtime, {some(list(runtimes.values()))}"
        effect, remedy = "their threads compete, and LLVM's and Intel's abort", "build everything against one runtime"
    elif copies and not matches(runtimes[copies[0]], keep_name):
        key = copies[0]
        message = f"the copy of {runtimes[key]} is a second OpenMP runtime beside any other package's"
        effect = "their threads compete, and some pairs hang or abort"
        remedy = (
            f"share one with --provided-by DIST, let the first one loaded serve all with --keep-name {runtimes[key]}, "
            "or --exclude it"
        )
    else:
        return
    yield warning("second-openmp", f"{message}: {effect}", library=runtimes[key], remedy=remedy)


def _cluster(graph: Graph, copied: list[Binary]) -> Iterator[Finding]:
    tied = {binary.key: binary.label for binary in copied if _is("cluster", binary.label)}
    if not tied:
        return
    # Excluding the libraries at the top takes those below them out too.
    others = (binary for binary in graph.shipped() if binary.key not in tied)
    top = {edge.target for binary in others for edge in graph.edges[binary.key]}
    first = next(iter(tied))
    options = " ".join(f"--exclude {name}" for key, name in tied.items() if key in top or key == first)
    yield warning(
        "cluster-library",
        f"MPI and fabric libraries must match a cluster's launcher and network, so a copy of "
        f"{some(list(tied.values()))} may fail to start there, or fall back to TCP",
        library=tied[first],
        chain=graph.chains()(first),
        remedy=f"use the cluster's own with {options}",
    )


def _fixed_paths(copied: list[Binary], run: Run) -> Iterator[Finding]:
    root = Host.of(run).root
    found: dict[str, dict[str, str]] = {"plugins": {}, "certificates": {}}
    for binary in copied:
        path = binary.path or ""
        wanted = [row for row in _rows_for(binary.label) if row.kind in found]
        if not wanted and binary.elf.size <= _SMALL and not path.startswith(_SYSTEM_FOLDERS, len(root)):
            opens = any(symbol.name in ("dlopen", "lt_dlopen") for symbol in binary.elf.symbols.imports)
            wanted = [row for row in _table()[0]["*"] if opens or row.kind != "plugins"]
        if wanted:
            for kind, text in run.memo.get(("fixed paths", path), lambda: _search(path, wanted)):  # noqa: B023
                found[kind][binary.label] = text
    if plugins := found["plugins"]:
        yield warning(
            "plugin-path",
            f"{some(list(plugins))} {'loads' if len(plugins) == 1 else 'load'} plugins from a path of the build "
            "machine, where users have none, or some made for another build",
            library=next(iter(plugins)),
            details=tuple(f"{name}: {text}" for name, text in plugins.items()),
            remedy="if they matter, ship them with --include and set the path at import, or --exclude the library",
        )
    if readers := found["certificates"]:
        yield warning(
            "certificate-path",
            f"{some(list(readers))} {'reads' if len(readers) == 1 else 'read'} CA certificates from a path of the "
            "build machine, so TLS verification fails on systems that keep them elsewhere",
            library=next(iter(readers)),
            details=tuple(f"{name}: {text}" for name, text in readers.items()),
            remedy="give it a bundle at run time, such as certifi.where(), or --exclude the library",
        )


def _search(path: str, wanted: list[_Row]) -> list[tuple[str, str]]:
    """For each row, the first absolute path in the file that holds one of its markers."""
    found = []
    # A warning is not worth a failure: a file that cannot be read is reported when it is copied.
    with suppress(OSError, ValueError, ElfError), open(path, "rb") as file:
        # Debug information is full of the build's paths, and lies after the segments.
        end = max(load.offset + load.file_size for load in Image.of_descriptor(file.fileno()).loads)
        with mmap.mmap(file.fileno(), end, access=mmap.ACCESS_READ) as data:
            for row in wanted:
                for text in (text for marker in row.markers for text in _paths_holding(data, marker.encode())):
                    if row.kind != "plugins" or not re.search(_NOT_A_PLUGIN_FOLDER, text):
                        found.append((row.kind, f"{text} ({row.way_out})" if row.way_out else text))
                        break
    return found


def _paths_holding(data: mmap.mmap, marker: bytes) -> Iterator[str]:
    at = data.find(marker)
    while at >= 0:
        start, end = data.rfind(b"\0", 0, at) + 1, data.find(b"\0", at)
        if end < 0:
            return
        if end - start < 4096:
            # Some are lists, joined by colons. What follows the colon of a URL is no path.
            for entry in data[start:end].split(b":"):
                text = os.fsdecode(entry)
                if text[:1] == "/" and text[:2] != "//" and marker in entry[1:] and text.isprintable():
                    yield text
        at = data.find(marker, end)
