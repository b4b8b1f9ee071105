"""Past a limit, a wheel is refused with little memory and time. Below it, size is no obstacle."""

import random
import resource
import struct
import zipfile

import pytest

from wheelfix._model import limits

from support.lab import MODULE, Lab, need, sh
from support.zips import METADATA, RECORD, WHEEL, bomb, member, rewrite, simple_wheel, symlink_member

STRSZ, HASH = 10, 4


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("module")).extension("42").read_bytes()


def capped(megabytes):
    """The cap on CPU time is there to end a runaway, not to measure."""

    def apply():
        resource.setrlimit(resource.RLIMIT_DATA, (megabytes << 20, megabytes << 20))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    return {"preexec_fn": apply}


def library(tags, megabytes, fill=b"\0", table=b"", name="pkg/libhuge.so", segments=2):
    """A library whose tables are at offset 4096, and then go on for this many megabytes of `fill`."""
    size = 4096 + len(table) + (megabytes << 20)
    head = b"\x7fELF\2\1\1".ljust(16, b"\0") + struct.pack(
        "<HHI3QI6H", 3, 62, 1, 0, 64, 0, 0, 64, 56, segments, 0, 0, 0
    )
    at = 256 if tags else 4096
    head += struct.pack("<II6Q", 1, 4, 0, 0, 0, size, size, 4096)
    head += struct.pack("<II6Q", 2, 4, at, at, at, size - at, size - at, 8)
    head = head.ljust(256, b"\0") + b"".join(struct.pack("<QQ", *entry) for entry in tags)
    return bomb(name, megabytes, head.ljust(4096, b"\0") + table, fill)


def plus(*members, without=()):
    return lambda wheel: rewrite(wheel, *(make() for make in members), without=without)


def instead(name, megabytes, start=b"", fill=b"\0"):
    return plus(lambda: bomb(name, megabytes, start, fill), without=[name])


def claiming(members, directory_size):
    def spoil(wheel):
        record = struct.pack("<4sQ2H2I4Q", b"PK\6\6", 44, 45, 45, 0, 0, members, members, directory_size, 0)
        data = wheel.read_bytes()
        wheel.write_bytes(data[:-22] + record + struct.pack("<4sIQI", b"PK\6\7", 0, len(data) - 22, 1) + data[-22:])

    return spoil


def doubling_links(wheel):
    links = [symlink_member(f"pkg/{depth}/{side}", f"../{depth + 1}") for depth in range(30) for side in "ab"]
    rewrite(wheel, *links, member("pkg/30/file", bytes(1 << 20)))


def symbols(number):
    return struct.pack("<II", 1, number)


TABLES = [(5, 8192), (6, 8192), (HASH, 4096)]
PAST = {
    "members": (claiming(limits.MEMBERS + 1, 0), "1,000,000 members"),
    "directory": (claiming(5, 1 << 40), "has a directory of"),
    "unpacked": (plus(lambda: member("pkg/a", method=8, size=1 << 40)), "unpacks to"),
    "name-length": (plus(lambda: member("pkg/" + "é" * 30_000)), "whose name is past"),
    "name-depth": (plus(lambda: member("a/" * 101 + "a")), "whose name is past"),
    "symlinks": (doubling_links, "symlinks that expand"),
    "wheel-size": (instead(WHEEL, 400), "WHEEL of"),
    "metadata-size": (instead(METADATA, 400), "METADATA of"),
    "record-size": (instead(RECORD, 200), "RECORD of"),
    "wheel-lines": (instead(WHEEL, 15, fill=b"ab:cd\n"), "header lines"),
    "metadata-lines": (instead(METADATA, 15, fill=b"abc:cde\n"), "header lines"),
    "lzma": (plus(lambda: member("pkg/a", b"\0\0\5\0]\xff\xff\xff\xff\0", method=14, size=1 << 31)), "LZMA dictionary"),
    "segments": (plus(lambda: library([(5, 0)], 4, segments=60_000)), "program headers"),
    "dynamic-entries": (plus(lambda: library([], 4, fill=b"\x15" + bytes(15))), "dynamic entries"),
    "string-table": (plus(lambda: library([(5, 4096), (STRSZ, 257 << 20)], 257)), "string table of"),
    "symbols": (plus(lambda: library(TABLES, 100, table=symbols(4_100_000))), "dynamic symbols"),
    "imports": (plus(lambda: library(TABLES, 7, table=symbols(260_000))), "imports over"),
    "overlapping-names": (
        plus(lambda: library([(5, 4096), (STRSZ, 5 << 20), *[(1, 0)] * 200], 1, table=b"a" * (4 << 20))),
        "names that add up",
    ),
}


