"""Break down a wheel's size, estimate what --strip and --dedupe would save, and check it against the size limit."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from wheelfix._elf.facts import Elf
from wheelfix._elf.strippable import StripLevel, Strippable
from wheelfix._loader.graph import DataFile, Graph
from wheelfix._model.codes import Code
from wheelfix._model.errors import doing
from wheelfix._model.findings import Finding, error, warning
from wheelfix._model.limits import PYPI_BYTES
from wheelfix._model.results import Part, Saving
from wheelfix._model.text import count, size_text
from wheelfix._runtime.workers import Workers
from wheelfix._stages.plan.edits import PlacedBinary
from wheelfix._stages.plan.manifest import Manifest, OutputFile
from wheelfix._stages.rewrite.dedupe import find_copies
from wheelfix._stages.write.draft import Draft
from wheelfix._wheel import codec
from wheelfix._wheel.contents import Member
from wheelfix._wheel.layout import name_of
from wheelfix._wheel.wheel import Wheel
from wheelfix._wheel.zipread import STORED

#: The compressed size of a byte of each kind, relative to code or data. Measured on C, C++ and Rust libraries.
_DEBUG_WEIGHT, _COMPRESSED_DEBUG_WEIGHT, _SYMBOL_WEIGHT = 0.7, 2.6, 0.55
#: Parts and savings below this share of the wheel are not reported.
_MIN_SHARE = 0.01
_MAX_PARTS, _MAX_PARTS_IN_FINDING = 10, 5
#: Compressed sizes are estimated by deflating evenly spaced slices of this size.
_SLICE = 8 << 10
#: One slice is taken for each _STRIDE bytes, within these bounds on their number.
_STRIDE, _MIN_SLICES, _MAX_SLICES = 50 * _SLICE, 4, 64
#: A slice compresses worse than its file, since it cannot refer to earlier bytes. Measured on Debian's libraries.
_SLICING_LOSS = 1.09
#: Besides its name in each, a member has 76 bytes of headers in the zip, and about 45 in the compressed RECORD.
_MEMBER_OVERHEAD = 76 + 45


class ZippedFile(NamedTuple):
    """One member of a wheel, with its real or expected size in the zip."""

    name: str
    size: int
    #: For a binary: its parsed ELF data, and the strip level that is applied after parsing.
    elf: Elf | None = None
    stripped: StripLevel | None = None
    #: For a vendored library, the chain of dependents that leads to it.
    chain: tuple[str, ...] = ()
    #: Whether --dedupe would replace it.
    is_copy: bool = False


class Breakdown(NamedTuple):
    """A wheel's size, and its members."""

    size: int
    files: Sequence[ZippedFile]
    is_estimate: bool = False

    def largest(self) -> tuple[Part, ...]:
        """List the largest parts. Small files count with their folder, so that thousands of headers show."""
        groups: defaultdict[str, list[ZippedFile]] = defaultdict(list)
        for file in self.files:
            folder = "/".join(file.name.split("/")[:-1][:2])
            groups[f"{folder}/" if folder and file.size < _MIN_SHARE * self.size else file.name].append(file)
        parts = [
            Part(name=files[0].name, size=files[0].size, files=1, chain=files[0].chain)
            if len(files) == 1
            else Part(name=name, size=sum(file.size for file in files), files=len(files))
            for name, files in groups.items()
        ]
        notable = (part for part in parts if part.size >= _MIN_SHARE * self.size)
        return tuple(sorted(notable, key=lambda part: (-part.size, part.name))[:_MAX_PARTS])

    def savings(self) -> tuple[Saving, ...]:
        """Estimate what each option would save on its own."""
        saved = {f"--{level.value}": sum(_strip_saving(file, level) for file in self.files) for level in StripLevel}
        saved["--dedupe"] = sum(file.size for file in self.files if file.is_copy)
        return tuple(Saving(option=flag, size=size) for flag, size in saved.items() if size >= _MIN_SHARE * self.size)


