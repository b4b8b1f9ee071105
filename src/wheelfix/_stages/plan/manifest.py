"""The manifest: every file of the finished wheel, by install location, and where its bytes come from."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from wheelfix._loader.graph import DataFile
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error
from wheelfix._stages.plan.edits import PlacedBinary
from wheelfix._stages.plan.placement import Relocation
from wheelfix._wheel import layout
from wheelfix._wheel.contents import Contents, Member, content_of
from wheelfix._wheel.metadata import SIGNATURES
from wheelfix._wheel.names import WheelName
from wheelfix._wheel.places import METADATA, Place
from wheelfix._wheel.zipwrite import ZipTimestamp, read_timestamp

_WHEEL = Place(METADATA, "WHEEL")
_BYTECODE = re.compile(r"(.*/|)([^/.]+)(?:\.[^/]+)?\.py[co]")
Source = Member | PlacedBinary | DataFile | bytes


class OutputFile(NamedTuple):
    """One file of the output: the source of its bytes, its mode and its date."""

    #: A member to copy, a binary to patch, a file of the build machine, or bytes to write.
    source: Source
    mode: int
    stamp: ZipTimestamp


class Manifest(NamedTuple):
    """Everything needed to write the output."""

    name: WheelName
    #: The root scheme: purelib or platlib.
    root: str
    #: Everything but RECORD, in the order of the zip.
    entries: dict[Place, OutputFile]
    stamp: ZipTimestamp
    #: True where the input's zip needs no correction, and no file but the metadata changes or moves.
    same_files: bool


def make_manifest(
    wheel: Contents,
    name: WheelName,
    moved: Relocation,
    placed: list[PlacedBinary],
    edited: Mapping[Place, bytes],
    data: Mapping[Place, DataFile | bytes],
    provenance_files: Mapping[Place, bytes],
    epoch: int | None,
) -> tuple[Manifest, list[Finding]]:
    """List the output's files. Only `edited` and `provenance_files` may replace members; other overlaps collide."""
    stamp = _timestamp(wheel.members[_WHEEL]) if epoch is None else ZipTimestamp.at(epoch)
    entries: dict[Place, OutputFile] = {}
    origins: dict[Place, str] = {}
    findings = []

    def add(place: Place, entry: OutputFile, origin: str) -> None:
        first = entries.setdefault(place, entry)
        if first is not entry and not _are_identical_members(first.source, entry.source):
            message = f"{origin} would overwrite {origins[place]}, since both belong at {place} in {place.scheme}"
            findings.append(error(Code.FILE_COLLISION, message, file=str(place), remedy="remove or rename one"))
        origins.setdefault(place, origin)

    changed: dict[Place | None, Source] = {p.binary.place: p for p in placed if p.changes and not p.vendored}
    changed.update(edited.items())
    for place, member in wheel.members.items():
        # Python does not check all bytecode against its source, so it could run the file as it was.
        if edited and _source_of(place) in edited:
            continue
        if place.scheme != METADATA or place.path not in ("RECORD", *SIGNATURES):
            entry = OutputFile(
                changed.get(place, member), _mode(place, member), _timestamp(member) if epoch is None else stamp
            )
            add(moved(place), entry, member.file.name)
    vendored = sorted((item for item in placed if item.vendored), key=lambda item: item.place)
    for item in vendored:
        add(item.place, OutputFile(item, 0o755, stamp), item.binary.path or item.binary.label)
    for place, file in sorted(data.items()):
        if isinstance(file, bytes):
            add(place, OutputFile(file, 0o644, stamp), "a file that wheelfix generates")
        else:
            add(place, OutputFile(file, 0o755 if file.is_executable else 0o644, stamp), file.source)
    written = {**provenance_files, _WHEEL: wheel.info.render(name, moved.root == "purelib")}
    entries |= {place: OutputFile(text, 0o644, stamp) for place, text in written.items()}
    for place in layout.file_folder_conflicts(entries):
        message = f"{origins.get(place, place)} is a file, and the repair needs a folder of that name"
        findings.append(error(Code.FILE_COLLISION, message, file=str(place), remedy="remove or rename it"))

    same_files = wheel.tidy and not (changed or vendored or data or moved.moves)
    # The wheel format recommends .dist-info last.
    ordered = dict(sorted(entries.items(), key=lambda pair: pair[0].scheme == METADATA))
    return Manifest(name, moved.root, ordered, stamp, same_files), findings


def _source_of(place: Place) -> Place | None:
    """Return the Python file that this one is compiled from, if it is bytecode."""
    match = _BYTECODE.fullmatch(place.path)
    return Place(place.scheme, f"{match[1].removesuffix('__pycache__/')}{match[2]}.py") if match else None


def _timestamp(member: Member) -> ZipTimestamp:
    return read_timestamp(member.file.entry.time, member.file.entry.date) or ZipTimestamp()


def _mode(place: Place, member: Member) -> int:
    mode = member.file.entry.mode & 0o777
    is_program = place.scheme == "scripts" or (member.elf and member.elf.is_program)
    if not mode & 0o400:
        return 0o755 if is_program or member.elf else 0o644
    return 0o755 if is_program and not mode & 0o100 else mode


def _are_identical_members(one: Source, other: Source) -> bool:
    return isinstance(one, Member) and isinstance(other, Member) and content_of(one) == content_of(other)
