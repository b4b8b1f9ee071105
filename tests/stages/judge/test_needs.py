"""What each file asks of the system, on hand-built records."""

import pytest

from wheelfix._elf.image import VersionNeed
from wheelfix._loader.needs import needs_of
from wheelfix._platforms.libc import MUSL

from support.graphs import NATIVE, elf_of, graph_of, host, imported, left_out, own, shared, system

LIBC, ZLIB, CXX = system("libc.so.6"), system("libz.so.1"), system("libstdc++.so.6")


def needs(*nodes, **platform):
    return [(need.code, need.minor, need.library, need.symbols) for need in needs_of(graph_of(*nodes, **platform))]


@pytest.mark.parametrize(
    ("library", "symbol", "code", "minor"),
    [
        ("libc.so.6", "puts@GLIBC_2.2.5", None, None),
        ("libc.so.6", "memcpy@GLIBC_2.14", "too-new-version", 14),
        ("libc.so.6", "statx@GLIBC_2.28", "too-new-version", 28),
        ("libm.so.6", "future@GLIBC_2.77", "too-new-version", 77),
        ("libc.so.6", "__libc_alloca_cutoff@GLIBC_PRIVATE", "private-version", None),
        ("libm.so.6", "odd@PRIVATE_1", "unknown-version", None),
        ("libstdc++.so.6", "old@GLIBCXX_3.4", None, None),
        ("libstdc++.so.6", "new@GLIBCXX_3.4.29", "too-new-version", 34),
        ("libstdc++.so.6", "future@GLIBCXX_3.4.99", "unknown-version", None),
        ("libgcc_s.so.1", "__divmodti4@GCC_7.0.0", "too-new-version", 27),
        ("libz.so.1", "inflateValidate@ZLIB_1.2.9", "too-new-version", 27),
    ],
)
def test_a_version_of_a_system_library(library, symbol, code, minor):
    module = own(NATIVE, system(library), imports=[imported(symbol, library)])
    assert needs(module) == ([(code, minor, library, (symbol.partition("@")[0],))] if code else [])


@pytest.mark.parametrize(
    "source",
    [host("libstdc++.so.6"), own("pkg/libstdc++.so.6"), left_out("libstdc++.so.6"), shared("libstdc++.so.6", "x")],
)
def test_a_version_of_a_library_that_is_not_the_systems_does_not_count(source):
    assert needs(own(NATIVE, source, imports=[imported("new@GLIBCXX_3.4.29", "libstdc++.so.6")])) == []


def test_a_version_counts_under_the_name_that_its_library_will_have():
    module = own(NATIVE, system("libz.so", rename="libz.so.1"), imports=[imported("crc32_z@ZLIB_1.2.9", "libz.so")])
    assert needs(module) == [("too-new-version", 27, "libz.so.1", ("crc32_z",))]


def test_a_version_of_libc_counts_without_a_link_to_it():
    assert needs(own(NATIVE, imports=["statx@GLIBC_2.28"])) == [("too-new-version", 28, "libc.so.6", ("statx",))]


def test_each_version_is_one_need_of_the_file_that_has_it():
    inner = host("libinner.so", LIBC, imports=["thrd_create@GLIBC_2.28", "statx@GLIBC_2.28", "getrandom@GLIBC_2.25"])
    unlinked = host("libunlinked.so", LIBC, imports=["arc4random@GLIBC_2.36"])
    found = needs_of(graph_of(own(NATIVE, host("libouter.so", inner)), unlinked))
    assert [(need.key, need.version, need.symbols) for need in found] == [
        (inner.binary.key, "GLIBC_2.28", ("statx", "thrd_create")),
        (inner.binary.key, "GLIBC_2.25", ("getrandom",)),
    ]


@pytest.mark.parametrize(
    ("symbol", "weak_symbol", "weak_version", "minors"),
    [
        ("new@GLIBC_2.36", True, False, [36]),
        ("new@GLIBC_2.36", False, True, [36]),
        ("new@GLIBC_2.36", True, True, [30]),
        ("old@GLIBC_2.25", True, True, [25]),
        ("_dl_get_tls_static_info@GLIBC_PRIVATE", True, True, []),
        ("_dl_get_tls_static_info@GLIBC_PRIVATE", False, False, [None]),
        ("__libc_alloca_cutoff@GLIBC_PRIVATE", True, True, [None]),
    ],
)
def test_a_weak_reference_is_excused_only_with_a_weak_version(symbol, weak_symbol, weak_version, minors):
    symbol = imported(symbol, weak=weak_symbol)
    module = own(NATIVE, LIBC, imports=[symbol], weak_versions=[symbol.version] * weak_version)
    assert [minor for _, minor, *_ in needs(module)] == minors


