"""Packages that move to platlib and libraries in data."""

import pytest

from support.lab import CP, INFO, MODULE, PYTHON, contents

PURE, PLAT, DATA = (f"pkg-1.0.data/{scheme}/" for scheme in ("purelib", "platlib", "data"))
OUTER = "int outer(void) { return 42; }"


@pytest.mark.parametrize(
    "code_in, binary_in, pure_root",
    [("", "", True), (PURE, PURE, False), (PURE, PURE, True), (PURE, "", False), ("", PLAT, True), (PLAT, PLAT, True)],
)
def test_a_package_with_a_binary_ends_up_whole_in_platlib(lab, code_in, binary_in, pure_root):
    files = {f"{code_in}pkg/__init__.py": "", f"{code_in}pkg/deep/one.py": "ONE = 1", binary_in + MODULE: lab.chain()}
    repaired = lab.repair(lab.wheel(files, pure=pure_root))
    assert (
        lab.answer(repaired, code="from pkg import native; from pkg.deep import one; print(native.value() + one.ONE)")
        == "43"
    )
    assert not (lab.purelib / "pkg").exists()
    assert b"Root-Is-Purelib: false" in contents(repaired)[f"{INFO}/WHEEL"]


def test_an_unrelated_package_in_purelib_stays(lab):
    entry = lab.report("repair", lab.wheel({PURE + MODULE: lab.chain(), f"{PURE}other/__init__.py": ""}), "-w", lab.out)
    assert entry["moved"] == ["pkg/"]
    lab.install(entry["output"])
    assert (lab.purelib / "other/__init__.py").exists() and (lab.platlib / MODULE).exists()


def test_a_move_onto_a_different_file_is_refused_and_onto_an_equal_one_is_not(lab):
    files = {PURE + MODULE: lab.chain(), f"{PURE}pkg/__init__.py": "A = 1"}
    wheel = lab.wheel({**files, "pkg/__init__.py": "A = 2"})
    lab.refuse_with("duplicate-member", wheel, file="pkg/__init__.py", naming=[f"{PURE}pkg/__init__.py"])
    lab.refuse_with("file-collision", lab.wheel({**files, "pkg": "a file"}), file="pkg")
    assert lab.answer(lab.repair(lab.wheel({**files, "pkg/__init__.py": "A = 1"}))) == "42"


@pytest.mark.parametrize(
    "names, metadata, expected",
    [
        ([MODULE], "", f"{CP}-{CP}"),
        (["m.cpython-37m-x86_64-linux-gnu.so"], "", "cp37-cp37m"),
        (["m.cpython-313t-x86_64-linux-gnu.so"], "", "cp313-cp313t"),
        (["m.pypy310-pp73-x86_64-linux-gnu.so"], "", "pp310-pypy310_pp73"),
        (["m.abi3.so"], "Requires-Python: >=3.9\n", "cp39-abi3"),
        (["m.abi3.so", "n.cpython-312-x86_64-linux-gnu.so"], "", "cp312-cp312"),
        (["libplain.so"], "", "py3-none"),
    ],
)
def test_a_generic_interpreter_tag_is_corrected_from_the_suffix(lab, names, metadata, expected):
    wheel = lab.wheel(dict.fromkeys(names, lab.extension("42")), tag="py3-none-any", pure=True, metadata=metadata)
    assert lab.repair(wheel).name.startswith(f"pkg-1.0-{expected}-manylinux")


def test_each_scheme_gets_its_own_copy_of_what_it_needs(lab):
    module = lab.chain()
    outer = lab.build / "lib/libouter.so.1"
    repaired = lab.repair(lab.wheel({MODULE: module, f"{DATA}share/pkg/{outer.name}": outer}))
    assert lab.answer(repaired) == "42"
    (lab.prefix / "lib64" / PYTHON).rename(lab.folder / "elsewhere")
    assert lab.python(f"import ctypes; print(ctypes.CDLL('{lab.prefix}/share/pkg/{outer.name}').outer())") == "42"


def test_a_chain_of_libraries_for_the_data_scheme_shares_one_folder(lab):
    repaired = lab.repair(lab.wheel({f"{DATA}lib/libtop.so": lab.chain()}))
    assert {name.rpartition("/")[0] for name in contents(repaired) if ".libs" in name} == {f"{DATA}lib/pkg.libs"}


def test_a_folder_that_a_search_path_cannot_spell_is_refused(lab):
    outer = lab.library("libouter.so", OUTER)
    wheel = lab.wheel({MODULE: lab.extension("outer()", outer), "pkg/a:b/libouter.so": outer})
    lab.refuse_with("bad-search-path", wheel, file=MODULE, naming=["a:b"])
