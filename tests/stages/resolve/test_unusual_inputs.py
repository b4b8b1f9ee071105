"""Wheels that load on the build machine, although their search paths or DT_NEEDED entries look wrong."""

import pytest

from support.lab import CP, MODULE, contents, platforms, runpath

ANSWER = "int outer(void) { return 42; }"
USES_LIBC = "int puts(const char *); int f(void) { return puts(0); }"
ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def test_a_prebuilt_file_for_the_other_libc_ships_untouched(lab):
    other = lab.library("addon.node", USES_LIBC, runpath("/build"), cc="musl-gcc")
    name = "pkg/prebuilds/alpine/addon.node"
    output = lab.repair(lab.wheel({"pkg/__init__.py": "", MODULE: lab.chain(), name: other}), "--json")
    lab.assert_found("foreign-binary", severity="warning", file=name)
    assert contents(output)[name] == other.read_bytes()
    assert lab.run("check", "--load", output).returncode == 0, lab.said
    assert lab.answer(output) == "42"


@pytest.mark.parametrize(
    ("platform", "folder", "family"),
    [
        ("musllinux_1_2_x86_64", "other", "musllinux"),
        ("manylinux_2_36_x86_64", "other", "manylinux"),
        ("linux_x86_64", "linux-musl", "manylinux"),
        ("linux_x86_64", "other", None),
    ],
)
def test_without_a_module_the_tag_or_the_folders_decide(lab, platform, folder, family):
    files = {
        "pkg/a.so": lab.library("a.so", USES_LIBC),
        f"pkg/{folder}/b.so": lab.library("b.so", USES_LIBC, cc="musl-gcc"),
    }
    wheel = lab.wheel(files, tag=f"{CP}-{CP}-{platform}")
    if family:
        assert platforms(lab.repair(wheel))[0].startswith(family)
    else:
        lab.refuse_with("mixed-libc", wheel)


def test_a_file_for_the_other_libc_that_is_used_is_refused(lab):
    other = lab.library("libouter.so.1", ANSWER + USES_LIBC, cc="musl-gcc")
    module = lab.extension("outer()", other, runpath("$ORIGIN"))
    lab.refuse_with("mixed-libc", lab.wheel({MODULE: module, "pkg/libouter.so.1": other}))
    program = lab.compile("tool", "int main() {}", cc="musl-gcc")
    lab.refuse_with("mixed-libc", lab.wheel({MODULE: lab.chain(), "pkg-1.0.data/scripts/tool": program}))


def test_libraries_and_modules_may_name_an_interpreter(lab):
    section = 'const char loader[] __attribute__((section(".interp"))) = "/lib64/ld-linux-x86-64.so.2";'
    folder = lab.compile("lib/libouter.so", section + ANSWER, "-shared").parent
    module = lab.extension("outer()", f"-L{folder}", "-louter", runpath(folder), prelude=f"{section} int outer(void);")
    assert lab.answer(lab.repair(lab.wheel(module))) == "42"


@pytest.mark.parametrize("name", ["josé/libouter.so.1", "lib/libjosé.so.1", "日本/lib語.so.1"])
def test_names_beyond_ascii_in_an_ascii_locale(lab, name):
    inner = lab.library(f"{name.partition('/')[0]}/libinner.so.1", "int inner(void) { return 42; }")
    library = lab.library(name, "int inner(void); int outer(void) { return inner(); }", inner, runpath("$ORIGIN"))
    module = lab.extension("outer()", library, runpath(library.parent))
    wheel = lab.wheel(module)
    expected = lab.repair(wheel).read_bytes()
    assert lab.run("doctor", module, env=ASCII).returncode == 0, lab.said
    assert lab.run("show", "--json", wheel, env=ASCII).returncode == 0, lab.said
    output = lab.repair(wheel, env=ASCII)
    assert output.read_bytes() == expected
    assert lab.run("check", "--load", output, env=ASCII).returncode == 0, lab.said
    assert lab.answer(output) == "42"


def test_a_folder_of_the_wheel_beyond_ascii_in_an_ascii_locale(lab):
    library = lab.library("libouter.so.1", ANSWER)
    module = lab.extension("outer()", library, runpath("$ORIGIN/josé"))
    output = lab.repair(
        lab.wheel({"pkg/__init__.py": "", MODULE: module, "pkg/josé/libouter.so.1": library}), env=ASCII
    )
    assert lab.run("check", "--load", output, env=ASCII).returncode == 0, lab.said
    assert lab.answer(output) == "42"


def test_libgccs_version_named_after_glibc_does_not_make_a_file_glibcs(lab):
    (script := lab.folder / "versions").write_text("GLIBC_2.0 { outer; };")
    runtime = lab.library("libgcc_s.so.1", ANSWER, f"-Wl,--version-script={script}", cc="musl-gcc")
    source = "int outer(void); int PyInit_native(void) { return outer(); }"
    module = lab.library("native.so", source, runtime, runpath(runtime.parent), cc="musl-gcc")
    assert platforms(lab.repair(lab.wheel({"pkg/native.so": module}))) == ["musllinux_1_2_x86_64"]
