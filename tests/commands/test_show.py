"""`show`: what a repair would do, and what blocks each older tag."""

import pytest

import wheelfix

from support.lab import MODULE, contents, platforms, runpath, write_zip

#: A symbol, and the newest tag that lacks it.
RUNGS = {
    "arc4random": 35,
    "pthread_create": 31,
    "statx": 27,
    "memfd_create": 26,
    "getrandom": 24,
    "getauxval": 12,
    "accept4": 5,
}


def using(*symbols):
    return "".join(f'extern char s_{name} __asm__("{name}"); char *p_{name} = &s_{name};' for name in symbols)


@pytest.fixture
def crowded(lab):
    """As with PyAV: many libraries, each of which blocks many tags."""
    libraries = [lab.library(f"lib/libpart{n}.so", using(*RUNGS)) for n in range(12)]
    return lab.wheel(lab.extension("1", *libraries, runpath(lab.build / "lib")))


def test_each_rung_lists_what_blocks_that_tag_and_no_later_one(lab):
    result = wheelfix.show(lab.wheel(lab.extension("1", prelude=using(*RUNGS))))
    ladder = [(rung.tag, [symbol for blocker in rung.blockers for symbol in blocker.symbols]) for rung in result.ladder]
    assert ladder == [(f"manylinux_2_{minor}_x86_64", [symbol]) for symbol, minor in RUNGS.items()]


def test_the_default_fits_a_screen_and_v_gives_all(lab, crowded):
    brief = lab.run("show", crowded).stdout
    assert len(brief.splitlines()) <= 24
    lab.assert_said(
        lab.build / "lib", "manylinux_2_36_x86_64: RHEL 10", "manylinux_2_35_x86_64, blocked by 12 files", "-v"
    )
    assert "accept4" not in brief
    lab.run("show", "-v", crowded)
    lab.assert_said(*RUNGS, *(f"{MODULE} -> libpart{n}.so" for n in range(12)))


def test_show_foretells_the_repair_and_writes_nothing(lab):
    wheel = lab.wheel(lab.chain())
    before = set(lab.folder.rglob("*"))
    entry = lab.report("show", wheel)
    assert set(lab.folder.rglob("*")) == before
    sources = [(library["source"], library["rule"]) for library in entry["vendored"]]
    assert sources == [(str(lab.build / "lib" / name), "RUNPATH") for name in ("libouter.so.1", "libinner.so.2")]
    repaired = lab.repair(wheel)
    assert entry["tag"] in platforms(repaired) and lab.report("show", repaired)["status"] == "unchanged"


def test_cxx_symbols_are_demangled_for_people_only(lab):
    symbol = "_ZSt28__throw_bad_array_new_lengthv"
    wheel = lab.wheel(lab.referring_to(symbol, "-lstdc++"))
    assert "GLIBCXX_3.4.29: std::__throw_bad_array_new_length" in lab.run("show", wheel).stdout
    assert lab.report("show", wheel)["ladder"][0]["blockers"][0]["symbols"] == [symbol]


def test_a_wheel_with_a_missing_library_has_no_tag_yet(lab):
    wheel = lab.wheel(lab.chain())
    (lab.build / "lib/libinner.so.2").unlink()
    result = wheelfix.show(wheel)
    assert (result.status, result.tag) == ("refused", None)
    assert lab.run("show", wheel).returncode == 1


def test_a_stale_record_makes_a_wheel_repairable_as_it_does_for_repair(lab):
    sound = lab.keep(lab.repair(lab.wheel(lab.extension("42"))))
    assert lab.report("show", sound)["status"] == "unchanged"

    stale = write_zip(sound, contents(sound) | {"pkg/__init__.py": b"edited = True\n"})
    assert lab.report("show", stale)["status"] == "repairable"
    assert lab.report("repair", stale, "-w", lab.out)["status"] == "repaired"
