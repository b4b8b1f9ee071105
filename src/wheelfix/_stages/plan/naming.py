"""Name the vendored libraries.

The loader reuses a loaded library by name across a whole process, so two libraries that behave differently must never
share a name. The hash in a name therefore covers the file, all of its shipped dependencies, and every rewrite.
"""

import hashlib
import json
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import cache

from wheelfix._elf.edit import NO_EDIT, Edit
from wheelfix._loader.graph import Graph
from wheelfix._model.options import matches
from wheelfix._stages.plan.placement import edges_of


def kept_names(graph: Graph, keep_name: Sequence[str]) -> dict[str, list[str]]:
    """Map each library that gets no hash (--include, --keep-name) to its file names, the SONAME first."""
    kept: dict[str, dict[str, None]] = {}
    for edge in graph.included:
        if edge.target:
            kept.setdefault(edge.target, {})[edge.name.rpartition("/")[2]] = None
    for binary in graph.shipped() if keep_name else ():
        for edge in graph.edges[binary.key]:
            name = edge.name.rpartition("/")[2]
            if edge.target and edge.target not in kept and matches(name, keep_name):
                kept[edge.target] = {name: None}
    soname = {key: graph.binaries[key].elf.soname for key in kept}
    return {key: sorted(names, key=lambda name: name != soname[key]) for key, names in kept.items()}


def vendored_names(
    graph: Graph,
    keys: list[str],
    kept: Mapping[str, list[str]],
    digests: Mapping[str, str],
    changes: Sequence[str],
    deferring: Container[str] = (),
) -> dict[str, list[str]]:
    """Map each of these libraries to its file names. Its dependents' DT_NEEDED entries get the first.

    `changes` names the options that alter every file's bytes, which the hash must cover too. `deferring` holds the
    keys of the copies that defer to the user's libraries.
    """

    def identity(key: str) -> str:
        binary = graph.binaries[key]
        needed = (f"{edge.library} {edge.kind.value}" for edge in graph.edges[key])
        rewrites = (rewrite.value for rewrite in binary.rewrites)
        defers = ["defers"] if key in deferring else []
        tables = [_describe(binary.table_edit)] if binary.table_edit != NO_EDIT else []
        return _hash([digests[key], *rewrites, *tables, *changes, *defers, *kept.get(key, ()), *needed])

    hashes = closure_hashes(graph, keys, identity)

    def hashed(key: str) -> str:
        binary = graph.binaries[key]
        name = (binary.elf.soname or binary.label).rpartition("/")[2]
        stem, suffix, version = re.sub(r"[^\w.+-]", "_", name, flags=re.ASCII)[:200].partition(".so")
        return f"{stem or 'lib'}-{hashes[key][:12]}{suffix}{version}"

    return {key: kept.get(key) or [hashed(key)] for key in keys}


def closure_hashes(graph: Graph, keys: Iterable[str], identity: Callable[[str], str]) -> dict[str, str]:
    """Hash each of these files' identity with those of all its dependencies, which come before it in the result."""

    @cache
    def children(key: str) -> list[str]:
        return [edge.target for edge in edges_of(graph, graph.binaries[key]) if edge.target]

    hashes: dict[str, str] = {}
    for component in _strong_components(keys, children):
        members = {key: identity(key) for key in component}
        dependencies = {hashes[child] for key in component for child in children(key) if child not in members}
        closure = _hash([*sorted(members.values()), *sorted(dependencies)])
        hashes |= {key: _hash([own, closure]) for key, own in members.items()}
    return hashes


def _describe(edit: Edit) -> str:
    """Spell out an edit in the same way in every run. The order of a set is not."""
    return json.dumps(edit, default=sorted)


def _hash(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode("utf-8", "surrogateescape")).hexdigest()


def _strong_components(keys: Iterable[str], children: Callable[[str], list[str]]) -> Iterator[list[str]]:
    """Yield the strongly connected components, dependencies first.

    This is Tarjan's algorithm without recursion, since chains can be deep.
    """
    number: dict[str, int] = {}
    low: dict[str, int] = {}
    pending: list[str] = []
    for origin in keys:
        stack = [] if origin in number else [(origin, iter(children(origin)), len(pending))]
        while stack:
            key, rest, start = stack[-1]
            if key not in number:
                number[key] = low[key] = len(number)
                pending.append(key)
            if (child := next((child for child in rest if child not in number), None)) is not None:
                stack.append((child, iter(children(child)), len(pending)))
                continue
            stack.pop()
            low[key] = min([low[key], *(low[child] for child in children(key) if child in low)])
            if low[key] == number[key]:
                component, pending[start:] = pending[start:], []
                for member in component:
                    del low[member]
                yield component
