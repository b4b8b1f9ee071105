"""glibc and musl with the rules of their loaders, and how to tell which C library an ELF file is built for."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from wheelfix._elf.arch import ARCHES
from wheelfix._elf.facts import Elf
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error
from wheelfix._model.text import abbreviate
from wheelfix._platforms import tables
from wheelfix._platforms.libraries import GLVND, is_glibc, is_libc, is_musl

ANDROID_REMEDY = "wheelfix handles only glibc and musl; auditwheel repairs wheels for Android"
#: The NDK links the first into everything. On musl, neither is a shared library.
_ONLY_ON_ANDROID = ("libdl.so", "libandroid.so")


@dataclass(frozen=True, eq=False)
class Libc:
    """A C library, with its tags and the rules of its dynamic loader."""

    name: str
    major: int
    tag_family: str
    #: The loader's path, by architecture.
    loaders: Mapping[str, str] = field(repr=False)
    #: The prefixes of the DT_NEEDED names that the loader resolves to itself.
    reserved_names: tuple[str, ...]
    has_symbol_versions: bool
    #: Whether the loader reads ld.so.cache and ld.so.preload.
    has_cache: bool
    #: Whether DT_RUNPATH and DT_RPATH mean the same: both are inherited, and searched after LD_LIBRARY_PATH.
    runpath_is_rpath: bool
    #: Whether a loaded library satisfies a DT_NEEDED entry by its SONAME too, not only by the name it was loaded as.
    matches_sonames: bool
    #: Whether the loader expands $LIB and $PLATFORM besides $ORIGIN, and expands all three in DT_NEEDED entries too.
    expands_all_tokens: bool
    #: The characters that separate the entries of LD_LIBRARY_PATH.
    path_separators: str

    def __str__(self) -> str:
        return self.name

    def release(self, minor: int) -> str:
        """Name a release, as in "glibc 2.28"."""
        return f"{self.name} {self.major}.{minor}"

    def minors(self, arch: str) -> list[int]:
        """List the releases that have a tag in the tables, oldest first."""
        return [ceiling.minor for ceiling in tables.ceilings(arch)] if self is GLIBC else [1, 2]

    def claims(self, name: str) -> bool:
        """Tell whether a library of this name can only ever be the system's C library."""
        return is_libc(name) or name.startswith(self.reserved_names)

    def first_allowing(self, arch: str, name: str) -> int | None:
        """Return the oldest release whose tag allows a wheel to need this library without vendoring it."""
        if self is MUSL:
            return 0 if name == "libz.so.1" or (self.claims(name) and not is_glibc(name)) else None
        name = GLVND.members[0] if name in GLVND.members else name
        return 0 if name == os.path.basename(self.loaders[arch]) else tables.system_libraries().get(name)


GLIBC = Libc(
    name="glibc",
    major=2,
    tag_family="manylinux",
    loaders={arch.name: arch.glibc_loader for arch in ARCHES.values()},
    reserved_names=(),
    has_symbol_versions=True,
    has_cache=True,
    runpath_is_rpath=False,
    matches_sonames=True,
    expands_all_tokens=True,
    path_separators=":;",
)
MUSL = Libc(
    name="musl",
    major=1,
    tag_family="musllinux",
    loaders={arch.name: f"/lib/ld-musl-{arch.musl_name}.so.1" for arch in ARCHES.values()},
    reserved_names=("libc.", "libpthread.", "librt.", "libm.", "libdl.", "libutil.", "libxnet."),
    has_symbol_versions=False,
    has_cache=False,
    runpath_is_rpath=True,
    matches_sonames=False,
    expands_all_tokens=False,
    path_separators=":\n",
)


def libc_of(elf: Elf, filename: str = "") -> Libc | None:
    """Tell which C library a file is built for, by DT_NEEDED, PT_INTERP or else its extension suffix."""
    names = [entry.name.rpartition("/")[2] for entry in elf.needed]
    loader = (elf.interpreter or "").rpartition("/")[2]
    # libgcc_s has a version GLIBC_2.0 on musl too.
    needs = (need for need in elf.version_needs if not need.library.startswith("libgcc_s"))
    if "libc.so.6" in names or any(need.version.startswith("GLIBC_2.") for need in needs):
        return GLIBC
    if any(map(is_musl, (*names, loader))):
        return MUSL
    if loader.startswith(("ld-linux", "ld64.so")):
        return GLIBC
    return MUSL if "-linux-musl" in filename else None


def is_for_android(elf: Elf) -> bool:
    """Tell whether a file is linked against bionic."""
    names = {entry.name for entry in elf.needed}
    return (
        (elf.interpreter or "").startswith("/system/bin/")
        or any(need.library == "libc.so" and need.version.partition("_")[0] == "LIBC" for need in elf.version_needs)
        or ("libc.so" in names and not names.isdisjoint(_ONLY_ON_ANDROID))
    )


def android_refusal(files: list[str]) -> Finding:
    """Return the error for these files, which are linked against bionic."""
    message = f"no Linux tag is true of binaries for Android's C library, bionic: {abbreviate(files)}"
    return error(Code.ANDROID_BINARY, message, file=files[0], remedy=ANDROID_REMEDY)
