"""Strip a copy of a file, verify it, and keep what was removed in a debug file."""

import hashlib
import os
import struct
from contextlib import suppress
from typing import NamedTuple

from wheelfix._elf.edit import NO_EDIT
from wheelfix._elf.facts import Elf
from wheelfix._elf.image import SHT_NOTE, ElfError, Image, Section, aligned
from wheelfix._elf.inplace import Editor, editing
from wheelfix._elf.notes import GNU, read_notes
from wheelfix._elf.strippable import DebugFile, StripLevel, Strippable, find_strippable
from wheelfix._elf.tools import find_strip
from wheelfix._elf.verify import verify_edit
from wheelfix._model.errors import doing
from wheelfix._runtime.files import reading
from wheelfix._runtime.process import execute
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.scratch import Scratch, discard, writing

_FLAGS = {StripLevel.ALL: "--strip-all", StripLevel.DEBUG: "--strip-debug"}
#: As long as the linker's default, a SHA-1.
_BUILD_ID_BYTES = 20
_NT_GNU_BUILD_ID = 3
#: From this many sections on, e_shnum no longer holds their number.
_SHN_LORESERVE = 0xFF00


class StripError(Exception):
    """A file cannot be stripped safely. The message says why."""


class Stripped(NamedTuple):
    """A stripped temporary copy, and its debug file if one was asked for."""

    path: str
    debug_file: DebugFile | None


def strip_copy(
    source: str, before: Elf, level: StripLevel, keep_debug: bool, runtime: Runtime, scratch: Scratch
) -> Stripped:
    """Strip a copy of `source`, which `before` describes. Raises StripError if strip fails or damages the file."""
    tool, path = find_strip(before.arch, runtime.environ), scratch.path()
    try:
        _run(tool, _FLAGS[level], source, path, runtime)
        with reading(source) as original, reading(path) as result:
            old = Image.of_file(original)
            if problems := verify_edit(old, Image.of_file(result), before, NO_EDIT):
                raise StripError(f"after {tool}, {'; '.join(problems)}")
            build_id = read_build_id(old) if keep_debug else None
        if not keep_debug:
            return Stripped(path, None)
        debug_path = _split_debug(tool, source, before.strippable, runtime, scratch)
        debug_file = DebugFile(build_id or _content_id(source), debug_path)
        for copy in (path, debug_file.path):
            _ensure_build_id(copy, debug_file.build_id)
        return Stripped(path, debug_file)
    except (StripError, ElfError) as cause:
        discard(path)
        raise StripError(f"after {tool}, it {cause}" if isinstance(cause, ElfError) else str(cause)) from cause


def read_build_id(image: Image) -> bytes | None:
    """Return the build ID in a file's note sections, where debuggers look for it."""
    notes = (note for section in image.sections for note in read_notes(image, section))
    return next((n.description for n in notes if (n.owner, n.type) == (GNU, _NT_GNU_BUILD_ID) and n.description), None)


def _run(tool: str, flag: str, source: str, output: str, runtime: Runtime) -> None:
    outcome = execute([tool, flag, "-o", output, source], runtime.environ, check=runtime.workers.check)
    if outcome.status or not os.path.isfile(output):
        # A full disk is not hidden by this: the unstripped copy that follows needs more room.
        raise StripError(f"{tool} failed: {outcome.reason}" if outcome.status else f"{tool} wrote nothing")
    # The copy may have taken a read-only mode from the original.
    with writing(output):
        os.chmod(output, 0o600)


def _split_debug(tool: str, source: str, wanted: Strippable, runtime: Runtime, scratch: Scratch) -> str:
    """Return a file that holds all of the source's `wanted` sections."""
    path = scratch.path()
    with suppress(StripError, ElfError):
        _run(tool, "--only-keep-debug", source, path, runtime)
        with reading(path) as file:
            kept = find_strippable(Image.of_file(file))
        if list(map(bool, kept)) == list(map(bool, wanted)):
            return path
    # eu-strip lacks that flag, and llvm-strip strips its result. A debugger can use the unstripped file too.
    discard(path)
    return scratch.copy(source)


def _content_id(path: str) -> bytes:
    """Make a build ID from a file's bytes, so that a repair stays reproducible."""
    digest = hashlib.sha256()
    with doing("read", path), open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.digest()[:_BUILD_ID_BYTES]


def _ensure_build_id(path: str, build_id: bytes) -> None:
    with writing(path), editing(path) as editor:
        if read_build_id(editor.image) is None:
            _add_build_id(editor, build_id)


def _add_build_id(editor: Editor, build_id: bytes) -> None:
    """Append a note section that is not loaded, so that no segment changes. The ID's length is a multiple of 4."""
    image = editor.image
    if not image.section_names or len(image.sections) + 1 >= _SHN_LORESERVE:
        raise ElfError("has no table of sections to which a build ID can be added")
    note = struct.pack(image.order + "3I", len(GNU), len(build_id), _NT_GNU_BUILD_ID) + GNU + build_id
    names = image.section_names + b".note.gnu.build-id\0"
    note_at = aligned(image.size, 8)
    names_at = note_at + len(note)
    table_at = aligned(names_at + len(names), 8)

    sections = [*image.sections, Section(len(image.section_names), SHT_NOTE, 0, 0, note_at, len(note), 0, 0, 4, 0)]
    sections[image.shstrndx] = sections[image.shstrndx]._replace(offset=names_at, size=len(names))
    editor.write(note_at, note + names)
    editor.write(table_at, b"".join(struct.pack(image.order + image.section_fields, *row) for row in sections))
    e_shoff, e_shnum = (40, 60) if image.bits == 64 else (32, 48)
    editor.write(e_shoff, struct.pack(image.order + image.word, table_at))
    editor.write(e_shnum, struct.pack(image.order + "H", len(sections)))
