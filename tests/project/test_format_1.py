"""A wheel that wheelfix 0.1.0 repaired, and settings that it read, open whole in every later release."""

import json
import shutil

import pytest

from wheelfix import Options
from wheelfix._frontend.settings import combine, load_settings

from support.lab import INFO, PROJECT, contents, rpath, vendored
from support.packages import SBOM, components, licences, sbom

FIXTURES = PROJECT / "fixtures/format-1"
RECORD = (FIXTURES / "wheelfix.cdx.json").read_bytes()
EARLIER = json.loads(RECORD)
SHIPPED_AS = {part["name"]: part["bom-ref"] for part in EARLIER["components"]}
LEFT_OUT = {"libcuda.so.1": "driver-left-out", "libsite.so.3": "library-excluded", "libhost.so": "library-shared"}
TAG = "py3-none-manylinux1_x86_64.manylinux2014_x86_64.manylinux_2_17_x86_64.manylinux_2_5_x86_64"
TEXTS = {"vendored/libouter1/copyright": b"Expat", "vendored/wheelfix-shim/shim-licence.txt": b"MIT"}


@pytest.fixture
def members(lab):
    """The files beside that SBOM. The binaries are built anew, with the names, links and marks that they had."""
    left_out = [lab.library(f"left/{name}") for name in LEFT_OUT]
    inner = lab.library(SHIPPED_AS["libinner.so.2"], "int inner(void) { return 41; }")
    source = "int inner(void); int outer(void) { return inner() + 1; }"
    outer = lab.library(SHIPPED_AS["libouter.so.1"], source, inner, rpath("$ORIGIN"))
    shim = lab.library(SHIPPED_AS["libwheelfix-shim.so"])
    search_path = rpath("$ORIGIN/../pkg.libs", "$ORIGIN/../host/lib")
    module = lab.extension("outer()", outer, shim, *left_out, search_path, "-Wl,-z,execstack,-z,x86-64-v2")
    return {
        "pkg/__init__.py": "",
        "pkg/native.so": module,
        **{member: lab.build / member for member in SHIPPED_AS.values()},
        **{f"{INFO}/licenses/{name}": text for name, text in TEXTS.items()},
    }


@pytest.fixture
def wheel(lab, members):
    return lab.wheel({**members, SBOM: RECORD}, tag=TAG, metadata="Requires-Dist: host\n")


@pytest.mark.parametrize(
    ("words", "status"),
    [("check", "passed"), ("check --load", "passed"), ("show", "unchanged"), ("repair", "unchanged")],
)
def test_every_command_knows_what_was_left_out_and_waived(lab, wheel, words, status):
    command, *flags = words.split()
    assert lab.report(command, wheel, *flags)["status"] == status, lab.said
    for library, code in LEFT_OUT.items():
        lab.assert_found(code, severity="note", library=library)
    for code in ("executable-stack-waived", "isa-level-waived"):
        lab.assert_found(code, severity="warning", file="pkg/native.so")


def test_without_its_record_the_same_wheel_fails(lab, members):
    errors = lab.codes("check", lab.wheel(members, tag=TAG), severity="error")
    assert errors >= {"missing-library", "executable-stack", "isa-level"}


def test_a_second_repair_copies_it_although_the_left_out_libraries_are_at_hand(lab, wheel):
    again = lab.repair(wheel, "--lib-dir", lab.build / "left")
    assert (again.name, again.read_bytes()) == (wheel.name, wheel.read_bytes())


def test_its_vendored_libraries_are_known_by_their_original_names(lab, wheel):
    assert lab.report("check", wheel, "--deny", "libinner.so.2")["status"] == "failed"
    lab.assert_found("denied-library", severity="error", library="libinner-2399993dac1b.so.2")


def test_a_repair_that_vendors_more_loses_nothing_of_the_record(lab, wheel):
    second = lab.repair(wheel, "--vendor", "libsite.so.3", "--lib-dir", lab.build / "left")
    assert vendored(second) == sorted([*SHIPPED_AS, "libsite.so.3"])
    parts = components(second)
    assert parts.pop("libsite.so.3")["bom-ref"] in contents(second)
    assert list(parts.values()) == EARLIER["components"]
    assert licences(second) == TEXTS

    def decisions(document):
        return {(entry["name"], entry["value"]) for entry in document["metadata"]["properties"]}

    def edges(document):
        return {(row["ref"], target) for row in document["dependencies"] for target in row["dependsOn"]}

    assert decisions(EARLIER) - decisions(sbom(second)) == {("wheelfix:left-out:excluded", "libsite.so.3")}
    assert edges(EARLIER) < edges(sbom(second))
    lab.install(second)
    assert lab.python(env={"LD_LIBRARY_PATH": lab.build / "left"}) == "42"


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ci").mkdir()
    shutil.copy(FIXTURES / "settings.toml", "ci")
    return load_settings("ci/settings.toml")


def test_every_setting_of_a_repair_means_what_it_did(settings):
    assert combine("repair", {}, settings, {})[0] == Options(
        wheel_dir="ci/out",
        plat="manylinux_2_17_x86_64",
        only_plat=True,
        retarget=True,
        lib_dir=["ci/build/lib", "/opt/lib"],
        ldpaths="ci/one:/two:ci/three",
        sysroot="ci/root",
        exclude=["libsite.so.*"],
        include=["libplug.so", "ci/plugins/*.so"],
        vendor=["libz.so.1"],
        keep_name=["libkept*"],
        deny=["libgpl*"],
        provided_by=["torch", "host:host/lib"],
        python="python3",
        keep_rpath=["/opt/site/*"],
        lib_sdir=".deps",
        strip=True,
        clear_execstack=True,
        disable_isa_ext_check=True,
        allow_pure_python_wheel=True,
        zip_compression_level=9,
        patcher="none",
        patchelf="ci/tools/patchelf",
        dry_run=True,
        jobs=3,
    )


def test_the_settings_of_check_the_output_and_the_hooks_mean_what_they_did(settings):
    options = combine("check", {}, settings, {})[0]
    assert (options.load, options.sysroot, options.exclude) == (True, "ci/root", ("libsite.so.*",))
    others = {"json": True, "quiet": True, "verbose": 1}
    others |= {"backend": "own:api", "backend_path": ("ci/tools",), "hook": "on-request"}
    assert {name: settings.values[name] for name in others} == others
