"""Find needs that no symbol version records: an old function, called with an argument that only a new glibc knows.

The code is searched for the instruction that loads such an argument shortly before a call through the PLT or GOT.
That finds what compilers usually emit. It proves nothing where it finds nothing.
"""

import mmap
import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import nullcontext

from wheelfix._elf import image as elf
from wheelfix._elf.dynamic_tables import RELA, read_relocations
from wheelfix._elf.image import ElfError, Image
from wheelfix._loader.graph import Binary
from wheelfix._model.codes import Code
from wheelfix._model.errors import doing
from wheelfix._model.findings import Finding, warning
from wheelfix._model.text import abbreviate
from wheelfix._wheel.wheel import Wheel

_SIGSTKSZ_SINCE, _BINARY_SINCE, _WIDTH_SINCE = 34, 35, 38
_SYSCONF = re.compile(r"(?:__)?sysconf")
_PRINTF = re.compile(r"(?:__)?v?(?:f|s|sn|as|d)?printf(?:_chk)?")
_CONVERSION = re.compile(rb"%%|%[-+#0-9.*$']*(?:(?:hh?|ll?|[jzt])?[bB]|(wf?(?:8|16|32|64))[bBdiouxX])")
_LONGEST_FORMAT = 400
#: How many bytes of code may lie between an argument and its call.
_MAX_CALL_DISTANCE = 48


def unversioned_needs(binary: Binary, minor: int, wheel: Wheel) -> list[Finding]:
    """Warn of a binary's sysconf and printf arguments that this glibc minor version does not know."""
    names = [symbol.name for symbol in binary.elf.symbols.imports]
    calls_sysconf = minor < _SIGSTKSZ_SINCE and any(map(_SYSCONF.fullmatch, names))
    calls_printf = minor < _WIDTH_SINCE and any(_PRINTF.fullmatch(name) for name in names if "printf" in name)
    if not (calls_sysconf or calls_printf):
        return []
    on_disk = wheel.on_disk(wheel.members[binary.place]) if binary.place else nullcontext(binary.path or "")
    try:
        with on_disk as path, doing("read", path), open(path, "rb") as file:
            # Left to the garbage collector: close() fails while an interrupted search still refers to the map.
            data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            code = (_X86Code if binary.elf.arch == "x86_64" else _Aarch64Code)(
                binary, Image.of_descriptor(file.fileno()), data
            )
            return [
                *(_sysconf_warnings(code, binary.label) if calls_sysconf else ()),
                *(_printf_warnings(code, binary.label, minor)),
            ]
    except ElfError:
        # The step that rewrites or patches the file reports the damage.
        return []


def _sysconf_warnings(code: "_MachineCode", label: str) -> Iterator[Finding]:
    # _SC_MINSIGSTKSZ and _SC_SIGSTKSZ.
    if any(code.calls(at, _SYSCONF.fullmatch) for at in code.first_arguments(249, 250)):
        message = f"{label} asks sysconf for SIGSTKSZ or MINSIGSTKSZ, and gets -1 before glibc 2.{_SIGSTKSZ_SINCE}"
        remedy = "unless it handles that, rebuild it with a fixed size for its signal stack"
        yield warning(Code.UNVERSIONED_NEED, message, file=label, remedy=remedy)


def _printf_warnings(code: "_MachineCode", label: str, minor: int) -> Iterator[Finding]:
    candidates: dict[int, str] = {}
    for load in (load for load in code.image.loads if not load.flags & elf.PF_W):
        for match in _CONVERSION.finditer(code.data, load.offset, load.offset + load.file_size):
            if match[0] != b"%%" and minor < (_WIDTH_SINCE if match[1] else _BINARY_SINCE):
                start = code.data.rfind(b"\0", max(0, match.start() - _LONGEST_FORMAT), match.start()) + 1
                text = code.data[start : match.end()] if start else b"\0"
                if text.decode("utf-8", "surrogateescape").translate({9: 32, 10: 32, 27: 32}).isprintable():
                    candidates[start - load.offset + load.address] = match[0].decode()
    loads = code.address_loads(set(candidates)) if candidates else ()
    if used := sorted({candidates[address] for at, address in loads if code.calls(at, _PRINTF.fullmatch)}):
        message = f"{label} passes {abbreviate(used)} to printf, which older glibc prints as letters"
        details = (f"%b came with glibc 2.{_BINARY_SINCE}, and %wN with 2.{_WIDTH_SINCE}",)
        yield warning(Code.UNVERSIONED_NEED, message, file=label, details=details, remedy="format the number by hand")


