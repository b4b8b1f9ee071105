"""Read a wheel in one pass: every member is inflated, checked, hashed and, if it is ELF, parsed."""

import errno
import hashlib
import os
import re
import stat
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import TypeVar

from wheelfix._elf import facts
from wheelfix._elf.code import CodeSample, sample_avx_code
from wheelfix._elf.facts import Elf
from wheelfix._elf.image import MAGIC, ElfError, ElfLimitError, Image
from wheelfix._model import limits
from wheelfix._model.codes import Code
from wheelfix._model.errors import BadWheelError, doing
from wheelfix._model.findings import Finding, error, has_errors, warning
from wheelfix._model.text import abbreviate
from wheelfix._runtime.paths import NO_SUCH_FILE
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.scratch import Scratch, discard, writing
from wheelfix._runtime.workers import Allowance
from wheelfix._wheel import layout, metadata
from wheelfix._wheel.codec import Bytes
from wheelfix._wheel.contents import Contents, Member, content_of
from wheelfix._wheel.installable import review_installability
from wheelfix._wheel.layout import MemberFile
from wheelfix._wheel.metadata import declared_isa_level
from wheelfix._wheel.names import parse_name
from wheelfix._wheel.places import METADATA, Place
from wheelfix._wheel.record import check_record
from wheelfix._wheel.zipread import LARGEST_UNSTREAMED, Unpacker, ZipEntry, ZipError, ZipLimitError, ZipReader
from wheelfix._wheel.zipwrite import CompressedMember

#: Small members are scanned in batches of about this many bytes, counting a fixed overhead for each member.
_BATCH_BYTES, _MEMBER_OVERHEAD = 2 << 20, 4 << 10
#: A large binary is parsed from a temporary file. Up to this total, the files are kept in case they must be patched.
_MAX_SPOOLED_BYTES = 2 << 30
#: So are those of the smaller binaries that a stage has searched, up to this total.
_MAX_SEARCHED_BYTES = 64 << 20
_EXTENSION_MODULE = re.compile(r"\.(?:(?:cpython|pypy|graalpy)[\w-]*-linux-\w+|abi3t?)\.so$")
_LIBRARY_OR_PROGRAM = re.compile(r"\.so(?:\.\d+)*$|(?:^|/)(?:s?bin|libexec)/[^/]+$")
#: Python imports nothing under such a name: gdb's .debug/ folder, or the ._ files that macOS adds to a zip.
_HIDDEN = re.compile(r"(?:^|/)\.")
#: The last three fields of a Member.
_Parsed = tuple[facts.Elf | None, ElfError | None, CodeSample | None]
_NOT_ELF: _Parsed = (None, None, None)
_Source = TypeVar("_Source")


