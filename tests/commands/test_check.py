"""`check` without --load: what breaks a user is an error, and the rest is a warning."""

import pytest

import wheelfix

from support.lab import CP, INFO, MODULE, contents, rpath, runpath, write_zip

TAG = f"{CP}-{CP}-manylinux_2_36_x86_64"


def verdict(wheel, **options):
    findings = wheelfix.check(wheel, **options).findings
    return {finding.code: finding.severity for finding in findings if finding.severity != "note"}


@pytest.fixture
def outer(lab):
    return lab.library("lib/libouter.so.1", "int outer(void) { return 42; }")


def test_a_false_tag_fails_with_its_evidence(lab):
    wheel = lab.wheel(lab.referring_to("statx"), tag=f"{CP}-{CP}-manylinux1_x86_64.manylinux_2_28_x86_64")
    assert lab.run("check", wheel, "--json").returncode == 1
    false_tag = lab.assert_found("false-tag", naming=["manylinux_2_5_x86_64", "manylinux_2_28_x86_64"])
    assert lab.found("false-tag") == [false_tag]
    lab.assert_found("too-new-version", file=MODULE, library="libc.so.6", version="GLIBC_2.28", symbols=["statx"])
    assert wheelfix.check(wheel).tag == "manylinux_2_28_x86_64"


@pytest.mark.parametrize(
    ("platform", "expected"),
    [
        ("manylinux_2_25_x86_64", {}),
        ("manylinux_2_24_x86_64", {"false-tag": "error", "too-new-version": "error"}),
        ("musllinux_1_2_x86_64", {"false-tag": "error"}),
        ("manylinux_2_28_aarch64", {"wrong-architecture": "error"}),
        ("any", {"false-tag": "error"}),
        ("linux_x86_64", {"linux-tag": "warning"}),
    ],
)
def test_each_claim_is_judged_even_between_the_rows_of_the_table(lab, platform, expected):
    assert verdict(lab.wheel(lab.referring_to("getrandom"), tag=f"{CP}-{CP}-{platform}")) == expected


def test_a_library_that_only_this_machine_has_is_missing_unless_excluded(lab, outer):
    wheel = lab.wheel(lab.extension("outer()", outer, runpath(outer.parent)), tag=TAG)
    assert verdict(wheel) == {"missing-library": "error", "build-path": "warning"}
    assert verdict(wheel, exclude=["libouter.so*"]) == {"build-path": "warning"}


@pytest.mark.parametrize(
    ("folder", "entry", "reaches"),
    [
        ("pkg.libs", "$ORIGIN/../pkg.libs", True),
        ("pkg-1.0.data/platlib/pkg.libs", "${ORIGIN}/../pkg.libs", True),
        ("pkg.libs", "$ORIGIN", False),
        ("pkg.libs", "$ORIGIN/absent/../../pkg.libs", False),
        pytest.param(
            "pkg-1.0.data/platlib/pkg.libs", "$ORIGIN/../pkg-1.0.data/platlib/pkg.libs", False, id="in the zip"
        ),
    ],
)
def test_a_search_path_must_reach_its_library_once_installed(lab, outer, folder, entry, reaches):
    wheel = lab.wheel({MODULE: lab.extension("outer()", outer, rpath(entry)), f"{folder}/{outer.name}": outer}, tag=TAG)
    assert verdict(wheel) == ({} if reaches else {"unreachable-library": "error"})
    lab.deploy(wheel)
    assert lab.python("try: import pkg.native; print(True)\nexcept ImportError: print(False)") == str(reaches)


@pytest.mark.parametrize(("link", "expected"), [(rpath, {}), (runpath, {"unreachable-library": "error"})])
def test_an_rpath_is_inherited_and_a_runpath_is_not(lab, link, expected):
    inner = lab.library("libinner.so")
    outer = lab.library("libouter.so", "", inner)
    files = {MODULE: lab.extension("1", outer, link("$ORIGIN/lib")), "pkg/lib/libouter.so": outer}
    assert verdict(lab.wheel({**files, "pkg/lib/libinner.so": inner}, tag=TAG)) == expected