class _MachineCode(ABC):
    """A binary's machine code, searched by virtual address."""

    def __init__(self, binary: Binary, image: Image, data: mmap.mmap) -> None:
        self.image, self.data, self._symbols = image, data, binary.elf.symbols
        self._executable = [load for load in image.loads if load.flags & elf.PF_X]
        self._slots: dict[int, int] | None = None

    def calls(self, at: int, wanted: Callable[[str], object]) -> bool:
        """Tell whether the first imported function called after this address is a wanted one."""
        if self._slots is None:
            tables = (
                read_relocations(self.image, elf.DT_RELA, elf.DT_RELASZ),
                read_relocations(self.image, elf.DT_JMPREL, elf.DT_PLTRELSZ),
            )
            self._slots = {row[0]: row[1] >> 32 for table in tables for row in RELA.iter_unpack(table) if row[1] >> 32}
        row = next((self._slots[slot] for slot in self.slots_called(at) if slot in self._slots), 0)
        return 0 < row < len(self._symbols.infos) and bool(wanted(self._symbols.name(row)))

    def read(self, at: int, size: int) -> bytes:
        for load in self._executable:
            if load.address <= at < load.address + load.file_size:
                offset = at - load.address + load.offset
                return self.data[offset : offset + size]
        return b""

    def find(self, pattern: bytes) -> Iterator[tuple[int, bytes]]:
        for load in self._executable:
            for match in re.compile(pattern, re.DOTALL).finditer(self.data, load.offset, load.offset + load.file_size):
                yield match.start() - load.offset + load.address, match[0]

    @abstractmethod
    def first_arguments(self, *values: int) -> Iterator[int]:
        """Yield the address after each load of one of these small numbers as a first argument."""

    @abstractmethod
    def address_loads(self, addresses: set[int]) -> Iterator[tuple[int, int]]:
        """Yield the address after each load of one of these addresses, and the one loaded."""

    @abstractmethod
    def slots_called(self, at: int) -> Iterator[int]:
        """Yield the GOT slots that the code shortly after this address may call through, in order."""


def _signed(data: bytes) -> int:
    return int.from_bytes(data, "little", signed=True)


class _X86Code(_MachineCode):
    def first_arguments(self, *values: int) -> Iterator[int]:
        # mov $value, %edi
        return (at + 5 for at, _ in self.find(rb"\xbf[" + re.escape(bytes(values)) + rb"]\0\0\0"))

    def address_loads(self, addresses: set[int]) -> Iterator[tuple[int, int]]:
        # lea distance(%rip), %register
        for at, text in self.find(rb"\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d]...."):
            if (address := at + 6 + _signed(text[2:])) in addresses:
                yield at + 6, address

    def slots_called(self, at: int) -> Iterator[int]:
        # call or jmp, either through a GOT slot or to a PLT entry that jumps through one.
        for match in re.finditer(rb"(?s)(?=(\xff[\x15\x25]|[\xe8\xe9])(....))", self.read(at, _MAX_CALL_DISTANCE)):
            target = at + match.end(2) + _signed(match[2])
            if len(match[1]) == 2:
                yield target
            elif stub := re.match(rb"(?s)(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25(....)", self.read(target, 11)):
                yield target + stub.end() + _signed(stub[1])


class _Aarch64Code(_MachineCode):
    def _words(self, at: int, size: int) -> list[int]:
        data = self.read(at, size)
        return [word for (word,) in struct.iter_unpack("<I", data[: len(data) // 4 * 4])]

    def first_arguments(self, *values: int) -> Iterator[int]:
        # mov w0, #value
        pattern = b"|".join(re.escape(struct.pack("<I", 0x52800000 | value << 5)) for value in values)
        return (at + 4 for at, _ in self.find(pattern) if at % 4 == 0)

    def address_loads(self, addresses: set[int]) -> Iterator[tuple[int, int]]:
        # add xN, xM, #low, a little after the adrp that loads the page.
        lows = {address & 0xFFF for address in addresses}
        for end, _ in self.find(rb"\x91"):
            word = self._words(end - 3, 4) if end % 4 == 3 else []
            if word and word[0] >> 22 == 0x244 and (low := word[0] >> 10 & 0xFFF) in lows:
                start = end - 3 - _MAX_CALL_DISTANCE
                for row, earlier in enumerate(self._words(start, _MAX_CALL_DISTANCE)):
                    if earlier & 31 == word[0] >> 5 & 31 and _page(start + 4 * row, earlier) + low in addresses:
                        yield end + 1, _page(start + 4 * row, earlier) + low

    def slots_called(self, at: int) -> Iterator[int]:
        # bl or b to a PLT entry: perhaps bti, then adrp x16 and ldr x17.
        for row, word in enumerate(self._words(at, _MAX_CALL_DISTANCE)):
            if word >> 26 & 31 == 5:
                target = at + 4 * row + 4 * ((word & 0x3FFFFFF ^ 0x2000000) - 0x2000000)
                target += 4 * (self._words(target, 4) == [0xD503245F])
                stub = self._words(target, 8)
                if len(stub) == 2 and stub[1] & 0xFFC003FF == 0xF9400211:
                    yield _page(target, stub[0]) + 8 * (stub[1] >> 10 & 0xFFF)


def _page(at: int, word: int) -> int:
    """Return the address that an adrp instruction loads. Any other instruction gives a negative one."""
    if word & 0x9F000000 != 0x90000000:
        return -1 << 32
    pages = (word >> 5 & 0x7FFFF) << 2 | word >> 29 & 3
    return (at & ~0xFFF) + ((pages ^ 0x100000) - 0x100000 << 12)