def break_down(
    wheel: Wheel, graph: Graph | None, manifest: Manifest | None, draft: Draft | None, workers: Workers
) -> Breakdown:
    """Break down a repair's output. Without a manifest that is the input, and without a draft it is estimated."""
    if graph is None or manifest is None:
        return break_down_input(wheel, graph)
    return (
        _measure_output(wheel, graph, manifest, draft) if draft else _estimate_output(wheel, graph, manifest, workers)
    )


def break_down_input(wheel: Wheel, graph: Graph | None) -> Breakdown:
    """Break down the input. A wheel without Linux binaries has no graph."""
    copies = _duplicate_names(wheel, graph) if graph else set()
    files = [
        ZippedFile(member.file.name, member.packed.compressed_size, member.elf, is_copy=member.file.name in copies)
        for member in wheel.members.values()
    ]
    return Breakdown(wheel.reader.size, files)


def describe_part(part: Part) -> str:
    """Format a part's size and name, with the dependency chain of a vendored library."""
    # A vendored library is known by its name without the hash.
    text = f"{size_text(part.size):>8}  {part.chain[-1] if part.chain else part.name}"
    if part.files > 1:
        return f"{text} ({count(part.files, 'smaller file')})"
    return f"{text}, through {' -> '.join(part.chain[:-1])}" if part.chain[:-1] else text


def describe_savings(savings: Sequence[Saving]) -> str:
    return ", ".join(f"{saving.option} saves about {size_text(saving.size)}" for saving in savings)


def judge_size(wheel: Breakdown, max_size: int | None) -> Iterator[Finding]:
    """Check the size against --max-size, or else PyPI's limit. An estimated size gives only a warning."""
    limit = PYPI_BYTES if max_size is None else max_size
    if wheel.size <= limit:
        return
    subject = f"the wheel {'would be about' if wheel.is_estimate else 'is'} {size_text(wheel.size)}"
    details = tuple(map(describe_part, wheel.largest()[:_MAX_PARTS_IN_FINDING]))
    advice = describe_savings(wheel.savings()) or "leave out files, or share large libraries through --provided-by"
    if max_size is None:
        message = f"{subject}, and PyPI rejects files over 100 MiB ({size_text(limit)}) by default"
        remedy = f"{advice}; if PyPI grants a higher limit, give it as --max-size"
        yield warning(Code.OVER_PYPI_LIMIT, message, details=details, remedy=remedy)
    else:
        message = f"{subject}, which is {size_text(wheel.size - limit)} over --max-size {size_text(limit)}"
        yield (warning if wheel.is_estimate else error)(Code.OVER_MAX_SIZE, message, details=details, remedy=advice)


def _estimate_output(wheel: Wheel, graph: Graph, manifest: Manifest, workers: Workers) -> Breakdown:
    """Estimate the output. Only what is not compressed yet is sampled."""
    entries = _by_name(manifest)
    sizes = {name: _known_size(entry, wheel) for name, entry in entries.items()}
    unknown = [name for name, size in sizes.items() if size is None]
    sizes.update(zip(unknown, workers.map(lambda name: _sampled_size(entries[name], wheel), unknown), strict=True))
    files = [
        file._replace(size=int(file.size * _share_after_strip(file.elf, file.stripped))) if file.elf else file
        for file in _zipped_files(wheel, graph, entries, {name: size or 0 for name, size in sizes.items()})
    ]
    return Breakdown(sum(file.size + _MEMBER_OVERHEAD + 2 * len(file.name) for file in files), files, is_estimate=True)


def _measure_output(wheel: Wheel, graph: Graph, manifest: Manifest, draft: Draft) -> Breakdown:
    with doing("read", draft.path):
        size = os.path.getsize(draft.path)
    return Breakdown(size, _zipped_files(wheel, graph, _by_name(manifest), draft.member_sizes))


def _by_name(manifest: Manifest) -> dict[str, OutputFile]:
    return {name_of(place, manifest.name.stem, manifest.root): entry for place, entry in manifest.entries.items()}


