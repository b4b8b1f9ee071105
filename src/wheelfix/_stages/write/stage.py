"""The write stage: patch and compress what changes, copy the rest, and verify the result."""

import re
from functools import partial
from typing import NamedTuple

from wheelfix._elf.edit import Edit
from wheelfix._elf.patch import Patcher
from wheelfix._elf.strippable import DebugFile
from wheelfix._loader.graph import DataFile
from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError, RefusedError, doing
from wheelfix._model.findings import Finding, error
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.scratch import removing
from wheelfix._runtime.workers import Memo
from wheelfix._stages.inspect.digests import DigestStore
from wheelfix._stages.plan.edits import PlacedBinary
from wheelfix._stages.plan.manifest import Manifest, Source
from wheelfix._stages.write.draft import Draft
from wheelfix._wheel import codec
from wheelfix._wheel.contents import Member
from wheelfix._wheel.layout import name_of
from wheelfix._wheel.pack import Packer, limit_compression_ratio
from wheelfix._wheel.places import METADATA, Place
from wheelfix._wheel.record import render_record
from wheelfix._wheel.wheel import Wheel
from wheelfix._wheel.zipread import DEFLATED, LARGEST_UNSTREAMED, STORED, ZipError
from wheelfix._wheel.zipwrite import CompressedMember, ZipMember, verify_zip, write_zip

#: The name of a vendored library may contain what RECORD or a zip cannot: a backslash, a line break, or invalid UTF-8.
_INVALID_IN_NAME = re.compile(r"[\\\n\r\udc80-\udcff]")


class _PackedMember(NamedTuple):
    """A member's compressed bytes, with the debug file and warnings from stripping it."""

    packed: CompressedMember
    debug_file: DebugFile | None = None
    warnings: tuple[Finding, ...] = ()


