"""Break down a wheel's size: as it stands, as a plan would make it, or as it was written."""

import os
from collections.abc import Mapping

from wheelfix._loader.graph import Graph
from wheelfix._model.errors import doing
from wheelfix._runtime.workers import Workers
from wheelfix._stages.inspect.sampling import compressed_file_size, compressed_size
from wheelfix._stages.judge.copies import find_copies
from wheelfix._stages.judge.size import Breakdown, ZippedFile, share_left
from wheelfix._stages.plan.links import Placed
from wheelfix._stages.plan.manifest import Manifest, OutputFile
from wheelfix._stages.resolve.data.records import DataFile
from wheelfix._stages.write.draft import Draft
from wheelfix._wheel.contents import Member
from wheelfix._wheel.layout import name_of
from wheelfix._wheel.wheel import Wheel
from wheelfix._wheel.zipread import STORED, ZipReader

#: Besides its name in each, a member has 76 bytes of headers in the zip, and about 45 in the compressed RECORD.
_OVERHEAD = 76 + 45


def break_down(
    wheel: Wheel, graph: Graph | None, manifest: Manifest | None, draft: Draft | None, workers: Workers
) -> Breakdown:
    """Break down a repair's output, which is a copy of the input without a manifest, and a guess without a draft."""
    if graph is None or manifest is None:
        return as_it_stands(wheel, graph)
    return _as_written(wheel, graph, manifest, draft.path) if draft else _as_planned(wheel, graph, manifest, workers)


def as_it_stands(wheel: Wheel, graph: Graph | None) -> Breakdown:
    """Break down the input. A wheel without Linux binaries has no graph."""
    copies = _copies(wheel, graph) if graph else set()
    files = [
        ZippedFile(member.file.name, member.packed.compressed_size, member.elf, is_copy=member.file.name in copies)
        for member in wheel.members.values()
    ]
    return Breakdown(wheel.reader.size, files)


def _as_planned(wheel: Wheel, graph: Graph, manifest: Manifest, workers: Workers) -> Breakdown:
    """Estimate the output. Only what is not compressed yet is sampled."""
    entries = _by_name(manifest)
    sizes = {name: _known_size(entry, wheel) for name, entry in entries.items()}
    unknown = [name for name, size in sizes.items() if size is None]
    sizes.update(zip(unknown, workers.map(lambda name: _sampled_size(entries[name], wheel), unknown), strict=True))
    files = [
        file._replace(size=int(file.size * share_left(file.elf, file.stripped))) if file.elf else file
        for file in _describe(wheel, graph, entries, {name: size or 0 for name, size in sizes.items()})
    ]
    return Breakdown(sum(file.size + _OVERHEAD + 2 * len(file.name) for file in files), files, is_estimate=True)


def _as_written(wheel: Wheel, graph: Graph, manifest: Manifest, path: str) -> Breakdown:
    """Break down the output at this path."""
    with doing("read", path), open(path, "rb") as file:
        reader = ZipReader(file.fileno())
    sizes = {entry.name: entry.compressed_size for entry in reader.entries}
    return Breakdown(reader.size, _describe(wheel, graph, _by_name(manifest), sizes))


def _by_name(manifest: Manifest) -> dict[str, OutputFile]:
    return {name_of(place, manifest.name.stem, manifest.root): entry for place, entry in manifest.entries.items()}


def _copies(wheel: Wheel, graph: Graph) -> set[str]:
    return {wheel.members[place].file.name for copies in find_copies(wheel, graph) for place in copies.others}


def _member(entry: OutputFile, wheel: Wheel) -> Member | None:
    """Return the member of the input that an entry is made from."""
    if isinstance(entry.source, Placed):
        return wheel.members[entry.source.binary.place] if entry.source.binary.place else None
    return entry.source if isinstance(entry.source, Member) else None


def _describe(
    wheel: Wheel, graph: Graph, entries: Mapping[str, OutputFile], sizes: Mapping[str, int]
) -> list[ZippedFile]:
    chains, copies, files = graph.chains(), _copies(wheel, graph), []
    for name, entry in entries.items():
        member, source = _member(entry, wheel), entry.source
        file = ZippedFile(name, sizes[name], member.elf if member else None)
        if isinstance(source, Placed):
            chain = (*chains(source.binary.key)[:-1], source.binary.label) if source.binary.path else ()
            file = file._replace(elf=source.binary.elf, stripped=source.edit.strip, chain=chain)
        files.append(file._replace(is_copy=True) if member and member.file.name in copies else file)
    return files


def _known_size(entry: OutputFile, wheel: Wheel) -> int | None:
    member = _member(entry, wheel)
    is_rewritten = isinstance(entry.source, Placed) and entry.source.binary.staged
    return member.packed.compressed_size if member and member.packed.method != STORED and not is_rewritten else None


def _sampled_size(entry: OutputFile, wheel: Wheel) -> int:
    source = entry.source
    if isinstance(source, bytes):
        return compressed_size(lambda offset, length: source[offset : offset + length], len(source))
    if isinstance(source, Placed) and (path := source.binary.staged or source.binary.path):
        return compressed_file_size(path)
    if isinstance(source, DataFile):
        return compressed_file_size(source.source)
    member = _member(entry, wheel)
    assert member is not None
    start = member.packed.offset
    with doing("read", wheel.path):
        return compressed_size(lambda at, length: os.pread(wheel.reader.fd, length, start + at), member.packed.size)
