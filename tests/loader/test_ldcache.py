"""ld.so.cache as ldconfig writes it, and damaged."""

import re
import shutil
import struct

import pytest

from wheelfix._loader.ldcache import parse_cache

from support.lab import sh

LDCONFIG = shutil.which("ldconfig") or "/sbin/ldconfig"


def cache_of(lab, form):
    for folder in ("one", "two", "one/glibc-hwcaps/x86-64-v2")[: 2 if form == "old" else 3]:
        lab.library(f"{folder}/libtwice.so.1")
    lab.library("two/libonce.so.2")
    (configuration := lab.folder / "ld.so.conf").write_text(f"{lab.build}/one\n{lab.build}/two\n")
    sh(LDCONFIG, "-X", "-i", "-c", form, "-f", configuration, "-C", cache := lab.folder / "ld.so.cache")
    return cache


@pytest.mark.parametrize("form", ["new", "old", "compat"])
def test_each_format_lists_what_ldconfig_lists_in_its_order(lab, form):
    cache, listed = cache_of(lab, form), {}
    for name, kind, path in re.findall(r"\t(\S+) \((.*)\) => (.*)", sh(LDCONFIG, "-p", "-C", cache)):
        if "hwcap" not in kind:
            listed.setdefault(name, []).append(path)
    assert parse_cache(cache.read_bytes()) == listed
    assert listed["libtwice.so.1"] == [f"{lab.build}/{folder}/libtwice.so.1" for folder in ("one", "two")]


def test_a_cache_of_the_other_byte_order_is_read():
    data = b"glibc-ld.so.cache1.1" + struct.pack(">II20xiIIIQ", 1, 13, 0x303, 77, 72, 0, 0) + b"/lib/libf.so\0"
    assert parse_cache(data) == {"libf.so": ["/lib/libf.so"]}


def test_a_cut_cache_invents_nothing(lab):
    data = cache_of(lab, "new").read_bytes()
    whole = parse_cache(data)
    for size in [*range(80), *range(80, len(data), len(data) // 40)]:
        assert all(set(paths) <= set(whole[name]) for name, paths in parse_cache(data[:size]).items())