class Wheel(Contents):
    """An open wheel, whose members can be extracted. `findings` lists its format problems."""

    def __init__(self, path: str, reader: ZipReader, runtime: Runtime, scratch: Scratch) -> None:
        self.path, self.reader, self.scratch = path, reader, scratch
        self._runtime = runtime
        self._table_bytes, self._lock = 0, threading.Lock()
        self._spooled: dict[ZipEntry, str] = {}
        self._room_for_large, self._room_for_searched = Allowance(_MAX_SPOOLED_BYTES), Allowance(_MAX_SEARCHED_BYTES)
        self.name, self.findings = parse_name(os.path.basename(path))
        files, name_findings = layout.list_files(reader, self.name)
        self._entries = {file.name: file.entry for file in files}
        if self.name.variant:
            self.isa_level = declared_isa_level(self.name, self.read_metadata("variant.json"))
        self.info, info_findings = metadata.parse_wheel_info(
            self._read_required("WHEEL"), self.dist_info_path("WHEEL"), self.name
        )
        self.metadata = metadata.parse_fields(self._read_required("METADATA").decode("utf-8-sig", "replace"))
        self.findings += name_findings + info_findings
        record_limit = min(limits.METADATA_BYTES + limits.RECORD_BYTES_A_MEMBER * len(files), limits.RECORD_BYTES)
        self._bounded_entry("RECORD", record_limit)

        places = [layout.place_of(file.name, self.name.stem, self.root) for file in files]
        self.members = self._without_duplicates(places, self._scan_all(files))
        self.findings += self._check_zip_structure()
        digests = {member.file: member.packed.sha256 for member in self.members.values()}
        self.findings += check_record(
            self.read_metadata("RECORD", record_limit), self.dist_info_path("RECORD"), digests, reader
        )
        self.binaries = {place: member.elf for place, member in self.members.items() if member.elf}
        self.findings += self._check_modes()
        self.tidy = not self.findings
        self.findings += self._check_damage()
        self.findings += review_installability(self)

    def dist_info_path(self, path: str) -> str:
        return f"{self.name.stem}.dist-info/{path}"

    def read_metadata(self, path: str, limit: int = limits.METADATA_BYTES) -> bytes | None:
        """Read a file of .dist-info, or return None if it is absent."""
        entry = self._bounded_entry(path, limit)
        return self.reader.read(entry) if entry else None

    def extract(self, member: Member, path: str | None = None) -> str:
        """Write a member to this path, or to a new temporary file that the caller then owns."""
        if path is None and (spooled := self._spooled.pop(member.file.entry, None)):
            return spooled
        path = path or self.scratch.path()
        with writing(path), open(path, "wb") as file:
            for piece in Unpacker(self.reader, member.file.entry):
                self._runtime.workers.check()
                file.write(piece)
        return path

    @contextmanager
    def on_disk(self, member: Member) -> Iterator[str]:
        """Yield the path of a temporary copy of a member, which must not be modified."""
        entry = member.file.entry
        spooled = self._spooled.get(entry)
        path = spooled or self.extract(member)
        try:
            yield path
        finally:
            if not spooled:
                self._keep_or_discard(entry, path, self._room_for_searched)

    def _keep_or_discard(self, entry: ZipEntry, path: str, room: Allowance) -> None:
        """Keep a member's temporary copy for the next stage that needs it, if there is room."""
        if not (room.take(entry.size) and self._spooled.setdefault(entry, path) == path):
            discard(path)

    def _bounded_entry(self, path: str, limit: int) -> ZipEntry | None:
        entry = self._entries.get(self.dist_info_path(path))
        if entry and entry.size > limit:
            raise ZipLimitError(f"has a {path} of {entry.size:,} bytes; the limit is {limit:,}")
        return entry

    def _read_required(self, path: str) -> bytes:
        data = self.read_metadata(path)
        if data is None:
            message = f"{self.name} has no {self.dist_info_path(path)}"
            raise BadWheelError(
                error(Code.BAD_METADATA, message, file=self.dist_info_path(path), remedy="rebuild the wheel")
            )
        if metadata.header_lines(data, whole=path == "WHEEL") > limits.HEADER_LINES:
            raise ZipLimitError(f"has a {path} with over {limits.HEADER_LINES:,} header lines, the limit")
        return data

    def _scan_all(self, files: list[MemberFile]) -> list[Member]:
        advance = self._runtime.progress(self.path, "reading", sum(file.entry.size for file in files))
        batches: list[list[MemberFile]] = [[]]
        cost = 0
        for file in files:
            if cost + file.entry.size > _BATCH_BYTES:
                batches.append([])
                cost = 0
            batches[-1].append(file)
            cost += file.entry.size + _MEMBER_OVERHEAD
        scanned = self._runtime.workers.map(
            lambda batch: [self._scan(file, advance) for file in batch],
            batches,
            lambda batch: sum(file.entry.size for file in batch),
        )
        return list(chain.from_iterable(scanned))

    def _scan(self, file: MemberFile, advance: Callable[[int], None]) -> Member:
        entry, workers = file.entry, self._runtime.workers
        unpacker, sha256 = Unpacker(self.reader, entry), hashlib.sha256()

        def consume(piece: Bytes) -> None:
            workers.check()
            sha256.update(piece)
            advance(len(piece))

        if entry.size <= LARGEST_UNSTREAMED:
            pieces = list(unpacker)
            consume(content := pieces[0] if len(pieces) == 1 else b"".join(pieces))
            parsed = _parse(Image.of_bytes, content) if content[:4] == MAGIC else _NOT_ELF
        else:
            parsed = self._scan_large(entry, iter(unpacker), consume)
        elf, _, avx_code = parsed
        if elf:
            self._charge_tables(elf.symbols.weight + (avx_code.size if avx_code else 0))
        stored = entry.compressed_size, unpacker.raw_crc, self.reader.fd, unpacker.offset
        return Member(file, CompressedMember(entry.method, entry.crc, entry.size, sha256.digest(), *stored), *parsed)

    def _scan_large(self, entry: ZipEntry, pieces: Iterator[Bytes], consume: Callable[[Bytes], None]) -> _Parsed:
        """Inflate a member on one thread while another hashes it. A binary is parsed from a temporary file."""
        first = next(pieces)
        pieces = chain([first], pieces)
        if first[:4] != MAGIC:
            self._runtime.workers.pipe(pieces, consume)
            return _NOT_ELF
        path, parsed = self.scratch.path(), _NOT_ELF
        try:
            with writing(path), open(path, "w+b") as spool:

                def consume_and_write(piece: Bytes) -> None:
                    consume(piece)
                    spool.write(piece)

                self._runtime.workers.pipe(pieces, consume_and_write)
                spool.flush()
                parsed = _parse(Image.of_descriptor, spool.fileno())
            return parsed
        finally:
            if parsed[0]:
                self._keep_or_discard(entry, path, self._room_for_large)
            else:
                discard(path)

    def _charge_tables(self, size: int) -> None:
        """Add to the memory that the parsed ELF tables take, and enforce its limit."""
        limit = limits.ELF_TABLE_BYTES_A_WHEEL
        with self._lock:
            self._table_bytes += size
            if self._table_bytes > limit:
                raise ZipLimitError(f"has binaries whose symbol tables add up to over {limit:,} bytes, the limit")

    def _without_duplicates(self, places: list[Place], scanned: list[Member]) -> dict[Place, Member]:
        members: dict[Place, Member] = {}
        repeated = []
        for place, member in zip(places, scanned, strict=True):
            first = members.setdefault(place, member)
            if first is not member:
                _require_equal(place, first, member)
                repeated.append(member.file.name)
        # In a virtual environment, purelib and platlib are one folder.
        other = "platlib" if self.root == "purelib" else "purelib"
        for place, member in members.items():
            if place.scheme == other and (same_path := members.get(Place(self.root, place.path))):
                _require_equal(place, same_path, member)
        if clashes := layout.file_folder_conflicts({*members, Place(METADATA, "RECORD")}):
            message = f"{min(clashes)} is both a file and a folder"
            raise BadWheelError(error(Code.DUPLICATE_MEMBER, message, file=str(min(clashes)), remedy="rename one"))
        if repeated:
            message = f"PyPI rejects members that appear twice: {abbreviate(repeated)}"
            self.findings.append(warning(Code.REPEATED_MEMBER, message, file=repeated[0]))
        return members

    def _check_zip_structure(self) -> Iterator[Finding]:
        if stale := sorted(self.reader.stale_headers):
            message = f"a member's own header disagrees with the zip's directory, which uv rejects: {abbreviate(stale)}"
            yield warning(Code.STALE_HEADER, message, file=stale[0])
        if stray := self.reader.stray_bytes:
            message = f"{stray:,} bytes of the zip belong to no member, which uv can reject"
            yield warning(Code.STRAY_BYTES, message, file=str(self.name))

    def _check_modes(self) -> list[Finding]:
        executables = [
            (place, member.file.entry.mode)
            for place, member in self.members.items()
            if (member.elf.is_program if member.elf else place.scheme == "scripts")
        ]
        # pip honours the executable bit only if the mode also has S_IFREG.
        names = [str(place) for place, mode in executables if not (stat.S_ISREG(mode) and mode & 0o111)]
        message = f"programs lack the executable bit: {abbreviate(names)}"
        return [warning(Code.MISSING_MODE, message, file=names[0])] if names else []

    def _check_damage(self) -> list[Finding]:
        suspects = {
            place: member.damage
            for place, member in self.members.items()
            if not member.elf and (member.damage or place.path.endswith(".so"))
        }
        # In a macOS wheel, NAME.abi3.so is Mach-O.
        if not suspects or self.name.for_other_system:
            return []
        findings = list(_classify_damaged(suspects, self.binaries))
        if has_errors(findings):
            raise BadWheelError(*findings)
        return findings