@pytest.mark.parametrize("kind", PAST)
def test_past_a_limit_is_refused_under_a_cap(lab, module, kind):
    spoil, reason = PAST[kind]
    spoil(wheel := simple_wheel(lab, module))
    cap = capped(400 if kind == "overlapping-names" else 150)
    lab.refuse_with("over-limit", wheel, "-j", "2", naming=[reason], **cap)
    lab.assert_said(wheel.name)
    if wheel.stat().st_size < 50_000:
        for command in ("show", "check"):
            assert lab.codes(command, wheel, "-j", "2", severity="error", **cap) == {"over-limit"}


def test_symbol_tables_that_add_up_past_the_limit_are_refused(lab, module):
    one = library([(5, 4096), (STRSZ, 7 << 20)], 7)
    wheel = rewrite(simple_wheel(lab, module), *(one | {"name": b"pkg/%d.so" % number} for number in range(1000)))
    lab.refuse_with("over-limit", wheel, "-j", "2", naming=["symbol tables"], **capped(1400))


def test_a_member_that_understates_its_size_is_not_inflated(lab, module):
    for claimed in (100, 9 << 20):
        wheel = rewrite(simple_wheel(lab, module), bomb("pkg/a", 500) | {"size": claimed})
        lab.refuse_with("bad-zip", wheel, "-j", "2", naming=["damaged", "pkg/a"], **capped(100))


def test_many_broken_binaries_are_not_kept_in_memory(lab, module):
    one = bomb("", 7, b"\x7fELF")
    wheel = rewrite(simple_wheel(lab, module), *(one | {"name": b"pkg/tests/%d" % number} for number in range(30)))
    assert len(lab.report("show", wheel, "-j", "2", **capped(120))["findings"]) >= 30


@pytest.mark.parametrize("flags", [[], ["-z", "1"]], ids=["copied", "recompressed"])
def test_a_member_larger_than_the_memory_repairs(lab, module, flags):
    wheel = rewrite(simple_wheel(lab, module), large := bomb("pkg/large", 200))
    output = lab.repair(wheel, "-j", "2", *flags, **capped(120))
    with zipfile.ZipFile(output) as archive:
        assert archive.testzip() is None and large["crc"] == archive.getinfo("pkg/large").CRC


def test_a_binary_larger_than_the_memory_is_read(lab):
    wheel = simple_wheel(lab, b"")
    module = lab.referring_to("reallocarray").read_bytes()
    output = lab.repair(rewrite(wheel, bomb(MODULE, 200, module), without=[MODULE]), "-j", "2", **capped(120))
    assert "manylinux_2_26" in output.name


def test_a_library_too_large_to_compress_whole_is_vendored(lab):
    source = "char big[66 << 20] = {1, [(66 << 20) - 1] = 41}; int outer(void) { return big[0] + big[sizeof big - 1]; }"
    outer = lab.library("lib/libouter.so.1", source)
    assert lab.answer(lab.repair(lab.wheel(lab.extension("outer()", outer)), "--lib-dir", outer.parent)) == "42"


def test_more_than_65535_members(lab, module):
    """The input's count has wrapped, as a writer without ZIP64 leaves it."""
    noise = random.Random(0)
    many = [member(f"pkg/{number % 99}/{number}", noise.randbytes(3)) for number in range(66_000)]
    output = lab.repair(rewrite(simple_wheel(lab, module), *many))
    with zipfile.ZipFile(output) as archive:
        assert len(archive.infolist()) == len(archive.read(RECORD).splitlines()) == 66_005
        assert archive.read(many[-1]["name"].decode()) == many[-1]["data"]
    assert "No errors" in sh(need("unzip"), "-tq", output)
