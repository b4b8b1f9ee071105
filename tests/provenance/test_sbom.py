"""The SBOM, and the record in it that later commands and later releases read."""

import hashlib
import json
import shutil

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from support.lab import CP, INFO, MODULE, PROJECT, contents, runpath, vendored
from support.packages import SBOM, TERMS, components, install_deb, licences, sbom, write

# Wheels on PyPI hold this for good. Never edit it: add a later format beside it.
FORMAT_1 = """{
 "bomFormat": "CycloneDX", "specVersion": "1.6", "version": 1,
 "metadata": {
  "tools": {"components": [{"type": "application", "name": "wheelfix", "version": "0.1.0"}]},
  "component": {"type": "library", "bom-ref": "pkg:pypi/pkg@1.0", "name": "pkg", "version": "1.0"},
  "properties": [
   {"name": "wheelfix:format", "value": "1"},
   {"name": "wheelfix:left-out:driver", "value": "libcuda.so.1"},
   {"name": "wheelfix:left-out:excluded", "value": "libsite.so.3"},
   {"name": "wheelfix:left-out:shared", "value": "libhost.so"},
   {"name": "wheelfix:waiver", "value": "allow-execstack"}
  ]
 },
 "components": [],
 "dependencies": [{"ref": "pkg:pypi/pkg@1.0", "dependsOn": []}]
}"""


def validate(wheel):
    text = contents(wheel)[SBOM].decode()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    document = json.loads(text)
    refs = [part["bom-ref"] for part in [document["metadata"]["component"], *document["components"]]]
    assert sorted(refs) == [row["ref"] for row in document["dependencies"]]
    assert {ref for row in document["dependencies"] for ref in row["dependsOn"]} <= set(refs)


def edges(wheel):
    document = sbom(wheel)
    names = {part["bom-ref"]: part["name"] for part in [document["metadata"]["component"], *document["components"]]}
    return {names[row["ref"]]: [names[ref] for ref in row["dependsOn"]] for row in document["dependencies"]}


def test_the_schema_check_can_fail():
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(FORMAT_1) is None
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(FORMAT_1.replace('"library"', '"x"')) is not None


def test_it_gives_original_names_hashes_and_edges(lab):
    repaired = lab.repair(lab.wheel(lab.chain()))
    validate(repaired)
    assert edges(repaired) == {"pkg": ["libouter.so.1"], "libouter.so.1": ["libinner.so.2"], "libinner.so.2": []}
    for name, part in components(repaired).items():
        digest = hashlib.sha256((lab.build / "lib" / name).read_bytes()).hexdigest()
        assert part["hashes"] == [{"alg": "SHA-256", "content": digest}]
        assert part["bom-ref"] in contents(repaired)


def test_with_a_package_it_is_valid_and_the_same_from_any_folder(lab):
    outer = lab.library("libouter.so.1")
    text = "Format: 1\n\nFiles: *\nLicense: Expat or not/SPDX\n"
    install_deb(
        lab, lab.folder / "a", "libouter1", {"usr/lib/libouter.so.1": outer, "usr/share/doc/libouter1/copyright": text}
    )
    shutil.copytree(lab.folder / "a", lab.folder / "elsewhere")
    wheel = lab.wheel(lab.extension("1", outer))
    first = lab.keep(lab.repair(wheel, "--sysroot", "a"))
    validate(first)
    assert components(first)["libouter.so.1"]["licenses"] == [{"license": {"name": "Expat or not/SPDX"}}]
    assert lab.repair(wheel, "--sysroot", "elsewhere", "-j1").read_bytes() == first.read_bytes()


def test_the_serial_number_follows_the_content(lab):
    wheel = lab.wheel(lab.chain())
    first, again = (sbom(lab.repair(wheel))["serialNumber"] for _ in range(2))
    assert first == again != sbom(lab.repair(wheel, "--exclude", "libinner.so.2"))["serialNumber"]


def test_it_holds_no_build_path(lab):
    by_path = [lab.compile(f"lib/lib{name}.so", "", "-shared") for name in ("copied", "left")]
    plugin = lab.library("lib/libplugin.so")
    repaired = lab.repair(lab.wheel(lab.extension("1", *by_path)), "--exclude", by_path[1], "--include", plugin)
    assert set(components(repaired)) == {"libcopied.so", "libplugin.so"}
    assert b"libleft.so" in contents(repaired)[SBOM] and lab.folder.name.encode() not in contents(repaired)[SBOM]


