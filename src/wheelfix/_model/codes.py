"""Every finding code, with its meaning. scripts/reference.py writes docs/reference/findings.md from this."""

from enum import Enum

#: In --fail-on, this stands for every code that is reported as a warning.
ANY_WARNING = "warning"


class Code(str, Enum):
    """A finding's code, the severities that it is reported with (Error, Warning, Note), and its meaning in Markdown.

    Users name codes in --fail-on and --ignore, so a released one is never removed or given another meaning.
    """

    severities: str
    meaning: str

    def __new__(cls, value: str, severities: str, meaning: str) -> "Code":
        code = str.__new__(cls, value)
        code._value_, code.severities, code.meaning = value, severities, meaning
        return code

    def __str__(self) -> str:
        return str.__str__(self)

    # fmt: off
    # Broken input
    UNREADABLE = "unreadable", "E", "The path cannot be read, or a folder holds no wheel"
    BAD_NAME = "bad-name", "E", "The file's name is not a wheel's"
    BAD_ZIP = "bad-zip", "E", (
        "No zip, cut short or encrypted; a wrong CRC or size; overlapping members; unknown compression"
    )
    BAD_MEMBER = "bad-member", "E", (
        "NUL or a line break in a name; a folder with content; a `.data` file outside the five schemes"
    )
    BAD_METADATA = "bad-metadata", "E", (
        "`.dist-info`, WHEEL, METADATA or wheelfix's record is missing, ambiguous, another release's or of an "
        "unknown version"
    )
    BAD_SYMLINK = "bad-symlink", "E", "A symlink leads out of the wheel, nowhere, or in a loop"
    MEMBER_OUTSIDE = "member-outside", "E", "A name has `..`, a leading slash or a drive letter"
    DUPLICATE_MEMBER = "duplicate-member", "E", "Different members install to one path"
    BROKEN_ELF = "broken-elf", "E", (
        "A damaged ELF file is a module or a needed library; or, outside test and example folders, is named "
        "`*.so[.N]` or lies among programs"
    )
    BROKEN_ELF_DATA = "broken-elf-data", "W", "Any other damaged ELF file is kept as data"
    OVER_LIMIT = "over-limit", "E", "The input is past a [limit](limits.md)"
    UNINSTALLABLE = "uninstallable", "E,W", (
        "pip or uv refuses METADATA or the entry points: another name or version, a bad requirement, not UTF-8. A "
        "repair refuses where both do, and warns where one does"
    )
    PURE_WHEEL = "pure-wheel", "E,W,N", "The wheel has no binaries"
    OTHER_SYSTEM = "other-system", "E,N", "The wheel is not for Linux, or is for Android"

    # Untidy input
    WRONG_RECORD = "wrong-record", "W,E", "RECORD is missing, stale or incomplete"
    WHEEL_BOM = "wheel-bom", "W,E", "WHEEL has a byte order mark"
    DOWNLOAD_NAME = "download-name", "W,E", "The name has a browser's `(1)` or `%2B`"
    BACKSLASH_NAMES = "backslash-names", "W,E", "Names use backslashes for slashes"
    SYMLINK_ENTRIES = "symlink-entries", "W,E", "Symlinks, which installers write as text, become copies"
    FOLDER_ENTRIES = "folder-entries", "W,E", "A folder entry has no final slash"
    STALE_HEADER = "stale-header", "W,E", "A member's header disagrees with the zip's directory, which wins"
    STRAY_BYTES = "stray-bytes", "W,E", "Bytes belong to no member"
    MISSING_MODE = "missing-mode", "W,E", "A program lacks the executable bit (an error only in `doctor`)"
    WHEEL_FILE_UNTIDY = "wheel-file-untidy", "W", "WHEEL has stray text or no plain `Root-Is-Purelib`"
    TAGS_DIFFER = "tags-differ", "W", "WHEEL's tags differ from the file name's, which win"
    FOLDER_SPELLING = "folder-spelling", "W", "`.dist-info` or `.data` is spelt unlike the file name"
    REPEATED_MEMBER = "repeated-member", "W", "An identical member appears twice"
    NAME_ENCODING = "name-encoding", "W", "UTF-8 names lack their flag"
    UNICODE_PATH = "unicode-path", "W", "A name is taken from a Unicode Path field"
    CONTROL_CHARACTERS = "control-characters", "W", "Names hold control characters, which stay"
    UNTIDY_NAMES = "untidy-names", "N", "Names hold `./` or `//`"
    ZIP_FEATURES = "zip-features", "N", "The zip uses data descriptors, bzip2 or LZMA"
    BAD_DATES = "bad-dates", "N", "Impossible dates become 1980-01-01"

    # Libraries
    MISSING_LIBRARY = "missing-library", "E", (
        "A needed library is not found. Use `--lib-dir`, or `--exclude` or `--provided-by` if users have it"
    )
    UNUSABLE_LIBRARY = "unusable-library", "E", "The first file of that name is no library, and the loader stops there"
    AMBIGUOUS_LIBRARY = "ambiguous-library", "E", "Different copies could each be the one meant"
    MISSING_VERSION = "missing-version", "E", (
        "The copy taken lacks a needed symbol version, or the wheel requires another CUDA runtime than it links"
    )
    DENIED_LIBRARY = "denied-library", "E", "A library matches `--deny`"
    EMBEDS_PYTHON = "embeds-python", "E", "A program needs libpython"
    UNREQUIRED_PROVIDER = "unrequired-provider", "W,E", (
        "A library belongs to a distribution that the wheel does not require. It is vendored, but torch's, "
        "tensorflow's and pyarrow's are refused. Require it, or use `--provided-by`, `--vendor` or `--exclude`"
    )
    PROVIDER_OPTIONAL = "provider-optional", "W", (
        "The provider is not required, or only under an extra, or a marker that is false for some of the wheel's "
        "users. Require it always, or `--vendor`"
    )
    PROVIDER_UNPINNED = "provider-unpinned", "W", (
        "A shared library's name changes between releases. Pin its provider with `==`, or `--vendor`"
    )
    UNMATCHED_PATTERN = "unmatched-pattern", "W", "An option's pattern has no effect"
    RPATH_DROPPED = "rpath-dropped", "W", (
        "A search path entry that found an excluded library, or might find a plugin, is dropped or moves; or a "
        "library that may look beside itself gets a second copy"
    )
    NAMESAKE = "namesake", "W", (
        "The wheel and the build machine have different builds of one library; it says which is used"
    )
    SPLIT_LIBRARY = "split-library", "W", (
        "Modules load different builds of one name, which no longer share an instance. `--lib-dir` picks one"
    )
    UNDEFINED_SYMBOL = "undefined-symbol", "E", (
        "A symbol would not bind in the output, though a file on the build machine has it; or a real loader finds "
        "no definition"
    )
    UNBOUND_SYMBOL = "unbound-symbol", "W", (
        "No linked library defines a symbol, so a host program, `RTLD_GLOBAL` or preloading must"
    )
    SYSTEM_NAME = "system-name", "W", "The wheel has a library under a system library's name; the first loaded wins"
    INCLUDED_TWICE = "included-twice", "W", "A library is included under several names, and loads once for each"
    DRIVER_IN_WHEEL = "driver-in-wheel", "W", "The wheel loads its own driver, usually a link stub that sees no GPU"
    SECOND_OPENMP = "second-openmp", "W", (
        "Two OpenMP runtimes compete, hang or abort. Use `--provided-by`, `--keep-name` or `--exclude`"
    )
    SPLIT_LIBRARY_SET = "split-library-set", "W", "Part of GL or GLib is private and part the system's"
    FAST_MATH = "fast-math", "W", (
        "A library linked with `-ffast-math` zeroes subnormals for the whole process (seen on x86_64 and aarch64)"
    )
    STATIC_LIBSTDCXX = "static-libstdcxx", "W", "An exported static libstdc++ can crash beside another C++ module"
    FIPS_CHECKSUM = "fips-checksum", "W", (
        "A library with a `.hmac` or `.chk` file is copied or patched, and may abort in FIPS mode"
    )
    CLUSTER_LIBRARY = "cluster-library", "W", (
        "A vendored MPI or fabric library will not match the cluster. `--exclude` it"
    )
    DATA_PATH = "data-path", "", (
        "Never reported, since a library's [data](../guides/data.md) ships. `--ignore` and `--fail-on` accept it"
    )
    PLUGIN_PATH = "plugin-path", "", "Never reported, since plugins ship. `--ignore` and `--fail-on` accept it"
    CERTIFICATE_PATH = "certificate-path", "", (
        "Never reported, since the user's CA certificates are found. `--ignore` and `--fail-on` accept it"
    )
    CANNOT_SHIP_DATA = "cannot-ship-data", "E", (
        "A named path is missing, empty, past a limit or holds only private files, or the wheel is repaired already"
    )
    CANNOT_REDIRECT = "cannot-redirect", "E", "There is no C compiler, or the processor or a file cannot be served"
    NOT_REDIRECTED = "not-redirected", "W", "A shipped path may be opened in a way that is not redirected"
    PRIVATE_DATA = "private-data", "E,W", (
        "A library needs a [private file](../guides/data.md#private-files). A warning where one is left out of a "
        "named folder. Name it in `--include-data` or `--exclude-data`"
    )
    TRACE_FAILED = "trace-failed", "E", "`--trace` cannot run, or its command fails"
    TRACED = "traced", "N", "The settings that stand for a trace"
    LOAD_FROM = "load-from", "N", "Where a pure wheel finds the library that it includes"
    DATA_PASSED_OVER = "data-passed-over", "N", "Paths that did not ship, each with the reason"
    DRIVER_LEFT_OUT = "driver-left-out", "N", "A driver is left to the user's machine"
    SYSTEM_LIBRARIES = "system-libraries", "N", "The system libraries that users must have installed"
    LIBRARY_EXCLUDED = "library-excluded", "N", "A library is left out on purpose"
    LIBRARY_SHARED = "library-shared", "N", (
        "A library is shared with its provider; which files find it in another site-packages, or why none can"
    )
    NOT_SHARED = "not-shared", "N", (
        "The build's copy is vendored, since the provider's lacks symbols or versions; or has an unpinned hashed name, "
        "or differs and may be absent, where `--provided-by` shares it anyway"
    )
    LIBPYTHON_UNLINKED = "libpython-unlinked", "N", "The link to libpython is removed"
    LAST_RESORT = "last-resort", "N", "A library was found where the loader would not look"
    LICENCE_PASSED_OVER = "licence-passed-over", "N", (
        "A file that is named or listed as a licence is private, or [does not read as one](sbom.md#licence-texts). "
        "To ship it, add it to your `license-files`"
    )
    NO_LICENCE = "no-licence", "N", "No [licence text](sbom.md#licence-texts) was found. Add it to your `license-files`"
    COPYLEFT = "copyleft", "N", (
        "A library's [licence](sbom.md#which-licence) is copyleft, or none is declared and its text mentions one. "
        "Read the terms"
    )
    CANNOT_VENDOR = "cannot-vendor", "E", "A copy of the library cannot work, as with Open MPI and libjvm"
    DEFERS_TO_SYSTEM = "defers-to-system", "N", "The user's own library is used where there is one, else the copy"
    PUBLIC_SYMBOLS = "public-symbols", "N", "A vendored library's symbols stay public, so a namesake can replace them"
    OPENED_BY_NAME = "opened-by-name", "N,W", (
        "Code opens a vendored library by its old name, and gets the same copy. A warning where the call cannot be "
        "edited"
    )
    BUILD_PATH_IN_TEXT = "build-path-in-text", "W", "A CMake or pkg-config file holds a vendored library's build path"

    # The tag
    TAG_OUT_OF_REACH = "tag-out-of-reach", "E", "The wheel cannot have the tag asked for"
    FALSE_TAG = "false-tag", "E", "A tag that the wheel has, or would keep, is false"
    TOO_NEW_VERSION = "too-new-version", "E,N", "A symbol version is newer than the tag allows"
    UNVERSIONED_SYMBOL = "unversioned-symbol", "E,N", (
        "An unversioned symbol is newer than the tag allows, or [nothing constructs "
        "`std::cout`](../guides/retargeting.md#c). Outside the C library, `--vendor` lifts this"
    )
    UNRELIABLE_SYMBOL = "unreliable-symbol", "E,N", "Some system of the tag lacks a symbol"
    PACKED_RELOCATIONS = "packed-relocations", "E,N", (
        "`DT_RELR` needs glibc 2.36 or musl 1.2. Without its version marker no glibc takes it; `--retarget` unpacks"
        " it"
    )
    TOO_NEW_LAYOUT = "too-new-layout", "E,N", (
        "A read-only dynamic section needs glibc 2.34, and segments aligned below a page 2.35"
    )
    LIBRARY_SET = "library-set", "E,N", "A shipped GIO or GModule needs a system GLib as new as itself"
    LIBRARY_NOT_ALLOWED = "library-not-allowed", "E,N", "Only later tags allow a system library"
    UNKNOWN_VERSION = "unknown-version", "E", (
        "No tag allows a symbol version. `--vendor` the library or link it statically"
    )
    PRIVATE_VERSION = "private-version", "E", "`GLIBC_PRIVATE` ties a file to one glibc build"
    GLIBC_SYMBOL = "glibc-symbol", "E", "A file for musl needs a symbol that only glibc has"
    UNLOADABLE_FILE = "unloadable-file", "E,W", (
        "The loader [rejects](libraries.md#what-a-loader-rejects) a header, a segment, versions of an unlinked "
        "library, or (musl) an ifunc"
    )
    NO_DLOPEN = "no-dlopen", "E,W", "A library is linked with `-z nodlopen`, or a module as a program"
    STATIC_TLS = "static-tls", "E,W", "One import needs over 1,712 bytes of initial-exec TLS, or any on musl"
    NO_DEFAULT_LIBRARIES = "no-default-libraries", "E,W", "`-z nodefaultlib` hides a system library"
    EXECUTABLE_STACK = "executable-stack", "E", "A library asks for an [executable stack](tags.md#executable-stacks)"
    ISA_LEVEL = "isa-level", "E", "A file is marked x86-64-v2 or later. Rebuild for the baseline"
    WRONG_INTERPRETER = "wrong-interpreter", "E", (
        "The tag admits a Python that cannot import a module with that [suffix](tags.md#python)"
    )
    ABI3_TOO_NEW = "abi3-too-new", "E", "A symbol joined the stable ABI after the tag's Python"
    ABI3_UNSTABLE = "abi3-unstable", "W", "An `abi3` wheel uses a symbol outside the stable ABI"
    ISA_INSTRUCTIONS = "isa-instructions", "W", "A file seems [compiled for AVX](tags.md#the-processor)"
    ANDROID_BINARY = "android-binary", "E", "A binary is linked against Android's bionic"
    UNICODE_WIDTH = "unicode-width", "E", "The tag does not ensure the narrow or wide Python that a module needs"
    PYTHON_FPE = "python-fpe", "E", "A module needs a Python built `--with-fpectl`"
    WRONG_ARCHITECTURE = "wrong-architecture", "E", (
        "A module, or every binary, is for another processor. Give a cross build its target's `linux_ARCH` tag"
    )
    WRONG_PLATFORM = "wrong-platform", "E", "The target is for another processor or libc"
    MIXED_LIBC = "mixed-libc", "E", "The wheel uses both glibc and musl binaries"
    PAGE_ALIGNMENT = "page-alignment", "W,E", (
        "Segments are aligned below 64 KB on aarch64, ppc64, ppc64le or loongarch64. Link with "
        "`-Wl,-z,max-page-size=65536`"
    )
    FOREIGN_BINARY = "foreign-binary", "W", (
        "Unused binaries for another processor or libc are neither judged nor repaired"
    )
    EXECUTABLE_STACK_PROGRAM = "executable-stack-program", "W", "A program asks for an executable stack"
    EXECUTABLE_STACK_CLEARED = "executable-stack-cleared", "W", "`--clear-execstack` cleared the request"
    EXECUTABLE_STACK_WAIVED = "executable-stack-waived", "W", "`--allow-execstack` accepted it"
    ISA_LEVEL_WAIVED = "isa-level-waived", "W", "`--disable-isa-ext-check` accepted the mark"
    LINUX_TAG = "linux-tag", "W", "A `linux` tag promises nothing"
    FALSE_TAG_DROPPED = "false-tag-dropped", "N", "A false tag of the input is dropped"
    INTERPRETER_CORRECTED = "interpreter-corrected", "N", (
        "The modules' suffix replaces `py3-none`. For `abi3`, the symbols and `Requires-Python` give the version"
    )
    NEWER_GLIBC = "newer-glibc", "N", "The glibc is newer than the tables; other libraries are held to their last row"
    TARGET_ORIGIN = "target-origin", "N", "Where the target tag came from, or that it is for another platform"

    # Retargeting
    CANNOT_RETARGET = "cannot-retarget", "E", (
        "A symbol cannot be lowered safely, the shim cannot be built, or a runtime cannot be made private"
    )
    RETARGET_DIFFERENCE = "retarget-difference", "W,N", (
        "A lowered function [behaves differently](../guides/retargeting.md#what-differs-at-run-time)"
    )
    UNVERSIONED_NEED = "unversioned-need", "W", "A file seems to use a feature that no symbol version records"
    RETARGETED = "retargeted", "N", "What was lowered"
    PRIVATE_RUNTIME = "private-runtime", "N", "A vendored GCC runtime is made private"
    RETARGET_HINT = "retarget-hint", "N", "How far `--retarget` would reach"

    # Writing
    FILE_COLLISION = "file-collision", "E", "A move or addition would overwrite a different file"
    BAD_SEARCH_PATH = "bad-search-path", "E", "No search path can lead a file to the right library"
    CANNOT_PATCH = "cannot-patch", "E", (
        "A file cannot be changed safely, as when it has no section headers, is a program with an appended payload,"
        " [reads a dynamic section that must move](editing.md#what-an-edited-file-keeps), or is Python that only a"
        " newer Python can parse"
    )
    WOULD_REPLACE_INPUT = "would-replace-input", "E", "The output would replace an input with other bytes"
    OUTPUT_COLLISION = "output-collision", "E,W", (
        "Two different results get one name. A dry run cannot compare them, and warns"
    )
    NO_FIXED_PATH = "no-fixed-path", "E,W", (
        "A library is needed across install schemes, or the Python file that would find its provider cannot be parsed"
    )
    PAYLOAD_DISPLACED = "payload-displaced", "W", (
        "Bytes appended to a library still end it, but a signature among them no longer matches"
    )
    NOT_STRIPPED = "not-stripped", "W", "strip fails on a file or would damage it, so it ships whole"
    OVER_PYPI_LIMIT = "over-pypi-limit", "W,E", (
        "The wheel exceeds PyPI's default 100 MiB, and no `--max-size` is given. An error in `check --pypi`. "
        "[Shrink it](../guides/size.md)"
    )
    OVER_MAX_SIZE = "over-max-size", "E,W", "The wheel exceeds `--max-size`. An estimate only warns"
    DUPLICATE_LIBRARY = "duplicate-library", "W", (
        "A folder holds one library under several names. Use [`--dedupe`](../guides/size.md#copies-of-one-library)"
    )
    DEDUPLICATED = "deduplicated", "N", "Stubs replace the copies of a library"
    LAUNCHER = "launcher", "", (
        "Never reported, since programs stay where they are. `--ignore` and `--fail-on` accept it"
    )
    COPIED_ACROSS_SCHEMES = "copied-across-schemes", "N", "A library ships in two schemes"
    INPUT_MOVED = "input-moved", "N", "An input that its output replaces was moved to a subfolder"
    OUTRANKED_OUTPUT = "outranked-output", "W", "An installer would take another wheel in the output's folder"
    PUBLISHED_WHEEL = "published-wheel", "N", "What became of a wheel that came in a folder with a portable tag"
    SDIST_SKIPPED = "sdist-skipped", "N", "`check --pypi` does not check a source distribution"

    # check, doctor and lddtree
    PYPI_NAME = "pypi-name", "E", (
        "PyPI rejects the platform tag, an unnormalised name, a local version or a variant label"
    )
    PYPI_ARCHIVE = "pypi-archive", "E", "PyPI rejects the zip's structure, RECORD or the compression ratio"
    PYPI_METADATA = "pypi-metadata", "E", (
        "PyPI rejects a field of METADATA, an absent `License-File` or a script's name"
    )
    BINARY_IN_PURELIB = "binary-in-purelib", "E", "A binary installs to purelib, which is not platlib everywhere"
    NEEDS_LIBPYTHON = "needs-libpython", "E", "A file links libpython"
    FOREIGN_LOADER = "foreign-loader", "E", "A program asks for a loader that users lack"
    UNREACHABLE_LIBRARY = "unreachable-library", "E,W", (
        "No search path reaches a library in the wheel. A warning where ctypes, another binary or a script's "
        "`LD_LIBRARY_PATH` may load it"
    )
    BUILD_PATH = "build-path", "W,E", "A search path or link names a path outside the wheel"
    LOAD_FAILED = "load-failed", "E", "The loader rejected a file, or crashed"
    LOAD_IMPOSSIBLE = "load-impossible", "E", (
        "The load check lacks a loader, emulator or system library. Install it, or use `--sysroot` or `--exclude`"
    )
    STRAY_LIBRARY = "stray-library", "E", (
        "The loader took a file that the tag does not allow, as through `/etc/ld.so.preload`"
    )
    NOT_A_BINARY = "not-a-binary", "E", "The operand is no library or program"
    MODULE_NOT_FOUND = "module-not-found", "E", "The operand is neither file nor module"
    MISSING_ENTRY_POINT = "missing-entry-point", "E,W", (
        "A module has no matching `PyInit_` function. In a wheel, a warning about one that has another module's"
    )
    UNPROVEN_LIBRARY = "unproven-library", "W", (
        "A search path leads to a folder that a requirement of that name presumably fills"
    )
    UNLINKED_SYMBOL = "unlinked-symbol", "W", (
        "Only an unlinked file of the wheel defines a symbol, for a plugin or under `RTLD_GLOBAL`"
    )
    SYMBOLS_ON_TRUST = "symbols-on-trust", "N", (
        "Unbound symbols are assumed to be an excluded, shared or driver library's"
    )
    LOADED_BY = "loaded-by", "N", "Which loader ran"
    NOTHING_TO_LOAD = "nothing-to-load", "N", "The wheel has only static programs"

    # Testing
    TEST_FAILED = "test-failed", "E", "The [test](../guides/testing.md) command failed. The details are its output"
    IMPORT_FAILED = "import-failed", "E", "A module cannot be imported"
    TEST_CRASHED = "test-crashed", "E", "A signal ended the test"
    TEST_TIMEOUT = "test-timeout", "E", "The test ran past `--test-timeout`"
    INSTALL_FAILED = "install-failed", "E", "The wheel or a requirement cannot be installed for the sysroot"
    TEST_IMPOSSIBLE = "test-impossible", "E", (
        "There is nothing to run, no way into a sysroot, or no such processor or Python"
    )
    NO_ROOT = "no-root", "E", "Neither conda-forge nor `--sysroot` has a system for the wheel"
    DOWNLOAD_FAILED = "download-failed", "E", "A sysroot's package cannot be fetched or verified"
    NEWER_PROCESSOR = "newer-processor", "W", "The sysroot's glibc needs a higher level than `--cpu`"
    PROGRAMS_UNTESTED = "programs-untested", "W", (
        "The wheel's own programs are not emulated, or lack `$ORIGIN` in a chroot"
    )
    TESTED_IN_SYSROOT = "tested-in-sysroot", "W", "The test could see the build's files"
    NEWER_THAN_CLAIMED = "newer-than-claimed", "N", "The sysroot's glibc or Python is newer than the wheel's claim"
    NOT_TESTED = "not-tested", "N", "`--test` met a dry run, or a wheel that is not for Linux"
    STAND_IN = "stand-in", "N", "A library that the wheel leaves out had a stand-in, so calls into it were not tested"
    STAND_IN_CALLED = "stand-in-called", "E", "The test called into a stand-in"
    LENT = "lent", "N", "The test used libraries or devices of this machine"
    IMPORT_SKIPPED = "import-skipped", "N", "An optional extension module was not imported"
    DAMAGED_CACHE = "damaged-cache", "N", "A cached sysroot was damaged, and was fetched again"

    # The machine and the options
    USAGE = "usage", "E", "An option or setting is wrong"
    SYSTEM_ERROR = "system-error", "E", "The system refused to read, write or run something"
    CHECK_SKIPPED = "check-skipped", "W", "A check lacks an optional library, which the hint names"
    TOOL_MISSING = "tool-missing", "E", "A program, or the `test` extra, is not installed"
    TOOL_TOO_OLD = "tool-too-old", "E", "patchelf is [too old](editing.md#which-editor-does-what)"
    TOOL_FAILED = "tool-failed", "E", "patchelf failed"
    PATCH_FAILED = "patch-failed", "E", "A patched file did not read back as planned"
    FILE_CHANGED = "file-changed", "E", "A library or the input changed during the run. Let the build finish first"
    VERIFY_FAILED = "verify-failed", "E", "The output did not read back as written, as when the input changes meanwhile"
    INTERNAL_ERROR = "internal-error", "E", "A bug in wheelfix"
    # fmt: on


CODES = tuple(map(str, Code))
