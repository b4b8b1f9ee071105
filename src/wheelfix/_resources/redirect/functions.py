"""The functions that take a path: those that the redirector wraps, and those that it cannot follow."""

import re
from typing import NamedTuple


class Signature(NamedTuple):
    """How to wrap a function. c/redirect.h defines the macros and the ways to write."""

    #: Which argument is the path, from 0.
    position: int = 0
    writes: str = "NEVER"
    macro: str = "WRAP"


_BY_SIGNATURE = {
    Signature(0, "OPEN_FLAGS"): "open open64 __open_2 __open64_2",
    Signature(1, "OPEN_FLAGS"): "openat openat64 __openat_2 __openat64_2",
    Signature(0, "STDIO_MODE"): "fopen fopen64 freopen freopen64 gzopen gzopen64",
    Signature(0, "ALWAYS"): "creat creat64 truncate truncate64",
    Signature(0, "ACCESS_MODE"): "access eaccess euidaccess",
    Signature(1, "ACCESS_MODE"): "faccessat",
    Signature(0): """stat stat64 lstat lstat64 statfs statfs64 statvfs statvfs64 pathconf
        opendir scandir scandir64 ftw ftw64 nftw nftw64 chdir execv execve execvp
        realpath __realpath_chk canonicalize_file_name readlink __readlink_chk""",
    Signature(1): """fstatat fstatat64 statx __xstat __xstat64 __lxstat __lxstat64 scandirat scandirat64
        readlinkat __readlinkat_chk posix_spawn posix_spawnp bindtextdomain""",
    Signature(2): "__fxstatat __fxstatat64",
    Signature(0, macro="WRAP_GLOB"): "glob glob64",
    Signature(0, macro="WRAP_LOADER"): "dlopen",
    Signature(1, macro="WRAP_LOADER"): "dlmopen",
}
C_FUNCTIONS = {name: signature for signature, names in _BY_SIGNATURE.items() for name in names.split()}

#: A file stream's constructor or open(), given a C string or a std::string and a mode. They open inside libstdc++.
_STREAM = re.compile(
    r"_ZNSt1[34]basic_(?P<kind>filebuf|fstream|ifstream|ofstream)I[cw]St11char_traitsI[cw]EE(?P<member>4open|C1|C2)"
    r"E(?P<path>PKc|RKSs|RKNSt7__cxx1112basic_stringIc\w+)St13_Ios_Openmode"
)
#: Functions that open what they are given, by library. They are redirected only where that library ships too.
_OPEN_FOR_THEIR_CALLERS = {
    "libglib-2.0.": r"g_(mapped_file_new|file_get_contents|file_test|dir_open|key_file_load_from_file|f?open)$",
    "libgmodule-2.0.": r"g_module_open",
    "libsqlite3.": r"sqlite3_open",
    "libltdl.": r"lt_dlopen",
    "libstdc++.": r"_ZNSt10filesystem\w*(status|directory_iterator|file_size|canonical)",
}


def signature_of(name: str) -> Signature | None:
    """Return how to wrap the function with this symbol name, or None where it needs no wrapper."""
    if not name.startswith("_ZNSt1"):
        return C_FUNCTIONS.get(name)
    match = _STREAM.fullmatch(name)
    if match is None:
        return None
    # `this` comes first. A base object's constructor then takes the table of its virtual bases.
    position = 2 if match["member"] == "C2" else 1
    writes = "ALWAYS" if match["kind"] == "ofstream" else "STREAM_MODE"
    return Signature(position, writes, "WRAP" if match["path"] == "PKc" else "WRAP_STRING")


def library_that_opens(name: str) -> str | None:
    """Return how the name of the library starts whose function `name` opens a path for its caller."""
    return next((stem for stem, pattern in _OPEN_FOR_THEIR_CALLERS.items() if re.match(pattern, name)), None)


def wrapper_source(wrapper: str, real: str, signature: Signature) -> str:
    """Return the line of C that defines the symbol `wrapper`, which calls the symbol `real`."""
    return f'{signature.macro}({wrapper}, "{real}", {signature.position}, {signature.writes})\n'
