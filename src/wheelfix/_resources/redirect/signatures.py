"""The functions that take a path or list a folder, and how each is wrapped. The names in it are those of c/."""

import re
from typing import NamedTuple


class Signature(NamedTuple):
    """How to wrap a function."""

    #: The file in c/ that defines `call` and `macro`.
    part: str = "files"
    call: str = "call_with_path"
    #: Which argument is the path or the handle, from 0.
    position: int = 0
    #: What else `call` needs to know. For most, that is how to tell whether a call writes to the file.
    detail: str = "NEVER"
    macro: str = "WRAP"


def _at(position: int, writes: str = "NEVER") -> Signature:
    return Signature("listings", "call_at", position, writes)


def _listing(call: str, position: int = 0, detail: str = "0") -> Signature:
    return Signature("listings", call, position, detail)


def _exec_list(with_array: str) -> Signature:
    return Signature("programs", "call_exec_list", 0, with_array, "WRAP_EXEC_LIST")


#: 32-bit processors have names of their own for large files, and for a 64-bit time_t in glibc and in musl.
_BY_SIGNATURE = {
    Signature(detail="OPEN_FLAGS"): "open open64 __open_2 __open64_2",
    Signature(detail="STDIO_MODE"): "fopen fopen64 freopen freopen64 gzopen gzopen64",
    Signature(detail="ALWAYS"): "creat creat64 truncate truncate64",
    Signature(detail="ACCESS_MODE"): "access eaccess euidaccess",
    Signature(call="call_stat"): """stat stat64 __stat64_time64 __stat_time64
        lstat lstat64 __lstat64_time64 __lstat_time64""",
    Signature(call="call_stat", position=1): "__xstat __xstat64 __lxstat __lxstat64",
    Signature(): "statfs statfs64 statvfs statvfs64 pathconf chdir readlink __readlink_chk",
    Signature(position=1): "bindtextdomain",
    Signature(call="call_realpath", detail="1"): "realpath __realpath_chk",
    Signature(call="call_realpath", detail="0"): "canonicalize_file_name",
    _at(1, "OPEN_FLAGS"): "openat openat64 __openat_2 __openat64_2",
    _at(1, "ACCESS_MODE"): "faccessat",
    _at(1): "fstatat fstatat64 __fstatat64_time64 __fstatat_time64 statx readlinkat __readlinkat_chk",
    _at(2): "__fxstatat __fxstatat64",
    _listing("call_opendir", 0, "NEVER"): "opendir",
    _listing("call_fdopendir"): "fdopendir",
    _listing("call_readdir", 0, "DIRENT"): "readdir",
    _listing("call_readdir", 0, "DIRENT64"): "readdir64",
    _listing("call_readdir", 2, "DIRENT"): "readdir_r",
    _listing("call_readdir", 2, "DIRENT64"): "readdir64_r",
    _listing("call_rewinddir"): "rewinddir",
    _listing("call_rewinddir", 0, "1"): "seekdir",
    _listing("call_telldir"): "telldir",
    _listing("call_dirfd"): "dirfd",
    _listing("call_closedir"): "closedir",
    _listing("call_scandir", 0, "DIRENT"): "scandir",
    _listing("call_scandir", 0, "DIRENT64"): "scandir64",
    _listing("call_scandir", 1, "DIRENT"): "scandirat",
    _listing("call_scandir", 1, "DIRENT64"): "scandirat64",
    Signature("glob", "call_glob", 0, "DIRENT"): "glob",
    Signature("glob", "call_glob", 0, "DIRENT64"): "glob64 __glob64_time64",
    Signature("ftw", "call_ftw", 0, "0"): "ftw ftw64 __ftw64_time64",
    Signature("ftw", "call_ftw", 0, "1"): "nftw nftw64 __nftw64_time64",
    Signature("fts", "call_fts_open", 0, "0"): "fts_open fts64_open __fts64_open_time64",
    Signature("fts", "call_fts_read", 0, "ENTRY_INFO"): "fts_read",
    Signature("fts", "call_fts_read", 0, "ENTRY64_INFO"): "fts64_read __fts64_read_time64",
    Signature("fts", "call_fts_children", 0, "0"): "fts_children fts64_children __fts64_children_time64",
    Signature("fts", "call_fts_close", 0, "0"): "fts_close fts64_close __fts64_close_time64",
    Signature("programs", "call_exec", 0, "1"): "execv execve execvp execvpe",
    Signature("programs", "call_exec", 1, "4"): "posix_spawn posix_spawnp",
    Signature("programs", "call_shell", 0, "0"): "system popen",
    _exec_list("execv"): "execl",
    _exec_list("execvp"): "execlp",
    _exec_list("execve"): "execle",
    Signature("loader", "call_loader", 0, "0", "WRAP_LOADER"): "dlopen",
    Signature("loader", "call_loader", 1, "0", "WRAP_LOADER"): "dlmopen",
}
C_FUNCTIONS = {name: signature for signature, names in _BY_SIGNATURE.items() for name in names.split()}
_OPENS_LIBRARY = Signature("loader", "call_loader", 0, "0")
#: Other libraries' functions that open a path for their caller, by the start of the library's name. They need a
#: wrapper where that library does not ship.
_OF_OTHER_LIBRARIES = {
    "libglib-2.0.": {
        Signature(): "g_mapped_file_new g_file_get_contents g_file_test g_stat g_lstat",
        Signature(position=1): "g_key_file_load_from_file",
        Signature(detail="OPEN_FLAGS"): "g_open",
        Signature(detail="STDIO_MODE"): "g_fopen",
        Signature(detail="ACCESS_MODE"): "g_access",
        _listing("call_opendir", 0, "NEVER"): "g_dir_open",
        _listing("call_readdir", 0, "BARE_NAME"): "g_dir_read_name",
        _listing("call_rewinddir"): "g_dir_rewind",
        _listing("call_closedir"): "g_dir_close",
    },
    "libgmodule-2.0.": {_OPENS_LIBRARY: "g_module_open g_module_open_full"},
    "libsqlite3.": {Signature(): "sqlite3_open sqlite3_open_v2"},
    "libltdl.": {_OPENS_LIBRARY: "lt_dlopen lt_dlopenadvise"},
}
_OTHER_FUNCTIONS = {
    name: (stem, signature)
    for stem, functions in _OF_OTHER_LIBRARIES.items()
    for signature, names in functions.items()
    for name in names.split()
}
#: A file stream's constructor or open(), given a C string or a std::string and a mode. libstdc++ makes the call.
_STREAM = re.compile(
    r"_ZNSt1[34]basic_(?P<kind>filebuf|fstream|ifstream|ofstream)I[cw]St11char_traitsI[cw]EE(?P<member>4open|C1|C2)"
    r"E(?P<path>PKc|RKSs|RKNSt7__cxx1112basic_stringIc\w+)St13_Ios_Openmode"
)
_FILESYSTEM = re.compile(r"_ZNSt10filesystem\d+(?P<name>[a-z_]+)ERKNS_7__cxx114pathE(RSt10error_code)?")
_FILESYSTEM_RESULTS = {
    "status": "file_status",
    "symlink_status": "file_status",
    "file_size": "file_size",
    "last_write_time": "file_time",
    "hard_link_count": "file_size",
    "is_empty": "long",
    "canonical": "file_path",
}
_DIRECTORY_ITERATOR = re.compile(r"_ZNSt10filesystem7__cxx11\d+(recursive_)?directory_iteratorC[12]ERKNS0_4pathE\w+")
#: These take a second path. Only `equivalent` does not write to it.
_OF_TWO_PATHS = re.compile(r"_ZNSt10filesystem\d+(?P<name>copy|copy_file|equivalent)ERKNS_7__cxx114pathES3_\w*")
#: Functions that open a path for their caller, and have no wrapper. Those of std::filesystem take the strings of the
#: ABI before C++11.
_UNFOLLOWED = {
    "libglib-2.0.": re.compile(r"g_(io_channel_new|\w+_from)_file"),
    "libltdl.": re.compile(r"lt_dl(openext|foreachfile)"),
    "libstdc++.": re.compile(
        r"_ZNSt10filesystem\d+\w*(status|file_size|canonical|copy|copy_file|equivalent|iteratorC[12])ERKNS_4pathE\w*"
    ),
}