class Writer:
    """Writes the wheels of one run. A library that several vendor with the same edit is patched and compressed once."""

    def __init__(self, runtime: Runtime, patcher: Patcher, digests: DigestStore, level: int | None) -> None:
        """With a `level`, every member is recompressed."""
        self._runtime, self._patcher, self._digests, self._level = runtime, patcher, digests, level
        self._libraries: Memo[tuple[str, Edit], _PackedMember] = Memo()
        #: Uses the run's scratch folder, since wheels share its results and each wheel's own folder is removed earlier.
        self._library_packer = Packer(level, runtime, runtime.scratch)

    def copy(self, path: str, draft: Draft) -> None:
        """Copy a wheel byte for byte, and read the copy back."""
        crc = copied = 0
        with doing("read", path), open(path, "rb") as source, draft.writing() as file:
            while chunk := source.read(codec.CHUNK):
                self._runtime.workers.check()
                crc = codec.crc32(chunk, crc)
                file.write(chunk)
            file.seek(0)
            while chunk := file.read(codec.CHUNK):
                copied = codec.crc32(chunk, copied)
            if copied != crc:
                raise _verification_error(draft, "differs from the input")

    def write(self, manifest: Manifest, wheel: Wheel, draft: Draft) -> list[Finding]:
        """Write the files of a manifest and their RECORD, and read the zip back. Return the warnings that arose."""
        packer = Packer(self._level, self._runtime, wheel.scratch)
        outputs = self._pack_all(manifest, wheel, packer)
        items = [
            ZipMember(name_of(place, manifest.name.stem, manifest.root), entry.mode, entry.stamp, outputs[place].packed)
            for place, entry in manifest.entries.items()
        ]
        for item in items:
            if _INVALID_IN_NAME.search(item.name):
                message = f"a wheel cannot hold a file named {item.name}"
                raise RefusedError(error(Code.BAD_MEMBER, message, file=item.name, remedy="rename that library"))
        name = name_of(Place(METADATA, "RECORD"), manifest.name.stem, manifest.root)
        record = render_record(((item.name, item.packed.sha256, item.packed.size) for item in items), name)
        items.append(ZipMember(name, 0o644, manifest.stamp, packer.pack_bytes(record)))
        items = limit_compression_ratio(items, wheel.scratch)
        draft.member_sizes = {item.name: item.packed.compressed_size for item in items}
        report = self._runtime.progress(wheel.path, "writing", sum(draft.member_sizes.values()))

        def advance(done: int) -> None:
            self._runtime.workers.check()
            report(done)

        with draft.writing() as file:
            write_zip(file, items, advance, self._runtime.workers)
            file.flush()
            try:
                verify_zip(file.fileno(), items, self._runtime.workers)
            except ZipError as cause:
                raise _verification_error(draft, str(cause)) from cause
            for debug_file in dict.fromkeys(output.debug_file for output in outputs.values()):
                if debug_file and draft.debug:
                    draft.debug.add(debug_file)
        return list(dict.fromkeys(finding for output in outputs.values() for finding in output.warnings))

    def _pack_all(self, manifest: Manifest, wheel: Wheel, packer: Packer) -> dict[Place, _PackedMember]:
        """Reuse the input's deflated bytes where possible. Produce the other members in parallel, largest first."""
        packed, work = {}, []
        for place, (source, _, _) in manifest.entries.items():
            if self._level is None and isinstance(source, Member) and _is_deflated(source):
                packed[place] = _PackedMember(source.packed)
            else:
                work.append((place, source))
        advance = self._runtime.progress(wheel.path, "patching", sum(_size(source) for _, source in work))

        def produce(job: tuple[Place, Source]) -> tuple[Place, _PackedMember]:
            place, source = job
            result = self._pack(source, wheel, packer)
            advance(_size(source))
            return place, result

        return packed | dict(self._runtime.workers.map(produce, work, lambda job: _size(job[1])))

    def _pack(self, source: Source, wheel: Wheel, packer: Packer) -> _PackedMember:
        if isinstance(source, bytes):
            return _PackedMember(packer.pack_bytes(source))
        if isinstance(source, Member):
            return _PackedMember(_repack(source, wheel, packer))
        if isinstance(source, DataFile):
            packed = packer.pack_file(source.source)
            self._digests.require(source.source, packed.sha256.hex())
            return _PackedMember(packed)
        binary = source.binary
        if binary.staged and binary.host_path:
            patch = partial(self._patch, binary.staged, source, self._library_packer)
            return self._libraries.get((binary.staged, source.edit), patch)
        if binary.staged:
            return self._patch(binary.staged, source, packer)
        if binary.path:
            return self._libraries.get((binary.key, source.edit), partial(self._patch_library, binary.path, source))
        assert binary.place is not None
        with removing(wheel.extract(wheel.members[binary.place])) as path:
            return self._patch(path, source, packer, is_spare=True)

    def _patch_library(self, library_path: str, item: PlacedBinary) -> _PackedMember:
        """Patch a private copy, since the build machine's file may change while the tools read it."""
        packer = self._library_packer
        with removing(self._digests.copy(library_path, item.binary.label, packer.scratch)) as path:
            return self._patch(path, item, packer, is_spare=True)

    def _patch(self, path: str, item: PlacedBinary, packer: Packer, is_spare: bool = False) -> _PackedMember:
        binary = item.binary
        patching = self._patcher.patched(path, binary.label, binary.elf, item.edit, packer.scratch, is_spare)
        with patching as (file, patched):
            return _PackedMember(packer.pack_open_file(file), binary.debug_file or patched.debug_file, patched.warnings)


def _verification_error(draft: Draft, problem: str) -> MachineError:
    remedy = "make sure that nothing changes the input during a repair, and that the disk is sound"
    return MachineError(error(Code.VERIFY_FAILED, f"the draft of {draft.destination} {problem}", remedy=remedy))


def _is_deflated(member: Member) -> bool:
    return member.packed.method == DEFLATED and member.packed.compressed_size > 0


def _size(source: Source) -> int:
    if isinstance(source, Member):
        return source.packed.size
    if isinstance(source, DataFile):
        return source.size
    return source.binary.elf.size if isinstance(source, PlacedBinary) else len(source)


def _repack(member: Member, wheel: Wheel, packer: Packer) -> CompressedMember:
    if member.packed.method == STORED:
        return packer.pack_stored(member.packed)
    if member.packed.size <= LARGEST_UNSTREAMED:
        return packer.pack_bytes(wheel.reader.read(member.file.entry))
    with removing(wheel.extract(member)) as path:
        return packer.pack_file(path)
