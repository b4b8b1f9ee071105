"""--include, --keep-name, --vendor and --deny."""

import pytest

from support.lab import MODULE, chain_of, contents, dynamic, runpath, vendored

OPENER = """#include <dlfcn.h>
int outer(void) { void *h = dlopen("libplug.so", RTLD_NOW); return h ? ((int (*)(void))dlsym(h, "plug"))() : -1; }"""


def plugin(lab):
    inner = lab.library("lib/libinner.so.2", "int inner(void) { return 42; }")
    return lab.library(
        "lib/libplug.so", "int inner(void); int plug(void) { return inner(); }", inner, runpath("$ORIGIN")
    )


@pytest.mark.parametrize("spelling", ["libplug.so", "libplu*", "build/lib/libplug.so", "build/*/libplug*"])
def test_include_ships_a_plugin_with_its_closure(lab, spelling):
    wheel = lab.wheel(lab.extension("outer()", runpath(plugin(lab).parent), prelude=OPENER))
    repaired = lab.keep(lab.repair(wheel, "--include", spelling))
    assert vendored(repaired) == ["libinner.so.2", "libplug.so"]
    assert lab.repair(repaired, "--include", spelling).read_bytes() == repaired.read_bytes()
    assert lab.answer(repaired) == "42" and lab.report("check", repaired)["status"] == "passed"


def test_a_vendored_library_finds_an_included_plugin(lab):
    outer = lab.library("lib/libouter.so.1", OPENER)
    wheel = lab.wheel(lab.extension("outer()", outer))
    assert lab.answer(lab.repair(wheel, "--lib-dir", plugin(lab).parent, "--include", "libplug.so")) == "42"


def test_keep_name_keeps_only_the_names_that_match(lab):
    repaired = lab.repair(lab.wheel(lab.chain()), "--keep-name", "libinner*")
    assert "pkg.libs/libinner.so.2" in contents(repaired) and "pkg.libs/libouter.so.1" not in contents(repaired)
    assert lab.answer(repaired) == "42"


def test_vendor_copies_an_allowed_library_and_never_libc(lab):
    wheel = lab.wheel(lab.extension("42", "-lgcc_s", "-lm"))
    repaired = lab.repair(wheel, "--vendor", "*")
    assert vendored(repaired) == ["libgcc_s.so.1"] and lab.answer(repaired) == "42"
    assert {"libc.so.6", "libm.so.6"} < set(dynamic(lab.platlib / MODULE, "NEEDED"))


@pytest.mark.parametrize(
    "arguments",
    [
        "--vendor libc.so.6",
        "--vendor libpthread.so*",
        "--vendor ld-linux-x86-64.so.2",
        "--include /lib/libm.so.6",
        "--include libpython3.12.so.1.0",
        "--vendor libz.so.1 --exclude libz*",
        "--include libx.so --deny libx.so",
        "--include /opt/libx.so --exclude libx.so",
        "--keep-name libx* --exclude libx*",
        "--exclude libx.so --deny libx.so",
        "--provided-by torch:/abs",
        "--provided-by torch:../up",
    ],
)
def test_impossible_and_contradictory_choices_are_wrong_usage(lab, arguments):
    lab.misuse("repair", lab.wheel({}), *arguments.split(), naming=arguments.split()[:2])


def test_deny_fails_with_the_chain(lab):
    denied = lab.refuse_with("denied-library", lab.wheel(lab.chain()), "--deny", "libinner*", library="libinner.so.2")
    assert chain_of(denied) == [MODULE, "libouter.so.1", "libinner.so.2"]


def test_deny_sees_system_libraries_and_those_of_a_plugin(lab):
    wheel = lab.wheel(lab.extension("1", "-lm"))
    lab.refuse_with("denied-library", wheel, "--deny", "libm.so.6", file=MODULE, library="libm.so.6")
    arguments = ["--include", plugin(lab), "--deny", "libinner*"]
    lab.refuse_with("denied-library", wheel, *arguments, file="libplug.so", library="libinner.so.2")


def test_deny_is_not_fooled_by_an_earlier_repair(lab):
    repaired = lab.repair(lab.wheel(lab.chain()), "--include", lab.library("libplug.so"))
    for name in ("libinner.so.2", "libplug.so"):
        entry = lab.report("check", repaired, "--deny", name)
        assert [finding["code"] for finding in entry["findings"]] == ["denied-library"]


def test_a_pattern_that_matches_nothing_gets_the_nearest_name(lab):
    typos = {"--exclude": "libouter.so", "--vendor": "libiner*", "--keep-name": "outer", "--deny": "libinner.so.3"}
    arguments = [word for pair in typos.items() for word in pair]
    lab.report(
        "repair", lab.wheel(lab.chain()), *arguments, "--include", "libplugg.so", "--lib-dir", plugin(lab).parent
    )
    nearest = ["libouter.so.1", "libinner.so.2", "libouter.so.1", "libinner.so.2", "libplug.so"]
    for option, name in zip([*typos, "--include"], nearest, strict=True):
        lab.assert_found("unmatched-pattern", severity="warning", naming=[option], hint=[name])
    assert len(lab.found("unmatched-pattern")) == len(nearest)


@pytest.mark.parametrize("option", ["--include", "--keep-name"])
def test_a_pattern_that_matches_only_a_system_library_is_pointed_out(lab, option):
    wheel = lab.wheel(lab.extension("1", "-l:libz.so.1"))
    assert vendored(lab.repair(wheel, "--json", option, "libz.so.1")) == []
    lab.assert_found("unmatched-pattern", naming=[f"{option} libz.so.1"], hint=["--vendor libz.so.1"])
    assert vendored(lab.repair(wheel, "--json", option, "libz.so.1", "--vendor", "libz.so.1")) == ["libz.so.1"]
    assert lab.found("unmatched-pattern") == []


def test_the_same_patterns_on_a_second_repair_draw_no_warning(lab):
    module = lab.extension("1", "-lgcc_s", *(lab.library(f"lib{n}.so.1") for n in "ab"), runpath(lab.build))
    choices = ["--exclude", "liba.so.1", "--keep-name", "libb.so.1", "--vendor", "libgcc_s.so.1"]
    first = lab.keep(lab.repair(lab.wheel(module), *choices))
    assert lab.repair(first, "--json", *choices).read_bytes() == first.read_bytes()
    assert lab.found(severity="warning") == []