def test_a_binary_in_purelib_fails(lab):
    assert verdict(lab.wheel(lab.extension("1"), tag=TAG, pure=True)) == {"binary-in-purelib": "error"}


@pytest.mark.parametrize("fault", ["changed", "added", "removed", "no RECORD"])
def test_a_wrong_record_fails(lab, fault):
    wheel = lab.wheel(lab.extension("1"), tag=TAG)
    files = contents(wheel)
    if fault in ("changed", "added"):
        files["pkg/__init__.py" if fault == "changed" else "pkg/new.py"] = b"pass"
    else:
        del files["pkg/__init__.py" if fault == "removed" else f"{INFO}/RECORD"]
    assert verdict(write_zip(wheel, files)) == {"wrong-record": "error"}


def test_a_link_to_libpython_fails(lab):
    wheel = lab.wheel(lab.extension("1", lab.library("libpython3.11.so.1.0")), tag=TAG)
    assert verdict(wheel) == {"needs-libpython": "error"}


def test_a_library_that_the_package_opens_first_is_a_warning(lab, outer):
    code = "import ctypes; ctypes.CDLL(__path__[0] + '/lib/libouter.so.1')"
    files = {MODULE: lab.extension("outer()", outer), "pkg/lib/libouter.so.1": outer, "pkg/__init__.py": code}
    wheel = lab.wheel(files, tag=TAG)
    assert verdict(wheel, load=True) == {"unreachable-library": "warning"}
    assert lab.answer(wheel) == "42"


def test_a_plugin_may_need_a_library_that_another_binary_opens_by_name(lab, outer):
    """As the JDK's libraries need libjvm.so."""
    files = {
        "pkg/server/libouter.so.1": outer,
        "pkg/plugin.so": lab.library("plugin.so", "int outer(); void *p = outer;", outer),
    }
    assert verdict(lab.wheel(files, tag=TAG)) == {"unreachable-library": "error"}
    files["pkg/tool"] = lab.compile("tool", 'int main() { dlopen("server/libouter.so.1", 2); }')
    assert verdict(lab.wheel(files, tag=TAG), load=True) == {"unreachable-library": "warning"}


def test_a_program_may_get_its_libraries_from_a_wrapper_script(lab, outer):
    files = {"pkg/lib/libouter.so.1": outer, "pkg/tool": lab.compile("tool", "int main() { outer(); }", outer)}
    assert verdict(lab.wheel(files, tag=TAG)) == {"unreachable-library": "error"}
    files["pkg/run.sh"] = '#!/bin/sh\nLD_LIBRARY_PATH="${0%/*}/lib" exec "${0%/*}/tool"\n'
    assert verdict(lab.wheel(files, tag=TAG), load=True) == {"unreachable-library": "warning"}


@pytest.mark.parametrize(
    ("entry", "requirement", "is_excused"),
    [
        ("$ORIGIN/../friend/lib", "friend-libs", True),
        ("$ORIGIN/../../..", "outer", True),
        ("$ORIGIN/../friend/lib", "stranger", False),
        ("$ORIGIN/../friend/lib", 'friend; extra == "more"', False),
        ("$ORIGIN/../../..", "stranger", False),
        ("$ORIGIN", "pkg-data", False),
    ],
)
def test_a_search_path_into_a_required_distribution_is_a_warning(lab, outer, entry, requirement, is_excused):
    wheel = lab.wheel(
        lab.extension("outer()", outer, rpath(entry)), tag=TAG, metadata=f"Requires-Dist: {requirement}\n"
    )
    assert verdict(wheel) == ({"unproven-library": "warning"} if is_excused else {"missing-library": "error"})


def test_a_python_tag_that_a_repair_corrects_is_sent_to_a_repair(lab):
    wheel = lab.wheel(lab.extension("42"), tag="py3-none-manylinux_2_17_x86_64")
    lab.report("check", wheel)
    lab.assert_found("wrong-interpreter", hint=["repair", f"{CP}-{CP}"])
    assert lab.report("check", lab.repair(wheel))["status"] == "passed"