@contextmanager
def open_wheel(path: str, runtime: Runtime) -> Iterator[Wheel]:
    """Read a wheel, or raise BadWheelError. Its temporary files last until the block ends."""
    with ExitStack() as stack:
        scratch = Scratch(runtime.scratch.parent)
        stack.callback(scratch.close)
        fd = _open_input(path)
        stack.callback(os.close, fd)
        try:
            with doing("read", path):
                if not stat.S_ISREG(os.fstat(fd).st_mode):
                    raise ZipError("is not a regular file")
                wheel = Wheel(path, ZipReader(fd), runtime, scratch)
            yield wheel
        except ZipLimitError as cause:
            remedy = "split the wheel into several distributions"
            raise BadWheelError(error(Code.OVER_LIMIT, f"{path} {cause}", file=path, remedy=remedy)) from cause
        except ZipError as cause:
            remedy = "build or download the wheel again"
            raise BadWheelError(error(Code.BAD_ZIP, f"{path} {cause}", file=path, remedy=remedy)) from cause


def _open_input(path: str) -> int:
    """Raises BadWheelError where the path is at fault, and MachineError where the system is."""
    with doing("read", path):
        try:
            # Without O_NONBLOCK, opening a FIFO would wait for a writer.
            return os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as cause:
            # ENXIO is what opening a socket gives.
            if cause.errno not in (*NO_SUCH_FILE, errno.EACCES, errno.ENXIO):
                raise
            message = f"cannot read {path}: {cause.strerror}"
            raise BadWheelError(error(Code.UNREADABLE, message, file=path, remedy="check the path")) from cause