@pytest.mark.parametrize(
    ("links", "symbol", "expected"),
    [
        ([], imported("statx"), ("unversioned-symbol", 28, "libc.so.6")),
        ([], imported("statx", weak=True), None),
        ([], imported("puts"), None),
        ([ZLIB], imported("inflateValidate"), ("unversioned-symbol", 27, "libz.so.1")),
        ([host("libpng.so", ZLIB)], imported("inflateValidate"), ("unversioned-symbol", 27, "libz.so.1")),
        ([host("libz.so.1")], imported("inflateValidate"), None),
        ([ZLIB], imported("_tr_init"), ("unreliable-symbol", None, "libz.so.1")),
        ([], imported("_tr_init"), None),
        ([ZLIB, host("libown.so")], imported("_tr_init@OWN_1", "libown.so"), None),
        ([LIBC], imported("__issignaling@GLIBC_2.2.5", weak=True), ("unreliable-symbol", 24, "libc.so.6")),
        ([LIBC], imported("__issignaling@GLIBC_2.2.5"), ("unreliable-symbol", 24, "libc.so.6")),
    ],
)
def test_a_symbol_that_counts_by_its_name(links, symbol, expected):
    assert needs(own(NATIVE, *links, imports=[symbol])) == ([(*expected, (symbol.name,))] if expected else [])


USER, DEFINER = host("libuser.so", imports=["statx"]), host("libdefiner.so", defines=["statx"])


@pytest.mark.parametrize(
    ("nodes", "counts"),
    [
        pytest.param([own(NATIVE, DEFINER, imports=["statx"])], False, id="a library that it loads"),
        pytest.param([own(NATIVE, USER, defines=["statx"])], False, id="the file that loads it"),
        pytest.param([own(NATIVE, USER, DEFINER)], False, id="a sibling"),
        pytest.param(
            [own(NATIVE, USER, shared("libx.so", "x", elf=elf_of(defines=["statx"])))], False, id="a provider"
        ),
        pytest.param([own(NATIVE, USER), own("pkg/other.so", DEFINER)], True, id="another module's library"),
    ],
)
def test_an_unversioned_name_does_not_count_where_it_is_defined_by(nodes, counts):
    assert needs(*nodes) == [("unversioned-symbol", 28, "libc.so.6", ("statx",))] * counts


@pytest.mark.parametrize(
    ("library", "minors"),
    [
        ("libm.so.6", []),
        ("ld-linux-x86-64.so.2", []),
        ("libexpat.so.1", [12]),
        ("libmvec.so.1", [24]),
        ("libBrokenLocale.so.1", [None]),
    ],
)
def test_a_system_library_needs_a_tag_that_allows_it(library, minors):
    assert needs(own(NATIVE, system(library))) == [("library-not-allowed", minor, library, ()) for minor in minors]


@pytest.mark.parametrize("marker", [(), (VersionNeed("libc.so.6", "GLIBC_ABI_DT_RELR", 2, False),)])
def test_packed_relocations_are_one_need_with_or_without_their_marker(marker):
    module = own(NATIVE, LIBC, packed_relocations=True, version_needs=marker)
    assert [need[:2] for need in needs(module)] == [("packed-relocations", 36)]


@pytest.mark.parametrize(
    ("links", "facts", "expected"),
    [
        ([], {"imports": ["puts", "__errno_location"]}, []),
        ([], {"imports": ["gettid"]}, [("unversioned-symbol", 2)]),
        ([], {"imports": ["backtrace"]}, [("glibc-symbol", None)]),
        ([], {"imports": [imported("gettid", weak=True)]}, []),
        ([host("libown.so", defines=["gettid"])], {"imports": ["gettid"]}, []),
        ([], {"packed_relocations": True}, [("packed-relocations", 2)]),
        ([ZLIB], {"imports": ["inflateValidate"]}, []),
        ([ZLIB], {"imports": ["_tr_init"]}, [("unreliable-symbol", None)]),
        ([CXX], {}, [("library-not-allowed", None)]),
    ],
)
def test_musl(links, facts, expected):
    module = own(NATIVE, system("libc.musl-x86_64.so.1"), *links, **facts)
    assert [need[:2] for need in needs(module, libc=MUSL)] == expected


def test_64_bit_time_on_a_32_bit_processor_needs_musl_1_2():
    module = own(NATIVE, system("libc.musl-x86.so.1"), imports=["__clock_gettime64"], arch="i686")
    assert [need[:2] for need in needs(module, libc=MUSL, arch="i686")] == [("unversioned-symbol", 2)]
