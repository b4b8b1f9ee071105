"""The licence texts of vendored libraries ship with them."""

import pytest

from wheelfix._provenance.copyleft import copyleft

from support.lab import INFO, MODULE, need, runpath, sh
from support.packages import TERMS, components, findings, install_deb, licences, write

DEP5 = "Format: 1.0\n\nFiles: debian/*\nLicense: GPL-2\n\nFiles: *\nCopyright: nobody\nLicense: {}\n {}\n"


def debian(lab, texts):
    """A sysroot in which libNAME1 has each copyright file, and a module that needs them all."""
    common = {
        f"usr/share/common-licenses/{name}": f"text of {name}" for name in ("GPL-2", "GPL-3", "LGPL-3", "MPL-1.1")
    }
    root = write(lab.folder / "root", common)
    (root / "usr/share/common-licenses/GPL").symlink_to("/usr/share/common-licenses/GPL-3")
    libraries = [lab.library(f"lib{name}.so.1") for name in texts]
    for (name, text), library in zip(texts.items(), libraries, strict=True):
        files = {f"usr/lib/{library.name}": library} | ({f"usr/share/doc/lib{name}1/copyright": text} if text else {})
        install_deb(lab, root, f"lib{name}1", files)
    return root, lab.extension("1", *libraries)


def test_each_text_ships_once_with_the_common_licences_that_it_refers_to(lab):
    same = "see `/usr/share/common-licenses/GPL'. Or /usr/share/common-licenses/{MPL-1.1,GPL-2.0}."
    root, module = debian(lab, {"a": same, "b": same, "d": "/usr/share/common-licenses/LGPL-3. common-licenses/.."})
    repaired = lab.repair(lab.wheel(module), "--sysroot", root)
    common = {f"vendored/common-licenses/{n}": f"text of {n}".encode() for n in ("GPL-2", "GPL-3", "LGPL-3", "MPL-1.1")}
    shipped = licences(repaired)
    assert shipped.keys() == {"vendored/liba1/copyright", "vendored/libd1/copyright", *common}
    assert common.items() <= shipped.items()
    named = {
        name: {row["value"].removeprefix("licenses/vendored/") for row in part["properties"]}
        for name, part in components(repaired).items()
    }
    assert "liba1/copyright" in named["libb.so.1"]
    assert {"common-licenses/LGPL-3", "common-licenses/GPL-3"} < named["libd.so.1"]


def test_one_note_names_the_copyleft_libraries_and_one_those_without_a_text(lab):
    texts = {
        "weak": DEP5.format("LGPL-2.1+", "a"),
        "free": DEP5.format("MIT", "b"),
        "strong": DEP5.format("GPL-3+", "c"),
    }
    root, module = debian(lab, texts | {"bare": None})
    entry = lab.report("repair", lab.wheel(module), "--sysroot", root)
    (bound,), (bare,) = findings(entry, "copyleft"), findings(entry, "no-licence")
    assert bound["details"] == ["libstrong.so.1: GPL-3+", "libweak.so.1: LGPL-2.1+"]
    assert bare["details"] == ["libbare.so.1: the package libbare1 has none on this machine"]


@pytest.mark.parametrize(
    ("files", "declared", "noted"),
    [
        ("liba/*", ["LGPL-2+"], "LGPL-2+"),
        ("\n include/a.h\n src/libA/*.c", ["LGPL-2+"], "LGPL-2+"),
        ("lib/a/*", ["LGPL-2+"], "LGPL-2+"),
        ("src/a/*", ["GPL-2", "LGPL-2+"], "in parts GPL-2; LGPL-2+"),
        ("liba/one.c", ["GPL-2", "LGPL-2+"], "in parts GPL-2; LGPL-2+"),
        ("libab/*", ["GPL-2", "LGPL-2+"], "in parts GPL-2; LGPL-2+"),
        ("tests/liba/* doc/* m4/a.m4", ["GPL-2"], "GPL-2"),
    ],
)
def test_a_library_takes_its_own_paragraph_or_else_all_the_licences(lab, files, declared, noted):
    root, module = debian(lab, {"a": DEP5.format("GPL-2", "a") + f"\nFiles: {files}\nCopyright: x\nLicense: LGPL-2+\n"})
    repaired = lab.repair(lab.wheel(module), "--sysroot", root, "--json")
    assert [row["license"]["name"] for row in components(repaired)["liba.so.1"]["licenses"]] == declared
    lab.assert_found("copyleft", details=[f"liba.so.1: {noted}"])


