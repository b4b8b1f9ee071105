"""Libraries and programs whose names look like options, code or nothing that a zip can hold."""

import pytest

from support.lab import MODULE, need, runpath, sh


@pytest.mark.parametrize("name", ["--output", "-x.so", "@list.so", "a b;$(touch x)'\".so", "lib\x1b[31m.so"])
@pytest.mark.usefixtures("each_editor")
def test_a_librarys_name_never_becomes_an_option_or_code(lab, name):
    outer = lab.compile(f"lib/{name}", "int outer(void) { return 42; }", "-shared")
    (lab.build / "name").write_text(name)
    sh(need("patchelf"), "--set-soname", f"@{lab.build}/name", outer)
    wheel = lab.wheel(lab.extension("outer()", outer, runpath(outer.parent)))
    for arguments in ([], ["--keep-name", "*"]):
        output = lab.repair(wheel, *arguments)
        assert "\x1b" not in lab.said
        lab.install(output)
        assert lab.python() == "42"
    assert {path.name for path in lab.folder.iterdir()} <= {"build", "in", "out", "prefix", "pyproject.toml"}


@pytest.mark.parametrize("name", ["lib\udcff.so", "lib\\.so"], ids=["not-utf-8", "backslash"])
def test_a_name_that_no_wheel_can_hold_is_replaced_or_refused(lab, name):
    outer = lab.library(f"lib/{name}", "int outer(void) { return 42; }")
    wheel = lab.wheel(lab.extension("outer()", outer, runpath(outer.parent)))
    lab.refuse_with("bad-member", wheel, "--keep-name", "*", file=f"pkg.libs/{name}")
    lab.assert_said("pkg.libs/lib\\")
    assert lab.answer(lab.repair(wheel)) == "42"


@pytest.mark.usefixtures("each_editor")
def test_a_search_path_is_utf_8_in_any_locale(lab):
    outer = lab.library("libouter.so.1", "int outer(void) { return 42; }")
    files = {"pkg/__init__.py": "", MODULE: lab.extension("outer()", outer), "pkg/日本/libouter.so.1": outer}
    output = lab.repair(lab.wheel(files), env={"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0})
    assert lab.answer(output) == "42"


@pytest.mark.parametrize("name", ["--help", "a'b\"c {0} %s", "$(touch x);`id`", "é\x1b"])
def test_a_programs_name_stays_text(lab, name):
    outer = lab.library("lib/libouter.so.1", "int outer(void) { return 42; }")
    source = '#include <stdio.h>\nint outer(void); int main(void) { printf("%d", outer()); }'
    tool = lab.compile("tool", source, outer, runpath(outer.parent))
    lab.deploy(lab.repair(lab.wheel({f"pkg-1.0.data/scripts/{name}": tool})))
    assert sh(lab.prefix / "bin" / name, cwd=lab.folder) == "42"
