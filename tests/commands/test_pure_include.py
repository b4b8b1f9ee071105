"""--include makes a pure wheel a platform wheel."""

import pytest

from support.data_libraries import with_data
from support.lab import platforms, vendored

LOAD = """import ctypes, pathlib
outer = ctypes.CDLL(str(pathlib.Path(__file__).parent.parent / "pkg.libs/libouter.so.1")).outer"""
ASK = "import pkg; print(pkg.outer())"


def pure(lab):
    return lab.wheel({"pkg/__init__.py": LOAD}, tag="py3-none-any", pure=True)


@pytest.mark.parametrize("by", ["path", "name"])
def test_the_library_ships_with_its_closure_and_the_report_says_where(lab, by):
    lab.chain()
    library = lab.build / "lib/libouter.so.1"
    options = ["--include", library] if by == "path" else ["--include", library.name, "--lib-dir", library.parent]
    repaired = lab.keep(lab.repair(pure(lab), *options, "--json"))
    lab.assert_found("load-from", file="pkg.libs/libouter.so.1")
    assert repaired.name.startswith("pkg-1.0-py3-none-manylinux") and "any" not in platforms(repaired)
    assert vendored(repaired) == ["libinner.so.2", "libouter.so.1"]
    assert lab.report("check", repaired, "--load")["status"] == "passed"
    assert lab.repair(repaired, *options).read_bytes() == repaired.read_bytes()
    assert lab.answer(repaired, code=ASK) == "42"


def test_its_data_ships_too(lab):
    with_data(lab)
    repaired = lab.repair(pure(lab), "--include", lab.build / "lib/libouter.so.1", "--include-data", "auto")
    assert lab.answer(repaired, code=ASK) == "42"


@pytest.mark.parametrize(
    ("cc", "ending"), [("aarch64-linux-gnu-gcc", "_aarch64"), ("musl-gcc", "musllinux_1_2_x86_64")]
)
def test_the_platform_is_the_librarys(lab, cc, ending):
    assert platforms(lab.repair(pure(lab), "--include", lab.library("libouter.so.1", cc=cc)))[0].endswith(ending)


def test_a_library_that_is_not_there_is_refused(lab):
    lab.refuse_with("pure-wheel", pure(lab), "--include", "libabsent.so", "--include-data", lab.folder)


def test_a_pure_wheel_in_a_folder_is_someone_elses(lab):
    wheel = pure(lab)
    assert lab.repair(wheel.parent, "--include", lab.library("libouter.so.1"), "--json").name == wheel.name
    lab.assert_found("pure-wheel", hint=["--include"])