def _parse(image_of: Callable[[_Source], Image], source: _Source) -> _Parsed:
    try:
        image = image_of(source)
        elf = facts.parse(image)
        return elf, None, sample_avx_code(image, elf.symbols) if elf else None
    except ElfError as problem:
        # Its traceback would keep the whole member in memory.
        return None, type(problem)(*problem.args), None


def _require_equal(place: Place, one: Member, other: Member) -> None:
    if content_of(one) != content_of(other):
        names = " and ".join(dict.fromkeys([one.file.written, other.file.written]))
        message = f"two members that differ would overwrite each other at {place}: {names}"
        raise BadWheelError(error(Code.DUPLICATE_MEMBER, message, file=str(place), remedy="keep one"))


def _classify_damaged(suspects: Mapping[Place, ElfError | None], binaries: Mapping[Place, Elf]) -> Iterator[Finding]:
    """Yield an error for each damaged binary, and a warning for each that is test data.

    `suspects` are the members that are corrupt ELF, or that end in .so without being a program or shared library.
    One counts as test data only if nothing suggests that it is meant to be loaded or run.
    """
    valid_names = {place.name for place in binaries}
    needed = {entry.name for elf in binaries.values() for entry in elf.needed} - valid_names
    for place, damage in suspects.items():
        is_module = bool(_EXTENSION_MODULE.search(place.path)) and not _HIDDEN.search(place.path)
        # Debug information is often kept under the name of the module that it was split from.
        if place.scheme == METADATA or not (damage or (is_module and place.name not in valid_names)):
            continue
        # A file past a limit may be a valid binary, which must not reach the output unchecked.
        too_large = isinstance(damage, ElfLimitError)
        looks_loadable = too_large or place.scheme == "scripts" or _LIBRARY_OR_PROGRAM.search(place.path)
        problem = f"{place} {damage or 'is named as an extension module but is no shared library'}"
        if not (is_module or place.name in needed or (looks_loadable and not place.is_test_data)):
            yield warning(Code.BROKEN_ELF_DATA, f"{problem}; it is kept as data", file=str(place))
        elif too_large:
            yield error(Code.OVER_LIMIT, problem, file=str(place), remedy="split the library")
        else:
            remedy = "rebuild the wheel" if is_module else "rebuild the wheel; if it is test data, put it under tests/"
            yield error(Code.BROKEN_ELF, problem, file=str(place), remedy=remedy)