def _duplicate_names(wheel: Wheel, graph: Graph) -> set[str]:
    return {wheel.members[place].file.name for copies in find_copies(wheel, graph) for place in copies.others}


def _input_member(entry: OutputFile, wheel: Wheel) -> Member | None:
    """Return the member of the input that an entry is made from."""
    if isinstance(entry.source, PlacedBinary):
        return wheel.members[entry.source.binary.place] if entry.source.binary.place else None
    return entry.source if isinstance(entry.source, Member) else None


def _zipped_files(
    wheel: Wheel, graph: Graph, entries: Mapping[str, OutputFile], sizes: Mapping[str, int]
) -> list[ZippedFile]:
    chains, copies, files = graph.chains(), _duplicate_names(wheel, graph), []
    for name, entry in entries.items():
        member, source = _input_member(entry, wheel), entry.source
        file = ZippedFile(name, sizes[name], member.elf if member else None)
        if isinstance(source, PlacedBinary):
            chain = (*chains(source.binary.key)[:-1], source.binary.label) if source.binary.path else ()
            file = file._replace(elf=source.binary.elf, stripped=source.edit.strip, chain=chain)
        files.append(file._replace(is_copy=True) if member and member.file.name in copies else file)
    return files


def _known_size(entry: OutputFile, wheel: Wheel) -> int | None:
    member = _input_member(entry, wheel)
    is_rewritten = isinstance(entry.source, PlacedBinary) and entry.source.binary.staged
    return member.packed.compressed_size if member and member.packed.method != STORED and not is_rewritten else None


def _sampled_size(entry: OutputFile, wheel: Wheel) -> int:
    source = entry.source
    if isinstance(source, bytes):
        return _estimate_deflated(lambda offset, length: source[offset : offset + length], len(source))
    if isinstance(source, PlacedBinary) and (path := source.binary.staged or source.binary.path):
        return _estimate_file(path)
    if isinstance(source, DataFile):
        return _estimate_file(source.source)
    member = _input_member(entry, wheel)
    assert member is not None
    start = member.packed.offset
    with doing("read", wheel.path):
        return _estimate_deflated(lambda at, length: os.pread(wheel.reader.fd, length, start + at), member.packed.size)


def _estimate_deflated(read_at: Callable[[int, int], bytes], size: int) -> int:
    """Estimate the deflated size of some content. `read_at` takes an offset and a length."""
    slices = min(max(size // _STRIDE, _MIN_SLICES), _MAX_SLICES)
    if size <= slices * _SLICE:
        return min(size, len(codec.deflate(read_at(0, size), None))) if size else 0
    sample = b"".join(read_at((size - _SLICE) * (2 * n + 1) // (2 * slices), _SLICE) for n in range(slices))
    ratio = len(codec.deflate(sample, None)) / (slices * _SLICE)
    # Incompressible data loses nothing by slicing.
    return size if ratio > 0.98 else int(size * ratio / _SLICING_LOSS)


def _estimate_file(path: str) -> int:
    """Estimate the deflated size of a file."""
    with doing("read", path), open(path, "rb", buffering=0) as file:
        fd = file.fileno()
        return _estimate_deflated(lambda offset, length: os.pread(fd, length, offset), os.fstat(fd).st_size)


def _share_after_strip(elf: Elf, level: StripLevel | None) -> float:
    """Estimate the share of a binary's compressed size that is left once it is stripped."""
    whole = max(elf.size - sum(elf.strippable), 1) + _weight(elf.strippable)
    return 1 - _weight(elf.strippable.at(level)) / whole


def _weight(part: Strippable) -> float:
    return _DEBUG_WEIGHT * part.debug + _COMPRESSED_DEBUG_WEIGHT * part.compressed_debug + _SYMBOL_WEIGHT * part.symbols


def _strip_saving(file: ZippedFile, level: StripLevel) -> int:
    if file.elf is None or file.elf.payload:
        return 0
    before, after = _share_after_strip(file.elf, file.stripped), _share_after_strip(file.elf, level)
    return int(file.size * (1 - after / before)) if after < before else 0
