"""A wheel's contents as plain records, for the stages that read no disk."""

import posixpath
from dataclasses import dataclass
from typing import NamedTuple

from wheelfix._elf.code import CodeSample
from wheelfix._elf.facts import Elf
from wheelfix._elf.image import ElfError
from wheelfix._wheel.layout import MemberFile
from wheelfix._wheel.metadata import Fields, WheelInfo
from wheelfix._wheel.names import WheelName
from wheelfix._wheel.places import Place
from wheelfix._wheel.zipwrite import CompressedMember

_INIT_PREFIXES = ("PyInit_", "PyModExport_")


class Member(NamedTuple):
    """One file of a wheel: its entry in the zip, its hashes, and the parsed ELF data if it is a binary."""

    file: MemberFile
    #: Its compressed bytes in the input, which can be copied to the output as they are.
    packed: CompressedMember
    elf: Elf | None
    #: Why a file with the ELF magic number could not be parsed.
    damage: ElfError | None
    #: A sample of its code, if that seems compiled for AVX. It is taken during the scan, while the file is in memory.
    avx_code: CodeSample | None = None


@dataclass(eq=False)
class Contents:
    """A wheel's name, metadata and members, by install location."""

    name: WheelName
    info: WheelInfo
    metadata: Fields
    members: dict[Place, Member]
    #: The members that are programs or shared libraries.
    binaries: dict[Place, Elf]
    #: True if the archive has no format problem that rewriting it would correct.
    tidy: bool
    #: The x86-64 level that a variant wheel declares. 1 is the baseline.
    isa_level: int = 1

    @property
    def root(self) -> str:
        """The root scheme, into which the zip's top level is installed."""
        return "purelib" if self.info.root_is_purelib else "platlib"


def content_of(member: Member) -> tuple[int, int, bytes]:
    """Return a value that is equal for members with equal bytes."""
    return member.packed.size, member.packed.crc, member.packed.sha256


def module_name(path: str) -> str:
    """Return the last part of the name that a file would be imported by."""
    folder, name = posixpath.split(path)
    stem = name.partition(".")[0]
    return posixpath.basename(folder) if stem == "__init__" else stem


def is_extension(place: Place, elf: Elf) -> bool:
    """Tell whether Python can import this file as a module."""
    stem = module_name(place.path)
    init_functions = (f"PyInit_{stem}", f"PyModExport_{stem}", f"init{stem}")
    return place.in_site_packages and place.path.endswith(".so") and any(map(elf.symbols.defines, init_functions))


def has_init_function(path: str, elf: Elf) -> bool:
    """Tell whether a file defines the function through which Python 3 imports a module of its name."""
    stem = module_name(path)
    # The init function of a non-ASCII module has a Punycode name.
    return not stem.isascii() or any(elf.symbols.defines(start + stem) for start in _INIT_PREFIXES)


def built_as(path: str, elf: Elf) -> str | None:
    """Name the module that a file was built as, if it has that one's init function and not its own."""
    if has_init_function(path, elf):
        return None
    names = (symbol.name for symbol in elf.symbols.exports())
    return min((name.partition("_")[2] for name in names if name.startswith(_INIT_PREFIXES)), default=None)
