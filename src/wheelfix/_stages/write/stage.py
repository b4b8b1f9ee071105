"""Carry out a plan: patch and compress what changes, copy the rest, and verify the result."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from wheelfix._elf.edit import NO_EDIT
from wheelfix._elf.patch import patch
from wheelfix._model.errors import MachineError, RefusedError, doing
from wheelfix._model.findings import error
from wheelfix._runtime.run import Run
from wheelfix._runtime.scratch import Scratch, discard, same_bytes
from wheelfix._stages.plan.manifest import Plan
from wheelfix._stages.plan.placement import Placed
from wheelfix._wheel import codec, pack
from wheelfix._wheel.layout import name_of
from wheelfix._wheel.metadata import render_record
from wheelfix._wheel.places import METADATA, Place
from wheelfix._wheel.wheel import Member, Wheel
from wheelfix._wheel.zipread import DEFLATED, STORED, WHOLE, ZipError
from wheelfix._wheel.zipwrite import Item, Packed, verify_zip, write_zip

_NO_ROOM = "make room there, or choose another folder with -w"
#: A library that keeps its name may bring a backslash, a line break, or bytes that are not UTF-8.
_UNWRITABLE = re.compile(r"[\\\n\r\udc80-\udcff]")


class Draft:
    """An output under a temporary name in its final folder, so that a rename is all that is left."""

    def __init__(self, destination: str, run: Run) -> None:
        self.destination, self._run = destination, run
        self._folder = os.path.dirname(destination) or "."
        self.path = os.path.join(self._folder, f".wheelfix-{os.urandom(8).hex()}.tmp")

    @contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        with doing("create the folder", self._folder, "choose another with -w"):
            os.makedirs(self._folder, exist_ok=True)
        self._run.drafts.add(self.path)
        try:
            with doing("write", self.destination, _NO_ROOM), open(self.path, "x+b", buffering=1 << 18) as file:
                yield file
        except Exception:
            self.discard()
            raise

    def commit(self) -> None:
        try:
            if os.path.isfile(self.destination) and same_bytes(self.path, self.destination):
                return
            with doing("write", self.destination, _NO_ROOM):
                if os.path.exists(self.destination):
                    # Otherwise a power cut could take the earlier output and leave an empty file.
                    with open(self.path, "rb") as file:
                        os.fsync(file.fileno())
                os.replace(self.path, self.destination)
        finally:
            self.discard()

    def discard(self) -> None:
        discard(self.path)


def copy_through(path: str, draft: Draft, run: Run) -> None:
    crc = copied = 0
    with doing("read", path), open(path, "rb") as source, draft.writing() as file:
        while chunk := source.read(codec.CHUNK):
            run.workers.check()
            crc = codec.crc32(chunk, crc)
            file.write(chunk)
        file.seek(0)
        while chunk := file.read(codec.CHUNK):
            copied = codec.crc32(chunk, copied)
        if copied != crc:
            raise _not_as_written(draft, "differs from the input")


def apply(plan: Plan, wheel: Wheel, draft: Draft, run: Run) -> None:
    packed = _pack_all(plan, wheel, run)
    items = [
        Item(name_of(place, plan.name.stem, plan.root), entry.mode, entry.stamp, packed[place])
        for place, entry in plan.entries.items()
    ]
    for item in items:
        if _UNWRITABLE.search(item.name):
            message = f"a wheel cannot hold a file named {item.name}"
            raise RefusedError(error("bad-member", message, file=item.name, remedy="rename that library"))
    name = name_of(Place(METADATA, "RECORD"), plan.name.stem, plan.root)
    record = render_record(((item.name, item.packed.sha256, item.packed.size) for item in items), name)
    items.append(Item(name, 0o644, plan.stamp, pack.pack_bytes(record, run, wheel.scratch)))
    report = run.progress(wheel.path, "writing", sum(item.packed.compressed_size for item in items))

    def advance(done: int) -> None:
        run.workers.check()
        report(done)

    with draft.writing() as file:
        write_zip(file, items, advance)
        file.flush()
        try:
            verify_zip(file.fileno(), items)
        except ZipError as cause:
            raise _not_as_written(draft, str(cause)) from cause


def _not_as_written(draft: Draft, problem: str) -> MachineError:
    remedy = "make sure that nothing changes the input during a repair, and that the disk is sound"
    return MachineError(error("verify-failed", f"the draft of {draft.destination} {problem}", remedy=remedy))


def _size(source: Member | Placed | bytes) -> int:
    if isinstance(source, Member):
        return source.packed.size
    return source.binary.elf.size if isinstance(source, Placed) else len(source)


def _pack_all(plan: Plan, wheel: Wheel, run: Run) -> dict[Place, Packed]:
    packed, work = {}, []
    for place, (source, _, _) in plan.entries.items():
        keeps = run.options.zip_compression_level is None
        if keeps and isinstance(source, Member) and source.packed.method == DEFLATED and source.packed.compressed_size:
            packed[place] = source.packed
        else:
            work.append((place, source))
    advance = run.progress(wheel.path, "patching", sum(_size(source) for _, source in work))

    def produce(job: tuple[Place, Member | Placed | bytes]) -> tuple[Place, Packed]:
        place, source = job
        if isinstance(source, bytes):
            result = pack.pack_bytes(source, run, wheel.scratch)
        elif isinstance(source, Member):
            result = _repack(source, wheel, run)
        elif source.binary.path and not source.binary.staged:
            # Every wheel of a run that needs this library with this edit gets the same bytes.
            result = run.memo.get((source.binary.key, source.edit), lambda: _patch(source, wheel, run, run.scratch))
        else:
            result = _patch(source, wheel, run, wheel.scratch)
        advance(_size(source))
        return place, result

    return packed | dict(run.workers.map(produce, work, lambda job: _size(job[1])))


def _repack(member: Member, wheel: Wheel, run: Run) -> Packed:
    if member.packed.method == STORED:
        return pack.pack_stored(member.packed, run, wheel.scratch)
    if member.packed.size <= WHOLE:
        return pack.pack_bytes(wheel.reader.read(member.file.entry), run, wheel.scratch)
    path = wheel.extract(member)
    packed = pack.pack_file(path, run, wheel.scratch)
    discard(path)
    return packed


def _patch(item: Placed, wheel: Wheel, run: Run, scratch: Scratch) -> Packed:
    binary, temporary = item.binary, []
    path = binary.staged or binary.path
    if path is None:
        assert binary.place is not None
        temporary.append(path := wheel.extract(wheel.members[binary.place]))
    if item.edit != NO_EDIT:
        temporary.append(path := patch(path, binary.label, binary.elf, item.edit, run, scratch))
    packed = pack.pack_file(path, run, scratch)
    for path in temporary:
        discard(path)
    return packed
