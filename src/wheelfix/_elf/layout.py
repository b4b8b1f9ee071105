"""What the loader and a file's own code find by address or offset, and which an edit must therefore not move."""

import hashlib
from typing import NamedTuple

from wheelfix._elf import image as elf
from wheelfix._elf.facts import Elf
from wheelfix._elf.image import ElfError, Image, Segment
from wheelfix._elf.notes import has_custom_notes
from wheelfix._elf.references import may_refer_to

#: The architectures on which the appender is tested against a real loader.
APPENDABLE = ("x86_64", "aarch64")
_READ_AT_ONCE = 1 << 20


class LayoutError(ElfError):
    """An edit has moved something that is found by its address or offset."""

    remedy = "link it with GNU ld, or give it a SONAME and an RPATH when it is linked"


class NoteMovedError(LayoutError):
    """An edit has moved a custom note."""

    remedy = "place the note after the code with a linker script, or leave the library out with --exclude"


class Layout(NamedTuple):
    """Recorded before an edit, which may be made in place, and compared with its result."""

    #: Whether the program headers are at `__ehdr_start + e_phoff`, and an editor can keep them there.
    headers_follow_elf_header: bool
    can_be_mapped: bool
    #: Where `_DYNAMIC` points, if the loader relocates the entries there. A copy left in its place would not do.
    dynamic: Segment | None
    #: The addresses of the custom notes. Code may read one by address, and Crashpad's holds an offset from itself.
    custom_notes: frozenset[int]
    payload: int
    payload_digest: bytes

    @classmethod
    def of(cls, image: Image, facts: Elf) -> "Layout":
        dynamic = image.segment(elf.PT_DYNAMIC)
        is_relocated = dynamic is not None and is_writable(image, dynamic) and image.type == elf.ET_DYN
        # musl's start-up code takes the address of _DYNAMIC in every program, and does not use it. Few other programs
        # read it, so they are not refused on an architecture whose code cannot be searched.
        is_exempt = facts.is_program and (facts.arch not in APPENDABLE or "ld-linux" not in (facts.interpreter or ""))
        return cls(
            headers_follow_elf_header=facts.arch in APPENDABLE and _headers_follow_elf_header(image),
            can_be_mapped=_can_be_mapped(image),
            dynamic=dynamic if is_relocated and not is_exempt else None,
            custom_notes=_custom_note_addresses(image),
            payload=facts.payload,
            payload_digest=_digest_of_end(image, facts.payload),
        )

    def verify(self, new: Image) -> None:
        """Raise LayoutError unless the edited file has kept all of this."""
        if self.can_be_mapped and not _can_be_mapped(new):
            raise LayoutError("would have a segment that the loader cannot map")
        if self.headers_follow_elf_header and not _headers_follow_elf_header(new):
            raise LayoutError("would no longer find its program headers through its ELF header")
        if new.size < self.payload or _digest_of_end(new, self.payload) != self.payload_digest:
            raise LayoutError(f"would no longer end with the {self.payload:,} bytes appended to it")
        if self.custom_notes and not self.custom_notes <= _custom_note_addresses(new):
            raise NoteMovedError("may read a note of its own by address, and a new program header needs that place")
        old, now = self.dynamic, new.segment(elf.PT_DYNAMIC)
        if old and now and now.address != old.address and may_refer_to(new, old.address, old.file_size):
            raise LayoutError("may read its dynamic section through _DYNAMIC, and has no room there for more entries")


def is_writable(image: Image, span: Segment) -> bool:
    """Tell whether a segment, such as PT_DYNAMIC, starts in a writable PT_LOAD."""
    return any(load.flags & elf.PF_W and 0 <= span.address - load.address < load.file_size for load in image.loads)


def _custom_note_addresses(image: Image) -> frozenset[int]:
    return frozenset(s.address for s in image.sections if s.flags & elf.SHF_ALLOC and has_custom_notes(image, s))


def _headers_follow_elf_header(image: Image) -> bool:
    first, end = image.loads[0], image.phoff + image.phnum * image.phentsize
    return not first.offset and any(
        load.address - load.offset == first.address
        and load.offset <= image.phoff
        and end <= load.offset + load.file_size
        for load in image.loads
    )


def _can_be_mapped(image: Image) -> bool:
    """Tell whether mmap can place each segment. p_align does not say so: with `ld -N` it is a few bytes."""
    return not any((load.address - load.offset) % elf.SMALLEST_PAGE for load in image.loads)


def _digest_of_end(image: Image, size: int) -> bytes:
    digest = hashlib.sha256()
    for start in range(image.size - size, image.size, _READ_AT_ONCE):
        digest.update(image.read(start, min(_READ_AT_ONCE, image.size - start), "end"))
    return digest.digest()
