"""The size breakdown, --max-size and PyPI's size limit."""

import random
from pathlib import Path

import pytest

import wheelfix
from wheelfix._commands.sizes import Breakdown, ZippedFile, judge_size

from support.lab import MODULE, assert_found, runpath

NOISE = random.Random(0).randbytes(300_000)


def heavy(lab):
    """native -> libouter.so.1 -> libdata.so.1, which holds 300 kB that do not compress."""
    (blob := lab.folder / "blob").write_bytes(NOISE)
    data = lab.library("lib/libdata.so.1", f'__asm__(".section .rodata; .incbin \\"{blob}\\"");')
    outer = lab.library("lib/libouter.so.1", "int outer(void) { return 42; }", data, runpath(data.parent))
    return lab.wheel(lab.extension("outer()", outer, runpath(outer.parent)))


def test_show_gives_the_size_and_the_chain_to_the_largest_library(lab):
    wheel = heavy(lab)
    shown = wheelfix.show(wheel)
    assert shown.size == pytest.approx(lab.repair(wheel).stat().st_size, rel=0.1)
    assert shown.largest[0].chain == (MODULE, "libouter.so.1", "libdata.so.1")
    assert shown.largest[0].size == pytest.approx(len(NOISE), rel=0.1)
    lab.run("show", wheel)
    lab.assert_said(f"libdata.so.1, through {MODULE} -> libouter.so.1")


@pytest.mark.parametrize("flags", [[], ["-gz"]], ids=["plain", "compressed"])
def test_the_savings_are_near_the_truth(lab, flags):
    source = "#include <map>\n#include <string>\nint f(std::map<std::string, int> m) { return m[std::to_string(1)]; }"
    library = lab.library("libf.so.1", source, "-g", *flags, cc="g++")
    wheel = lab.wheel({"pkg/libf.so.1": library, "pkg/libf.so": library})
    plain = lab.repair(wheel).stat().st_size
    savings = {saving.option: saving.size for saving in wheelfix.show(wheel).savings}
    assert list(savings) == ["--strip-debug", "--strip", "--dedupe"]
    for option, saving in savings.items():
        assert saving == pytest.approx(plain - lab.repair(wheel, option).stat().st_size, rel=0.2)
        entry = lab.report("show", wheel, option)
        assert entry["size"] == pytest.approx(plain - saving, rel=0.2)
        assert option not in [saving["option"] for saving in entry["savings"]]


def test_small_files_count_with_their_folder():
    headers = [ZippedFile(f"pkg/include/{n % 7}/{n}.h", 1) for n in range(600)]
    parts = Breakdown(1000, [*headers, ZippedFile("pkg/include/all.h", 399), ZippedFile("top.py", 1)]).largest()
    assert [(part.name, part.size, part.files) for part in parts] == [
        ("pkg/include/", 600, 600),
        ("pkg/include/all.h", 399, 1),
    ]


def test_a_larger_wheel_is_refused_with_what_fills_it_and_leaves_nothing(lab):
    wheel, debug = heavy(lab), lab.folder / "debug"
    flags = ["--strip", "--debug-dir", debug]
    size = lab.repair(wheel, "--strip").stat().st_size
    lab.refuse_with("over-max-size", wheel, *flags, "--max-size", size - 1, naming=["libdata.so.1", "libouter.so.1"])
    assert list(debug.iterdir()) == []
    repaired = lab.repair(wheel, *flags, "--max-size", size)
    assert lab.run("check", repaired, "--max-size", size).returncode == 0
    assert lab.run("check", repaired, "--max-size", "0.2 MB", "--json").returncode == 1
    lab.assert_found("over-max-size", naming=["pkg.libs/libdata"])


@pytest.mark.parametrize("command", [["show"], ["repair", "--dry-run"]], ids=" ".join)
def test_an_estimate_only_warns(lab, command):
    assert lab.run(*command, heavy(lab), "--max-size", "100kB", "--json").returncode == 0
    lab.assert_found("over-max-size", severity="warning")


@pytest.mark.parametrize("command", ["repair", "show", "check"])
def test_the_limit_holds_for_a_wheel_that_is_only_copied(lab, command):
    wheel = lab.wheel({"pkg/weights.bin": NOISE}, tag="py3-none-any", pure=True)
    assert lab.run(command, wheel.parent, "--max-size", "100kB", "--json").returncode == 1
    lab.assert_found("over-max-size", severity="error", naming=["pkg/weights.bin"])


def test_pypis_limit_applies_until_the_user_gives_another():
    wheel = Breakdown((100 << 20) + 1, [ZippedFile("pkg/weights.bin", 100 << 20)])
    assert_found(judge_size(wheel, None), "over-pypi-limit", severity="warning", naming=["pkg/weights.bin"])
    assert [*judge_size(wheel, 200 << 20), *judge_size(wheel._replace(size=100 << 20), None)] == []


@pytest.mark.parametrize(
    ("given", "size"), [(5, 5), ("5", 5), ("1MB", 10**6), (" 1.5 gb", 15 * 10**8), ("100MiB", 100 << 20), ("2k", 2000)]
)
def test_the_ways_to_write_a_size(given, size):
    assert wheelfix.Options(max_size=given).max_size == size


@pytest.mark.parametrize("given", [0, -1, True, 1.5, "", "MB", "1,5 MB", "1e9", "ten", "1 MBit", Path("1")])
def test_what_is_no_size(given):
    with pytest.raises(wheelfix.UsageError):
        wheelfix.Options(max_size=given)
