"""Recognise binaries for Android. Its C library, bionic, has the same file name as musl: libc.so."""

from wheelfix._elf.facts import Elf
from wheelfix._model.findings import Finding, error
from wheelfix._model.text import abbreviate

ANDROID_REMEDY = "wheelfix handles only glibc and musl; auditwheel repairs wheels for Android"
#: The NDK links the first into everything. On musl, neither is a shared library.
_ONLY_ON_ANDROID = ("libdl.so", "libandroid.so")


def is_for_android(elf: Elf) -> bool:
    """Tell whether a file is linked against bionic."""
    names = {link.name for link in elf.links}
    return (
        (elf.interpreter or "").startswith("/system/bin/")
        or any(need.library == "libc.so" and need.version.partition("_")[0] == "LIBC" for need in elf.version_needs)
        or ("libc.so" in names and not names.isdisjoint(_ONLY_ON_ANDROID))
    )


def android_refusal(files: list[str]) -> Finding:
    """Return the error for these files, which are linked against bionic."""
    message = f"no Linux tag is true of binaries for Android's C library, bionic: {abbreviate(files)}"
    return error("android-binary", message, file=files[0], remedy=ANDROID_REMEDY)
