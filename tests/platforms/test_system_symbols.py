"""The tables of what system libraries export, against this machine's builds."""

from pathlib import Path

import pytest

from wheelfix._platforms import tables
from wheelfix._platforms.libc import GLIBC, MUSL
from wheelfix._platforms.symbols import system_symbols

from support.lab import need, sh


def exported(path):
    """The public names that binutils finds. Version names are absolute symbols."""
    rows = map(str.split, sh("nm", "--dynamic", "--defined-only", path).splitlines())
    names = {name.partition("@")[0] for _, kind, name in rows if kind != "A" and not name.endswith("_PRIVATE")}
    return names - {"_init", "_fini", "_end", "_edata"}


@pytest.mark.parametrize("library", ["libc.so.6", "libm.so.6", "libstdc++.so.6", "libgcc_s.so.1", "libz.so.1"])
def test_the_tables_hold_all_that_this_machines_libraries_export(library):
    path = Path(sh(need("gcc"), f"-print-file-name={library}"))
    assert exported(path) - system_symbols(GLIBC, "x86_64", library).keys() == set()


def test_the_table_holds_all_that_this_machines_musl_exports():
    need("musl-gcc")
    unknown = exported(MUSL.loaders["x86_64"]) - system_symbols(MUSL, "x86_64", "libc.so").keys()
    # Debian adds fts to its musl.
    assert [name for name in unknown if not name.startswith("fts_")] == []


def test_every_library_that_a_tag_allows_has_a_table():
    assert [name for name in tables.system_libraries() if not system_symbols(GLIBC, "s390x", name)] == []
    assert system_symbols(GLIBC, "x86_64", "../drivers") == {}


@pytest.mark.parametrize(
    ("libc", "arch", "library", "symbol", "minor"),
    [
        (GLIBC, "x86_64", "libpthread.so.0", "cos", 0),
        (GLIBC, "x86_64", "libglib-2.0.so.0", "g_free", 0),
        (GLIBC, "x86_64", "libglib-2.0.so.0", "g_memdup2", 34),
        (GLIBC, "x86_64", "libglib-2.0.so.0", "g_source_set_static_name", 35),
        (GLIBC, "x86_64", "libglib-2.0.so.0", "g_string_free_and_steal", 39),
        (GLIBC, "x86_64", "libgio-2.0.so.0", "g_resolver_record_type_to_rrtype", 35),
        (GLIBC, "aarch64", "libexpat.so.1", "XML_SetReparseDeferralEnabled", 39),
        (GLIBC, "x86_64", "libexpat.so.1", "XML_SetAllocTrackerActivationThreshold", None),
        (GLIBC, "x86_64", "libX11.so.6", "XSetIOErrorExitHandler", 34),
        (MUSL, "x86_64", "libc.musl-x86_64.so.1", "fopen64", 0),
        (MUSL, "x86_64", "libc.so", "gettid", 2),
        (MUSL, "i686", "libc.so", "__time64", 2),
        (MUSL, "x86_64", "libc.so", "__time64", "absent"),
        (MUSL, "x86_64", "libc.so", "__cxa_thread_atexit_impl", "absent"),
        (MUSL, "x86_64", "libc.so", "fts_open", "absent"),
    ],
)
def test_the_oldest_tag_that_provides_a_symbol(libc, arch, library, symbol, minor):
    assert system_symbols(libc, arch, library).get(symbol, "absent") == minor