def test_gccs_runtime_exception_covers_the_runtimes_and_not_the_compiler(lab):
    text = "GNU General Public License, with the GCC Runtime Library Exception"
    root, module = debian(lab, dict.fromkeys(["gomp", "quadmath", "gccjit"], text))
    repaired = lab.repair(lab.wheel(module), "--sysroot", root, "--json")
    noted = [detail.partition(":")[0] for detail in lab.assert_found("copyleft")["details"]]
    assert noted == ["libquadmath.so.1", "libgccjit.so.1"]
    (row,) = components(repaired)["libgomp.so.1"]["licenses"]
    assert row["license"]["name"] == "GPL-3.0-or-later WITH GCC-exception-3.1"


def test_the_wheels_own_licences_stay_and_twine_accepts_the_result(lab):
    root, module = debian(lab, {"a": "theirs"})
    own = {"LICENSE": b"ours", "vendored/liba1/copyright": b"ours too"}
    files = {MODULE: module, **{f"{INFO}/licenses/{name}": text for name, text in own.items()}}
    metadata = "License-File: LICENSE\nDescription-Content-Type: text/markdown\n\nA package.\n"
    repaired = lab.repair(lab.wheel(files, metadata=metadata), "--sysroot", root)
    shipped = licences(repaired)
    assert own.items() < shipped.items() and b"theirs" in shipped.values()
    assert "PASSED" in sh(need("twine"), "check", "--strict", repaired)
    lab.install(repaired)


@pytest.mark.parametrize("obstacle", ["licenses", "licenses/vendored", "licenses/vendored/liba1"])
def test_a_file_in_the_way_of_the_folder_is_stepped_around(lab, obstacle):
    root, module = debian(lab, {"a": "theirs"})
    lab.install(lab.repair(lab.wheel({MODULE: module, f"{INFO}/{obstacle}": "ours"}), "--sysroot", root))
    assert (lab.platlib / INFO / obstacle).read_text() == "ours"
    assert [path.read_text() for path in (lab.platlib / INFO).rglob("copyright")] == ["theirs"]


@pytest.mark.parametrize(
    ("library", "text", "others", "ships"),
    [
        ("p/lib", "p/share/licenses/outer/terms.txt", ["p/lib/libother.so"], True),
        ("p/lib64", "p/share/doc/libouter-1.2/COPYING", ["p/lib64/libother.so"], True),
        ("p/lib", "p/share/outer/copyright", ["p/lib/libother.so"], True),
        ("p/lib", "p/lib/LICENSE.outer", ["p/lib/libother.so"], True),
        ("outer-1.2/build/src", "outer-1.2/COPYING", ["outer-1.2/build/src/libother.so"], True),
        ("outer/1.2/lib", "outer/1.2/LICENSE.md", ["outer/1.2/lib/libother.so"], True),
        ("p/lib", "p/LICENSE", [], True),
        ("p/lib", "p/LICENSE", ["p/lib/libother.so"], False),
        ("p/lib", "p/share/licenses/other/LICENSE", [], False),
        ("p/deps/lib", "p/LICENSE", [], False),
        ("outer/lib", "outer/LICENSE", ["outer/pyproject.toml"], False),
    ],
)
def test_a_licence_near_a_hand_built_library_ships_unless_it_could_be_anothers(lab, library, text, others, ships):
    outer = lab.library(f"{library}/libouter.so.1")
    write(lab.build, {text: TERMS, **dict.fromkeys(others, "")})
    repaired = lab.repair(lab.wheel(lab.extension("1", outer, runpath(outer.parent))), "--json")
    assert list(licences(repaired).values()) == [TERMS.encode()] * ships
    assert [finding["library"] for finding in lab.found("no-licence")] == ([] if ships else [outer.name])


@pytest.mark.parametrize(
    ("declared", "binds"),
    [
        ("GPL-2.0-or-later OR LGPL-3.0-or-later", True),
        ("GPL v2 or later", True),
        ("MIT AND (LGPL-2.1-only OR MPL-2.0)", True),
        ("BSD or MIT, and GPLv2+", True),
        ("BSD-3-clause or GPL-2", False),
        ("(GPL-2.0-only OR BSD-3-Clause) AND MIT", False),
        ("Simplified BSD", False),
        ("CECILL-B", False),
        ("GPL-3.0-only WITH GCC-exception-3.1", False),
        ("GPL-3+ with GCC runtime exception", False),
        ("GPL-3.0-only WITH GCC-exception-3.1 AND LGPL-2.1-only", True),
    ],
)
def test_a_declared_licence_is_copyleft_unless_it_offers_a_way_out(declared, binds):
    assert copyleft(declared, [b"GNU General Public License"]) == (declared if binds else None)


def test_without_a_declaration_the_text_decides():
    gpl = (
        b"GNU GENERAL PUBLIC LICENSE\n Version 2, June 1991\n\n Copyright ... use the GNU Lesser General Public License"
    )
    assert copyleft("", [gpl]) == "mentions the GPL"
    assert copyleft("", [b"under the GNU Lesser General\n  Public License"]) == "mentions the LGPL"
    assert copyleft("", [b"Permission is hereby granted"]) is None