def test_other_sboms_stay(lab):
    theirs = {f"{INFO}/sboms/auditwheel.cdx.json": b"{}", f"{INFO}/sboms/rust/crates.spdx": b"not JSON"}
    assert theirs.items() < contents(lab.repair(lab.wheel({MODULE: lab.chain(), **theirs}))).items()


def test_a_second_repair_changes_nothing_and_check_agrees(lab):
    first = lab.keep(lab.repair(lab.wheel(lab.chain()), "--exclude", "libinner*"))
    assert lab.repair(first).read_bytes() == first.read_bytes()
    shutil.rmtree(lab.build)
    assert lab.repair(first).read_bytes() == first.read_bytes()
    assert lab.report("check", first)["status"] == "passed"


def test_a_second_repair_that_vendors_more_extends_the_record(lab):
    module = lab.chain()
    write(lab.build, {f"share/licenses/{name}/LICENSE": TERMS for name in ("outer", "inner")})
    first = lab.keep(lab.repair(lab.wheel(module), "--exclude", "libinner*"))
    second = lab.repair(first, "--vendor", "libinner*", "--lib-dir", lab.build / "lib")
    validate(second)
    assert edges(second) == {"pkg": ["libouter.so.1"], "libouter.so.1": ["libinner.so.2"], "libinner.so.2": []}
    assert b"left-out" not in contents(second)[SBOM]
    assert licences(second) == licences(first) == {"vendored/outer/LICENSE": TERMS.encode()}
    assert lab.answer(second) == "42"


def test_the_retargeting_shim_is_wheelfixs_own(lab):
    module = lab.extension("arc4random_uniform(1)", prelude="#include <stdlib.h>")
    repaired = lab.repair(lab.wheel(module), "--json", "--retarget", "--plat", "manylinux_2_17_x86_64")
    validate(repaired)
    assert [part["licenses"] for part in components(repaired).values()] == [[{"license": {"id": "MIT"}}]]
    assert (
        contents(repaired)[f"{INFO}/licenses/vendored/wheelfix-shim/shim-licence.txt"]
        == (PROJECT / "LICENSE").read_bytes()
    )
    assert lab.found("no-licence") == []


def test_a_format_1_record_is_still_read(lab):
    libraries = [lab.library(name) for name in ("libcuda.so.1", "libsite.so.3", "libhost.so")]
    module = lab.extension("1", *libraries, "-Wl,-z,execstack")
    tag = f"{CP}-{CP}-manylinux_2_34_x86_64"
    wheel = lab.wheel({MODULE: module, SBOM: FORMAT_1}, tag=tag)
    assert lab.report("check", wheel)["status"] == "passed"
    assert vendored(lab.repair(wheel, "--lib-dir", lab.build)) == []
    assert lab.codes("check", lab.wheel(module, tag=tag), severity="error") >= {"missing-library", "executable-stack"}


@pytest.mark.parametrize(
    ("text", "way_out"),
    [
        (FORMAT_1.replace('"value": "1"', '"value": "2"'), "upgrade wheelfix"),
        (FORMAT_1.replace('"components": [],', '"components": [{"name": "x", "bom-ref": []}],'), "original wheel"),
        ("[]", "original wheel"),
    ],
    ids=["later-format", "wrong-type", "not-a-record"],
)
def test_a_record_that_cannot_be_understood_is_refused(lab, text, way_out):
    lab.refuse_with("bad-metadata", lab.wheel({MODULE: lab.extension("1"), SBOM: text}), file=SBOM, hint=[way_out])


def test_wheels_of_one_run_get_the_same_answers_as_alone(lab):
    module = lab.extension("1", "-lgomp", runpath(lab.build))
    wheels = [lab.wheel(module, tag=f"{tag}-linux_x86_64") for tag in (f"{CP}-{CP}", f"{CP}-none")]
    alone = sbom(lab.repair(wheels[0]))
    assert lab.run("repair", *wheels, "-w", "both").returncode == 0
    assert [sbom(path) for path in (lab.folder / "both").iterdir()] == [alone, alone]