def signature_of(name: str) -> tuple[str | None, Signature] | None:
    """Return the start of the name of a function's library, None for the C library, and how to wrap the function.

    Return None where it needs no wrapper.
    """
    if signature := C_FUNCTIONS.get(name):
        return "libz." if name.startswith("gz") else None, signature
    if name.startswith("_ZNSt1"):
        return ("libstdc++.", signature) if (signature := _cxx_signature(name)) else None
    return _OTHER_FUNCTIONS.get(name)


def library_that_opens(name: str) -> str | None:
    """If this function opens a path for its caller, and its library had better ship, return the start of its name."""
    if name in _OTHER_FUNCTIONS:
        return _OTHER_FUNCTIONS[name][0]
    return next((stem for stem, pattern in _UNFOLLOWED.items() if pattern.fullmatch(name)), None)


def _cxx_signature(name: str) -> Signature | None:
    if match := _STREAM.fullmatch(name):
        # `this` comes first. A base object's constructor then takes the VTT, the table for its virtual bases.
        position = 2 if match["member"] == "C2" else 1
        writes = "ALWAYS" if match["kind"] == "ofstream" else "STREAM_MODE"
        return Signature("cxx", "call_with_path" if match["path"] == "PKc" else "call_with_string", position, writes)
    if (match := _FILESYSTEM.fullmatch(name)) and match["name"] in _FILESYSTEM_RESULTS:
        return Signature("cxx", "", 0, _FILESYSTEM_RESULTS[match["name"]], "WRAP_FILESYSTEM")
    if match := _OF_TWO_PATHS.fullmatch(name):
        return Signature("cxx", "call_with_path_objects", 0, "2" if match["name"] == "equivalent" else "1")
    return Signature("cxx", "call_with_path_objects", 1, "1") if _DIRECTORY_ITERATOR.fullmatch(name) else None
